"""Saying why jobs have no pilot, and sending one to look where only that can tell."""

import re
from collections.abc import Callable, Sequence
from itertools import islice

from glidepool.factory import tuning
from glidepool.factory.causes import Cause, Reason
from glidepool.factory.planner.draft import Draft, has_data
from glidepool.factory.planner.site_capacity import SiteCapacity
from glidepool.factory.planner.snapshot import Offer, SiteView
from glidepool.pool import places, units
from glidepool.pool.condor import matching
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_USE, State

SITES_NAMED = 3  # in one sentence
_CAN_SCOUT = IN_USE - {State.RETIRING}
_AMOUNTS: dict[str, Callable[[int], str]] = {
    "cores": lambda n: units.count(n, "core"),
    "memory": lambda n: f"{units.size(n)} of memory",
    "disk": lambda n: f"{units.size(n)} of disk",
    "gpus": lambda n: units.count(n, "GPU"),
}
"""How to put each field of `Resources` into words, in the fields' order."""


def explain_the_rest(draft: Draft) -> None:
    """Give a reason for every waiting job that the earlier steps found no place for."""
    waiting = draft.snapshot.waiting or {}
    for shape, count in waiting.items():
        order = draft.job_orders.get(shape.vo)
        if not order:
            draft.explain(shape, Reason(Cause.NO_VO, f"there is no VO {shape.vo} any more"), count)
            continue
        if shape in order.unplaced:
            draft.explain(shape, _why_unplaced(draft, shape), order.unplaced[shape])
        if shape in order.over_limit:
            most = units.count(order.vo.group(shape.group).max_jobs or 0, "job")
            text = f"the group {shape.vo}.{shape.group} may run {most} at a time"
            draft.explain(shape, Reason(Cause.LIMIT, text), order.over_limit[shape])


def _why_unplaced(draft: Draft, shape: Shape) -> Reason:
    if shape.awaits_parts:
        return Reason(Cause.PARTS, "it merges, once every part has succeeded")
    capacities = draft.capacities_of[shape.vo]
    if shape.near:
        capacities = [capacity for capacity in capacities if has_data(shape, capacity.site.name)]
    # A site that could run the jobs, and yet was sent no pilot for them, must be full. One more
    # is looked for than can be named, to know whether there are others.
    usable = (capacity for capacity in capacities if _is_usable(draft, shape, capacity.site))
    full = list(islice(usable, SITES_NAMED + 1))
    scouted = []
    if draft.asks_about_node(shape):
        for capacity in capacities:
            if capacity.site.unexplored and _scout(draft, shape, capacity):
                scouted.append(capacity.site)
    if full:
        return _why_full(draft, shape, full)
    return _why_unusable(draft, shape, [capacity.site for capacity in capacities], scouted)


def _is_usable(draft: Draft, shape: Shape, site: SiteView) -> bool:
    """Whether the jobs could run at the site if it had room."""
    return (
        draft.fits_site(shape, site)
        and not site.vos[shape.vo].closed
        and not draft.shunned(shape, site)
        and not _over_cap(draft, shape, site)
    )


def _why_unusable(
    draft: Draft, shape: Shape, sites: list[SiteView], scouted: list[SiteView]
) -> Reason:
    """Why none of these sites can run the jobs. Obstacles that may pass are named first."""
    fitting = [site for site in sites if draft.fits_site(shape, site)]
    capped = {site.name: text for site in fitting if (text := _over_cap(draft, shape, site))}
    uncapped = [site for site in fitting if site.name not in capped]
    shunned = {site.name: why for site in uncapped if (why := draft.shunned(shape, site))}
    if shunned and len(shunned) == len(uncapped):
        return max(shunned.values(), key=lambda why: why.cause is Cause.NOWHERE_ELSE)

    # A site that fits and is neither capped nor shunned can only be closed.
    closed = [site for site in uncapped if site.name not in shunned]
    if not closed:
        closed = [site for site in scouted if site.vos[shape.vo].closed]
    if closed:
        return _why_closed(shape.vo, closed[:SITES_NAMED])
    if scouted:
        text = f"a pilot is to find out whether nodes at {_named(scouted)} meet the requirements"
        return Reason(Cause.SCOUTING, text)
    for site in sites:
        if any(_runs_into_downtime(shape, offer) for offer in site.offers):
            if site.vos[shape.vo].closed:
                return _why_closed(shape.vo, [site])
            return Reason(Cause.SITE_CLOSED, f"{site.name}: a downtime starts before it would end")
    if capped:
        return Reason(Cause.TOO_LARGE, next(iter(capped.values())))
    return _fits_no_site(draft, shape, sites)


def _why_closed(vo: str, sites: list[SiteView]) -> Reason:
    standings = {site.name: site.vos[vo] for site in sites}
    text = "; ".join(f"{name}: {at.closed}" for name, at in standings.items())
    gist = "; ".join(f"{name}: {at.problem or at.closed}" for name, at in standings.items())
    return Reason(Cause.SITE_CLOSED, text, gist if gist != text else "")


def _fits_no_site(draft: Draft, shape: Shape, sites: list[SiteView]) -> Reason:
    """Why no pilot fits the jobs. If only an estimated run time is to blame, it is shortened."""
    if not sites and shape.near:
        text = f"its data is at {places.list_text(shape.near)}, which does not serve {shape.vo}"
        return Reason(Cause.SITE_CLOSED, text)
    if not sites:
        return Reason(Cause.NO_SITE, f"no site serves the VO {shape.vo}")
    offers = [offer for site in sites for offer in site.offers]
    if shape.runtime == shape.declared:
        return _mismatch(shape, offers)
    as_declared = shape._replace(runtime=shape.declared)
    lifetimes = (offer.lifetime for offer in offers if draft.fits(as_declared, offer))
    if longest := max(lifetimes, default=0):
        draft.plan.shorten[shape] = longest * tuning.SHORTENED
        return Reason(Cause.COMING, "it is to get the longest pilot that there is")
    return _mismatch(as_declared, offers)


def _over_cap(draft: Draft, shape: Shape, site: SiteView) -> str:
    """Why the VO could never have a pilot at the site that fits; empty if it could.

    A cap of 0 is taken to be a pause.
    """
    cores = draft.smallest_fit(shape, site)
    caps = {
        f"at {site.name}": site.vos[shape.vo].cap,
        "in all": draft.snapshot.vos[shape.vo].max_cores or 0,
    }
    for where, cap in caps.items():
        if 0 < cap < cores:
            most = units.count(int(cap), "core")
            return f"needs a pilot of {cores} cores, and {shape.vo} has a cap of {most} {where}"
    return ""


def _why_full(draft: Draft, shape: Shape, capacities: list[SiteCapacity]) -> Reason:
    """Why the VO gets no more pilots and, if it matters, the user's share of those it has."""
    vo = shape.vo
    order = draft.job_orders[vo]
    reason = _why_no_more_pilots(draft, vo, capacities)
    due = order.due[shape.account]
    own = order.claimants[shape.account]
    if len(order.claimants) == 1 or not draft.held[vo] or due >= own.cores:
        return reason
    ahead = {
        account.group for account, other in order.claimants.items() if other.priority > own.priority
    }
    why = f"the group {min(ahead)} goes first" if ahead else "others have jobs too"
    text = f"{vo}'s cores are busy and {why}: {shape.user}'s share of them is {round(due, 1):g}"
    return Reason(Cause.SHARE, f"{text}; {reason.text}")


def _why_no_more_pilots(draft: Draft, vo: str, capacities: list[SiteCapacity]) -> Reason:
    largest = capacities[0].site.offers[-1]
    if draft.allowance(vo) < largest.asked.cores:
        most = units.count(draft.job_orders[vo].vo.max_cores or 0, "core")
        return Reason(Cause.CAP, f"{vo} has reached its cap of {most}")
    for capacity in capacities:
        site = capacity.site
        cap = site.vos[vo].cap
        if capacity.held[vo] + site.offers[0].asked.cores > cap:
            most = units.count(int(cap), "core")
            return Reason(Cause.CAP, f"{vo} has reached its cap of {most} at {site.name}")
        if vo in capacity.division.due:
            held = units.count(capacity.held[vo], "core")
            share = round(capacity.division.due[vo], 1)
            text = f"other VOs have jobs too, and {vo} has {held} at {site.name}"
            return Reason(Cause.SHARE, f"{text}, where its share is {share:g}")
    names = _named([capacity.site for capacity in capacities])
    text = f"every site that fits has as many pilots as its settings allow: {names}"
    return Reason(Cause.CAP, text)


def _scout(draft: Draft, shape: Shape, capacity: SiteCapacity) -> bool:
    """See that one pilot goes to find out whether the site's nodes meet the requirements.

    Returns whether the site is worth such a pilot, even if none can be sent now.
    """
    site = capacity.site
    offer = next((offer for offer in site.offers if _large_enough(shape, offer)), None)
    if not offer or draft.fits_site(shape, site) or draft.shunned(shape, site):
        return False
    for pilot in draft.pilots_at[site.name]:
        if pilot.state in _CAN_SCOUT:
            draft.plan.wanted.add(pilot.tag)
            return True
    if (
        not capacity.served_vos
        and capacity.is_open()
        and capacity.admits(shape.vo, offer)
        and offer.asked.cores <= min(capacity.free_cores(), draft.allowance(shape.vo))
    ):
        draft.send(capacity, shape.vo, offer.asked, "to find out what the site's nodes offer")
    return True


def _large_enough(shape: Shape, offer: Offer) -> bool:
    return offer.size.holds(shape.need) > 0 and (shape.runtime or 0) <= offer.lifetime


def _runs_into_downtime(shape: Shape, offer: Offer) -> bool:
    return _large_enough(shape, offer) and (shape.runtime or 0) > offer.lifetime_now


def _named(sites: Sequence[SiteView]) -> str:
    names = ", ".join(site.name for site in sites[:SITES_NAMED])
    return f"{names} and others" if len(sites) > SITES_NAMED else names


def _mismatch(shape: Shape, offers: list[Offer]) -> Reason:
    """What the jobs ask for that no offer has: an amount, time, or one of their requirements."""
    for (name, in_words), need in zip(_AMOUNTS.items(), shape.need, strict=True):
        most = max(getattr(offer.size, name) for offer in offers)
        if need > most:
            has = f"more than {in_words(most)}" if most else "any"
            return Reason(Cause.TOO_LARGE, f"needs {in_words(need)}, and no pilot has {has}")
    roomy = [offer for offer in offers if offer.size.holds(shape.need)]
    if not roomy:
        amounts = zip(_AMOUNTS.values(), shape.need, strict=True)
        needs = ", ".join(in_words(need) for in_words, need in amounts if need)
        return Reason(Cause.TOO_LARGE, f"needs {needs}, and no one pilot has all of that")
    longest = max(offer.lifetime for offer in roomy)
    if shape.runtime and shape.runtime > longest:
        needs = units.duration(shape.runtime)
        limit = f"{units.duration(longest)} ({longest:.0f} s)"
        text = f"needs {needs}, and no pilot can give a job more than {limit}"
        return Reason(Cause.TOO_LONG, text)
    unmet = matching.unmet(shape, [host for offer in roomy for host in offer.hosts])
    return Reason(Cause.REQUIREMENTS, _unmet_in_words(unmet))


def _unmet_in_words(clauses: str) -> str:
    """Explain ClassAd clauses. Those that condor_submit adds are told by what made it add them."""
    if re.search("HasSingularity|HasContainer", clauses):
        return "names a container image, and no pilot has found Apptainer working on its node"
    if "TARGET.FileSystemDomain == MY.FileSystemDomain" in clauses:
        return "has should_transfer_files = NO, and no site shares this file system"
    return f"no site meets the requirement {clauses}"
