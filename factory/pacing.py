"""When the next cycle is: as soon as something happens, and no more often than a large pool can afford."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from glidepool.factory import tuning
from glidepool.factory.state import FactoryState
from glidepool.pool import clock
from glidepool.pool.queue.interface import Queue


class Pacing:
    """The main thread sleeps and times its cycles here. Commands' threads ask for a fresh one."""

    def __init__(self, state: FactoryState, queue: Queue) -> None:
        self._state = state
        self._queue = queue
        self._cycled = threading.Condition()
        # Of the last cycle:
        self._queue_stamp = queue.stamp()
        self._began = 0.0
        self._took = 0.0

    @contextmanager
    def cycle(self) -> Iterator[None]:
        began = clock.now()
        self._state.wake.clear()
        stamp = self._queue.stamp()
        yield
        with self._cycled:
            self._queue_stamp = stamp
            self._began = began
            self._took = clock.now() - began
            self._cycled.notify_all()

    def sleep(self, rest: float, must_wake: Callable[[], bool]) -> None:
        """Until a pilot has news, the queue changes, or `rest` seconds have passed."""
        began = time.monotonic()
        gap = tuning.BUSY_GAP if self._state.last.snapshot.running else tuning.MIN_GAP
        time.sleep(min(self._took / tuning.DUTY, tuning.REST) if self._is_large() else tuning.WATCH)
        while not self._state.wake.wait(tuning.WATCH) and not must_wake():
            slept = time.monotonic() - began
            if slept >= rest or (slept >= gap and self._has_queue_changed()):
                return

    def refresh(self) -> None:
        """Wait for a new cycle, if the last may be out of date. A large pool is not waited for."""
        is_old = clock.now() - self._began > tuning.BUSY_GAP
        if (
            self._state.wake.is_set() or self._has_queue_changed() or is_old
        ) and not self._is_large():
            asked = clock.now()
            self._state.wake.set()
            with self._cycled:
                self._cycled.wait_for(lambda: self._began > asked, timeout=tuning.FRESHNESS)

    def _has_queue_changed(self) -> bool:
        return self._queue.stamp() != self._queue_stamp

    def _is_large(self) -> bool:
        """A slow cycle alone may only mean a busy machine, where resting would leave cores idle."""
        if self._took <= tuning.QUICK_CYCLE:
            return False
        last = self._state.last
        return last.demand.size() + 10 * len(last.snapshot.all_pilots()) > tuning.LARGE_POOL
