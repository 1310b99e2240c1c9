"""A site as the planner sees it: the pilots that it offers, and how it stands for each VO."""

import math
from collections.abc import Mapping, Sequence

from glidepool.factory import tuning
from glidepool.factory.planner import site_terms
from glidepool.factory.planner.snapshot import Offer, SiteView, VoAtSite
from glidepool.factory.planner.turns import Turns
from glidepool.factory.snapshots.census import SiteCensus
from glidepool.factory.snapshots.inputs import Inputs
from glidepool.pool.condor.matching import Host
from glidepool.pool.ledger.records import Node
from glidepool.pool.resources import Resources

GOING_DOWN = "the pool is going down, until its operator runs: glidepool up"


def make(
    name: str,
    inputs: Inputs,
    census: SiteCensus,
    turns: Turns,
    nodes: Sequence[Node],
    usage: Mapping[tuple[str, str], float],
) -> SiteView:
    """`nodes` are the site's, the latest first. `usage` is by site and VO."""
    site = inputs.settings.sites[name]
    now = inputs.now
    shut = (
        GOING_DOWN if inputs.is_closing else site_terms.why_shut(site, inputs.pauses.get(name), now)
    )
    outlooks = census.outlooks(site.per_vo, now)
    vos = {}
    for vo in site.vos or inputs.settings.vos:
        backoff = inputs.sites.backoff(name, vo)
        coming = _coming(name, vo, inputs, census) if backoff.failures else 0
        vos[vo] = VoAtSite(
            closed=shut or backoff.closed(now, coming),
            problem="" if shut else backoff.problem,
            on_trial=backoff.failures > 0,
            share=site.shares.get(vo, inputs.settings.vos[vo].share),
            floor=site.floors.get(vo, 0),
            cap=site.caps.get(vo, math.inf),
            usage=usage.get((name, vo), 0),
            outlook=outlooks.get(vo, outlooks[""]),
            own_account=vo in site.per_vo,
            lag=turns.lags.get(vo),
            promised=turns.promised.get(vo, ()),
            granted=census.part_granted(vo),
            held_up="; ".join(backoff.delays),
        )
    usual_wait = census.usual_wait()
    left = [pilot for pilot in census.left.values() if site_terms.has_made_room(site, pilot)]
    held = dict(census.held)
    for pilot in left:
        held[pilot.vo] -= site_terms.held_cores(pilot)
    return SiteView(
        name=name,
        offers=tuple(
            _offer(name, cores, inputs, census, nodes) for cores in _sizes(name, inputs, census)
        ),
        max_cores=site.max_cores,
        vos=vos,
        linger=site_terms.linger(site, usual_wait),
        held={vo: cores for vo, cores in held.items() if cores},
        more_pilots=site.max_pilots - len(census.live) + len(left),
        more_queued=site.max_queued - len(census.queued),
        more_now=site.pilots_per_minute - census.sent_in_last_minute(now),
        unexplored=not nodes or now - nodes[0].seen > tuning.MEMORY,
        chooses_nodes=inputs.sites.chooses_nodes(name),
        wait=usual_wait,
        drain=turns.drain,
    )


def _sizes(name: str, inputs: Inputs, census: SiteCensus) -> list[int]:
    """The cores of each offer. Whole nodes count as the largest that we hold, lest caps be passed."""
    settings = inputs.settings
    site = settings.sites[name]
    if not site.takes_whole_nodes:
        return sorted(set(site.cores))
    largest = max((p.granted.cores for p in census.live.values() if p.granted), default=0)
    for vo in site.vos or settings.vos:
        largest = site_terms.within_caps(settings, site, vo, largest)
    return [max(largest, *site.cores)]


def _coming(name: str, vo: str, inputs: Inputs, census: SiteCensus) -> int:
    """The pilots on their way that went under the same identity as this VO's."""
    backoff = inputs.sites.backoff(name, vo)
    return sum(
        count
        for other, count in census.coming.items()
        if inputs.sites.backoff(name, other) is backoff
    )


def _offer(
    name: str, cores: int, inputs: Inputs, census: SiteCensus, nodes: Sequence[Node]
) -> Offer:
    """If the site has lately given less than was asked, a new pilot is expected to get as little."""
    site = inputs.settings.sites[name]
    asked = size = site_terms.asked(site, cores)
    life = site.walltime - tuning.margin(site.walltime)
    grants = [
        grant
        for grant in census.grants(asked, site.walltime)
        if inputs.now - grant.started < tuning.MEMORY
    ]
    if len(grants) == tuning.SHORTFALLS:
        size = Resources(*map(max, *(grant.size for grant in grants)))
        life = min(life, max(grant.life for grant in grants))
    shares_files = site.shared_filesystem
    hosts = tuple(
        Host(name, size, node.name, node.facts, shares_files)
        for node in nodes[: tuning.NODES_KNOWN]
    )
    walltime_now = site_terms.walltime(site, inputs.now)
    return Offer(
        asked=asked,
        size=size,
        lifetime=life - tuning.start_up(life),
        hosts=hosts or (Host(name, size, shares_files=shares_files),),
        lifetime_now=site_terms.usable(walltime_now) if walltime_now < site.walltime else life,
    )
