"""Checking a node before it gets a job. The first check that fails ends the pilot."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .allocation import meminfo
from .endings import Ended, Ending

MAX_CLOCK_OFFSET = 600  # seconds; beyond it deadlines, leases and users' certificates go wrong
MIN_MEMORY = 128  # megabytes, HTCondor's smallest slot
OUTPUT_KEPT = 1500  # bytes, from the end


def built_in(folder: Path, memory: int, clock_offset: float, env: Mapping[str, str]) -> None:
    """Scratch space was checked when `folder` was chosen."""
    if abs(clock_offset) > MAX_CLOCK_OFFSET:
        side = "ahead of" if clock_offset > 0 else "behind"
        raise Ended(Ending.CHECK, f"the node's clock is {abs(clock_offset):.0f} s {side} the pool's", "clock")
    usable = min(memory, meminfo("MemAvailable") or memory)
    if usable < MIN_MEMORY:
        raise Ended(Ending.CHECK, f"only {usable:.0f} MB of memory can be used", "memory")
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(1 << 16))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise Ended(Ending.CHECK, f"cannot write a temporary file in {folder}: {error}", "temp") from error
    run("process", [str(folder / "bin/condor_starter"), "-version"], 120, folder, env)


def operators(checks: Sequence[Mapping[str, Any]], folder: Path, env: Mapping[str, str]) -> None:
    for check in checks:
        run(check["name"], ["/bin/sh", "-c", check["run"]], check["timeout"], folder / "tmp", env)


def run(name: str, command: Sequence[str], timeout: float, folder: Path, env: Mapping[str, str]) -> None:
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
        if status:
            output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_KEPT))
            said = output.read(OUTPUT_KEPT).decode(errors="replace").strip()
            raise Ended(Ending.CHECK, f"{said} ({verdict})" if said else verdict, name)
