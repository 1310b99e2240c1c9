"""Telling jobs that declare no run time how long they will take, from their siblings."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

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
    seen: float = 0
    told: float = 0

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
        """Short jobs end first, so those that still run count too. It grows in steps, since each costs an edit."""
        if self.succeeded < tuning.SIBLINGS:
            return 0
        longest = max(self.longest, now - min(self.running.values(), default=now), 1)
        return math.ceil(1.5 ** math.ceil(math.log(longest * tuning.ESTIMATE_MARGIN, 1.5)))


class RuntimeEstimates:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._lock = threading.Lock()
        self._tasks: dict[int, Siblings] = {}

    def attempts_read(self, attempts: Iterable[AttemptRecord]) -> None:
        with self._lock:
            for attempt in attempts:
                self._tasks.setdefault(attempt.task, Siblings(attempt.vo)).add(attempt)

    def tend(self, snapshot: Snapshot, plan: Plan, default: float, now: float) -> None:
        """Editing a large task is slow, so it is done only where the default would give another answer."""
        waiting = {shape.vo for shape in snapshot.waiting or {} if shape.declared is None}
        with self._lock:
            self._tasks = {
                t: s
                for t, s in self._tasks.items()
                if now - s.seen < tuning.MEMORY + 2 * s.longest or (s.running and s.vo in waiting)
            }
            known = [
                (task, s, s.estimate(now)) for task, s in self._tasks.items() if s.vo in waiting
            ]
        due = [
            (task, siblings, seconds)
            for task, siblings, seconds in known
            if seconds > siblings.told
        ]
        ageing = (p for p in snapshot.all_pilots() if p.state is State.RUNNING) if due else ()
        ending = {
            pilot.vo
            for pilot in ageing
            if pilot.time_left < max(default, pilot.default_runtime) * 1.1
        }
        for task, siblings, seconds in due:
            if seconds > default or siblings.vo in ending or siblings.told:
                siblings.told = seconds
                self._queue.set_estimate(task, seconds)
        for shape, longest in plan.shorten.items():
            self._queue.limit_guess(shape, longest)
