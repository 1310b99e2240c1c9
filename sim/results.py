"""The record of a replay, and the figures that are drawn from it."""

import itertools
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from glidepool.sim.trace import Job

SLICES = 60
"""The number of equal periods for which cores and waits are given."""


class VoResult(TypedDict):
    """How one VO's jobs fared."""

    jobs: int
    wait_mean: float
    wait_p95: float


@dataclass(frozen=True)
class Result:
    """How one policy did in a replay. Times are in seconds."""

    policy: str
    idle_fraction: float
    """The part of the core time that pilots held in which no job ran."""
    lost_fraction: float
    """The part that was spent on attempts that a pilot's end cut short."""
    idle_core_hours: float
    core_hours: float
    wait_mean: float
    wait_p95: float
    wide_wait_p95: float | None
    """Of the jobs with more than one core."""
    pilots: int
    """Submitted, whether or not they started."""
    pilots_started: int
    seconds: float
    """Until the last job ended."""
    vos: dict[str, VoResult]
    cores_over_time: list[float]
    wait_over_time: list[float]
    """The mean wait of the jobs submitted in each slice."""


class _EndedJob(NamedTuple):
    """A job, and the attempt that completed it."""

    job: Job
    wait: float
    start: float
    end: float


class _Allocation(NamedTuple):
    """The cores that one pilot held, and when."""

    cores: int
    start: float
    end: float


class History:
    """The jobs and pilots that have ended in a replay."""

    def __init__(self) -> None:
        self.pilots_submitted = 0
        self.lost_core_seconds = 0.0
        self._jobs: list[_EndedJob] = []
        self._allocations: list[_Allocation] = []

    @property
    def jobs_ended(self) -> int:
        return len(self._jobs)

    def add_job(self, job: Job, wait: float, start: float, end: float) -> None:
        self._jobs.append(_EndedJob(job, wait, start, end))

    def add_pilot(self, cores: int, start: float, end: float) -> None:
        self._allocations.append(_Allocation(cores, start, end))

    def result(self, policy: str) -> Result:
        held = sum(cores * (end - start) for cores, start, end in self._allocations)
        used: dict[str, float] = defaultdict(float)
        waits_by_vo: dict[str, list[float]] = defaultdict(list)
        for job, wait, start, end in self._jobs:
            used[job.vo] += job.cores * (end - start)
            waits_by_vo[job.vo].append(wait)
        idle = max(0, round(held - sum(used.values()) - self.lost_core_seconds, 1))
        waits = [ended.wait for ended in self._jobs]
        wide_waits = [ended.wait for ended in self._jobs if ended.job.cores > 1]
        last_end = max(ended.end for ended in self._jobs)
        return Result(
            policy=policy,
            idle_fraction=idle / held,
            lost_fraction=self.lost_core_seconds / held,
            idle_core_hours=idle / 3600,
            core_hours=held / 3600,
            wait_mean=statistics.fmean(waits),
            wait_p95=_p95(waits),
            wide_wait_p95=_p95(wide_waits) if wide_waits else None,
            pilots=self.pilots_submitted,
            pilots_started=len(self._allocations),
            seconds=last_end,
            vos={vo: _vo_result(waits_by_vo[vo]) for vo in sorted(waits_by_vo)},
            cores_over_time=self._cores_over_time(last_end / SLICES),
            wait_over_time=self._wait_over_time(last_end / SLICES),
        )

    def _cores_over_time(self, step: float) -> list[float]:
        """The mean number of cores that pilots held in each slice.

        The running sum of the changes gives the cores at each slice's end. From that we take what
        each change missed by coming only part of the way through its slice.
        """
        # One extra slice takes whatever happens after the last job's end.
        changes = [0.0] * (SLICES + 1)
        missed = [0.0] * (SLICES + 1)
        for cores, start, end in self._allocations:
            for time, change in ((start, cores), (end, -cores)):
                index, part = divmod(min(time / step, SLICES), 1)
                changes[int(index)] += change
                missed[int(index)] += change * part
        at_end = list(itertools.accumulate(changes))
        return [round(at_end[index] - missed[index], 1) for index in range(SLICES)]

    def _wait_over_time(self, step: float) -> list[float]:
        slices: list[list[float]] = [[] for _ in range(SLICES)]
        for ended in self._jobs:
            index = min(int(ended.job.submit / step), SLICES - 1)
            slices[index].append(ended.wait)
        return [round(statistics.fmean(waits or [0]), 1) for waits in slices]


def _vo_result(waits: list[float]) -> VoResult:
    return VoResult(jobs=len(waits), wait_mean=statistics.fmean(waits), wait_p95=_p95(waits))


def _p95(values: list[float]) -> float:
    return sorted(values)[int(0.95 * (len(values) - 1))]
