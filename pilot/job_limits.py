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

from .job_monitor import JobMonitor, RunningJob
from .protocol import overuse
from .wrapper import FULL

MEASURE_EVERY = 1
"""Seconds between two looks at memory and cores."""
SHORTEST_PAUSE = 0.02
"""Seconds between two looks at a disk that is nearly full."""
FASTEST_WRITING = 4 << 30
"""Bytes in a second. We look at the disk before this rate could fill half of what is free."""
MEASURE_DISK_BELOW = 0.95
"""Jobs' folders are measured again when this share of the space that was then free is left."""
MEMORY_SHORT = 0.8
"""The share of a pilot's memory at which jobs and their files in memory endanger the pilot."""
NICE_STEP = 1.25
"""The factor by which each step of niceness divides a thread's share of the processor."""
NICE_MARGIN = 3
"""Further steps of niceness, so that the scheduler gives a neighbour a core of its own."""


class Limits:
    """Watches what the jobs use.

    A job over its memory or disk is frozen at once, and then named to the startd, which holds it.
    A job with more busy threads than cores only has its priority lowered.
    """

    def __init__(
        self, folder: Path, jobs: JobMonitor, memory_per_core: int, shared_with_files: int | None
    ) -> None:
        """If `folder` is in memory, `shared_with_files` is the pilot's megabytes of that."""
        self._shared_with_files = shared_with_files
        self._folder = folder
        self._jobs = jobs
        self._memory_per_core = memory_per_core
        # These three are by the job's key. The first two give the reason for holding it.
        self._over_memory: dict[str, str] = {}
        self._over_disk: dict[str, str] = {}
        self._busy_threads: dict[str, int] = {}
        self._processes_checked_at = 0.0
        self._free = shutil.disk_usage(folder).free
        self._free_when_measured = self._free

    def pause(self) -> float:
        """Seconds until the next look."""
        time_to_fill_half = self._free / 2 / FASTEST_WRITING
        return min(max(time_to_fill_half, SHORTEST_PAUSE), MEASURE_EVERY)

    def look(self) -> str:
        """Freeze each job that is over a limit, and return the configuration that holds those."""
        self._free = shutil.disk_usage(self._folder).free
        is_full = self._free < FULL
        if is_full:
            # By this file's time, the wrapper knows that the disk was full while its job ran.
            os.utime(self._folder / "last-full")
        # Walking the jobs' folders is slow, so we do it only when free space has shrunk or run out.
        self._free_when_measured = max(self._free_when_measured, self._free)
        has_shrunk = self._free < self._free_when_measured * MEASURE_DISK_BELOW
        is_due = time.monotonic() - self._processes_checked_at >= MEASURE_EVERY
        if has_shrunk or (is_due and is_full):
            self._free_when_measured = self._free
            self._check_disk(self._jobs.running())
        if is_due:
            self._processes_checked_at = time.monotonic()
            self._check_processes(self._jobs.running())
        return _setting("OVER_MEMORY", self._over_memory) + _setting("OVER_DISK", self._over_disk)

    def _check_processes(self, jobs: list[RunningJob]) -> None:
        """Forget the jobs that have gone, and check the memory and cores of the others."""
        keys = {job.key for job in jobs}
        self._over_memory = _only(keys, self._over_memory)
        self._over_disk = _only(keys, self._over_disk)
        busy_before = self._busy_threads
        self._busy_threads = {}
        for job in jobs:
            pids = job.processes()
            self._check_memory(job, pids)
            self._check_cores(job, pids, busy_before.get(job.key, 0))
        # A job that is frozen already will soon give its memory back.
        if self._shared_with_files and not self._over_memory:
            self._check_files_in_memory(jobs, self._shared_with_files)

    def _memory_limit(self, job: RunningJob) -> tuple[int, str]:
        """In megabytes, and in words for its user."""
        if job.ad.get("glidepoolaskedmemory") != "false":
            return job.memory, f"asked for {job.memory} MB"
        limit = max(job.memory, job.cores * self._memory_per_core)
        return limit, f"had {limit} MB, having asked for none"

    def _check_files_in_memory(self, jobs: list[RunningJob], memory: int) -> None:
        """Freeze the job that its files take furthest over its memory, if the pilot is short.

        The site counts those files as the pilot's memory, and would end it with all its jobs.
        """
        used = {
            job: job.measure_memory(job.processes(), limit=0) + (_disk_usage(job) >> 20)
            for job in jobs
        }
        if sum(used.values()) <= memory * MEMORY_SHORT:
            return
        worst = max(jobs, key=lambda job: used[job] - self._memory_limit(job)[0])
        limit, allowance = self._memory_limit(worst)
        if used[worst] > limit:
            _freeze(worst)
            self._over_memory[worst.key] = (
                f"{overuse(used[worst], 'memory')}, with its files on a node that has no disk, "
                f"and {allowance}"
            )

    def _check_memory(self, job: RunningJob, pids: list[int]) -> None:
        limit, allowance = self._memory_limit(job)
        used = job.measure_memory(pids, limit)
        if used > limit:
            _freeze(job)
            self._over_memory.setdefault(job.key, f"{overuse(used, 'memory')}, and {allowance}")

    def _check_cores(self, job: RunningJob, pids: list[int], busy_before: int) -> None:
        threads = _threads(pids)
        busy_now = sum(threads.values())
        self._busy_threads[job.key] = busy_now
        # Only what lasts for two looks counts, so that a short burst is not punished.
        busy = min(busy_now, busy_before)
        if busy > job.cores:
            _lower_priority(list(threads), busy / job.cores)

    def _check_disk(self, jobs: list[RunningJob]) -> None:
        """Freeze the job that is furthest beyond its request for disk, if the node is short.

        A job may pass its request as long as it leaves as much free as it has taken beyond it.
        Space that its neighbours have asked for and not yet used does not count as free.
        """
        # A job that is frozen already will soon give its space back, which may be enough.
        if not jobs or any(job.key in self._over_disk for job in jobs):
            return
        excess = {job: _disk_usage(job) - job.disk for job in jobs}
        promised = sum(-amount for amount in excess.values() if amount < 0)
        worst = max(jobs, key=lambda job: excess[job])
        spare = max(0, shutil.disk_usage(self._folder).free - promised)
        if excess[worst] > spare:
            used = math.ceil((excess[worst] + worst.disk) / 2**20)
            asked = worst.disk >> 20
            _freeze(worst)
            self._over_disk[worst.key] = (
                f"{overuse(used, 'disk')}, and asked for {asked} MB, on a node that is short of it"
            )


def _only(keys: set[str], reasons: dict[str, str]) -> dict[str, str]:
    return {key: reasons[key] for key in reasons.keys() & keys}


def _setting(name: str, reasons: dict[str, str]) -> str:
    """The startd's setting that lists jobs to hold, as a ClassAd record of their reasons."""
    if not reasons:
        return ""
    record = "; ".join(f'{key} = "{reason}"' for key, reason in reasons.items())
    return f"{name} = [{record}]\n"


def _freeze(job: RunningJob) -> None:
    for pid in job.processes():
        with suppress(OSError):
            os.kill(pid, signal.SIGSTOP)


def _threads(pids: list[int]) -> dict[int, bool]:
    """The threads of these processes, each with whether it is running or waiting for a core."""
    is_busy = {}
    for pid in pids:
        with suppress(OSError):
            for thread in Path(f"/proc/{pid}/task").iterdir():
                after_name = (thread / "stat").read_bytes().rpartition(b")")[2]
                is_busy[int(thread.name)] = after_name.startswith(b" R")
    return is_busy


def _lower_priority(threads: list[int], threads_per_core: float) -> None:
    """Make a job's threads so nice that together they get less than its cores' share.

    They still use the cores that nobody else wants.
    """
    steps = math.ceil(math.log(threads_per_core, NICE_STEP)) + NICE_MARGIN
    niceness = min(19, os.getpriority(os.PRIO_PROCESS, 0) + steps)
    for thread in threads:
        with suppress(OSError):
            if os.getpriority(os.PRIO_PROCESS, thread) < niceness:
                os.setpriority(os.PRIO_PROCESS, thread, niceness)


def _disk_usage(job: RunningJob) -> int:
    """The bytes in a job's folders, and in files that it has deleted but keeps open."""
    files = []
    for _, _, names, handle in os.fwalk(job.scratch.parent):
        for name in names:
            with suppress(OSError):
                files.append(os.stat(name, dir_fd=handle, follow_symlinks=False))
    for pid in job.processes():
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                status = descriptor.stat()
                is_deleted_file = stat.S_ISREG(status.st_mode) and status.st_nlink == 0
                if is_deleted_file and status.st_dev == job.device:
                    files.append(status)
    # A file that has several names, or is open several times, counts once.
    size_by_inode = {status.st_ino: status.st_blocks * 512 for status in files}
    return sum(size_by_inode.values())
