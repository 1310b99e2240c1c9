"""Tasks that a command has changed since the queue was last read. A large queue is read seldom, so they are counted."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from glidepool.pool import jobs
from glidepool.pool.demand import Queued, Shape
from glidepool.pool.jobs import JobState
from glidepool.pool.tools import Tools

MOST = 10  # the latest; each is a query


class Recounts:
    def __init__(self, tools: Tools) -> None:
        self._tools, self._lock = tools, threading.Lock()
        self._changed: dict[int, float] = {}

    def note(self, tasks: Iterable[int], now: float) -> None:
        with self._lock:
            changed = self._changed | dict.fromkeys(tasks, now)
            self._changed = {task: changed[task] for task in sorted(changed, key=changed.__getitem__)[-MOST:]}

    def apply(self, tasks: Mapping[int, Queued], read_at: float) -> dict[int, Queued]:
        """The tasks as they were read, with fresh counts for those that have changed since."""
        current = dict(tasks)
        for task in [task for task, when in self._changed.items() if when >= read_at]:
            which = jobs.constraint([task])
            counts = jobs.tally(self._tools, f"{which} && !({jobs.IS_DAGMAN})")
            first = jobs.queued(self._tools, which, most=1)
            if not first:
                current.pop(task, None)
                continue
            known = tasks.get(task) or Queued(first[0].vo, first[0].user, first[0].id)
            waiting = _at_most(known.waiting, counts[JobState.WAITING])
            unseen = counts[JobState.WAITING] - waiting.total()
            running, held = counts[JobState.RUNNING], counts[JobState.HELD]
            current[task] = replace(known, waiting=waiting, running=running, held=held, unmade=known.unmade + unseen)
        return current


def _at_most(waiting: Counter[Shape], total: int) -> Counter[Shape]:
    kept: Counter[Shape] = Counter()
    for shape, count in waiting.items():
        kept[shape] = min(count, total - kept.total())
    return +kept
