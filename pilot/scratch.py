"""A pilot's folder on the node: choosing it, and seeing that it goes however the pilot ends."""

from __future__ import annotations

import fcntl
import os
import re
import secrets
import shutil
import signal
import socket
from contextlib import suppress
from pathlib import Path

from . import processes
from .endings import Ended, Ending, Step

PLACES = ("$_CONDOR_SCRATCH_DIR", "$SLURM_TMPDIR", "$TMPDIR", "/tmp", "/var/tmp")


class Scratch:
    """One pilot's folder on the node.

    It is locked while its pilot lives, which is how other pilots recognise a dead one's.
    """

    def __init__(self, tag: str, place: str | None, needed: int) -> None:
        self.tag = tag
        self.path = _make_in(_choose(place, needed) / family())
        self._lock = (self.path / "pilot").open("w")
        # Some shared file systems have no locks. The file then stays empty, and nobody sweeps it.
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            print(socket.gethostname(), tag, file=self._lock, flush=True)
        self._start_janitor()

    def clear(self) -> None:
        """Kill all that the pilot has started, and remove its folder."""
        processes.end_all(self.tag, ancestor=os.getpid())
        self._lock.close()
        remove(self.path)
        with suppress(OSError):
            self.path.parent.rmdir()  # This succeeds only for the last pilot to leave.

    def _start_janitor(self) -> None:
        """Fork a process, in its own session, that cleans up if the pilot is killed outright.

        It waits on a pipe to which nothing is written, and so wakes when the pilot's end closes.
        """
        dead, self._alive = os.pipe()
        if os.fork():
            os.close(dead)
            return
        try:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.setsid()
            os.close(self._alive)
            os.read(dead, 1)
            self.clear()
        finally:
            os._exit(0)


def family() -> str:
    """The name of the folder that holds the folders of all this account's pilots.

    Hiding that one folder from a job also hides the pilots that are yet to come. The name is short,
    since a job's path grows from it and old programs stop at 120 characters.
    """
    return f"gp{os.getuid():x}"


def _make_in(parent: Path) -> Path:
    while True:
        parent.mkdir(mode=0o700, exist_ok=True)
        # We try again if the last pilot to leave has just removed the parent, or the name is taken.
        with suppress(FileNotFoundError, FileExistsError):
            if parent.lstat().st_uid != os.getuid() or parent.is_symlink():
                raise Ended(Ending.CHECK, f"{parent} belongs to another account", Step.SCRATCH)
            folder = parent / secrets.token_hex(2)
            folder.mkdir(mode=0o700)
            return folder.resolve()


def free_megabytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free >> 20


def remove(folder: Path) -> None:
    """Remove a tree, folders that a job made read-only included."""
    for parent, folders, _ in os.walk(folder):
        for path in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def sweep(place: Path) -> None:
    """Clear what dead pilots of this account left on this node."""
    for folder in place.glob("*"):
        with suppress(OSError, ValueError):
            if folder.lstat().st_uid != os.getuid() or folder.is_symlink():
                continue
            with (folder / "pilot").open("r+") as lock:
                host, tag = lock.read(500).split()
                if host == socket.gethostname():
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    processes.end_all(tag)
                    remove(folder)


def _choose(place: str | None, needed: int) -> Path:
    """The site's `place` if it has one, or else the first of the usual places that will do."""
    if place:
        names = [os.path.expandvars(place)]
    else:
        # A variable that is not set stays as it is, and so gives no absolute path.
        names = [name for name in map(os.path.expandvars, PLACES) if name.startswith("/")]
    problems = []
    for name in dict.fromkeys(names):
        folder = Path(name).absolute()
        problem = _problem(folder, needed)
        if not problem:
            return folder
        problems.append(f"{name} {problem}")
    raise Ended(Ending.CHECK, "; ".join(problems), Step.SCRATCH)


def _problem(folder: Path, needed: int) -> str:
    """Why the folder will not do, or "" if it will. What dead pilots left there is cleared."""
    if not re.fullmatch(r"[\w/.+@=:~%\[\]-]+", str(folder)):
        return "has a space or sign in its name that HTCondor cannot take"
    if not os.access(folder, os.W_OK | os.X_OK) or not folder.is_dir():
        return "is not a folder that the pilot can write to"
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return "does not let programs run"
    sweep(folder / family())
    free = free_megabytes(folder)
    return f"has {free} MB free, and {needed} MB are needed" if free < needed else ""
