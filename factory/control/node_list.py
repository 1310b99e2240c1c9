"""What is known of each node: its last check, its pilots' failures, and the bans that cover it."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from glidepool.factory.cycle import Factory
from glidepool.factory.health import ban_terms
from glidepool.factory.pilots import site_reports
from glidepool.pilot.endings import Ending
from glidepool.pool import clock
from glidepool.pool.clock import iso
from glidepool.pool.condor import slots
from glidepool.pool.ledger.records import Ban, Ground, Pilot

FAILURES_SHOWN_FOR = 86400  # seconds


def sites(factory: Factory) -> set[str]:
    """One that has left the settings counts until its last pilot has."""
    return {*factory.settings.sites, *(pilot.site for pilot in factory.ledger.live())}


def known(factory: Factory) -> set[tuple[str, str]]:
    """The site and name of each node that a pilot has been on, or that a site's settings name."""
    places, current = set(factory.ledger.nodes()), sites(factory)
    for site in current:
        places.update((site, pilot.node) for pilot in _history(factory, site) if pilot.node)
        places.update((site, node) for node in factory.crew.worker(site).adapter.nodes() or ())
    return {(site, node) for site, node in places if site in current}


def bans(factory: Factory) -> list[Ban]:
    """Those in force, except at sites that are gone."""
    current = sites(factory)
    return [ban for ban in factory.health.barriers.bans if ban.site == "*" or ban.site in current]


def nodes(factory: Factory) -> list[dict[str, Any]]:
    """Each node that a pilot has been on or that is banned, and each ban that covers none of those."""
    barriers, now, seen = factory.health.barriers, clock.now(), factory.ledger.nodes()
    pilots = [pilot for site in sites(factory) for pilot in _history(factory, site)]
    failed_checks = {
        (pilot.site, pilot.node): pilot
        for site in sites(factory)
        for pilot in unmended(_history(factory, site), factory.health.failed_at)
        if pilot.ending is Ending.CHECK
    }
    places, visited = known(factory), {*seen, *((pilot.site, pilot.node) for pilot in pilots)}
    covering = {place: barriers.on(*place) for place in places if place in visited or barriers.on(*place)}
    shown = {id(ban) for its in covering.values() for ban in its}
    for ban in bans(factory):
        if id(ban) not in shown:
            covering.setdefault((ban.site, ban.nodes), []).append(ban)
    tried = {(ban.site, ban.nodes) for ban in factory.ledger.bans.all if ban_terms.on_probation(ban, now)}

    def row(place: tuple[str, str]) -> dict[str, Any]:
        its = sorted(covering[place], key=_gravity)
        node, failed = seen.get(place), failed_checks.get(place)
        passed_at = node.seen if node else None
        state = _state(its, has_failed=failed is not None, is_on_probation=place in tried)
        return {
            "name": place[1],
            "site": place[0],
            "known": place in places or place[1] == "*",
            "hardware": slots.describe(node.facts) if node else "",
            "checked": iso(_failed_at(failed, factory.health.failed_at) if failed else passed_at),
            "failed_check": failed and {"name": failed.step, "output": failed.detail},
            "banned": state == "banned",
            "state": state,
            "users": [] if any(not ban.user for ban in its) else sorted({ban.user for ban in its}),
            "reason": its[0].reason if its else "",
            "evidence": its[0].evidence if its else "",
            "pattern": its[0].nodes if its else "",
            "until": iso(its[0].until) if its else None,
            "bans": [described(ban) for ban in its],
        }

    return [row(place) for place in sorted(covering)]


def described(ban: Ban) -> dict[str, Any]:
    facts = {name: getattr(ban, name) for name in ("site", "nodes", "user", "ground", "reason", "evidence")}
    return facts | {"until": iso(ban.until)}


def all_banned(factory: Factory, site: str) -> bool:
    """Whether no node of the site takes anybody's jobs. Only a site that lists its nodes can be told so one by one."""
    barriers, names = factory.health.barriers, factory.crew.worker(site).adapter.nodes()
    whole = any(not ban.user and fnmatchcase("", ban.nodes) for ban in barriers.on(site, ""))
    return whole or (bool(names) and all(barriers.for_everybody(site, name) for name in names or ()))


def failures(pilots: Sequence[Pilot], failed_at: Mapping[str, float]) -> list[dict[str, Any]]:
    """Of one site's pilots, the latest failure of each kind on each node; the newest first."""
    groups: dict[tuple[object, ...], list[Pilot]] = {}
    for pilot in unmended(pilots, failed_at):
        if clock.now() - pilot.since < FAILURES_SHOWN_FOR:
            groups.setdefault((pilot.node, pilot.ending, pilot.step), []).append(pilot)
    return [
        {
            "node": last.node,
            "check": last.step if last.ending is Ending.CHECK else None,
            "output": last.detail,
            "message": site_reports.describe(last),
            "time": iso(_failed_at(last, failed_at)),
            "pilots": len(earlier) + 1,
        }
        for *earlier, last in sorted(groups.values(), key=lambda group: -_failed_at(group[-1], failed_at))
    ]


def unmended(pilots: Sequence[Pilot], failed_at: Mapping[str, float]) -> list[Pilot]:
    """Those of one site that failed, oldest first, unless a later pilot has done well on the same node."""
    sent: dict[str | None, float] = {}
    joined: dict[str | None, float] = {}
    failed = []
    for pilot in pilots:
        if pilot.ending is Ending.LOST or (pilot.ending and pilot.ending.is_failure):
            failed.append(pilot)
        elif pilot.joined:
            for node in (pilot.node, None):
                sent[node] = max(sent.get(node, 0), pilot.created)
                joined[node] = max(joined.get(node, 0), pilot.joined)

    def is_mended(pilot: Pilot) -> bool:
        if pilot.joined:  # it was well at first, as its neighbours then were
            return joined.get(pilot.node, 0) > _failed_at(pilot, failed_at)
        return sent.get(pilot.node, 0) > pilot.created

    return sorted((pilot for pilot in failed if not is_mended(pilot)), key=lambda pilot: _failed_at(pilot, failed_at))


def _failed_at(pilot: Pilot, failed_at: Mapping[str, float]) -> float:
    return failed_at.get(pilot.tag, pilot.since)


def _history(factory: Factory, site: str) -> list[Pilot]:
    return factory.ledger.recent(site) + factory.ledger.live(site)


def _gravity(ban: Ban) -> tuple[bool, bool, float]:
    return ban.ground is Ground.SUSPICION, bool(ban.user), -(ban.until or 1e12)


def _state(its: Sequence[Ban], has_failed: bool, is_on_probation: bool) -> str:
    if any(ban.ground is not Ground.SUSPICION for ban in its):
        return "banned"
    if its:
        return "suspect"
    if has_failed:
        return "failing"
    return "probation" if is_on_probation else "ok"
