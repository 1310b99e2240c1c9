"""Noticing when a VO gets none of its due, or a site's pilots come and go for nothing. No clock and no I/O."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from glidepool.factory import tuning
from glidepool.factory.planner.snapshot import Plan, Snapshot
from glidepool.pool.ledger.records import Origin, Pilot, State


class Starved(NamedTuple):
    """A VO that has had jobs waiting and no core for longer than taking turns explains."""

    seconds: float
    due: float
    """Cores, at all sites together."""


class Stalls:
    def __init__(self) -> None:
        self.starved: Mapping[str, Starved] = {}
        self.fruitless: Counter[str] = Counter()
        """By site, the pilots that have joined and ended, while jobs waited, since a job last finished there."""
        self._coreless_since: dict[str, float] = {}
        self._wanting: set[str] = set()

    def observe(self, snapshot: Snapshot, plan: Plan, patience: float, now: float) -> None:
        if snapshot.waiting is None:
            return
        self._wanting = {
            shape.vo
            for shape, reasons in plan.reasons.items()
            if any(not reason.cause.is_hopeless for reason in reasons)
        }
        if not self._wanting:
            self.fruitless = Counter()
        coreless = self._wanting - {shape.vo for shape in snapshot.running}
        self._coreless_since = {vo: self._coreless_since.get(vo, now) for vo in coreless}
        starved = {}
        for vo, since in self._coreless_since.items():
            if now - since > patience and now - since > _between_turns(snapshot, plan, vo):
                starved[vo] = Starved(now - since, sum(dues.get(vo, 0) for dues in plan.site_dues.values()))
        self.starved = starved

    def jobs_finished(self, sites: Iterable[str]) -> None:
        for site in sites:
            self.fruitless.pop(site, None)

    def pilot_changed(self, pilot: Pilot) -> None:
        if pilot.state is State.ENDED and pilot.joined and pilot.origin is Origin.PLANNER and pilot.vo in self._wanting:
            self.fruitless[pilot.site] += 1


def _between_turns(snapshot: Snapshot, plan: Plan, vo: str) -> float:
    """The longest that the VO should wait at any site that it shares. It is endless if it shares none."""
    waits = [float("inf")]
    for site in snapshot.sites:
        if vo in (dues := plan.site_dues.get(site.name, {})):
            lag = site.vos[vo].lag
            if lag is None:
                waits.append(0)
            elif lag >= 0:  # otherwise its last turn ran long, and is not yet paid for
                waits.append(4 * tuning.lead(len(dues), site.wait + site.drain))
    return min(waits)
