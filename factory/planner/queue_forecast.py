"""Learning how soon a site starts pilots, and how many, from our own pilots alone. No clock and no I/O.

What sites publish misleads: one with free cores may cap a VO. A wait is taken to be a least delay and then a steady
chance of starting, so that pilots which were cancelled before they started tell something too.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from glidepool.factory import tuning


class Outlook(NamedTuple):
    delay: float = tuning.UNKNOWN_DELAY
    """How long a pilot is expected to stay queued."""
    capacity: float = math.inf
    """The cores that ran when the queue last stood still."""
    stall: float = 0
    """And for how long it did: what a pilot beyond that capacity can expect."""
    stale: bool = False
    """All this is old, and worth a pilot to check."""
    proven_capacity: float = math.inf
    """A capacity that is sure enough to divide the site by. A guess will do to choose where new pilots go."""


class Forecaster:
    """For one site under one identity."""

    def __init__(self, waits: Iterable[float], now: float) -> None:
        self._waits = deque(waits, maxlen=tuning.STARTS_RECALLED)
        self._least = min(self._waits, default=0.0)
        self._waited, self._starts = (
            sum(wait - self._least for wait in self._waits),
            float(len(self._waits)),
        )
        self._pending = 0.0
        """Seconds that pilots have waited, beyond the least delay, since one last started."""
        self._capacity, self._stall, self._still = math.inf, 0.0, 0.0
        self._proven_capacity = math.inf
        self._most = 0
        """The most cores that have run at once since a capacity was last proven."""
        self._observed = self._last_start = self._last_news = now
        self._rusty = False

    def observe(
        self, now: float, queued: Sequence[float], waits: Sequence[float], running: int
    ) -> Outlook:
        """`queued` says since when each is, oldest first; `waits` are of those that started since the last call."""
        step, self._observed = now - self._observed, now
        self._rusty |= self._is_stale(now)
        self._pending += sum(
            min(step, late) for since in queued if (late := now - since - self._least) > 0
        )
        if waits:
            self._started(waits, step, running)
            self._last_start = now
        self._most = max(self._most, running)
        if queued:
            self._still = now - max(self._last_start, queued[0])
            if running and self._still > self._patience():
                self._stands_still(running)
        else:
            if running < self._capacity:  # those that were cancelled would have waited longer still
                self._waited += self._pending
            self._pending = self._still = 0
        if (queued or waits) and (self._capacity == math.inf or running >= self._capacity):
            self._last_news = now
        delay = self._delay() if running >= self._capacity else max(self._delay(), self._still)
        return Outlook(
            delay,
            self._capacity,
            max(self._stall, delay),
            self._is_stale(now),
            self._proven_capacity,
        )

    def _stands_still(self, running: int) -> None:
        self._capacity, self._stall = running, max(self._stall, self._still)
        # One pilot that waits long may only be unlucky, so a site that has run more is not soon held to have shrunk.
        if running >= self._most or self._pending > tuning.STALLS_TO_SHRINK * self._patience():
            self._proven_capacity = self._most = running

    def _started(self, waits: Sequence[float], step: float, running: int) -> None:
        pending, self._pending = self._pending, 0
        if self._still > self._patience() and self._capacity < math.inf:
            if running <= self._capacity:
                return  # they took the places of pilots that ended, which says nothing of the queue
            pending = self._still
        if running > self._capacity:
            self._capacity, self._stall = math.inf, 0
        if running > self._proven_capacity:
            self._proven_capacity = math.inf
        self._waits.extend(waits)
        self._least = min(self._waits)
        kept = (
            0.1 / max(self._starts, 1)
            if self._rusty
            else (1 - 1 / tuning.STARTS_RECALLED) ** len(waits)
        )
        self._rusty = False
        self._waited = (
            self._waited * kept
            + pending
            + sum(min(step / 2, max(0, w - self._least)) for w in waits)
        )
        self._starts = self._starts * kept + len(waits)

    def _patience(self) -> float:
        """For how long nothing may start before the queue counts as standing still."""
        return tuning.STALL_AFTER + tuning.STALL_FACTOR * self._delay()

    def _delay(self) -> float:
        if not self._starts:
            return max(tuning.UNKNOWN_DELAY, self._waited)
        return self._least + self._waited / self._starts

    def _is_stale(self, now: float) -> bool:
        return now - self._last_news > tuning.MEMORY
