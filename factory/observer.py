"""Turning settings, ledger and queue into the planner's snapshot."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from glidepool.factory import tuning
from glidepool.factory.snapshot import Offer, PilotView, SiteView, Snapshot
from glidepool.factory.standing import Standing
from glidepool.pool import matching
from glidepool.pool.demand import Demand
from glidepool.pool.ledger import Ledger
from glidepool.pool.ledger.records import IN_QUEUE, Node, Pilot, State
from glidepool.pool.matching import Host
from glidepool.pool.resources import Resources
from glidepool.pool.settings import Settings, Site


def observe(
    settings: Settings,
    ledger: Ledger,
    standings: Mapping[str, Standing],
    demand: Demand | None,
    unwanted_since: Mapping[str, float],
    now: float,
) -> Snapshot:
    live, nodes = ledger.live(), ledger.nodes()
    by_site: dict[str, list[Pilot]] = {name: [] for name in settings.sites}
    for pilot in live:
        by_site.setdefault(pilot.site, []).append(pilot)
    known: dict[str, list[Node]] = {name: [] for name in by_site}
    for node in sorted(nodes.values(), key=lambda node: -node.seen):
        known.setdefault(node.site, []).append(node)

    sites = {}
    for name, site in settings.sites.items():
        history = ledger.recent(name) + by_site[name]
        coming = sum(pilot.state in IN_QUEUE | {State.STARTING} for pilot in by_site[name])
        sites[name] = SiteView(
            name=name,
            offers=tuple(_offer(name, site, cores, history, known[name], now) for cores in sorted(site.cores)),
            max_cores=site.max_cores,
            vos=frozenset(settings.vos),
            linger=linger(site, history),
            closed=standings[name].closed(now, coming),
            max_new=standings[name].max_new(),
            unexplored=not known[name] or now - known[name][0].seen > tuning.MEMORY,
        )
    pilots = [
        _pilot(
            pilot,
            sites.get(pilot.site),
            nodes,
            demand,
            settings,
            now - unwanted_since.get(pilot.tag, now),
            now,
        )
        for pilot in live
    ]
    shares = {name: vo.share for name, vo in settings.vos.items()}
    waiting = demand.waiting if demand else None
    return Snapshot(waiting, list(sites.values()), pilots, shares, matching.accepts, matching.asks_about_node)


def linger(site: Site, history: Sequence[Pilot]) -> float:
    """An idle pilot stays about as long as the site would take to replace it."""
    delays = [pilot.joined - pilot.created for pilot in history if pilot.joined][-20:]
    return site.linger or min(max(statistics.median(delays or [0]), tuning.MIN_LINGER), tuning.MAX_LINGER)


def default_runtime(settings: Settings, life: float) -> float:
    return min(settings.pool.default_runtime, life / 2)


def _offer(name: str, site: Site, cores: int, history: Sequence[Pilot], nodes: list[Node], now: float) -> Offer:
    asked = size = Resources(cores, cores * site.memory_per_core, cores * site.disk_per_core, site.gpus)
    life = site.walltime - tuning.margin(site.walltime)
    grants = [
        (pilot.granted, pilot.deadline - pilot.started)
        for pilot in sorted(history, key=lambda pilot: pilot.created)
        if pilot.granted and pilot.deadline and pilot.started and now - pilot.started < tuning.MEMORY
        if (pilot.asked, pilot.walltime) == (asked, site.walltime)
    ][-tuning.SHORTFALLS :]
    if len(grants) == tuning.SHORTFALLS:
        size = Resources(*map(max, *(granted for granted, _ in grants)))
        life = min(life, max(lasted for _, lasted in grants))
    hosts = tuple(Host(name, size, node.name, node.facts) for node in nodes[: tuning.NODES_KNOWN])
    return Offer(asked, size, life - tuning.start_up(life), hosts or (Host(name, size),))


def _pilot(
    pilot: Pilot,
    site: SiteView | None,
    nodes: Mapping[tuple[str, str], Node],
    demand: Demand | None,
    settings: Settings,
    unwanted_for: float,
    now: float,
) -> PilotView:
    offer = next((offer for offer in site.offers if offer.asked == pilot.asked), None) if site else None
    life = pilot.walltime - tuning.margin(pilot.walltime)
    free, time_left = pilot.asked, life - tuning.start_up(life)
    hosts: tuple[Host, ...] = (Host(pilot.site, free),)
    if offer:
        free, time_left, hosts = offer.size, min(time_left, offer.lifetime), offer.hosts
        life = time_left
    if pilot.granted and pilot.deadline and pilot.started and pilot.node:
        free, time_left, life = pilot.granted, pilot.deadline - now, pilot.deadline - pilot.started
        if node := nodes.get((pilot.site, pilot.node)):
            hosts = (Host(pilot.site, free, node.name, node.facts),)
    jobs = demand.running.get(pilot.tag, Counter()) if demand else Counter()
    for shape, count in jobs.items():
        free = free.less(shape.need, count)
    return PilotView(
        *(pilot.tag, pilot.site, pilot.vo, pilot.state, pilot.asked.cores, free, time_left),
        *(default_runtime(settings, life), hosts, jobs.total(), now - pilot.created, unwanted_for),
    )
