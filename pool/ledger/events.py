"""Telling listeners what the ledger has stored: in that order, and all on one thread."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

from glidepool.pool.condor.attempt_records import AttemptRecord
from glidepool.pool.ledger.records import Pilot

log = logging.getLogger(__name__)
News = TypeVar("News")


class Events:
    """A writer never runs a listener, and so holds no lock while one does."""

    def __init__(self) -> None:
        self.pilots: Topic[Pilot] = Topic(self._post)
        """A pilot's row, each time that it is added or changed."""
        self.attempts: Topic[list[AttemptRecord]] = Topic(self._post)
        """Attempts that have begun or ended."""
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._is_closed = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._deliver, name="ledger events", daemon=True)
        self._thread.start()

    def flush(self) -> None:
        """Wait until the listeners have had all that is published so far. A listener does not wait."""
        done = threading.Event()
        if threading.current_thread() is not self._thread and self._post(done.set):
            done.wait()

    def close(self) -> None:
        """Deliver what is published so far, and nothing later."""
        with self._lock:
            self._is_closed = True
            self._calls.put(None)
        self._thread.join()

    def _post(self, call: Callable[[], None]) -> bool:
        with self._lock:
            if not self._is_closed:
                self._calls.put(call)
            return not self._is_closed

    def _deliver(self) -> None:
        while call := self._calls.get():
            try:
                call()
            except Exception:
                log.exception("a listener of the ledger failed")


class Topic(Generic[News]):
    """One kind of event. Its listeners get each in the order in which they subscribed."""

    def __init__(self, post: Callable[[Callable[[], None]], object]) -> None:
        self._post = post
        self._listeners: list[Callable[[News], None]] = []

    def subscribe(self, listener: Callable[[News], None]) -> None:
        self._listeners.append(listener)

    def publish(self, *news: News) -> None:
        for item in news:
            for listener in self._listeners:
                self._post(partial(listener, item))
