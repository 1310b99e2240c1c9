"""How a site has been doing under one identity, and so whether it is asked for more."""

import threading

from glidepool.factory import tuning
from glidepool.pool import units


class SiteBackoff:
    """Failures are counted by the site's thread and by the ledger's listeners, so those take a lock."""

    def __init__(self) -> None:
        self.failures = 0
        """In a row: since a pilot last joined."""
        self.failed_at = 0.0
        self.error = ""
        self.unlisted = ""
        """Why the site's queue cannot be read. While it cannot, nothing is known, and so nothing is sent."""
        self.warning = ""
        """About its credential. Only the site's thread writes this, `unlisted` and the next two."""
        self.full = ""
        """The site's words, while its queue takes no more pilots. That is no failure."""
        self.delays: tuple[str, ...] = ()
        """Why queued pilots may wait for long, as of the last listing."""
        self._lock = threading.Lock()

    def fail(self, error: str, attempted: float, now: float) -> None:
        """Pilots that were sent together and fail together count once."""
        with self._lock:
            self.error = error
            if attempted >= self.failed_at:
                self.failures += 1
                self.failed_at = now

    def recover(self) -> None:
        with self._lock:
            self.failures = 0
            self.error = ""

    @property
    def retry_at(self) -> float:
        if not self.failures:
            return 0
        delay: float = tuning.BACK_OFF * 2 ** min(self.failures - 1, 20)
        return self.failed_at + min(delay, tuning.MAX_BACK_OFF)

    @property
    def problem(self) -> str:
        """What `closed` blames, without the time of the next try."""
        return self.unlisted or self.error

    def closed(self, now: float, coming: int) -> str:
        """Why the site gets no pilot now. After a failure it gets one at a time, until one joins."""
        if self.unlisted:
            return self.unlisted
        with self._lock:
            if now < self.retry_at:
                return f"{self.error}; next try in {units.duration(self.retry_at - now + 0.5)}"
            if self.failures and coming:
                return f"{self.error}; trying again"
        return ""
