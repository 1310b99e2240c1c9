"""Checking a node before it gets a job, and again while it runs jobs.

The first check that fails ends the pilot, by raising `Ended`.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from .allocation import meminfo
from .endings import Ended, Ending
from .protocol import NodeCheck

MAX_CLOCK_OFFSET = 600
"""Seconds. Beyond this, deadlines, leases and users' certificates go wrong."""
MIN_MEMORY = 128
"""Megabytes in HTCondor's smallest slot."""
TEMP_EVERY = 60
"""Seconds between two checks that a temporary file can be written."""
FAILED_OUTPUT_KEPT = 1500
"""Bytes from the end of a failed check's output that go into its message."""
PASSED_OUTPUT_KEPT = 1 << 16
"""Bytes from the end of a passed check's output that are searched for attributes."""


def built_in(folder: Path, memory: int, clock_offset: float, env: Mapping[str, str]) -> None:
    """Check the clock, the memory, temporary files, and that HTCondor's programs run.

    Scratch space was checked when `folder` was chosen.
    """
    if abs(clock_offset) > MAX_CLOCK_OFFSET:
        side = "ahead of" if clock_offset > 0 else "behind"
        detail = f"the node's clock is {abs(clock_offset):.0f} s {side} the pool's"
        raise Ended(Ending.CHECK, detail, "clock")
    usable = min(memory, meminfo("MemAvailable") or memory)
    if usable < MIN_MEMORY:
        raise Ended(Ending.CHECK, f"only {usable:.0f} MB of memory can be used", "memory")
    _check_temp(folder)
    run("process", [str(folder / "bin/condor_starter"), "-version"], 120, folder, env)


def _check_temp(folder: Path) -> None:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(1 << 16))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        detail = f"cannot write a temporary file in {folder}: {error}"
        raise Ended(Ending.CHECK, detail, "temp") from error


@dataclass
class _Scheduled:
    """One of the operator's checks, with when it next runs and what it last published."""

    check: NodeCheck
    due: float = 0.0
    attributes: dict[str, str] = field(default_factory=dict)


class PeriodicChecks:
    """The checks that are repeated: the operator's, and the one of temporary files."""

    def __init__(self, checks: Sequence[NodeCheck], folder: Path, env: Mapping[str, str]) -> None:
        self._schedule = [_Scheduled(check) for check in checks]
        self._folder = folder
        self._env = env
        self._temp_due = time.monotonic() + TEMP_EVERY

    def is_due(self) -> bool:
        now = time.monotonic()
        return self._temp_due <= now or any(entry.due <= now for entry in self._schedule)

    def run(self) -> str:
        """Run the checks that are due.

        Returns the startd's configuration that publishes the attributes of all the checks.
        """
        self._temp_due = time.monotonic() + TEMP_EVERY
        _check_temp(self._folder)
        attributes: dict[str, str] = {}
        for entry in self._schedule:
            if entry.due <= time.monotonic():
                entry.attributes = self._run_one(entry.check)
                entry.due = time.monotonic() + entry.check["every"]
            attributes.update(entry.attributes)
        # The slot's prefix keeps a name from being taken for one of HTCondor's own settings.
        lines = [f"SLOT_TYPE_1_{name} = {value}\n" for name, value in attributes.items()]
        lines.append(f"STARTD_ATTRS = $(STARTD_ATTRS) {' '.join(attributes)}\n")
        return "".join(lines)

    def _run_one(self, check: NodeCheck) -> dict[str, str]:
        """Run a check, and return those of the attributes that it printed that it may publish."""
        command = ["/bin/sh", "-c", check["run"]]
        output = run(check["name"], command, check["timeout"], self._folder / "tmp", self._env)
        printed = dict(re.findall(r"^(\w+) *= *(.+?)\s*$", output, re.MULTILINE))
        return {name: _literal(printed[name]) for name in check["publishes"] if name in printed}


def _literal(text: str) -> str:
    """The ClassAd literal for a value that a check printed.

    A number or a truth value stays as it is. Anything else becomes a string, never an expression.
    """
    if re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?|(?i:true|false)", text, re.ASCII):
        return text
    unquoted = text.strip('"')[:200]
    plain = "".join(char if char.isprintable() and char not in '"\\' else "_" for char in unquoted)
    return '"' + plain.replace("$", "$(DOLLAR)") + '"'


def run(
    name: str, command: Sequence[str], timeout: float, folder: Path, env: Mapping[str, str]
) -> str:
    """Run one check's command, and return the end of its output if it passes."""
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
        failure = _wait_for(process, timeout)
        if failure is None:
            return _tail(output, PASSED_OUTPUT_KEPT)
        printed = _tail(output, FAILED_OUTPUT_KEPT)
        raise Ended(Ending.CHECK, f"{printed} ({failure})" if printed else failure, name)


def _wait_for(process: subprocess.Popen[bytes], timeout: float) -> str | None:
    """Wait for a check, kill whatever it has left running, and say how it failed, if it did."""
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        return f"no answer in {timeout:g} s"
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    if status > 0:
        return f"exit status {status}"
    if status == -signal.SIGILL:
        return "illegal instruction: this node's processor may be too old for the program"
    if status < 0:
        return f"killed by signal {-status}"
    return None


def _tail(output: IO[bytes], kept: int) -> str:
    size = output.seek(0, os.SEEK_END)
    output.seek(max(0, size - kept))
    return output.read(kept).decode(errors="replace").strip()
