"""Tasks that a command has changed since the queue was last read. A large queue is read seldom, so they are counted."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from glidepool.pool import jobs
from glidepool.pool.condor.tools import Tools
from glidepool.pool.demand import Queued, Shape
from glidepool.pool.jobs import JobState

MOST = 10  # the latest; each takes two queries


class Recounts:
    def __init__(self, tools: Tools) -> None:
        self._tools, self._lock = tools, threading.Lock()
        self._changed: dict[int, float] = {}
        self._counted: dict[tuple[int, float, float], Queued | None] = {}
        """By task, when it changed, and when the queue was read."""

    def note(self, tasks: Iterable[int], now: float) -> None:
        with self._lock:
            changed = self._changed | dict.fromkeys(tasks, now)
            self._changed = {task: changed[task] for task in sorted(changed, key=changed.__getitem__)[-MOST:]}

    def apply(self, tasks: Mapping[int, Queued], read_at: float) -> dict[int, Queued]:
        """The tasks as they were read, with fresh counts for those that have changed since."""
        keys = [(task, when, read_at) for task, when in self._changed.items() if when >= read_at]
        before = self._counted
        counted = {key: before[key] if key in before else self._count(key[0], tasks.get(key[0])) for key in keys}
        self._counted = counted
        current = {**tasks, **{task: row for (task, _, _), row in counted.items()}}
        return {task: row for task, row in current.items() if row}

    def _count(self, task: int, known: Queued | None) -> Queued | None:
        which = jobs.constraint([task])
        first = jobs.queued(self._tools, which, most=1)
        if not first:
            return None
        counts = jobs.tally(self._tools, f"{which} && !({jobs.IS_DAGMAN})")
        known = known or Queued(first[0].vo, first[0].user, first[0].id)
        waiting = _at_most(known.waiting, counts[JobState.WAITING])
        unmade = known.unmade + counts[JobState.WAITING] - waiting.total()  # those of no known shape count as such
        return replace(
            known, waiting=waiting, running=counts[JobState.RUNNING], held=counts[JobState.HELD], unmade=unmade
        )


def _at_most(waiting: Counter[Shape], total: int) -> Counter[Shape]:
    kept: Counter[Shape] = Counter()
    for shape, count in waiting.items():
        kept[shape] = min(count, total - kept.total())
    return +kept
