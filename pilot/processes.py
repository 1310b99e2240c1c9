"""Finding and ending every process that one pilot started, and no other."""

from __future__ import annotations

import ctypes
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

MARK = "GLIDEPOOL_PILOT"  # in the environment of all that a pilot starts, so they are known after its death
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Keep a process that leaves its parent among our descendants."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap(spare: int = 0) -> None:
    """Collect adopted processes that have ended. The child `spare` is left for whoever waits on it."""
    with suppress(ChildProcessError):
        while (
            ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ) and ended.si_pid != spare:
            os.waitpid(ended.si_pid, 0)


def end_all(tag: str, ancestor: int = 0) -> None:
    """Kill the processes that carry the pilot's mark, those below them, and those below `ancestor`."""
    deadline = time.monotonic() + 20  # a process that hangs in a file system cannot be killed
    while (family := _family(tag, ancestor)) and time.monotonic() < deadline:
        for pid in family:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
    reap()


def _family(tag: str, ancestor: int) -> set[int]:
    mark = f"{MARK}={tag}".encode()
    children: dict[int, list[int]] = {}
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(entry.name))
                if mark in (entry / "environ").read_bytes().split(b"\0"):
                    found.append(int(entry.name))
    found += children.get(ancestor, []) if ancestor else []
    for pid in found:
        found += children.pop(pid, [])
    return set(found) - {os.getpid()}
