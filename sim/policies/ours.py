"""The factory's own snapshot builder and planner, on simulated pilots."""

from collections import Counter, defaultdict

from glidepool.factory import planner, tuning
from glidepool.factory.health.ban_terms import ActiveBans
from glidepool.factory.pilots.site_backoff import SiteBackoff
from glidepool.factory.planner import site_terms
from glidepool.factory.planner.snapshot import Plan, Snapshot
from glidepool.factory.planner.usage import Key, Usage
from glidepool.factory.snapshots.builder import SnapshotBuilder
from glidepool.factory.snapshots.inputs import Inputs
from glidepool.pool.demand import Demand
from glidepool.sim import ledger
from glidepool.sim.ledger import SimulatedLedger
from glidepool.sim.world import Kind, Pilot, World

# A real factory plans every 2 s or sooner, which would make a replay slow. These longer periods count against us.
LONGEST_PERIOD = 15
LONGEST_REST = 600
SECONDS_PER_PILOT = (
    0.08  # when the plan had to look at all of them, as it does when the sites are full
)


class FaultlessSites:
    """Sites that never fail, and that choose nodes themselves."""

    def __init__(self) -> None:
        self._backoff = SiteBackoff()

    def backoff(self, site: str, vo: str) -> SiteBackoff:
        return self._backoff

    def known_nodes(self, site: str) -> None:
        return None

    def chooses_nodes(self, site: str) -> bool:
        return False


class Glidepool:
    """The factory's cycle as a policy."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.settings = world.settings
        self.period = self.rest = tuning.MIN_GAP
        self.builder = SnapshotBuilder()
        self.ledger = SimulatedLedger(world, self.builder.pilot_changed)
        self._sites = FaultlessSites()
        self._bans = ActiveBans([], 0)
        self._usage = Usage({}, 0, self.settings.costs.half_life)
        self._rates: dict[Key, float] = {}
        self._lingers = {
            name: site_terms.linger(site, 0) for name, site in self.settings.sites.items()
        }

    def cycle(self) -> None:
        snapshot = self._snapshot()
        plan = planner.plan(snapshot)
        self.builder.remember(snapshot, plan, self.world.now)
        self._lingers = {site.name: site.linger for site in snapshot.sites}
        self.act(plan)
        self.set_pace(snapshot, plan)

    def act(self, plan: Plan) -> None:
        for tag in (*plan.cancel, *plan.retire):
            self.world.dismiss(self.ledger.pilots[tag])
        for tag, width in plan.reserve.items():
            self.world.reserve(self.ledger.pilots[tag], width.cores)
        widths = {}
        for send in plan.send:
            pilot = self.world.submit(send.site, send.vo, send.asked.cores, send.reserved.cores)
            widths[ledger.tag(pilot)] = send.reserved
        self.builder.memory.reserve(widths)

    def set_pace(self, snapshot: Snapshot, plan: Plan) -> None:
        quickest = min(
            standing.outlook.delay for site in snapshot.sites for standing in site.vos.values()
        )
        self.period = min(max(quickest / 4, tuning.MIN_GAP), LONGEST_PERIOD)
        if self.builder.has_viewed_all():
            self.period = max(self.period, len(self.ledger.pilots) * SECONDS_PER_PILOT)
        is_quiet = not (plan.send or plan.cancel or plan.retire or plan.reserve or plan.wanted)
        self.rest = min(2 * self.rest, LONGEST_REST) if is_quiet else self.period

    def linger(self, pilot: Pilot) -> float:
        return self._lingers[pilot.site]

    def rank(self, pilot: Pilot) -> float:
        return -self.world.now - self.settings.sites[pilot.site].walltime

    def takes(self, pilot: Pilot, kind: Kind) -> bool:
        needed = kind.asks or site_terms.default_runtime(
            self.settings, pilot.deadline - (pilot.started or 0)
        )
        return needed <= pilot.deadline - self.world.now

    def asks_after_cut(self, kind: Kind, ran: float) -> float:
        sites = self.settings.sites.items()
        fitting = [
            site
            for name, site in sites
            if max(self.world.sizes(name, kind.vo), default=0) >= kind.cores
        ]
        longest = max(site_terms.usable(site.walltime) for site in fitting)
        return min(2 * ran, tuning.SHORTENED * longest)

    def _snapshot(self) -> Snapshot:
        now = self.world.now
        self.ledger.catch_up()
        self._usage.advance(now, self._rates, now - self._usage.at)
        self._rates = self._rates_now()
        waiting = Counter(
            {ledger.shape(kind): len(jobs) for kind, jobs in self.world.waiting.items()}
        )
        demand = Demand(waiting, self.ledger.running)
        return self.builder.build(
            Inputs(now, self.settings, demand, self._usage, self._sites, self._bans)
        )

    def _rates_now(self) -> dict[Key, float]:
        rates: dict[Key, float] = defaultdict(float)
        for name, site in self.world.sites.items():
            for kind, count in site.busy.items():
                shape = ledger.shape(kind)
                rates[name, shape.account] += self.settings.costs.of(shape.need) * count
        return rates
