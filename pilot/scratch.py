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
from .protocol import Medium, ScratchFacts

PLACES = ("$_CONDOR_SCRATCH_DIR", "$SLURM_TMPDIR", "$TMPDIR", "$OSG_WN_TMP", "/tmp", "/var/tmp")
FILES_SHARE = 1 / 2
"""The share of a pilot's memory that it offers as disk, if its folder is in memory."""
CACHE_SHARE = 1 / 8
"""The share of it that the pilot's own cache may then take."""
_IN_MEMORY = ("tmpfs", "ramfs", "rootfs", "devtmpfs")
_OVER_NETWORK = (
    *("nfs", "nfs4", "cifs", "smb3", "afs", "lustre", "gpfs", "beegfs", "panfs", "wekafs"),
    *("ceph", "fuse.ceph-fuse", "fuse.glusterfs", "fuse.sshfs"),
)


class Scratch:
    """One pilot's folder on the node.

    It is locked while its pilot lives, which is how other pilots recognise a dead one's.
    """

    def __init__(self, tag: str, place: str | None, needed: int) -> None:
        self.tag = tag
        self.path = _make_in(_choose(place, needed) / family())
        self.is_in_memory = medium(file_system(self.path)) == "memory"
        self._lock = (self.path / "pilot").open("w")
        # Some shared file systems have no locks. The file then stays empty, and nobody sweeps it.
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            print(socket.gethostname(), tag, file=self._lock, flush=True)
        self._start_janitor()

    def facts(self) -> ScratchFacts:
        kind = file_system(self.path)
        return ScratchFacts(
            path=str(self.path.parent.parent),
            file_system=kind,
            medium=medium(kind),
            free=free_megabytes(self.path),
        )

    def room(self, memory: int) -> int:
        """The megabytes of disk to offer, on a pilot with so many of `memory`."""
        free = free_megabytes(self.path)
        return min(free, int(memory * FILES_SHARE)) if self.is_in_memory else free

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


def file_system(folder: Path) -> str:
    """The type of the file system that holds a folder, as `mount` names it."""
    with suppress(OSError):
        handle = os.open(folder, os.O_PATH)
        try:
            about = Path(f"/proc/self/fdinfo/{handle}").read_bytes()
        finally:
            os.close(handle)
        mounts = Path("/proc/self/mountinfo").read_bytes()
        mount = re.search(rb"^mnt_id:\s*(\d+)", about, re.MULTILINE)
        if mount and (line := re.search(rb"^%b .*? - (\S+)" % mount[1], mounts, re.MULTILINE)):
            return os.fsdecode(line[1])
    return "unknown"


def medium(kind: str) -> Medium:
    """What a file system of this type keeps its files on."""
    if kind in _IN_MEMORY:
        return "memory"
    return "network" if kind in _OVER_NETWORK else "disk"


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
    """The site's `place` if it has one, or else the first of the usual places that will do.

    One in memory is the last resort, since files there take the memory that jobs were promised.
    """
    if place:
        names = [os.path.expandvars(place)]
    else:
        # A variable that is not set stays as it is, and so gives no absolute path.
        names = [name for name in map(os.path.expandvars, PLACES) if name.startswith("/")]
        names += _session_folder()
    problems = []
    in_memory = []
    for name in dict.fromkeys(names):
        folder = Path(name).absolute()
        problem = _problem(folder, needed)
        if problem:
            problems.append(f"{name} {problem}")
        elif medium(file_system(folder)) == "memory":
            in_memory.append(folder)
        else:
            return folder
    if in_memory:
        return in_memory[0]
    raise Ended(Ending.CHECK, "; ".join(problems), Step.SCRATCH)


def _session_folder() -> list[str]:
    """The working folder, if a compute element has made it for this pilot and put the launcher there.

    Any other may be shared with pilots whose folders we could not hide. Nor will one in the home
    do, which has a small quota and serves the whole site.
    """
    with suppress(OSError, RuntimeError):  # The folder has gone, or the account has no home.
        home = Path.home().resolve()
        if Path("pilot.sh").exists() and not Path.cwd().is_relative_to(home):
            return [str(Path.cwd())]
    return []


def _problem(folder: Path, needed: int) -> str:
    """Why the folder will not do, or "" if it will. What dead pilots left there is cleared."""
    if not re.fullmatch(r"[\w/.+@=~%\[\]-]+", str(folder)):
        return "has a space or sign in its name that HTCondor cannot take"
    if not os.access(folder, os.W_OK | os.X_OK) or not folder.is_dir():
        return "is not a folder that the pilot can write to"
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return "does not let programs run"
    sweep(folder / family())
    free = free_megabytes(folder)
    return f"has {free} MB free, and {needed} MB are needed" if free < needed else ""
