"""Telling jobs that declare no run time how long they will take, from their siblings."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from glidepool.factory import tuning
from glidepool.factory.planner.snapshot import Plan, Snapshot
from glidepool.pool.condor.attempt_records import AttemptRecord, Blame
from glidepool.pool.ledger.records import State
from glidepool.pool.queue.interface import Queue


@dataclass
class Siblings:
    """The attempts of one task."""

    vo: str
    succeeded: int = 0
    longest: float = 0
    running: dict[int, float] = field(default_factory=dict)
    """By job number, when the attempt began."""
    seen: float = 0
    """When the attempt that was read last began or ended."""
    told: float = 0
    """The estimate that the task's jobs were last given, in seconds."""

    def add(self, attempt: AttemptRecord) -> None:
        self.seen = attempt.end or attempt.start
        if attempt.end is None:
            self.running[attempt.number] = attempt.start
            return
        self.running.pop(attempt.number, None)
        if attempt.blame is Blame.NOBODY and attempt.exit_code is not None:
            self.succeeded += 1
            self.longest = max(self.longest, attempt.end - attempt.start)

    def estimate(self, now: float) -> float:
        """The seconds that the next job may take, or 0 while too few have succeeded to tell.

        Short jobs end first, so those that still run count too. The estimate grows in steps of
        half, because each new value costs an edit of the queue.
        """
        if self.succeeded < tuning.SIBLINGS:
            return 0
        earliest_start = min(self.running.values(), default=now)
        longest = max(self.longest, now - earliest_start, 1)
        steps = math.ceil(math.log(longest * tuning.ESTIMATE_MARGIN, 1.5))
        return math.ceil(1.5**steps)

    def is_worth_keeping(self, waiting_vos: set[str], now: float) -> bool:
        if now - self.seen < tuning.MEMORY + 2 * self.longest:
            return True
        return bool(self.running) and self.vo in waiting_vos


class _Estimate(NamedTuple):
    """How long the jobs of one task are expected to take."""

    task: int
    siblings: Siblings
    seconds: float


class RuntimeEstimates:
    """Learns run times from attempts, and writes them into the jobs that still wait."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._lock = threading.Lock()
        self._tasks: dict[int, Siblings] = {}

    def attempts_read(self, attempts: Iterable[AttemptRecord]) -> None:
        with self._lock:
            for attempt in attempts:
                self._tasks.setdefault(attempt.task, Siblings(attempt.vo)).add(attempt)

    def tend(self, snapshot: Snapshot, plan: Plan, default: float, now: float) -> None:
        """Write the estimates that have grown into the queue, and the limits that the plan sets.

        Editing a large task is slow, so it is done only where the `default` run time would give
        another answer.
        """
        waiting_vos = {shape.vo for shape in snapshot.waiting or {} if shape.declared is None}
        with self._lock:
            self._tasks = {
                task: siblings
                for task, siblings in self._tasks.items()
                if siblings.is_worth_keeping(waiting_vos, now)
            }
            estimates = [
                _Estimate(task, siblings, siblings.estimate(now))
                for task, siblings in self._tasks.items()
                if siblings.vo in waiting_vos
            ]
        grown = [estimate for estimate in estimates if estimate.seconds > estimate.siblings.told]
        if grown:
            ending_vos = _vos_with_ending_pilots(snapshot, default)
            for task, siblings, seconds in grown:
                if seconds > default or siblings.vo in ending_vos or siblings.told:
                    siblings.told = seconds
                    self._queue.set_estimate(task, seconds)
        for shape, longest in plan.shorten.items():
            self._queue.limit_guess(shape, longest)


def _vos_with_ending_pilots(snapshot: Snapshot, default: float) -> set[str]:
    """The VOs with a pilot that has, or soon will have, too little time for the default."""
    return {
        pilot.vo
        for pilot in snapshot.all_pilots()
        if pilot.state is State.RUNNING
        and pilot.time_left < max(default, pilot.default_runtime) * 1.1
    }
