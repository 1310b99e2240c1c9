"""Whether the pool's machine allows what its sites, when they are full, would need of it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil

from glidepool.pool import units
from glidepool.pool.condor import daemons, limits
from glidepool.pool.home import Home
from glidepool.pool.settings import Settings

_WITH_MANY_SOCKETS = ("condor_collector", "condor_schedd", "condor_shared_port")
_RESTART = "glidepool down, then glidepool up"


class Shortage(NamedTuple):
    """Something of which the machine allows too little, and the `next` step to take."""

    text: str
    next: str


def shortages(home: Home, settings: Settings, factory_pid: int | None) -> Iterator[Shortage]:
    """It judges the processes that run, or else what they would inherit from this one."""
    needs = limits.needs(settings)
    if settings.pool.existing:
        # Only the gateway is here, with one connection for each pilot.
        _, hard = limits.open_files_of(factory_pid or os.getpid())
        yield from _of_files(needs.pilots + limits.SPARE, hard, hard)
        return
    possible = limits.open_files_for_daemons(home, settings)
    master = daemons.master(home)
    allowed = min([possible, *_in_force(master)]) if master else possible
    yield from _of_files(needs.open_files, allowed, possible)

    processes = limits.processes_of(master.pid if master else os.getpid())
    if processes < needs.processes:
        yield Shortage(
            f"full sites need {needs.processes:,} processes here, and {processes:,} are allowed",
            f"Raise TasksMax in the unit, ulimit -u or kernel.pid_max. Then: {_RESTART}",
        )
    memory = psutil.virtual_memory().total // 2**20
    if memory < needs.memory:
        yield Shortage(
            f"{needs.jobs:,} running jobs need {units.size(needs.memory)} of memory here, "
            f"and there is {units.size(memory)}",
            "Lower the sites' max_cores, or see docs/scaling.md.",
        )


def _of_files(needed: int, allowed: int, possible: int) -> Iterator[Shortage]:
    if allowed >= needed:
        return
    step = f"The daemons take a new limit only as they start: {_RESTART}"
    if possible < needed:
        step = (
            "Raise the hard limit, with LimitNOFILE in the unit or nofile in "
            f"/etc/security/limits.conf. Then: {_RESTART}"
        )
    yield Shortage(f"full sites need {needed:,} open files, and {allowed:,} are allowed", step)


def _in_force(master: psutil.Process) -> list[int]:
    """The limits on open files with which the daemons have started."""
    found = []
    for child in master.children():
        with suppress(psutil.Error, FileNotFoundError, ProcessLookupError):
            if any(word.endswith(_WITH_MANY_SOCKETS) for word in child.cmdline()):
                found.append(limits.open_files_of(child.pid)[0])
    return found
