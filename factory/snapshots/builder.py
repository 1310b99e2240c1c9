"""Turning settings, ledger and queue into the planner's snapshot."""

import heapq
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC

from glidepool.factory import tuning
from glidepool.factory.health.ban_terms import Barriers
from glidepool.factory.pilots.site_threads import Crew
from glidepool.factory.planner.memory import Experience
from glidepool.factory.planner.queue_forecast import Outlook
from glidepool.factory.planner.snapshot import Access, Cause, Offer, PilotView, Reason, SiteView, Snapshot
from glidepool.factory.planner.turns import Turns
from glidepool.factory.planner.usage import Usage
from glidepool.pool.condor import matching
from glidepool.pool.condor.matching import Host
from glidepool.pool.demand import Demand, Shape
from glidepool.pool.ledger.records import IN_QUEUE, Node, Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.resources import ANY_WIDTH, Resources
from glidepool.pool.settings import VO, Settings, Site

GOING_DOWN = "the pool is going down, until its operator runs: glidepool up"


def linger(site: Site, delays: Sequence[float]) -> float:
    """An idle pilot stays about as long as the site has lately taken to bring one into the pool."""
    return site.linger or min(max(usual(delays), tuning.MIN_LINGER), tuning.MAX_LINGER)


def usual(delays: Sequence[float]) -> float:
    return statistics.median(delays[-tuning.STARTS_RECALLED :] or [0])


def delays(history: Sequence[Pilot]) -> list[float]:
    return [pilot.joined - pilot.created for pilot in history if pilot.joined and pilot.origin is not Origin.HAND]


def access(site: Site, name: str, vo: VO, usage: float, outlook: Outlook, turns: Turns) -> Access:
    return Access(
        share=site.shares.get(name, vo.share),
        floor=site.floors.get(name, 0),
        cap=site.caps.get(name, math.inf),
        usage=usage,
        outlook=outlook,
        own_account=name in site.per_vo,
        lag=turns.lags.get(name),
        promised=turns.promised.get(name, ()),
    )


def default_runtime(settings: Settings, life: float) -> float:
    return min(settings.pool.default_runtime, life / 2)


def asked(site: Site, cores: int) -> Resources:
    return Resources(cores, cores * site.memory_per_core, cores * site.disk_per_core, site.gpus)


def walltime(site: Site, now: float) -> float:
    """What a pilot that is sent now asks for: no more than is left until the next downtime."""
    downtime = site.next_downtime(now)
    return min(site.walltime, downtime.start.timestamp() - now) if downtime else site.walltime


def shut(site: Site, pause: str | None, now: float) -> str:
    """Why the operator wants no pilot at the site now."""
    if pause is not None:
        return f"paused: {pause}" if pause else "paused"
    downtime = site.next_downtime(now)
    if downtime and walltime(site, now) < min(site.walltime, tuning.SHORTEST_PILOT):
        return f"in a downtime until {downtime.end.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return ""


@dataclass(frozen=True)
class Observer:
    settings: Settings
    ledger: Ledger
    crew: Crew
    barriers: Barriers
    experience: Experience
    now: float
    is_closing: bool = False

    def snapshot(self, demand: Demand | None, usage: Usage) -> Snapshot:
        by_vo, by_account = usage.averages()
        live, nodes = self.ledger.live(), self.ledger.nodes()
        pilots_at: dict[str, list[Pilot]] = defaultdict(list)
        for pilot in live:
            pilots_at[pilot.site].append(pilot)
        nodes_at: dict[str, list[Node]] = defaultdict(list)
        for node in sorted(nodes.values(), key=lambda node: -node.seen):
            nodes_at[node.site].append(node)
        sites = {name: self._site(name, pilots_at[name], nodes_at[name], by_vo) for name in self.settings.sites}
        pilots: list[PilotView] = []
        full: list[PilotView] = []
        for pilot in live:
            # A launcher that was handed out may never be run.
            if not (pilot.origin is Origin.HAND and pilot.state in IN_QUEUE):
                view = self._pilot(pilot, sites.get(pilot.site), nodes, demand)
                (full if view.state is State.RUNNING and view.jobs and view.free.cores <= 0 else pilots).append(view)
        running: Counter[Shape] = Counter()
        for jobs in demand.running.values() if demand else ():
            for shape, count in jobs.items():
                running[shape] += count
        return Snapshot(
            waiting=demand.waiting if demand else None,
            sites=list(sites.values()),
            pilots=pilots,
            vos=self.settings.vos,
            accepts=matching.accepts,
            asks_about_node=matching.asks_about_node,
            shuns=self.shuns,
            full=full,
            running=running,
            usage=by_account,
            costs=self.settings.costs,
            is_complete=not (demand and demand.problem),
        )

    def shuns(self, shape: Shape, site: str, node: str) -> Reason | None:
        if not (shape.avoids or self.barriers.bans):
            return None
        if not node and site in self.settings.sites and (known := self.crew.worker(site).adapter.nodes()):
            whys = [self.shuns(shape, site, name) for name in known]
            return None if None in whys else max(whys, key=lambda why: bool(why and why.cause is Cause.NOWHERE_ELSE))
        if ban := next((ban for ban in self.barriers.on(site, node) if ban.user in ("", shape.user)), None):
            return Reason(Cause.BANNED, f"{site}/{ban.nodes} takes none of these jobs: {ban.reason}")
        if shape.avoids in (site, f"{site}/{node}"):
            return Reason(Cause.NOWHERE_ELSE, f"failed at {shape.avoids}, and looks for another place")
        return None

    def _site(
        self, name: str, pilots: list[Pilot], nodes: list[Node], usage: Mapping[tuple[str, str], float]
    ) -> SiteView:
        site, now = self.settings.sites[name], self.now
        sent = [pilot for pilot in pilots if pilot.origin is not Origin.HAND]
        history = [pilot for pilot in self.ledger.recent(name) if pilot.origin is not Origin.HAND] + sent
        coming = Counter(id(self.crew.standing(name, p.vo)) for p in sent if p.state in IN_QUEUE | {State.STARTING})
        by_operator = GOING_DOWN if self.is_closing else shut(site, self.ledger.pauses.get(name), now)

        held: Counter[str] = Counter()
        for pilot in sent:
            held[pilot.vo] += pilot.asked.cores
        under: dict[str, list[Pilot]] = {account: [] for account in ("", *site.per_vo)}
        for pilot in history:
            under[pilot.vo if pilot.vo in under else ""].append(pilot)
        outlooks = {account: self.experience.outlook(name, account, pilots, now) for account, pilots in under.items()}

        waits = delays(history)
        turns, granted = self.experience.turns(name, now), _parts_granted(sent)

        def way(vo: str) -> Access:
            standing, outlook = self.crew.standing(name, vo), outlooks.get(vo, outlooks[""])
            return access(site, vo, self.settings.vos[vo], usage.get((name, vo), 0), outlook, turns)._replace(
                closed=by_operator or standing.closed(now, coming[id(standing)]),
                on_trial=standing.failures > 0,
                granted=granted.get(vo, granted[""]),
            )

        return SiteView(
            name=name,
            offers=tuple(self._offer(name, cores, history, nodes) for cores in sorted(set(site.cores))),
            max_cores=site.max_cores,
            vos={vo: way(vo) for vo in site.vos or self.settings.vos},
            linger=linger(site, waits),
            held=held,
            more_pilots=site.max_pilots - len(sent),
            more_queued=site.max_queued - sum(pilot.state in IN_QUEUE for pilot in sent),
            more_now=site.pilots_per_minute - sum(now - pilot.created < 60 for pilot in history),
            chooses_nodes=self.crew.worker(name).adapter.excludes_nodes,
            wait=usual(waits),
            drain=turns.drain,
            unexplored=not nodes or now - nodes[0].seen > tuning.MEMORY,
        )

    def _offer(self, name: str, cores: int, history: Sequence[Pilot], nodes: list[Node]) -> Offer:
        site = self.settings.sites[name]
        wanted = size = asked(site, cores)
        life = site.walltime - tuning.margin(site.walltime)
        alike = (p for p in reversed(history) if p.granted and (p.asked, p.walltime) == (wanted, site.walltime))
        grants = [
            (pilot.granted, pilot.deadline - pilot.started)
            for pilot in heapq.nlargest(tuning.SHORTFALLS, alike, key=lambda pilot: pilot.created)
            if pilot.granted and pilot.deadline and pilot.started and self.now - pilot.started < tuning.MEMORY
        ]
        if len(grants) == tuning.SHORTFALLS:
            size = Resources(*map(max, *(granted for granted, _ in grants)))
            life = min(life, max(lasted for _, lasted in grants))
        hosts = tuple(
            Host(name, size, node.name, node.facts, site.shared_filesystem) for node in nodes[: tuning.NODES_KNOWN]
        )
        until_downtime = usable(walltime(site, self.now)) if walltime(site, self.now) < site.walltime else life
        return Offer(
            wanted,
            size,
            life - tuning.start_up(life),
            hosts or (Host(name, size, shares_files=site.shared_filesystem),),
            until_downtime,
        )

    def _pilot(
        self, pilot: Pilot, site: SiteView | None, nodes: Mapping[tuple[str, str], Node], demand: Demand | None
    ) -> PilotView:
        hosts: tuple[Host, ...] = ()
        if pilot.granted and pilot.deadline and pilot.started and pilot.node:
            size, time_left, life = pilot.granted, pilot.deadline - self.now, pilot.deadline - pilot.started
            if node := nodes.get((pilot.site, pilot.node)):
                hosts = (
                    Host(pilot.site, size, node.name, node.facts, bool(site and site.offers[0].hosts[0].shares_files)),
                )
        else:
            size, time_left, life = pilot.asked, usable(pilot.walltime), 0
        if not hosts:
            offer = next((offer for offer in site.offers if offer.asked == pilot.asked), None) if site else None
            hosts = offer.hosts if offer else (Host(pilot.site, size),)
            if offer and not life:
                size, time_left = offer.size, min(time_left, offer.lifetime)
        free, jobs = size, 0
        for shape, count in (demand.running.get(pilot.tag, {}) if demand else {}).items():
            free, jobs = free.less(shape.need, count), jobs + count
        return PilotView(
            tag=pilot.tag,
            site=pilot.site,
            vo=pilot.vo,
            state=pilot.state,
            cores=0 if pilot.origin is Origin.HAND else pilot.asked.cores,
            size=Resources(0, 0, 0) if pilot.origin is Origin.PROBE else size,
            free=Resources(0, 0, 0) if pilot.origin is Origin.PROBE else free,
            time_left=time_left,
            default_runtime=default_runtime(self.settings, life or time_left),
            hosts=hosts,
            jobs=jobs,
            age=self.now - pilot.created,
            unwanted_for=self.now - self.experience.unwanted_since.get(pilot.tag, self.now),
            reserved=self.experience.reserved.get(pilot.tag, ANY_WIDTH),
            node=pilot.node or "",
            only_for=pilot.only_for,
            kept=pilot.origin is not Origin.PLANNER,
        )


def _parts_granted(pilots: Sequence[Pilot]) -> dict[str, float]:
    """By VO, the part of the cores that its pilots asked for which they got; under no name, of all together."""
    asked: Counter[str] = Counter()
    granted: Counter[str] = Counter()
    for pilot in pilots:
        if pilot.granted:
            asked[pilot.vo] += pilot.asked.cores
            granted[pilot.vo] += max(1, pilot.granted.cores)
    return {vo: granted[vo] / asked[vo] for vo in asked} | {"": granted.total() / asked.total() if asked else 1}


def usable(walltime: float) -> float:
    """The longest job that a pilot with this walltime can run."""
    life = walltime - tuning.margin(walltime)
    return life - tuning.start_up(life)
