"""The factory's own planner, given the snapshots that a factory would have."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from glidepool.factory import planner, tuning
from glidepool.factory.planner.memory import Experience
from glidepool.factory.planner.queue_forecast import Forecaster, Outlook
from glidepool.factory.planner.snapshot import Offer, PilotView, SiteView, Snapshot
from glidepool.factory.planner.usage import Key, Usage
from glidepool.factory.snapshots import builder
from glidepool.pool.condor.matching import Host
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import State
from glidepool.pool.resources import ANY_WIDTH, Resources, Width
from glidepool.pool.settings import Site
from glidepool.sim.world import Kind, Pilot, World

# A real factory plans every 2 s or sooner, which would make a replay slow. These longer periods count against us.
LONGEST_PERIOD, LONGEST_REST = 15, 600
SECONDS_PER_PILOT = 0.08  # that the plan had to look at, as it does at all of them when the sites are full


class Glidepool:
    def __init__(self, world: World) -> None:
        self.world, self.settings = world, world.settings
        self.period = self.rest = tuning.MIN_GAP
        sites = self.settings.sites
        self._offers = {
            name: {cores: _offer(name, site, cores) for cores in sorted(site.cores)} for name, site in sites.items()
        }
        self._default = {
            n: builder.default_runtime(self.settings, builder.usable(s.walltime)) for n, s in sites.items()
        }
        self._forecasters = {(n, a): Forecaster([], 0) for n, site in sites.items() for a in ("", *site.per_vo)}
        self._delays: dict[str, list[float]] = defaultdict(list)
        self._waits: dict[str, float] = {}
        self._lingers = {name: builder.linger(site, []) for name, site in sites.items()}
        self._sent: dict[str, deque[float]] = defaultdict(deque)
        self._usage = Usage({}, 0, self.settings.costs.half_life)
        self._experience = Experience()
        self._unwanted_since: dict[str, float] = {}
        self._known: dict[str, Pilot] = {}
        self._looked_at_all = False

    def cycle(self) -> None:
        world = self.world
        snapshot = self._snapshot()
        plan = planner.plan(snapshot)
        self._experience.remember_turns(snapshot, plan, world.now)
        unwanted = (p.tag for p in snapshot.pilots if p.state is State.QUEUED and p.tag not in plan.wanted)
        self._unwanted_since = {tag: self._unwanted_since.get(tag, world.now) for tag in unwanted}
        for tag in (*plan.cancel, *plan.retire):
            world.dismiss(self._known[tag])
        for tag, width in plan.reserve.items():
            world.reserve(self._known[tag], width.cores)
        for send in plan.send:
            world.submit(send.site, send.vo, send.asked.cores, send.reserved.cores)
            self._sent[send.site].append(world.now)
        quickest = min(way.outlook.delay for site in snapshot.sites for way in site.vos.values())
        is_quiet = not (plan.send or plan.cancel or plan.retire or plan.reserve or plan.wanted)
        self.period = min(max(quickest / 4, tuning.MIN_GAP), LONGEST_PERIOD)
        self.period = max(self.period, len(self._known) * SECONDS_PER_PILOT * bool(self._looked_at_all))
        self.rest = min(2 * self.rest, LONGEST_REST) if is_quiet else self.period

    def linger(self, pilot: Pilot) -> float:
        return self._lingers[pilot.site]

    def rank(self, pilot: Pilot) -> float:
        return -self.world.now - self.settings.sites[pilot.site].walltime

    def takes(self, pilot: Pilot, kind: Kind) -> bool:
        return (kind.asks or self._default[pilot.site]) <= pilot.deadline - self.world.now

    def asks_after_cut(self, kind: Kind, ran: float) -> float:
        fitting = (n for n in self.world.sites if max(self.world.sizes(n, kind.vo), default=0) >= kind.cores)
        return min(2 * ran, tuning.SHORTENED * max(builder.usable(self.settings.sites[n].walltime) for n in fitting))

    def _snapshot(self) -> Snapshot:
        world, self._known, self._looked_at_all = self.world, {}, False
        running: Counter[Shape] = Counter()
        rates: dict[Key, float] = defaultdict(float)
        for name, site in world.sites.items():
            site.busy = +site.busy
            for kind, count in site.busy.items():
                running[shape := _shape(kind)] += count
                rates[name, shape.account] += self.settings.costs.of(shape.need) * count
        self._usage.advance(world.now, rates, world.now - self._usage.at)
        by_vo, by_account = self._usage.averages()
        pilots = [pilot for site in world.sites.values() for pilot in site.queued.values()]
        if world.waiting:
            pilots += [*world.retiring.values(), *(pilot for listed in world.open.values() for *_, pilot in listed)]
        return Snapshot(
            waiting={_shape(kind): len(jobs) for kind, jobs in world.waiting.items()},
            sites=[self._site(name, by_vo) for name in world.sites],
            pilots=[self._view(pilot) for pilot in pilots],
            vos=self.settings.vos,
            accepts=lambda shape, host: True,
            asks_about_node=lambda shape: False,
            full=_Lazy(self._full),
            running=running,
            usage=by_account,
            costs=self.settings.costs,
        )

    def _site(self, name: str, usage: dict[tuple[str, str], float]) -> SiteView:
        seen, site, now, sent = self.world.sites[name], self.settings.sites[name], self.world.now, self._sent[name]
        while sent and now - sent[0] >= 60:
            sent.popleft()
        outlooks = {account: self._outlook(name, account) for account in ("", *site.per_vo)}
        if seen.started:
            self._delays[name] = self._delays[name][-tuning.STARTS_RECALLED :] + [_wait(p) for p in seen.started]
            self._lingers[name] = builder.linger(site, self._delays[name])
            self._waits[name] = builder.usual(self._delays[name])
            seen.started.clear()
        turns = self._experience.turns(name, now)
        vos = {
            vo: builder.access(
                site, vo, self.settings.vos[vo], usage.get((name, vo), 0), outlooks.get(vo, outlooks[""]), turns
            )
            for vo in site.vos or self.settings.vos
        }
        return SiteView(
            name=name,
            offers=tuple(self._offers[name].values()),
            max_cores=site.max_cores,
            vos=vos,
            linger=self._lingers[name],
            held=seen.held,
            more_pilots=site.max_pilots - len(seen.queued) - len(seen.running),
            more_queued=site.max_queued - len(seen.queued),
            more_now=site.pilots_per_minute - len(sent),
            wait=self._waits.get(name, 0),
            drain=turns.drain,
        )

    def _outlook(self, name: str, account: str) -> Outlook:
        seen, own = self.world.sites[name], self.settings.sites[name].per_vo
        vos = {account} if account else self.settings.vos.keys() - own.keys()
        queued = [pilot.created for pilot in seen.queued.values() if pilot.vo in vos]
        waits = [_wait(pilot) for pilot in seen.started if pilot.vo in vos]
        return self._forecasters[name, account].observe(self.world.now, queued, waits, sum(seen.cores[v] for v in vos))

    def _full(self) -> Iterator[PilotView]:
        self._looked_at_all = True
        pilots = (pilot for site in self.world.sites.values() for pilot in site.running.values())
        return (self._view(pilot) for pilot in pilots if not pilot.free and not pilot.retiring)

    def _view(self, pilot: Pilot) -> PilotView:
        now, offer, tag = self.world.now, self._offers[pilot.site][pilot.cores], str(pilot.number)
        self._known[tag] = pilot
        state = State.QUEUED if pilot.started is None else State.RETIRING if pilot.retiring else State.RUNNING
        return PilotView(
            tag,
            pilot.site,
            pilot.vo,
            state,
            pilot.cores,
            offer.size,
            offer.size._replace(cores=pilot.free) if pilot.jobs else offer.size,
            offer.lifetime if pilot.started is None else pilot.deadline - now,
            self._default[pilot.site],
            offer.hosts,
            len(pilot.jobs),
            now - pilot.created,
            now - self._unwanted_since.get(tag, now),
            Width(pilot.reserved, (pilot.reserved - 1) * _PER_CORE) if pilot.reserved else ANY_WIDTH,
        )


@dataclass
class _Lazy:
    make: Callable[[], Iterator[PilotView]]

    def __iter__(self) -> Iterator[PilotView]:
        return self.make()


_PER_CORE = 2048  # megabytes at every site: a trace's jobs are limited by cores alone


def _offer(name: str, site: Site, cores: int) -> Offer:
    size = Resources(cores, cores * _PER_CORE, 1)
    return Offer(size, size, builder.usable(site.walltime), (Host(name, size),))


@cache
def _shape(kind: Kind) -> Shape:
    return Shape(kind.vo, "", Resources(kind.cores, 0, 0), kind.asks or None, "", declared=kind.asks or None)


def _wait(pilot: Pilot) -> float:
    return (pilot.started or 0) - pilot.created
