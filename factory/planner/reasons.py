"""Saying why jobs have no pilot, and sending one to look where only that can tell."""

import re
from collections.abc import Callable, Sequence
from itertools import islice

from glidepool.factory import tuning
from glidepool.factory.causes import Cause, Reason
from glidepool.factory.planner.draft import Draft, nodes_near
from glidepool.factory.planner.site_capacity import Room
from glidepool.factory.planner.snapshot import Offer, SiteView
from glidepool.pool import places, units
from glidepool.pool.condor import matching
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_USE, State

NAMED = 3  # sites in one sentence
_AMOUNTS: dict[str, Callable[[int], str]] = {
    "cores": lambda n: units.count(n, "core"),
    "memory": lambda n: f"{units.size(n)} of memory",
    "disk": lambda n: f"{units.size(n)} of disk",
    "gpus": lambda n: units.count(n, "GPU"),
}


def explain_the_rest(draft: Draft) -> None:
    for shape, count in (draft.snapshot.waiting or {}).items():
        if not (line := draft.lines.get(shape.vo)):
            draft.explain(shape, Reason(Cause.NO_VO, f"there is no VO {shape.vo} any more"), count)
            continue
        if shape in line.left:
            draft.explain(shape, _unplaced(draft, shape), line.left[shape])
        if shape in line.limited:
            most = units.count(line.vo.group(shape.group).max_jobs or 0, "job")
            text = f"the group {shape.vo}.{shape.group} may run {most} at a time"
            draft.explain(shape, Reason(Cause.LIMIT, text), line.limited[shape])


def _unplaced(draft: Draft, shape: Shape) -> Reason:
    if shape.awaits_parts:
        return Reason(Cause.PARTS, "it merges, once every part has succeeded")
    rooms = [
        room
        for room in draft.rooms_of[shape.vo]
        if not shape.near or nodes_near(shape, room.site.name) != ()
    ]
    fitting = (
        room for room in rooms if any(draft.fits(shape, offer) for offer in room.site.offers)
    )
    usable = (
        r for r in fitting if not r.site.vos[shape.vo].closed and not draft.shunned(shape, r.site)
    )
    full = list(
        islice((room for room in usable if not _over_cap(draft, shape, room.site)), NAMED + 1)
    )
    unknown = (
        [room for room in rooms if room.site.unexplored] if draft.asks_about_node(shape) else []
    )
    scouted = [room.site for room in unknown if _scout(draft, shape, room)]
    if full:
        return _full(draft, shape, full)
    sites = [room.site for room in rooms]
    fits = [site for site in sites if any(draft.fits(shape, offer) for offer in site.offers)]
    capped = {site.name: text for site in fits if (text := _over_cap(draft, shape, site))}
    fits = [site for site in fits if site.name not in capped]
    shunned = {site.name: why for site in fits if (why := draft.shunned(shape, site))}
    if shunned and len(shunned) == len(fits):
        return max(shunned.values(), key=lambda why: why.cause is Cause.NOWHERE_ELSE)
    shut = [site for site in fits if site.name not in shunned] or [
        s for s in scouted if s.vos[shape.vo].closed
    ]
    if shut:
        return Reason(
            Cause.SITE_CLOSED,
            "; ".join(f"{s.name}: {s.vos[shape.vo].closed}" for s in shut[:NAMED]),
        )
    if scouted:
        return Reason(
            Cause.SCOUTING,
            f"a pilot is to find out whether nodes at {_named(scouted)} meet the requirements",
        )
    for site in sites:
        if any(
            _large_enough(shape, o) and (shape.runtime or 0) > o.lifetime_now for o in site.offers
        ):
            closed = site.vos[shape.vo].closed or "a downtime starts before it would end"
            return Reason(Cause.SITE_CLOSED, f"{site.name}: {closed}")
    if capped:
        return Reason(Cause.TOO_LARGE, next(iter(capped.values())))
    return _fits_no_site(draft, shape, sites)


def _fits_no_site(draft: Draft, shape: Shape, sites: list[SiteView]) -> Reason:
    if not sites and shape.near:
        return Reason(
            Cause.SITE_CLOSED,
            f"its data is at {places.list_text(shape.near)}, which does not serve {shape.vo}",
        )
    if not sites:
        return Reason(Cause.NO_SITE, f"no site serves the VO {shape.vo}")
    offers = [offer for site in sites for offer in site.offers]
    if shape.runtime != shape.declared:
        stated = shape._replace(runtime=shape.declared)
        if longest := max(
            (offer.lifetime for offer in offers if draft.fits(stated, offer)), default=0
        ):
            draft.plan.shorten[shape] = longest * tuning.SHORTENED
            return Reason(Cause.COMING, "it is to get the longest pilot that there is")
        shape = stated
    return _mismatch(shape, offers)


def _over_cap(draft: Draft, shape: Shape, site: SiteView) -> str:
    """Why the VO could never have a pilot there that fits. A cap of 0 is taken to be a pause."""
    cores = next(offer.asked.cores for offer in site.offers if draft.fits(shape, offer))
    caps = {
        f"at {site.name}": site.vos[shape.vo].cap,
        "in all": draft.snapshot.vos[shape.vo].max_cores or 0,
    }
    for where, cap in caps.items():
        if 0 < cap < cores:
            return f"needs a pilot of {cores} cores, and {shape.vo} has a cap of {units.count(int(cap), 'core')} {where}"
    return ""


def _full(draft: Draft, shape: Shape, rooms: list[Room]) -> Reason:
    vo, line = shape.vo, draft.lines[shape.vo]
    reason, due, own = (
        _limit(draft, vo, rooms),
        line.due[shape.account],
        line.claimants[shape.account],
    )
    if len(line.claimants) == 1 or not draft.held[vo] or due >= own.cores:
        return reason
    ahead = {
        account.group for account, other in line.claimants.items() if other.priority > own.priority
    }
    why = f"the group {min(ahead)} goes first" if ahead else "others have jobs too"
    text = f"{vo}'s cores are busy and {why}: {shape.user}'s share of them is {round(due, 1):g}"
    return Reason(Cause.SHARE, f"{text}; {reason.text}")


def _limit(draft: Draft, vo: str, rooms: list[Room]) -> Reason:
    """Why the VO gets no more pilots."""
    if draft.allowance(vo) < rooms[0].site.offers[-1].asked.cores:
        most = draft.lines[vo].vo.max_cores or 0
        return Reason(Cause.CAP, f"{vo} has reached its cap of {units.count(most, 'core')}")
    for room in rooms:
        cap, name = room.site.vos[vo].cap, room.site.name
        if room.held[vo] + room.site.offers[0].asked.cores > cap:
            return Reason(
                Cause.CAP, f"{vo} has reached its cap of {units.count(int(cap), 'core')} at {name}"
            )
        if vo in room.division.due:
            text = f"other VOs have jobs too, and {vo} has {units.count(room.held[vo], 'core')} at {name}"
            return Reason(
                Cause.SHARE, f"{text}, where its share is {round(room.division.due[vo], 1):g}"
            )
    names = _named([room.site for room in rooms])
    return Reason(
        Cause.CAP, f"every site that fits has as many pilots as its settings allow: {names}"
    )


def _scout(draft: Draft, shape: Shape, room: Room) -> bool:
    """See that one pilot goes to find out whether the site's nodes meet the requirements."""
    site = room.site
    offer = next((offer for offer in site.offers if _large_enough(shape, offer)), None)
    if (
        not offer
        or any(draft.fits(shape, offer) for offer in site.offers)
        or draft.shunned(shape, site)
    ):
        return False
    most = min(room.free(), draft.allowance(shape.vo))
    if scout := next(
        (p for p in draft.pilots_at[site.name] if p.state in IN_USE - {State.RETIRING}), None
    ):
        draft.plan.wanted.add(scout.tag)
    elif (
        not room.tried
        and room.is_open()
        and room.admits(shape.vo, offer)
        and offer.asked.cores <= most
    ):
        draft.send(room, shape.vo, offer.asked, "to find out what the site's nodes offer")
    return True


def _large_enough(shape: Shape, offer: Offer) -> bool:
    return offer.size.holds(shape.need) > 0 and (shape.runtime or 0) <= offer.lifetime


def _named(sites: Sequence[SiteView]) -> str:
    return ", ".join(site.name for site in sites[:NAMED]) + " and others" * (len(sites) > NAMED)


def _mismatch(shape: Shape, offers: list[Offer]) -> Reason:
    for (name, words), need in zip(_AMOUNTS.items(), shape.need, strict=True):
        most = max(getattr(offer.size, name) for offer in offers)
        if need > most:
            has = f"more than {words(most)}" if most else "any"
            return Reason(Cause.TOO_LARGE, f"needs {words(need)}, and no pilot has {has}")
    roomy = [offer for offer in offers if offer.size.holds(shape.need)]
    if not roomy:
        needs = ", ".join(
            words(need) for words, need in zip(_AMOUNTS.values(), shape.need, strict=True) if need
        )
        return Reason(Cause.TOO_LARGE, f"needs {needs}, and no one pilot has all of that")
    longest = max(offer.lifetime for offer in roomy)
    if shape.runtime and shape.runtime > longest:
        need_text, most_text = units.duration(shape.runtime), units.duration(longest)
        text = f"needs {need_text}, and no pilot can give a job more than {most_text} ({longest:.0f} s)"
        return Reason(Cause.TOO_LONG, text)
    unmet = matching.unmet(shape, [host for offer in roomy for host in offer.hosts])
    if re.search("HasSingularity|HasContainer", unmet):
        return Reason(
            Cause.REQUIREMENTS,
            "names a container image, and no pilot has found Apptainer working on its node",
        )
    if "TARGET.FileSystemDomain == MY.FileSystemDomain" in unmet:
        return Reason(
            Cause.REQUIREMENTS,
            "has should_transfer_files = NO, and no site shares this file system",
        )
    return Reason(Cause.REQUIREMENTS, f"no site meets the requirement {unmet}")
