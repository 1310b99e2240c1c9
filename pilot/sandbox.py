"""Keeping jobs from the pilot and from each other, with Linux's namespaces and no privilege.

It has two layers. The startd, and so all that it starts, cannot see what the pool keeps from jobs, nor other pilots.
Each job then gets namespaces of its own, in which this pilot's files, processes and other jobs are gone too.

This module is also imported for each job, on its own, so it imports little and nothing of ours.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import ctypes
import os
import sys

DEFERRED = "GLIDEPOOL_DEFERRED_"  # before the names of variables that would act on this very program
LOADER_VARIABLES = "LD_|GCONV_PATH|LOCPATH|GLIBC_TUNABLES|OPENSSL_"
_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_PIDS = 0x20000, 0x8000000, 0x10000000, 0x20000000
_NO_SUID_DEV_EXEC, _BIND, _RECURSIVE, _SLAVE = 0xE, 0x1000, 0x4000, 0x80000
_READ_ONLY, _REMOUNT = 0x1, 0x20
_PARENT_DEATH_SIGNAL = 1
_FORWARDED = set(range(1, 32)) - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
_libc = ctypes.CDLL(None, use_errno=True)


def enclose(hidden: list[str], visible: list[str], secret: list[str], own: str) -> None:
    """The outer layer, for this process. `visible` paths show through `hidden` ones, but not through `secret` ones."""
    _unshare(_NEW_USERS | _NEW_MOUNTS)
    kept = _hold([own])
    _arrange(dict.fromkeys(hidden, ""), _hold(visible))
    _arrange(dict.fromkeys(secret, ""), kept)
    os.chdir(own)


def wrap(pilot: str, private: list[str], visible: list[str], caches: list[str]) -> None:
    """Run the job in `sys.argv` in the inner layer, and end as it does. `pilot` is the folder of its pilot.

    Three processes: this one, which HTCondor watches; the namespace's init, since a job cannot be that without
    becoming deaf to signals; and the job.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED | {signal.SIGCHLD})
    pilots, tools, start = os.path.dirname(pilot), f"{pilot}/tools", os.getcwd()
    # Where files do not travel, a job starts in the folder from which it was submitted.
    scratch = start if start.startswith(pilot + "/") else f"{pilot}/x/dir_{os.getppid()}/scratch"
    try:
        _unshare(_NEW_USERS | _NEW_PIDS)
        report, reporter = os.pipe()
        init = os.fork()
        if not init:
            _libc.prctl(_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
            _furnish([*caches, pilots], scratch, private, visible, tools)
            os.chdir(start)
            job = os.fork()
            if not job:
                _become_job(tools)
            os.write(reporter, b"%d" % _relay(job))
            os._exit(0)
    except OSError as error:
        # HTCondor takes this file for the node's failure, and not the job's.
        with open(os.path.join(scratch, "../.job_wrapper_failure"), "w") as file:
            file.write(f"cannot build the job's sandbox: {error}")
        os._exit(1)
    os.close(reporter)
    status = _relay(init)
    status = int(os.read(report, 20) or status)
    _cut_links(scratch, pilots)
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        _libc.prctl(4, 0, 0, 0, 0)  # no core dump of ours
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))


def _furnish(hidden: list[str], scratch: str, private: list[str], visible: list[str], tools: str) -> None:
    """Each of the `private` folders, such as /tmp, becomes an empty one of the job's own."""
    _unshare(_NEW_MOUNTS | _NEW_IPC)
    outer = os.path.dirname(scratch)
    covers = {folder: f"{outer}/private{index}" for index, folder in enumerate(private)}
    for folder in covers.values():
        os.mkdir(folder)
    read_only = [tools]
    if os.path.islink(f"{outer}/software"):  # the pilot's word that this job asked for that bundle
        _mount(f"{outer}/software", f"{scratch}/software", "", _BIND)
        read_only.append(f"{scratch}/software")
    own = _hold([scratch, f"{outer}/user", tools])
    _arrange(covers, _hold(visible))
    _arrange(dict.fromkeys(hidden, ""), own)
    for path in read_only:
        _mount("none", path, "", _REMOUNT | _BIND | _READ_ONLY | os.statvfs(path).f_flag & _NO_SUID_DEV_EXEC)
    _mount("proc", "/proc", "proc", _NO_SUID_DEV_EXEC)


def _become_job(tools: str) -> None:
    with open("/proc/self/environ", "rb") as file:  # as HTCondor gave it, before Python added to it
        pairs = (item.replace(DEFERRED.encode(), b"").partition(b"=") for item in file.read().split(b"\0"))
    env = {
        name: value for name, _, value in pairs if name not in (b"", b"_CONDOR_WRAPPER_ERROR_FILE", b"CONDOR_CONFIG")
    }
    if not env.get(b"PATH", b"").endswith(os.fsencode(tools)):  # the job brought its own
        env[b"PATH"] = env.get(b"PATH", b"/usr/bin:/bin") + os.fsencode(f":{tools}")
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execve(sys.argv[1], sys.argv[1:], env)
    except OSError as error:
        hint = ". Does its first line, as #!/bin/sh does, name a program that this node has?"
        hint *= os.access(sys.argv[1], os.X_OK)
        print(f"cannot run {os.path.basename(sys.argv[1])}: {error.strerror}{hint}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _relay(child: int) -> int:
    """Pass every signal on to `child`, reap whatever ends, and return the child's wait status."""
    while True:
        number = signal.sigwait(_FORWARDED | {signal.SIGCHLD})
        if number != signal.SIGCHLD:
            os.kill(child, number)
            continue
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return ended[1]


def _cut_links(scratch: str, pilots: str) -> None:
    """HTCondor follows links when it sends outputs back, and it can see what the job could not."""
    for parent, folders, names in os.walk(scratch):
        for path in (os.path.join(parent, name) for name in folders + names):
            if os.path.islink(path):
                target = os.path.realpath(path) + "/"
                if target.startswith((pilots + "/", "/proc/")) and not target.startswith(scratch + "/"):
                    os.chmod(parent, 0o700)
                    os.unlink(path)
            elif os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK):
                os.chmod(path, 0o700)


def _unshare(flags: int) -> None:
    uid, gid = os.getuid(), os.getgid()
    if _libc.unshare(flags):
        raise OSError(ctypes.get_errno(), f"no new namespaces: {os.strerror(ctypes.get_errno())}")
    if flags & _NEW_USERS:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    if flags & _NEW_MOUNTS:
        _mount("none", "/", "", _RECURSIVE | _SLAVE)  # the node's later mounts, as of autofs and CVMFS, still arrive


def _hold(paths: list[str]) -> dict[str, int]:
    """Handles by which these can be found once something covers them."""
    return {os.path.realpath(path): os.open(path, os.O_PATH) for path in paths if os.path.exists(path)}


def _arrange(covers: dict[str, str], shown: dict[str, int]) -> None:
    """Cover each path, with the folder given or with nothing. Then put back those of `shown` that were covered."""
    sources = _hold([source for source in covers.values() if source])
    for path, source in covers.items():
        if not os.path.exists(path) or os.path.realpath(path) == "/":
            continue
        if source:
            _mount(
                f"/proc/self/fd/{sources[os.path.realpath(source) if os.path.exists(source) else source]}",
                path,
                "",
                _BIND,
            )
        elif os.path.isdir(path):
            _mount("none", path, "tmpfs", 0, "size=1m,mode=700")
        else:
            _mount("/dev/null", path, "", _BIND)
    for path, handle in shown.items():
        held = f"/proc/self/fd/{handle}"
        if not (os.path.exists(path) and os.path.samefile(path, held)):
            os.makedirs(path if os.path.isdir(held) else os.path.dirname(path), exist_ok=True)
            if not os.path.exists(path):
                open(path, "w").close()
            _mount(held, path, "", _BIND | _RECURSIVE)
    for handle in (*sources.values(), *shown.values()):
        os.close(handle)


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    words = (os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode())
    if _libc.mount(*words):
        raise OSError(ctypes.get_errno(), f"cannot mount on {target}: {os.strerror(ctypes.get_errno())}")
