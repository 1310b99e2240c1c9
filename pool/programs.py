"""Running another program, always with a time-out, and turning its failure into its own words."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from glidepool.pool.errors import GlidepoolError


class ProgramError(GlidepoolError):
    """A program failed, hung or is missing. What it did before that is unknown."""


def run(
    command: Sequence[str | Path],
    *,
    timeout: float | None,
    name: str | None = None,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Run `command` to its end. `name` is what messages call it."""
    name = name or Path(command[0]).name
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=cwd,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        raise ProgramError(f"cannot run {name}: {error.strerror}") from error
    with process:
        try:
            out, err = process.communicate(stdin, timeout)
        except BaseException as error:
            # The program has a session of its own, so this also kills all that it has started.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, subprocess.TimeoutExpired):
                raise ProgramError(f"{name} gave no answer in {timeout:g} s") from None
            raise
    if check and process.returncode:
        words = " ".join((err.strip() or out).split())[-600:]
        reason = words or f"exit status {process.returncode}"
        raise ProgramError(f"{name} failed: {reason}")
    return subprocess.CompletedProcess(command, process.returncode, out, err)
