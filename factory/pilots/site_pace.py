"""When a site may next be asked a question that is asked again and again. No clock and no I/O."""

from glidepool.factory import tuning
from glidepool.factory.sites.adapter import Adapter


class SitePace:
    """Once in `poll_every`, and earlier while the answer is awaited. Early calls are rationed.

    Either way, calls grow more seldom while nothing happens.
    """

    def __init__(self, now: float) -> None:
        self._stirred_at = now
        self._called_at = 0.0
        self._spare: float = tuning.EARLY_CALLS

    def stir(self, now: float) -> None:
        """Something has happened to one of the site's pilots."""
        self._stirred_at = now

    def renew(self, now: float) -> None:
        """Give back all the early calls, for an occasion that cannot come often."""
        self._stirred_at = now
        self._spare = tuning.EARLY_CALLS

    def next_call(self, adapter: Adapter, is_awaited: bool) -> float:
        if adapter.is_free_to_ask or (is_awaited and self._spare >= 1):
            return self.earliest(adapter)
        return self._in_turn(adapter)

    def earliest(self, adapter: Adapter) -> float:
        """The time of the next call if early ones were not rationed."""
        soonest, latest = adapter.poll
        if not adapter.is_free_to_ask:
            latest = max(latest, 2 * adapter.settings.poll_every)
        return self._after(soonest, latest)

    def called(self, adapter: Adapter, now: float) -> None:
        spent = 1 if now < self._in_turn(adapter) else 0
        earned = (now - self._called_at) / (2 * adapter.settings.poll_every)
        self._spare = max(0, min(self._spare + earned, tuning.EARLY_CALLS) - spent)
        self._called_at = now

    def _in_turn(self, adapter: Adapter) -> float:
        soonest, latest = adapter.poll
        every = adapter.settings.poll_every
        return self._after(max(soonest, every), max(latest, 2 * every))

    def _after(self, soonest: float, latest: float) -> float:
        quiet_for = self._called_at - self._stirred_at
        return self._called_at + min(max(soonest, quiet_for / 2), latest)
