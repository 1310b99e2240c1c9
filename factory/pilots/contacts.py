"""Which pilots are in touch with the gateway, and getting a word to them."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from glidepool.pool import clock
from glidepool.pool.ledger.records import Pilot, State


class Contacts:
    """Each running pilot keeps a question for its orders open. Any thread may use this."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._wakers: dict[str, Callable[[], object]] = {}
        self._heard: dict[str, float] = {}
        self._reminders: Counter[str] = Counter()

    @contextmanager
    def waiting(self, tag: str, waker: Callable[[], object]) -> Iterator[None]:
        """A pilot waits for orders inside this. `waker` has them looked at again."""
        with self._lock:
            self._heard[tag] = clock.now()
            self._wakers[tag] = waker
        try:
            yield
        finally:
            with self._lock:
                if self._wakers.get(tag) is waker:
                    del self._wakers[tag]

    def is_connected(self, tag: str) -> bool:
        return tag in self._wakers

    def last_heard(self, tag: str) -> float:
        return self._heard.get(tag, 0)

    def wake(self, tags: Iterable[str]) -> None:
        for tag in tags:
            if waker := self._wakers.get(tag):
                waker()

    def wake_all(self) -> None:
        with self._lock:
            tags = list(self._wakers)
        self.wake(tags)

    def remind(self, tags: Iterable[str]) -> None:
        """Have these pilots advertise themselves again, which a pilot does whenever its orders change."""
        tags = list(tags)
        with self._lock:
            self._reminders.update(tags)
        self.wake(tags)

    def reminders(self, tag: str) -> int:
        return self._reminders[tag]

    def pilot_changed(self, pilot: Pilot) -> None:
        if pilot.ending:
            self.wake([pilot.tag])
        if pilot.state is State.ENDED:
            with self._lock:
                self._heard.pop(pilot.tag, None)
                self._reminders.pop(pilot.tag, None)
