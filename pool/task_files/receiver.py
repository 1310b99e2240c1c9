"""The daemon that has results delivered as they arrive.

HTCondor's master runs it, so it needs no factory. A job's shadow writes four things into the
attempt's folder, in turn:

1. the results, which a link leads to the inbox;
2. the *bell*, which a link leads to the folder that this daemon watches;
3. the *gate*, a named pipe, at which it waits until the results are in their places;
4. the *receipt*. If the delivery has failed, that name is a folder, and so HTCondor holds the job.

So whoever sees that a job has ended finds its results there. Each delivery is a process of the
job's owner.
"""

import ctypes
import fcntl
import os
import pwd
import select
import signal
import stat
import struct
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from glidepool.pilot import fields, outbox
from glidepool.pool.task_files import delivery, store, sweeping
from glidepool.pool.task_files.hook import ATTEMPT
from glidepool.pool.task_files.record import Record

SWEEP_EVERY = 300  # seconds
GATE_PATIENCE = 600  # seconds for the shadow to come to the gate; it may have died
LONGEST_BELL = 1 << 20  # bytes
_CLOSED_AFTER_WRITING = 0x8
# An event of inotify(7) begins with its watch, mask and cookie, and the length of its name.
_EVENT = struct.Struct("iIII")


def serve(tasks: str, condor_q: str) -> None:
    """Answer bells, and sweep now and then, for as long as HTCondor's master lives."""
    master = os.getppid()
    bells = Path(tasks, store.BELLS)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # With SIGHUP the master tells its daemons to read their configuration again.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGQUIT, lambda *_: os._exit(0))
    watch = _watch(bells)
    swept = time.monotonic()
    rung = os.listdir(bells)
    while os.getppid() == master:
        for name in rung:
            with suppress(OSError):
                about = (bells / name).lstat()
                if stat.S_ISREG(about.st_mode) and about.st_size:
                    _as_user(about.st_uid, partial(answer, tasks, name))
        if time.monotonic() - swept > SWEEP_EVERY:
            swept = time.monotonic()
            _as_user(os.getuid(), partial(sweep, tasks, condor_q))
        rung = list(_wait_for_bells(watch, bells))


def _watch(bells: Path) -> int | None:
    """An inotify handle that tells of each bell that is written, or None if we cannot get one."""
    libc = ctypes.CDLL(None, use_errno=True)
    watch: int = libc.inotify_init1(os.O_CLOEXEC)
    if watch < 0 or libc.inotify_add_watch(watch, os.fsencode(bells), _CLOSED_AFTER_WRITING) < 0:
        return None  # An account may have only so many.
    return watch


def _wait_for_bells(watch: int | None, bells: Path) -> Iterator[str]:
    """The names of the bells that may have been rung.

    That is all of them without a watch, after a quiet while, or if the kernel has dropped events.
    """
    if watch is None:
        time.sleep(0.05)
        yield from os.listdir(bells)
        return
    readable, _, _ = select.select([watch], [], [], 5)
    if not readable:
        yield from os.listdir(bells)
        return
    events = os.read(watch, 1 << 16)
    while events:
        _, _, _, name_length = _EVENT.unpack_from(events)
        end = _EVENT.size + name_length
        name = os.fsdecode(events[_EVENT.size : end].rstrip(b"\0"))
        events = events[end:]
        if name:
            yield name
        else:  # The event that tells of dropped ones has no name.
            yield from os.listdir(bells)


def answer(tasks: str, name: str) -> None:
    """Deal with a bell and remove it, unless it is not yet whole or another process has it."""
    bell = Path(tasks, store.BELLS, name)
    with bell.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        said = fields.load(file.read(LONGEST_BELL))
        if not bell.exists() or "ending" not in said:
            return
        try:
            _deal_with(tasks, name, said)
        finally:
            bell.unlink()


def _deal_with(tasks: str, bell: str, said: fields.Fields) -> None:
    task, job, run = store.read_bell_name(tasks, bell)
    folder = Path(task.running, job)
    attempt = fields.read(folder / ATTEMPT) if (folder / ATTEMPT).exists() else {}
    is_current = fields.one(attempt, "bell") == bell
    if fields.one(said, "ending") == "stopped":
        # The job's next attempt, or the sweep, removes the inbox.
        delivery.record_stopped(task, job, run, said)
        return
    if not is_current:
        return
    inbox = fields.one(attempt, "inbox")
    try:
        with Record(task) as record:
            delivery.Delivery(record, job, run, attempt, said).deliver()
    except Exception as error:  # noqa: BLE001 - whatever it was, the job must not pass for done
        (folder / outbox.RECEIPT).mkdir(exist_ok=True)
        with suppress(Exception), Record(task) as record:
            record.set_notes(job, {delivery.UNDELIVERED: [f"{error}. They are in {inbox}"]})
    else:
        with suppress(OSError):
            store.remove_inbox(inbox)
    _open_gate(folder / outbox.GATE)


def _open_gate(gate: Path) -> None:
    """Let the shadow pass the gate, by reading the pipe.

    A plain file then takes the pipe's place, so that a transfer which is repeated does not wait.
    """
    signal.alarm(GATE_PATIENCE)
    with gate.open("rb") as pipe:
        pipe.read()
    draft = gate.with_suffix(".new")
    draft.touch()
    draft.replace(gate)


def sweep(tasks: str, condor_q: str) -> None:
    """Sweep each user's stores in turn, as that user, and then the bells."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    queued = sweeping.queued(condor_q)
    for folder in Path(tasks).iterdir():
        if folder.name != store.BELLS:
            _as_user(folder.lstat().st_uid, partial(sweeping.sweep, folder, queued, time.time()))
            os.wait()
    sweeping.sweep_bells(Path(tasks), queued, time.time())


def _as_user(uid: int, work: Callable[[], None]) -> None:
    """Start `work` as that user, in a new process: a folder that hangs then delays no other job."""
    if os.fork():
        return
    try:
        if os.getuid() == 0 and uid != 0:
            account = pwd.getpwuid(uid)
            os.initgroups(account.pw_name, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(uid)
        work()
    except (BlockingIOError, FileNotFoundError):  # Another process has that bell, or has had it.
        pass
    except Exception:  # noqa: BLE001 - it is logged
        traceback.print_exc()
    finally:
        os._exit(0)


def main(tasks: str, condor_q: str, log: str) -> None:
    os.umask(0o022)
    log_file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
    os.dup2(log_file, sys.stderr.fileno())
    serve(tasks, condor_q)
