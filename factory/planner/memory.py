"""What the factory carries from one cycle to the next, and can do without after a restart."""

from collections import defaultdict
from collections.abc import Sequence

from glidepool.factory.planner.queue_forecast import Forecaster, Outlook
from glidepool.factory.planner.snapshot import PilotView, Plan, Snapshot
from glidepool.factory.planner.turns import Turns
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, Origin, Pilot, State
from glidepool.pool.resources import Width


class Experience:
    def __init__(self) -> None:
        self.unwanted_since: dict[str, float] = {}
        self.reserved: dict[str, Width] = {}
        self._turns: dict[str, Turns] = {}
        self._forecasters: dict[tuple[str, str], Forecaster] = {}
        self._unstarted: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._looked: dict[tuple[str, str], float] = {}

    def outlook(self, site: str, account: str, history: Sequence[Pilot], now: float) -> Outlook:
        """`history` is of the site's recent and live pilots under that account."""
        lane, sent = (site, account), [pilot for pilot in history if pilot.origin is not Origin.HAND]
        if lane not in self._forecasters:
            starts = sorted((pilot.started, pilot.created) for pilot in sent if pilot.started)
            self._forecasters[lane] = Forecaster([started - created for started, created in starts], now)
        unstarted, looked = self._unstarted[lane], self._looked.get(lane, now)
        waits = [p.started - p.created for p in sent if p.started and (p.tag in unstarted or p.created >= looked)]
        queued = [pilot for pilot in sent if pilot.state in IN_QUEUE]
        running = sum(pilot.asked.cores for pilot in sent if pilot.state in ENROLLED or pilot.state is State.STARTING)
        self._unstarted[lane], self._looked[lane] = {pilot.tag for pilot in queued}, now
        return self._forecasters[lane].observe(now, [pilot.created for pilot in queued], waits, running)

    def turns(self, site: str, now: float) -> Turns:
        turns = self._turns.setdefault(site, Turns(now))
        turns.advance(now)
        return turns

    def remember_turns(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        if snapshot.waiting is None:
            return
        shared = [site for site in snapshot.sites if site.name in plan.site_dues or self.turns(site.name, now).lags]
        pilots: dict[str, list[PilotView]] = defaultdict(list)
        for pilot in snapshot.all_pilots() if shared else ():
            pilots[pilot.site].append(pilot)
        for site in snapshot.sites:
            self.turns(site.name, now).promised = plan.promised.get(site.name, {})
        for site in shared:
            dues = plan.site_dues.get(site.name, {})
            self.turns(site.name, now).observe(site, pilots[site.name], dues, plan.retire)

    def remember(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        unwanted = (pilot.tag for pilot in snapshot.pilots if pilot.tag not in plan.wanted)
        self.unwanted_since = {tag: self.unwanted_since.get(tag, now) for tag in unwanted}
        self.reserved = {p.tag: p.reserved for p in snapshot.all_pilots() if p.reserved.cores} | plan.reserve
        self.remember_turns(snapshot, plan, now)
