"""Keeping the record of usage as the pool runs."""

from collections import defaultdict, deque

from glidepool.factory import tuning
from glidepool.factory.planner.usage import Key, Usage
from glidepool.pool.demand import Account, Demand
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.sums import usage
from glidepool.pool.settings import Settings


class UsageRecorder:
    """The cycle records. Other threads only hand it what has been staged."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        amounts, stored_at = usage.load(ledger.engine)
        self.usage = Usage(amounts, stored_at, settings.costs.half_life)
        self._ledger = ledger
        self._rates: dict[Key, float] = {}
        self._staged: deque[tuple[Key, int]] = deque()
        self._saved_at = 0.0

    def charge_for_staging(self, site: str, account: Account, size: int) -> None:
        """`size` is the bytes that a pilot has fetched for the account."""
        self._staged.append(((site, account), size))

    def record(self, demand: Demand, settings: Settings, now: float) -> None:
        """What ran at the last look is taken to have run until this one."""
        self.usage.half_life = settings.costs.half_life
        self.usage.rename(settings.vo_names())
        self.usage.advance(now, self._rates, min(now - self.usage.at, 2 * tuning.REST))
        while self._staged:
            key, size = self._staged.popleft()
            self.usage.add(key, size / 2**30 * settings.costs.gigabyte_staged)
        was_busy = bool(self._rates)
        self._rates = self._rates_now(demand, settings)
        if was_busy and (not self._rates or now - self._saved_at > tuning.USAGE_SAVED):
            self.save()

    def save(self) -> None:
        self._saved_at = self.usage.at
        usage.save(self._ledger.engine, self.usage.amounts, self.usage.at)

    def _rates_now(self, demand: Demand, settings: Settings) -> dict[Key, float]:
        rates: dict[Key, float] = defaultdict(float)
        for tag, jobs in demand.running.on.items():
            if pilot := self._ledger.get(tag):
                for shape, count in jobs.items():
                    rates[pilot.site, shape.account] += settings.costs.of(shape.need) * count
        return rates
