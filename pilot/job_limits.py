"""Keeping each job to its memory, disk and cores. A pilot has no cgroups, so it watches."""

from __future__ import annotations

import math
import os
import shutil
import signal
import stat
import time
from contextlib import suppress
from pathlib import Path

from .job_monitor import Job, Jobs
from .protocol import overuse
from .wrapper import FULL

WEIGH_EVERY = 1  # seconds between two looks at memory and cores
FASTEST_WRITING = (
    4 << 30
)  # bytes in a second; the disk is looked at before that could use half of what is free
MEASURE_AFTER = 0.95  # of the space that was free when the jobs' folders were last measured
NICE_STEP = 1.25  # by which each step of niceness divides a thread's share
NICE_MARGIN = 3  # further steps, so that the scheduler gives a neighbour a core of its own


class Limits:
    def __init__(self, folder: Path, jobs: Jobs, memory_per_core: int) -> None:
        self._folder, self._jobs, self._memory_per_core = folder, jobs, memory_per_core
        self._over: dict[str, dict[str, str]] = {"OVER_MEMORY": {}, "OVER_DISK": {}}
        self._crowding: dict[str, int] = {}
        self._weighed = 0.0
        self._free = self._free_when_measured = shutil.disk_usage(folder).free

    def pause(self) -> float:
        """Seconds until the next look."""
        return min(max(self._free / 2 / FASTEST_WRITING, 0.02), WEIGH_EVERY)

    def look(self) -> str:
        """Freeze each job that is over a limit, and return the configuration with which the startd holds those."""
        self._free = shutil.disk_usage(self._folder).free
        if self._free < FULL:
            os.utime(self._folder / "last-full")
        self._free_when_measured = max(self._free_when_measured, self._free)
        is_due = time.monotonic() - self._weighed >= WEIGH_EVERY
        if self._free < self._free_when_measured * MEASURE_AFTER or (is_due and self._free < FULL):
            self._free_when_measured = self._free
            self._check_disk(self._jobs.running())
        if is_due:
            self._weighed = time.monotonic()
            self._check_processes(self._jobs.running())
        records = {
            name: "; ".join(f'{key} = "{why}"' for key, why in over.items())
            for name, over in self._over.items()
        }
        return "".join(f"{name} = [{record}]\n" for name, record in records.items() if record)

    def _check_processes(self, jobs: list[Job]) -> None:
        keys = {job.key for job in jobs}
        self._over = {
            name: {key: over[key] for key in over.keys() & keys}
            for name, over in self._over.items()
        }
        before, self._crowding = self._crowding, {}
        for job in jobs:
            pids = job.processes()
            asked = job.ad.get("glidepoolaskedmemory") != "false"
            limit = job.memory if asked else max(job.memory, job.cores * self._memory_per_core)
            if (used := job.weigh(pids, limit)) > limit:
                had = f"asked for {limit} MB" if asked else f"had {limit} MB, having asked for none"
                self._freeze(job, "OVER_MEMORY", f"{overuse(used, 'memory')}, and {had}")
            threads = _threads(pids)
            self._crowding[job.key] = sum(threads.values())
            if (busy := min(self._crowding[job.key], before.get(job.key, 0))) > job.cores:
                _yield_cores(list(threads), busy / job.cores)

    def _check_disk(self, jobs: list[Job]) -> None:
        """A job may pass its request while it leaves as much free as it has taken, beyond its neighbours' due."""
        if not jobs or any(job.key in self._over["OVER_DISK"] for job in jobs):
            return
        excess = {job: _disk_usage(job) - job.disk for job in jobs}
        promised = sum(-amount for amount in excess.values() if amount < 0)
        worst = max(jobs, key=excess.__getitem__)
        if excess[worst] > max(0, shutil.disk_usage(self._folder).free - promised):
            used, asked = math.ceil((excess[worst] + worst.disk) / 2**20), worst.disk >> 20
            why = (
                f"{overuse(used, 'disk')}, and asked for {asked} MB, on a node that is short of it"
            )
            self._freeze(worst, "OVER_DISK", why)

    def _freeze(self, job: Job, limit: str, why: str) -> None:
        for pid in job.processes():
            with suppress(OSError):
                os.kill(pid, signal.SIGSTOP)
        self._over[limit].setdefault(job.key, why)


def _threads(pids: list[int]) -> dict[int, bool]:
    """Each with whether it is running, or waits for a core."""
    found = {}
    for pid in pids:
        with suppress(OSError):
            for thread in Path(f"/proc/{pid}/task").iterdir():
                found[int(thread.name)] = (
                    (thread / "stat").read_bytes().rpartition(b")")[2].startswith(b" R")
                )
    return found


def _yield_cores(threads: list[int], crowding: float) -> None:
    """Together they then weigh less than the job's cores would. They still use those that nobody else wants."""
    steps = math.ceil(math.log(crowding, NICE_STEP)) + NICE_MARGIN
    niceness = min(19, os.getpriority(os.PRIO_PROCESS, 0) + steps)
    for thread in threads:
        with suppress(OSError):
            if os.getpriority(os.PRIO_PROCESS, thread) < niceness:
                os.setpriority(os.PRIO_PROCESS, thread, niceness)


def _disk_usage(job: Job) -> int:
    """The bytes in its folders, and in files that it has deleted but keeps open."""
    files = []
    for _, _, names, handle in os.fwalk(job.scratch.parent):
        for name in names:
            with suppress(OSError):
                files.append(os.stat(name, dir_fd=handle, follow_symlinks=False))
    for pid in job.processes():
        with suppress(OSError):
            for opened in Path(f"/proc/{pid}/fd").iterdir():
                about = opened.stat()
                if (
                    stat.S_ISREG(about.st_mode)
                    and not about.st_nlink
                    and about.st_dev == job.device
                ):
                    files.append(about)
    return sum({about.st_ino: about.st_blocks * 512 for about in files}.values())
