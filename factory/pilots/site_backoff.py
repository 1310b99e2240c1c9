"""How a site has been doing, and so whether it is asked for more."""

from dataclasses import dataclass

from glidepool.factory import tuning
from glidepool.pool import units


@dataclass
class Standing:
    failures: int = 0
    """In a row: since a pilot last joined."""
    failed_at: float = 0
    error: str = ""
    unlisted: str = ""
    """Why the site's queue cannot be read. While it cannot, nothing is known, and so nothing is sent."""
    warning: str = ""

    def fail(self, error: str, attempted: float, now: float) -> None:
        """Pilots that were sent together and fail together count once."""
        self.error = error
        if attempted >= self.failed_at:
            self.failures += 1
            self.failed_at = now

    def recover(self) -> None:
        self.failures, self.error = 0, ""

    @property
    def retry_at(self) -> float:
        delay: float = tuning.BACK_OFF * 2 ** min(self.failures - 1, 20)
        return self.failed_at + min(delay, tuning.MAX_BACK_OFF) if self.failures else 0

    def closed(self, now: float, coming: int) -> str:
        """Why the site gets no pilot now. After a failure it gets one at a time, until one joins."""
        if self.unlisted:
            return self.unlisted
        if now < self.retry_at:
            return f"{self.error}; next try in {units.duration(self.retry_at - now + 0.5)}"
        return f"{self.error}; trying again" if self.failures and coming else ""
