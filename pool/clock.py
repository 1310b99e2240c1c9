"""The time by which the factory measures durations. It reads like the machine's clock, but never jumps.

When the machine's clock is set, this one runs a little fast or slow until they agree again. So a jump ends no pilot and
stalls no site, and its readings can still be stored and compared after a restart.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

CATCHING_UP = 0.25  # seconds in each second


class SteadyClock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ticks, self._time = _ticks(), time.time()

    def now(self) -> float:
        with self._lock:
            ticks = _ticks()
            passed, self._ticks = ticks - self._ticks, ticks
            error, most = time.time() - (self._time + passed), passed * CATCHING_UP
            self._time += passed + min(max(error, -most), most)
            return self._time


def _ticks() -> float:
    """Monotonic, and it goes on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class SetClock:
    """A clock for tests, which shows what it was last set to."""

    def __init__(self, time: float) -> None:
        self.time = time

    def now(self) -> float:
        return self.time

    def advance(self, seconds: float) -> None:
        self.time += seconds


_source: SteadyClock | SetClock = SteadyClock()


def now() -> float:
    return _source.now()


@contextmanager
def set_to(seconds: float) -> Iterator[SetClock]:
    """Inside this, `now` reads the clock that it yields, in every thread."""
    global _source
    steady = _source
    _source = SetClock(seconds)
    try:
        yield _source
    finally:
        _source = steady


def iso(seconds: float) -> str:
    return (
        datetime.fromtimestamp(seconds, UTC)
        .isoformat(timespec="milliseconds")
        .replace("+00:00", "Z")
    )


def iso_if_any(seconds: float | None) -> str | None:
    return iso(seconds) if seconds else None
