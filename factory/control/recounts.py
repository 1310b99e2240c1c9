"""Fresh counts for the tasks that a command has changed since the queue was last read."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from glidepool.pool.demand import QueuedTask, Shape
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd

MOST = 10  # Only this many of the latest are counted, since each takes two queries.


class _Occasion(NamedTuple):
    """A task's count holds until it changes again, or the queue is read again."""

    task: int
    changed_at: float
    read_at: float


class Recounts:
    """Lets users see what their commands did at once, though a large queue is read seldom."""

    def __init__(self, schedd: Schedd) -> None:
        self._schedd = schedd
        self._lock = threading.Lock()
        self._changed: dict[int, float] = {}
        """By task, when a command last changed it."""
        self._counted: dict[_Occasion, QueuedTask | None] = {}

    def note(self, tasks: Iterable[int], now: float) -> None:
        with self._lock:
            changed = self._changed | dict.fromkeys(tasks, now)
            latest = sorted(changed, key=lambda task: changed[task])[-MOST:]
            self._changed = {task: changed[task] for task in latest}

    def apply(self, tasks: Mapping[int, QueuedTask], read_at: float) -> dict[int, QueuedTask]:
        """The tasks as they were read, with fresh counts for those that have changed since."""
        occasions = [
            _Occasion(task, changed_at, read_at)
            for task, changed_at in self._changed.items()
            if changed_at >= read_at
        ]
        before = self._counted
        counted = {}
        for occasion in occasions:
            if occasion in before:
                counted[occasion] = before[occasion]
            else:
                counted[occasion] = self._count(occasion.task, tasks.get(occasion.task))
        self._counted = counted
        fresh = {occasion.task: row for occasion, row in counted.items()}
        return {task: row for task, row in {**tasks, **fresh}.items() if row}

    def _count(self, task: int, known: QueuedTask | None) -> QueuedTask | None:
        """The task with the schedd's present counts, or None if it has left the queue."""
        which = selection.named([task])
        first = self._schedd.queued(which, most=1)
        if not first:
            return None
        counts = self._schedd.count(which & ~selection.DAGMAN)
        known = known or QueuedTask(first[0].vo, first[0].user, first[0].id)
        waiting = _at_most(known.waiting, counts.waiting)
        # Waiting jobs whose shape we have not read yet are counted as unmade.
        unmade = known.unmade + counts.waiting - waiting.total()
        return replace(
            known, waiting=waiting, running=counts.running, held=counts.held, unmade=unmade
        )


def _at_most(waiting: Counter[Shape], total: int) -> Counter[Shape]:
    """The first `total` of these jobs."""
    kept: Counter[Shape] = Counter()
    for shape, count in waiting.items():
        kept[shape] = min(count, total - kept.total())
    return +kept
