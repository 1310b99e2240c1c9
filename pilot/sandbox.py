"""Keeping jobs from the pilot and from each other, with Linux's namespaces and no privilege.

The sandbox has two layers. In the outer one runs the startd, and so all that it starts: it cannot
see what the pool keeps from jobs, nor other pilots. Each job then gets namespaces of its own, in
which this pilot's files, processes and other jobs are gone too.

A path is hidden by a *cover*, which is a mount on top of it. A cover lasts only as long as what it
covers: a file that is replaced, or made later, shows again. So the folder around such a file is
*rebuilt*: it is covered itself, and all else that it held as the job started is put back.

A *stand-in* is a folder on disk that the job gets in the place of one of the node's, such as /tmp.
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

# Flags of unshare(2).
_NEW_MOUNTS = 0x20000
_NEW_IPC = 0x8000000
_NEW_USERS = 0x10000000
_NEW_PIDS = 0x20000000

# Flags of mount(2).
_READ_ONLY = 0x1
_NO_SUID_DEV_EXEC = 0xE
_REMOUNT = 0x20
_BIND = 0x1000
_RECURSIVE = 0x4000
_SLAVE = 0x80000

# Options of prctl(2).
_PARENT_DEATH_SIGNAL = 1
_DUMPABLE = 4

_EMPTY = ""  # in the place of a stand-in, for a cover that holds nothing
_libc = ctypes.CDLL(None, use_errno=True)


def enclose(
    hidden: list[str],
    visible: list[str],
    secret: list[str],
    own: str,
    copies: dict[str, str] | None = None,
) -> None:
    """Put this process into the outer layer.

    `visible` paths show through `hidden` ones, but not through `secret` ones. The pilot's `own`
    folder shows through both. Each file in `copies` gives way to its copy, which no job can change.
    """
    _unshare(_NEW_USERS | _NEW_MOUNTS)
    kept = _hold([own])
    _cover(copies or {}, {})
    _seal(list(_hold(list(copies or ())).values()))
    covers = _cover(dict.fromkeys(hidden, _EMPTY), _hold(visible))
    covers += _cover(dict.fromkeys(secret, _EMPTY), kept)
    _seal(covers)
    os.chdir(own)


def new_processes() -> None:
    """Make this process's next child the init of a new namespace of processes."""
    _unshare(_NEW_USERS | _NEW_PIDS)


def forbid_core_dump() -> None:
    _libc.prctl(_DUMPABLE, 0, 0, 0, 0)


class View:
    """The inner layer: the node's files as one job sees them.

    `sandbox_setup.py` writes the settings.
    """

    def __init__(self, settings: Fields, pilot: str, scratch: str) -> None:
        self._scratch = scratch
        self._slot = os.path.dirname(scratch)
        self._tools = f"{pilot}/tools"
        self._family = os.path.basename(os.path.dirname(pilot))
        self._is_sandbox = "sandbox" in settings
        self._secret = settings.get("secret", [])
        self._hidden = [*settings.get("hidden", ()), os.path.dirname(pilot)]
        self._private = settings.get("private", [])
        self._visible = settings.get("visible", [])
        self._batch = settings.get("batch", [])
        self._own = [scratch, *(f"{self._slot}/{name}" for name in ("user", "home", "tmp"))]

    def enter(self, start: str) -> None:
        """Build the view, as the init of the job's namespace, and go to the folder `start`."""
        _libc.prctl(_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
        _unshare(_NEW_MOUNTS | _NEW_IPC)
        # A job may have replaced one of its folders by a link before a checkpoint.
        if any(map(os.path.islink, self._own)):
            raise OSError("one of the job's folders is a link")
        read_only = [self._tools]
        # The pilot makes this link if the job has asked for a bundle of software.
        if os.path.islink(f"{self._slot}/software"):
            _mount(f"{self._slot}/software", f"{self._scratch}/software", "", _BIND)
            read_only.append(f"{self._scratch}/software")
        own = _hold([*self._own, self._tools])
        self._hide_other_batch_jobs()
        covers = self._rebuild_around_secrets(start)
        stand_ins = {folder: self._stand_in(folder) for folder in self._private}
        covers += _cover(stand_ins, _hold(self._visible))
        covers += _cover(dict.fromkeys([*self._secret, *self._hidden], _EMPTY), own)
        _seal(covers + [os.open(path, os.O_PATH) for path in read_only])
        _mount("proc", "/proc", "proc", _NO_SUID_DEV_EXEC)
        os.chdir(start)

    def resolve(self, path: str) -> str | None:
        """Where the job's `path` leads, as seen from outside the job's namespaces.

        Returns None if the job could not have read that.
        """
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
        """Remove the links in the job's folder that lead somewhere else for us than for the job.

        HTCondor follows links when it sends outputs back, and it can see what the job could not.
        """
        if not self._is_sandbox:
            return
        for parent, folders, names in os.walk(self._scratch):
            for name in folders + names:
                path = os.path.join(parent, name)
                if os.path.islink(path):
                    if self.resolve(path) != os.path.realpath(path):
                        os.chmod(parent, 0o700)
                        os.unlink(path)
                elif os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK):
                    # The job must not be able to hide a link in a folder that we cannot enter.
                    os.chmod(path, 0o700)

    def _hide_other_batch_jobs(self) -> None:
        """Rebuild the parent of each of our batch job's folders, without other batch jobs'."""
        for folder in self._batch:
            parent, name = os.path.split(folder)
            if not _is_in(parent, self._private):
                _rebuild(parent, self._stand_in(parent), _sibling_of(name, parent, self._family))

    def _rebuild_around_secrets(self, start: str) -> list[int]:
        """Rebuild the folders that hold secret files, or may come to. Returns covers to seal."""
        secret_names: dict[str, set[str]] = {}
        for path in {*self._secret, *map(os.path.realpath, self._secret)}:
            parent, name = os.path.split(path)
            if os.path.isfile(path) or _may_appear(path):
                secret_names.setdefault(os.path.realpath(parent), set()).add(name)
        covers = []
        for parent in sorted(secret_names):
            if _is_in(parent, self._private) or parent in ("/", start) or not os.path.isdir(parent):
                continue
            is_secret = secret_names[parent].__contains__
            if parent in TEMP_FOLDERS:
                _rebuild(parent, self._stand_in(parent), is_secret)
            # Any other folder that all may write to is left alone: the job may be waiting for
            # others' files there, and a rebuilt folder would never show them.
            elif not os.stat(parent).st_mode & stat.S_IWOTH:
                covers += _rebuild(parent, _EMPTY, is_secret)
        return covers

    def _stand_in(self, folder: str) -> str:
        """Make the stand-in for one of the node's folders, and return its path."""
        os.makedirs(self._stand_in_name(folder), exist_ok=True)
        return self._stand_in_name(folder)

    def _stand_in_name(self, folder: str) -> str:
        return f"{self._slot}/own{folder.replace('/', '-')}"


def _is_in(path: str, folders: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def _may_appear(path: str) -> bool:
    """Whether this account may yet make a file at `path`, or make it anew."""
    parent = os.path.dirname(path)
    return (
        not os.path.isdir(path)
        and os.access(parent, os.W_OK)
        and not os.stat(parent).st_mode & stat.S_IWOTH
    )


def _sibling_of(own: str, parent: str, family: str) -> Callable[[str], bool]:
    """A test of whether a name in `parent` is the folder of another of this account's batch jobs.

    Such a folder holds a pilot, or its name differs from our `own` only in its digits.
    """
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


def _rebuild(folder: str, stand_in: str, is_hidden: Callable[[str], bool]) -> list[int]:
    """Cover `folder`, and put back each entry that is not hidden. Returns covers to seal."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return []
    names = [name for name in os.listdir(folder) if not is_hidden(name)]
    below = os.open(folder, os.O_PATH)
    covers = _cover({folder: stand_in}, {})
    for name in names:
        source = f"/proc/self/fd/{below}/{name}"
        target = f"{folder}/{name}"
        try:
            mode = os.lstat(source).st_mode
            if stat.S_ISLNK(mode):
                os.symlink(os.readlink(source), target)
                continue
            if os.path.islink(target):  # The job made this link before a checkpoint.
                continue
            _make_mount_point(target, stat.S_ISDIR(mode))
            _mount(source, target, "", _BIND | _RECURSIVE)
        except OSError:  # The entry has gone meanwhile, or is closed to us.
            continue
    os.close(below)
    return covers


def _unshare(flags: int) -> None:
    """Move this process into new namespaces, in which it keeps its user and group."""
    uid = os.getuid()
    gid = os.getgid()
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
        # As a slave we still get the node's later mounts, such as those of autofs and CVMFS.
        _mount("none", "/", "", _RECURSIVE | _SLAVE)


def _hold(paths: list[str]) -> dict[str, int]:
    """Open a handle on each path, by which it can still be reached once something covers it."""
    return {
        os.path.realpath(path): os.open(path, os.O_PATH) for path in paths if os.path.exists(path)
    }


def _cover(covers: dict[str, str], shown: dict[str, int]) -> list[int]:
    """Cover each path with its stand-in, or with nothing. Put back what that hides of `shown`.

    `shown` comes from `_hold`, and its handles are closed. Returns handles of the empty covers,
    for `_seal`.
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
    """Make these mounts read-only, and close their handles.

    What a job wrote to a cover would be lost, or be seen by the next job.
    """
    for handle in handles:
        # Without privilege, a remount must repeat these flags where the mount has them.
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
