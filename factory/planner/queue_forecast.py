"""Learning how soon a site starts pilots, and how many, from our own pilots alone.

What sites publish misleads: one with free cores may cap a VO. A wait is taken to be a least delay
and then a steady chance of starting. The mean of that second part is all the time waited, divided
by the number of starts, so pilots that were cancelled before they started tell something too.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from glidepool.factory import tuning


class Outlook(NamedTuple):
    """What a pilot that is sent to a site now can expect."""

    delay: float = tuning.UNKNOWN_DELAY
    """How long a pilot is expected to stay queued."""
    capacity: float = math.inf
    """The cores that ran when the queue last stood still."""
    stall: float = 0
    """For how long the queue stood still, which is what a pilot beyond the capacity can expect."""
    stale: bool = False
    """All this is old, and worth a pilot to check."""
    proven_capacity: float = math.inf
    """A capacity that is sure enough to divide the site by.

    The guess in `capacity` will do only to choose where new pilots go.
    """


class Forecaster:
    """Keeps the outlook of one site, under one account there, up to date."""

    def __init__(self, waits: Iterable[float], now: float) -> None:
        self._waits = deque(waits, maxlen=tuning.STARTS_RECALLED)
        self._least_wait = min(self._waits, default=0.0)
        self._waited = sum(wait - self._least_wait for wait in self._waits)
        """Seconds that pilots have waited beyond the least wait. It fades, as does `_starts`."""
        self._starts = float(len(self._waits))
        self._pending = 0.0
        """Seconds that pilots have waited, beyond the least wait, since one last started."""
        self._still_for = 0.0
        """For how long pilots have been queued with none starting."""
        self._stall = 0.0
        self._capacity = math.inf
        self._proven_capacity = math.inf
        self._most_running = 0
        """The most cores that have run at once since a capacity was last proven."""
        self._last_observed = now
        self._last_start = now
        self._last_news = now
        self._was_stale = False
        """The outlook has been stale at some time since a start was last counted."""

    def observe(
        self, now: float, queued: Sequence[float], waits: Sequence[float], running: int
    ) -> Outlook:
        """Take in the state of the queue, and return the outlook.

        `queued` says since when each pilot has been queued, oldest first. `waits` are those of the
        pilots that started since the last call. `running` counts cores.
        """
        step = now - self._last_observed
        self._last_observed = now
        self._was_stale |= self._is_stale(now)
        overdue = (now - since - self._least_wait for since in queued)
        self._pending += sum(min(step, seconds) for seconds in overdue if seconds > 0)
        if waits:
            self._note_starts(waits, step, running)
            self._last_start = now
        self._most_running = max(self._most_running, running)

        if queued:
            self._still_for = now - max(self._last_start, queued[0])
            if running and self._still_for > self._patience():
                self._note_stall(running)
        else:
            if running < self._capacity:
                # The pilots that were cancelled would have waited longer still.
                self._waited += self._pending
            self._pending = 0
            self._still_for = 0

        is_full = running >= self._capacity
        if (queued or waits) and (self._capacity == math.inf or is_full):
            self._last_news = now
        delay = self._delay()
        if not is_full:
            delay = max(delay, self._still_for)
        return Outlook(
            delay=delay,
            capacity=self._capacity,
            stall=max(self._stall, delay),
            stale=self._is_stale(now),
            proven_capacity=self._proven_capacity,
        )

    def _note_stall(self, running: int) -> None:
        """The queue stands still, so the cores that run are taken to be all that the site gives."""
        self._capacity = running
        self._stall = max(self._stall, self._still_for)
        # One pilot that waits long may only be unlucky, so it takes more to prove that a site
        # which has run more cores has shrunk.
        has_waited_long = self._pending > tuning.STALLS_TO_SHRINK * self._patience()
        if running >= self._most_running or has_waited_long:
            self._proven_capacity = running
            self._most_running = running

    def _note_starts(self, waits: Sequence[float], step: float, running: int) -> None:
        pending = self._pending
        self._pending = 0
        if self._still_for > self._patience() and self._capacity < math.inf:
            if running <= self._capacity:
                # They took the places of pilots that ended, which says nothing of the queue.
                return
            pending = self._still_for
        if running > self._capacity:
            self._capacity = math.inf
            self._stall = 0
        if running > self._proven_capacity:
            self._proven_capacity = math.inf
        self._waits.extend(waits)
        self._least_wait = min(self._waits)

        kept = (1 - 1 / tuning.STARTS_RECALLED) ** len(waits)
        if self._was_stale:
            # All that was known before counts for no more than a tenth of one start.
            kept = 0.1 / max(self._starts, 1)
        self._was_stale = False
        # On average, these pilots also waited for half of the time since the last observation.
        unobserved = sum(min(step / 2, max(0, wait - self._least_wait)) for wait in waits)
        self._waited = self._waited * kept + pending + unobserved
        self._starts = self._starts * kept + len(waits)

    def _patience(self) -> float:
        """For how long nothing may start before the queue counts as standing still."""
        return tuning.STALL_AFTER + tuning.STALL_FACTOR * self._delay()

    def _delay(self) -> float:
        if not self._starts:
            return max(tuning.UNKNOWN_DELAY, self._waited)
        return self._least_wait + self._waited / self._starts

    def _is_stale(self, now: float) -> bool:
        return now - self._last_news > tuning.MEMORY
