"""Finding and ending every process that one pilot started, and no other."""

from __future__ import annotations

import ctypes
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

# All that a pilot starts has this variable, and so can be recognised even after the pilot's death.
MARK = "GLIDEPOOL_PILOT"
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Keep a process that leaves its parent among our descendants."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap(spare: int = 0) -> None:
    """Collect adopted processes that have ended. The child `spare` is left for its own waiter."""
    with suppress(ChildProcessError):
        while True:
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if not ended or ended.si_pid == spare:
                return
            os.waitpid(ended.si_pid, 0)


def end_all(tag: str, ancestor: int = 0) -> None:
    """Kill the processes with the pilot's mark, those below them, and those below `ancestor`."""
    # There is a deadline because a process that hangs in a file system cannot be killed.
    deadline = time.monotonic() + 20
    while (family := _family(tag, ancestor)) and time.monotonic() < deadline:
        # All are frozen first. A starter that saw its job killed would report that as the job's
        # own failure.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in family:
                with suppress(OSError):
                    os.kill(pid, number)
        time.sleep(0.02)
    reap()


def _family(tag: str, ancestor: int) -> set[int]:
    """The ids of the living processes that `end_all` is to kill."""
    mark = f"{MARK}={tag}".encode()
    children: dict[int, list[int]] = {}
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # The program's name, in brackets, comes first and may hold spaces and brackets itself.
            _, _, after_name = (entry / "stat").read_bytes().rpartition(b")")
            state, parent, *_ = after_name.split()
            if state == b"Z":
                continue
            pid = int(entry.name)
            children.setdefault(int(parent), []).append(pid)
            if mark in (entry / "environ").read_bytes().split(b"\0"):
                found.append(pid)
    if ancestor:
        found += children.get(ancestor, [])
    # The list grows as it is read, so this reaches every generation.
    for pid in found:
        found += children.pop(pid, [])
    return set(found) - {os.getpid()}
