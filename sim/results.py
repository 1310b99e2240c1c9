"""What a replay comes to."""

import itertools
import statistics
from collections import defaultdict
from dataclasses import dataclass

from glidepool.sim.trace import Job

SLICES = 60  # of the time over which cores and waits are given


@dataclass(frozen=True)
class Result:
    policy: str
    idle_fraction: float
    """Of all the core time that pilots held."""
    lost_fraction: float
    """Spent on attempts that a pilot's end cut short."""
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
    vos: dict[str, dict[str, float]]
    cores_over_time: list[float]
    wait_over_time: list[float]
    """The mean of the jobs submitted in each slice."""


class HistoryImport:
    def __init__(self) -> None:
        self.pilots, self.lost = 0, 0.0
        self._jobs: list[tuple[Job, float, float, float]] = []
        self._allocations: list[tuple[int, float, float]] = []

    def __len__(self) -> int:
        """Jobs that have ended."""
        return len(self._jobs)

    def job(self, job: Job, wait: float, start: float, end: float) -> None:
        self._jobs.append((job, wait, start, end))

    def pilot(self, cores: int, start: float, end: float) -> None:
        self._allocations.append((cores, start, end))

    def result(self, policy: str) -> Result:
        held = sum(cores * (end - start) for cores, start, end in self._allocations)
        used: dict[str, float] = defaultdict(float)
        waits: dict[str, list[float]] = defaultdict(list)
        for job, wait, start, end in self._jobs:
            used[job.vo] += job.cores * (end - start)
            waits[job.vo].append(wait)
        idle = max(0, round(held - sum(used.values()) - self.lost, 1))
        every, wide = (
            [wait for _, wait, *_ in self._jobs],
            [wait for job, wait, *_ in self._jobs if job.cores > 1],
        )
        last = max(end for *_, end in self._jobs)
        return Result(
            policy=policy,
            idle_fraction=idle / held,
            lost_fraction=self.lost / held,
            idle_core_hours=idle / 3600,
            core_hours=held / 3600,
            wait_mean=statistics.fmean(every),
            wait_p95=_p95(every),
            wide_wait_p95=_p95(wide) if wide else None,
            pilots=self.pilots,
            pilots_started=len(self._allocations),
            seconds=last,
            vos={
                vo: {"jobs": len(ours), "wait_mean": statistics.fmean(ours), "wait_p95": _p95(ours)}
                for vo, ours in sorted(waits.items())
            },
            cores_over_time=self._cores(last / SLICES),
            wait_over_time=self._waits(last / SLICES),
        )

    def _cores(self, step: float) -> list[float]:
        """The mean that pilots held in each slice."""
        changes, parts = [0.0] * (SLICES + 1), [0.0] * (SLICES + 1)
        for cores, start, end in self._allocations:
            for time, change in ((start, cores), (end, -cores)):
                index, part = divmod(min(time / step, SLICES), 1)
                changes[int(index)] += change
                parts[int(index)] += change * part
        return [
            round(level - part, 1)
            for level, part in zip(itertools.accumulate(changes), parts, strict=True)
        ][:-1]

    def _waits(self, step: float) -> list[float]:
        slices: list[list[float]] = [[] for _ in range(SLICES)]
        for job, wait, *_ in self._jobs:
            slices[min(int(job.submit / step), SLICES - 1)].append(wait)
        return [round(statistics.fmean(waits or [0]), 1) for waits in slices]


def _p95(values: list[float]) -> float:
    return sorted(values)[int(0.95 * (len(values) - 1))]
