"""Keeping jobs from the pilot and from each other, with Linux's namespaces and no privilege.

It has two layers. The startd, and so all that it starts, cannot see what the pool keeps from jobs, nor other pilots.
Each job then gets namespaces of its own, in which this pilot's files, processes and other jobs are gone too.

A cover lasts only as long as what it covers: a file that is replaced, or made later, shows again. So the folder
around such a file gets a *veil*: a new folder in its place, with all else that it held as the job started.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import ctypes
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .fields import Fields

TEMP_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_PIDS = 0x20000, 0x8000000, 0x10000000, 0x20000000
_NO_SUID_DEV_EXEC, _BIND, _RECURSIVE, _SLAVE = 0xE, 0x1000, 0x4000, 0x80000
_READ_ONLY, _REMOUNT = 0x1, 0x20
_PARENT_DEATH_SIGNAL, _DUMPABLE = 1, 4
_libc = ctypes.CDLL(None, use_errno=True)


def enclose(hidden: list[str], visible: list[str], secret: list[str], own: str) -> None:
    """The outer layer, for this process. `visible` paths show through `hidden` ones, but not through `secret` ones."""
    _unshare(_NEW_USERS | _NEW_MOUNTS)
    kept = _hold([own])
    covers = _arrange(dict.fromkeys(hidden, ""), _hold(visible))
    covers += _arrange(dict.fromkeys(secret, ""), kept)
    _seal(covers)
    os.chdir(own)


def new_processes() -> None:
    """This process's next child is the init of a job's namespace."""
    _unshare(_NEW_USERS | _NEW_PIDS)


def forbid_core_dump() -> None:
    _libc.prctl(_DUMPABLE, 0, 0, 0, 0)


class View:
    """The inner layer: the node's files as one job sees them. `enclosure.py` writes the settings."""

    def __init__(self, settings: Fields, pilot: str, scratch: str) -> None:
        self._scratch, self._slot, self._tools = scratch, os.path.dirname(scratch), f"{pilot}/tools"
        self._family = os.path.basename(os.path.dirname(pilot))
        self._is_sandbox = "sandbox" in settings
        self._secret = settings.get("secret", [])
        self._hidden = [*settings.get("hidden", ()), os.path.dirname(pilot)]
        self._private = settings.get("private", [])
        self._visible = settings.get("visible", [])
        self._batch = settings.get("batch", [])
        self._own = [scratch, *(f"{self._slot}/{name}" for name in ("user", "home", "tmp"))]

    def enter(self, start: str) -> None:
        """As the init of the job's namespace. The job is to start in the folder `start`."""
        _libc.prctl(_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
        _unshare(_NEW_MOUNTS | _NEW_IPC)
        if any(map(os.path.islink, self._own)):  # as a job may have made them before a checkpoint
            raise OSError("one of the job's folders is a link")
        read_only = [self._tools]
        if os.path.islink(
            f"{self._slot}/software"
        ):  # the pilot's word that this job asked for that bundle
            _mount(f"{self._slot}/software", f"{self._scratch}/software", "", _BIND)
            read_only.append(f"{self._scratch}/software")
        own = _hold([*self._own, self._tools])
        covers = self._draw_veils(start)
        covers += _arrange(
            {folder: self._stand_in(folder) for folder in self._private}, _hold(self._visible)
        )
        covers += _arrange(dict.fromkeys([*self._secret, *self._hidden], ""), own)
        _seal(covers + [os.open(path, os.O_PATH) for path in read_only])
        _mount("proc", "/proc", "proc", _NO_SUID_DEV_EXEC)
        os.chdir(start)

    def resolve(self, path: str) -> str | None:
        """What a path leads to, from outside the job's namespaces; None if the job could not have read that."""
        real = os.path.realpath(path)
        stand_ins = [self._stand_in_name(folder) for folder in self._private]
        if not self._is_sandbox or _is_in(real, [*self._own, *stand_ins]):
            return real
        closed = [os.path.realpath(folder) for folder in (*self._secret, *self._hidden)]
        if self._family in real.split("/") or _is_in(real, ["/proc", "/dev/fd", *closed]):
            return None
        for folder, stand_in in zip(self._private, stand_ins):
            if _is_in(real, [folder]) and not _is_in(real, self._visible):
                inside = os.path.realpath(stand_in + real[len(folder) :])
                return inside if _is_in(inside, [stand_in]) else None
        return real

    def cut_links(self) -> None:
        """HTCondor follows links when it sends outputs back, and it can see what the job could not."""
        for parent, folders, names in os.walk(self._scratch) if self._is_sandbox else ():
            for path in (os.path.join(parent, name) for name in folders + names):
                if os.path.islink(path):
                    if self.resolve(path) != os.path.realpath(path):
                        os.chmod(parent, 0o700)
                        os.unlink(path)
                elif os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK):
                    os.chmod(path, 0o700)

    def _draw_veils(self, start: str) -> list[int]:
        covers = []
        for folder in self._batch:
            parent, name = os.path.split(folder)
            if not _is_in(parent, self._private):
                _veil(parent, self._stand_in(parent), _sibling_of(name, parent, self._family))
        names: dict[str, set[str]] = {}
        for path in {*self._secret, *map(os.path.realpath, self._secret)}:
            parent, name = os.path.split(path)
            if os.path.isfile(path) or _may_appear(path):
                names.setdefault(os.path.realpath(parent), set()).add(name)
        for parent in sorted(names):
            if _is_in(parent, self._private) or parent in ("/", start) or not os.path.isdir(parent):
                continue
            if parent in TEMP_FOLDERS:
                _veil(parent, self._stand_in(parent), names[parent].__contains__)
            elif (
                not os.stat(parent).st_mode & stat.S_IWOTH
            ):  # or it is a place in which others' files are awaited
                covers += _veil(parent, "", names[parent].__contains__)
        return covers

    def _stand_in(self, folder: str) -> str:
        """A folder on disk that the job gets in the place of one of the node's."""
        os.makedirs(self._stand_in_name(folder), exist_ok=True)
        return self._stand_in_name(folder)

    def _stand_in_name(self, folder: str) -> str:
        return f"{self._slot}/own{folder.replace('/', '-')}"


def _is_in(path: str, folders: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def _may_appear(path: str) -> bool:
    """Whether this account may yet make it, or make it anew."""
    parent = os.path.dirname(path)
    return (
        not os.path.isdir(path)
        and os.access(parent, os.W_OK)
        and not os.stat(parent).st_mode & stat.S_IWOTH
    )


def _sibling_of(own: str, parent: str, family: str) -> Callable[[str], bool]:
    """Tells the folders of this account's other batch jobs: they hold a pilot, or are named as ours is."""
    no_digits = str.maketrans("", "", "0123456789")

    def is_sibling(name: str) -> bool:
        path = f"{parent}/{name}"
        if name == own or not os.path.isdir(path) or not os.access(path, os.W_OK):
            return False
        has_pilot = any(
            os.path.exists(f"{path}/{sign}") for sign in (family, f"scratch/{family}", "pilot.sh")
        )
        return has_pilot or name.translate(no_digits) == own.translate(no_digits)

    return is_sibling


def _veil(folder: str, stand_in: str, is_hidden: Callable[[str], bool]) -> list[int]:
    if not os.access(folder, os.R_OK | os.X_OK):
        return []
    names = [name for name in os.listdir(folder) if not is_hidden(name)]
    below = os.open(folder, os.O_PATH)
    covers = _arrange({folder: stand_in}, {})
    for name in names:
        source, target = f"/proc/self/fd/{below}/{name}", f"{folder}/{name}"
        try:
            mode = os.lstat(source).st_mode
            if stat.S_ISLNK(mode):
                os.symlink(os.readlink(source), target)
                continue
            if os.path.islink(target):  # the job's own, from before a checkpoint
                continue
            _make_mount_point(target, stat.S_ISDIR(mode))
            _mount(source, target, "", _BIND | _RECURSIVE)
        except OSError:  # it has gone meanwhile, or is closed to us
            continue
    os.close(below)
    return covers


def _unshare(flags: int) -> None:
    uid, gid = os.getuid(), os.getgid()
    if _libc.unshare(flags):
        raise OSError(ctypes.get_errno(), f"no new namespaces: {os.strerror(ctypes.get_errno())}")
    if flags & _NEW_USERS:
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{uid} {uid} 1"),
            ("gid_map", f"{gid} {gid} 1"),
        ):
            with open(f"/proc/self/{name}", "wb") as file:
                file.write(text.encode())
    if flags & _NEW_MOUNTS:
        _mount(
            "none", "/", "", _RECURSIVE | _SLAVE
        )  # the node's later mounts, as of autofs and CVMFS, still arrive


def _hold(paths: list[str]) -> dict[str, int]:
    """Handles by which these can be found once something covers them."""
    return {
        os.path.realpath(path): os.open(path, os.O_PATH) for path in paths if os.path.exists(path)
    }


def _arrange(covers: dict[str, str], shown: dict[str, int]) -> list[int]:
    """Cover each path, with the folder given or with nothing. Then put back those of `shown` that were covered.

    Returns handles of the empty covers, for `_seal`.
    """
    sources = {source: os.open(source, os.O_PATH) for source in covers.values() if source}
    empty = []
    for path, source in covers.items():
        if not os.path.exists(path) or os.path.samefile(path, "/"):
            continue
        if source:
            _mount(f"/proc/self/fd/{sources[source]}", path, "", _BIND)
        elif os.path.isdir(path):
            _mount("none", path, "tmpfs", 0, "size=1m,mode=700")
            empty.append(os.open(path, os.O_PATH))
        else:
            _mount("/dev/null", path, "", _BIND)
    for path, handle in shown.items():
        held = f"/proc/self/fd/{handle}"
        if not (os.path.exists(path) and os.path.samefile(path, held)):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            _make_mount_point(path, os.path.isdir(held))
            _mount(held, path, "", _BIND | _RECURSIVE)
    for handle in (*sources.values(), *shown.values()):
        os.close(handle)
    return empty


def _make_mount_point(path: str, is_folder: bool) -> None:
    if is_folder:
        os.makedirs(path, exist_ok=True)
    elif not os.path.exists(path):
        open(path, "wb").close()


def _seal(handles: list[int]) -> None:
    """Make these mounts read-only. What a job wrote to a cover would be lost, or be seen by the next job."""
    for handle in handles:
        kept = os.statvfs(handle).f_flag & _NO_SUID_DEV_EXEC
        _mount("none", f"/proc/self/fd/{handle}", "", _REMOUNT | _BIND | _READ_ONLY | kept)
        os.close(handle)


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    words = (
        os.fsencode(source),
        os.fsencode(target),
        kind.encode(),
        ctypes.c_ulong(flags),
        options.encode(),
    )
    if _libc.mount(*words):
        raise OSError(
            ctypes.get_errno(), f"cannot mount on {target}: {os.strerror(ctypes.get_errno())}"
        )
