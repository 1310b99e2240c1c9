"""Tasks that a command has changed since the queue was last read. A large queue is read seldom, so they are counted."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from glidepool.pool.demand import QueuedTask, Shape
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd

MOST = 10  # the latest; each takes two queries


class Recounts:
    def __init__(self, schedd: Schedd) -> None:
        self._schedd = schedd
        self._lock = threading.Lock()
        self._changed: dict[int, float] = {}
        self._counted: dict[tuple[int, float, float], QueuedTask | None] = {}
        """By task, when it changed, and when the queue was read."""

    def note(self, tasks: Iterable[int], now: float) -> None:
        with self._lock:
            changed = self._changed | dict.fromkeys(tasks, now)
            self._changed = {
                task: changed[task] for task in sorted(changed, key=changed.__getitem__)[-MOST:]
            }

    def apply(self, tasks: Mapping[int, QueuedTask], read_at: float) -> dict[int, QueuedTask]:
        """The tasks as they were read, with fresh counts for those that have changed since."""
        keys = [(task, when, read_at) for task, when in self._changed.items() if when >= read_at]
        before = self._counted
        counted = {
            key: before[key] if key in before else self._count(key[0], tasks.get(key[0]))
            for key in keys
        }
        self._counted = counted
        current = {**tasks, **{task: row for (task, _, _), row in counted.items()}}
        return {task: row for task, row in current.items() if row}

    def _count(self, task: int, known: QueuedTask | None) -> QueuedTask | None:
        which = selection.named([task])
        first = self._schedd.queued(which, most=1)
        if not first:
            return None
        counts = self._schedd.count(which & ~selection.DAGMAN)
        known = known or QueuedTask(first[0].vo, first[0].user, first[0].id)
        waiting = _at_most(known.waiting, counts.waiting)
        unmade = (
            known.unmade + counts.waiting - waiting.total()
        )  # those of no known shape count as such
        return replace(
            known, waiting=waiting, running=counts.running, held=counts.held, unmade=unmade
        )


def _at_most(waiting: Counter[Shape], total: int) -> Counter[Shape]:
    kept: Counter[Shape] = Counter()
    for shape, count in waiting.items():
        kept[shape] = min(count, total - kept.total())
    return +kept
