"""The process that restarts a factory. tests/system/test_operation.py has it at work."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

from glidepool.factory import supervisor
from glidepool.pool.home import Home

from support import until
from support.lab import kill


def test_a_supervisor_has_gone_once_it_is_stopped(tmp_path):
    """An `up` that fails stops HTCondor only if it then finds no supervisor."""
    home = Home(tmp_path / "pool")
    home.make()
    supervisor.start(home)
    process = until(lambda: supervisor.find(home))
    with _starved(process):
        kill(supervisor.stop(home))
        assert not supervisor.find(home)


@contextmanager
def _starved(process):
    """As on a busy machine, where a process is slow even to die: it runs only while this one does not."""
    cores = os.sched_getaffinity(0)
    for pid in (0, process.pid):
        os.sched_setaffinity(pid, {min(cores)})
    os.sched_setscheduler(process.pid, os.SCHED_IDLE, os.sched_param(0))
    with suppress(FileNotFoundError):
        Path(f"/proc/{process.pid}/autogroup").write_text("19")
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
