"""Checking a node before it gets a job, and again while it has them. The first check that fails ends the pilot."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .allocation import meminfo
from .endings import Ended, Ending

MAX_CLOCK_OFFSET = 600  # seconds; beyond it deadlines, leases and users' certificates go wrong
MIN_MEMORY = 128  # megabytes, HTCondor's smallest slot
TEMP_EVERY = 60  # seconds
OUTPUT_KEPT = 1500  # bytes, from the end


def built_in(folder: Path, memory: int, clock_offset: float, env: Mapping[str, str]) -> None:
    """Scratch space was checked when `folder` was chosen."""
    if abs(clock_offset) > MAX_CLOCK_OFFSET:
        side = "ahead of" if clock_offset > 0 else "behind"
        raise Ended(
            Ending.CHECK,
            f"the node's clock is {abs(clock_offset):.0f} s {side} the pool's",
            "clock",
        )
    usable = min(memory, meminfo("MemAvailable") or memory)
    if usable < MIN_MEMORY:
        raise Ended(Ending.CHECK, f"only {usable:.0f} MB of memory can be used", "memory")
    _temp(folder)
    run("process", [str(folder / "bin/condor_starter"), "-version"], 120, folder, env)


def _temp(folder: Path) -> None:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(1 << 16))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise Ended(
            Ending.CHECK, f"cannot write a temporary file in {folder}: {error}", "temp"
        ) from error


class Round:
    """The operator's checks, each of which runs again when its time has come, and what they publish."""

    def __init__(
        self, checks: Sequence[Mapping[str, Any]], folder: Path, env: Mapping[str, str]
    ) -> None:
        self._checks, self._folder, self._env = checks, folder, env
        self._due = [0.0] * len(checks)
        self._values: list[dict[str, str]] = [{} for _ in checks]
        self._temp_due = time.monotonic() + TEMP_EVERY

    def is_due(self) -> bool:
        return min([self._temp_due, *self._due]) <= time.monotonic()

    def run(self) -> str:
        """Returns the part of the startd's configuration that publishes the attributes."""
        self._temp_due = time.monotonic() + TEMP_EVERY
        _temp(self._folder)
        for index, check in enumerate(self._checks):
            if self._due[index] <= time.monotonic():
                command = ["/bin/sh", "-c", check["run"]]
                said = run(
                    check["name"], command, check["timeout"], self._folder / "tmp", self._env
                )
                printed = dict(re.findall(r"^(\w+) *= *(.+?)\s*$", said, re.MULTILINE))
                self._values[index] = {
                    name: _literal(printed[name]) for name in check["publishes"] if name in printed
                }
                self._due[index] = time.monotonic() + check["every"]
        # With the slot's prefix, so that a name cannot be taken for one of HTCondor's own settings.
        values = {name: value for found in self._values for name, value in found.items()}
        lines = [f"SLOT_TYPE_1_{name} = {value}\n" for name, value in values.items()]
        return "".join(lines) + f"STARTD_ATTRS = $(STARTD_ATTRS) {' '.join(values)}\n"


def _literal(text: str) -> str:
    """A number or a truth value as it is; anything else as a string, and never as an expression."""
    if re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?|(?i:true|false)", text, re.ASCII):
        return text
    plain = "".join(c if c.isprintable() and c not in '"\\' else "_" for c in text.strip('"')[:200])
    return '"' + plain.replace("$", "$(DOLLAR)") + '"'


def run(
    name: str, command: Sequence[str], timeout: float, folder: Path, env: Mapping[str, str]
) -> str:
    """Returns the end of what it printed, if it passed."""
    with tempfile.TemporaryFile(dir=folder) as output:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            raise Ended(Ending.CHECK, f"cannot start a process: {error}", name) from error
        try:
            status = process.wait(timeout)
            verdict = f"exit status {status}" if status >= 0 else f"killed by signal {-status}"
        except subprocess.TimeoutExpired:
            status, verdict = 1, f"no answer in {timeout:g} s"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        kept = OUTPUT_KEPT if status else 1 << 16
        output.seek(max(0, output.seek(0, os.SEEK_END) - kept))
        said = output.read(kept).decode(errors="replace").strip()
        if status:
            raise Ended(Ending.CHECK, f"{said} ({verdict})" if said else verdict, name)
        return said
