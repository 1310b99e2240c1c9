"""Keeping jobs off pilots that have ended, and freeing those that the queue still has on them."""

import re
import threading

from glidepool.factory import tuning
from glidepool.pool import clock
from glidepool.pool.demand import Demand
from glidepool.pool.ledger.records import ENROLLED, Pilot
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.queue.interface import Queue


class DeadPilots:
    """HTCondor would wait out each job's lease. `prefix` is how the tags of this pool's pilots begin."""

    def __init__(self, queue: Queue, ledger: Ledger, prefix: str) -> None:
        self._queue = queue
        self._ledger = ledger
        self._our_tag = re.compile(rf"{re.escape(prefix)}\w+")
        self._barred_at = clock.now()
        self._with_jobs: dict[str, float] = {}
        """By tag, since when the queue has had jobs on a dead pilot."""
        self._has_news = threading.Event()
        """Set if a pilot with a token has ended since the schedd was last told."""

    def have_jobs(self) -> bool:
        return bool(self._with_jobs)

    def are_to_be_barred(self) -> bool:
        return self._has_news.is_set()

    def pilot_changed(self, pilot: Pilot) -> None:
        if pilot.granted and pilot.state not in ENROLLED:
            self._has_news.set()

    def tend(self, demand: Demand) -> None:
        now = clock.now()
        before = self._with_jobs
        dead = [
            tag
            for tag in demand.running.on
            if self._our_tag.fullmatch(tag) and not self._ledger.is_enrolled(tag)
        ]
        self._with_jobs = {tag: before.get(tag, now) for tag in dead}
        is_urgent = bool(self._with_jobs.keys() - before.keys())
        if is_urgent or (self._has_news.is_set() and now - self._barred_at > tuning.BARRING_GAP):
            self._barred_at = now
            self._has_news.clear()
            self._queue.bar_pilots({*self._ledger.spent(now - tuning.TOKEN_SLACK), *dead})
        due = [tag for tag, since in self._with_jobs.items() if now - since > tuning.ORPHAN_GRACE]
        if due := due[: tuning.PILOTS_PER_QUERY]:
            self._queue.requeue(due, self._ledger.jobs.has_result)
            self._with_jobs |= dict.fromkeys(due, now)
