"""What the factory tells `status`: sites, pilots and waiting work, as of its last cycle."""

import math
import os
import shutil
import time
from collections import Counter
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from glidepool.factory import lifecycle, observer, quarantine, tuning
from glidepool.factory.daemon import Factory
from glidepool.factory.snapshot import Cause
from glidepool.pilot.endings import Ending
from glidepool.pool import slots
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, Ban, Ground, Origin, Pilot, State

ATTEMPTS_SHOWN = 100_000  # the latest
FAILURES_SHOWN_FOR = 86400  # seconds


def status(factory: Factory) -> dict[str, Any]:
    observed, snapshot, plan = factory.last or (None, None, None)
    views = {view.tag: view for view in snapshot.all_pilots()} if snapshot else {}
    access = {site.name: site.vos for site in snapshot.sites} if snapshot else {}
    live = [p for p in factory.ledger.live() if not (p.origin is Origin.HAND and p.state in IN_QUEUE)]
    wanted, sending = (plan.wanted, Counter(send.site for send in plan.send)) if plan else ((), Counter[str]())
    waiting: Counter[tuple[str, ...]] = Counter()
    if snapshot and plan:
        for shape, reasons in plan.reasons.items():
            for reason, jobs in reasons.items():
                waiting[shape.vo, shape.user, reason.cause, reason.text] += jobs

    def busy(pilot: Pilot) -> int:
        view = views.get(pilot.tag)
        return pilot.granted.cores - view.free.cores if view and view.jobs and pilot.granted else 0

    def site(name: str) -> dict[str, Any]:
        pilots = [pilot for pilot in live if pilot.site == name]
        running = [pilot for pilot in pilots if pilot.state in ENROLLED]
        settings = factory.crew.worker(name).adapter.settings
        vos, pause = access.get(name, {}), factory.ledger.pauses.get(name)
        credentials = {vo: factory.crew.worker(name, vo).adapter.credential for vo in vos}
        standings = [factory.crew.standing(name, vo) for vo in vos or [""]]
        warnings = [factory.reception.warnings.get(name), *(standing.warning for standing in standings)]
        history = factory.ledger.recent(name) + pilots
        if bare := next((pilot for pilot in reversed(history) if pilot.granted), None):
            alone = ", so each pilot serves one user" * bool(bare.only_for)
            warnings.append(bare.no_sandbox and f"jobs on {bare.node} have no sandbox{alone}: {bare.no_sandbox}")
        bans = factory.health.barriers.on(name, "")
        warnings += [f"paused for {ban.user or 'everybody'}: {ban.reason}" for ban in bans]
        probes = [p for p in history if p.origin is Origin.PROBE and p.ending not in (None, Ending.SURPLUS)]
        return {
            "probes": [{"time": _iso(p.created), "passed": p.ending is Ending.PROBED} for p in probes[-50:]],
            "name": name,
            "kind": settings.kind,
            "vos": list(vos),
            "paused": pause is not None,
            "shut": name in factory.settings.sites and bool(observer.shut(settings, pause, time.time())),
            "wanted": sum(pilot.tag in wanted or busy(pilot) > 0 for pilot in pilots) + sending[name],
            "queued": sum(pilot.state in IN_QUEUE for pilot in pilots),
            "starting": sum(pilot.state is State.STARTING for pilot in pilots),
            "running": len(running),
            "cores": sum(pilot.granted.cores for pilot in running if pilot.granted),
            "busy_cores": sum(map(busy, running)),
            "max_cores": settings.max_cores,
            "closed": {vo: way.closed for vo, way in vos.items() if way.closed},
            "start_delay": {
                vo: round(way.outlook.delay, 1) for vo, way in vos.items() if way.outlook.delay != tuning.UNKNOWN_DELAY
            },
            "capacity": {vo: way.outlook.capacity for vo, way in vos.items() if way.outlook.capacity < math.inf},
            "unreachable": any(standing.unlisted for standing in standings),
            "credentials": {vo: _iso(known.end) for vo, known in credentials.items() if known and known.end < 1e11},
            "bans": sum(fnmatchcase(name, ban.site) for ban in factory.health.barriers.bans),
            "warnings": list(dict.fromkeys(filter(None, warnings))),
            "failures": _failures(history),
        }

    return {
        "pid": os.getpid(),
        "name": factory.setup.identity.name,
        "shared": factory.setup.identity.shared,
        "feeds": bool(factory.setup.identity.collector),
        "vos": list(factory.settings.vos),
        "disk_free": shutil.disk_usage(factory.setup.home.path).free >> 20,
        "observed": _iso(observed),
        "held": factory.demand.held,
        "payloads_served": factory.gateway.served / factory.reception.payload.stat().st_size,
        "bans": len(factory.health.barriers.bans),
        "closing": factory.closing,
        "problems": [f"{part}: {problem}" for part, problem in dict(factory.problems).items()],
        "sites": [site(name) for name in dict.fromkeys([*factory.settings.sites, *(p.site for p in live)])],
        "pilots": [
            {
                **{name: getattr(pilot, name) for name in ("tag", "site", "vo", "state", "node", "site_id")},
                "created": _iso(pilot.created),
                "cores": (pilot.granted or pilot.asked).cores,
                "jobs": views[pilot.tag].jobs if pilot.tag in views else 0,
            }
            for pilot in live
        ],
        "waiting": [
            {"vo": vo, "user": user, "cause": cause, "reason": text, "jobs": jobs, "hopeless": Cause(cause).is_hopeless}
            for (vo, user, cause, text), jobs in waiting.most_common()
        ],
    }


def nodes(factory: Factory) -> list[dict[str, Any]]:
    """Each node that a pilot has been on, and each ban that covers none of those."""
    barriers, now = factory.health.barriers, time.time()
    pilots = [pilot for name in factory.settings.sites for pilot in factory.ledger.recent(name)] + factory.ledger.live()
    known = factory.ledger.nodes()
    judged = (p for p in sorted(pilots, key=lambda p: p.created) if p.joined or p.ending is Ending.CHECK)
    checked = {(pilot.site, pilot.node): pilot for pilot in judged}
    places = {*known, *((pilot.site, pilot.node) for pilot in pilots if pilot.node)}
    found = {place: barriers.on(*place) for place in places}
    shown = {id(ban) for bans in found.values() for ban in bans}
    for ban in barriers.bans:
        if id(ban) not in shown:
            found.setdefault((ban.site, ban.nodes), []).append(ban)
    tried = {(ban.site, ban.nodes) for ban in factory.ledger.bans.all if quarantine.on_probation(ban, now)}

    def row(place: tuple[str, str], bans: list[Ban]) -> dict[str, Any]:
        bans = sorted(bans, key=lambda ban: (ban.ground is Ground.SUSPICION, bool(ban.user), -(ban.until or 1e12)))
        banned = any(ban.ground is not Ground.SUSPICION for ban in bans)
        node, pilot = known.get(place), checked.get(place)
        failed = pilot if pilot and pilot.ending is Ending.CHECK else None
        return {
            "hardware": slots.describe(node.facts) if node else "",
            "checked": _iso(failed.since if failed else node.seen if node else None),
            "failed_check": failed and {"name": failed.step, "output": failed.detail},
            "name": place[1],
            "site": place[0],
            "banned": banned,
            "state": "banned" if banned else "suspect" if bans else "probation" if place in tried else "ok",
            "users": [] if any(not ban.user for ban in bans) else sorted({ban.user for ban in bans}),
            "reason": bans[0].reason if bans else "",
            "evidence": bans[0].evidence if bans else "",
            "pattern": bans[0].nodes if bans else "",
            "ban_site": bans[0].site if bans else "",
            "until": _iso(bans[0].until) if bans else None,
        }

    return [row(place, found[place]) for place in sorted(found)]


def attempts(factory: Factory, node: str, site: str | None, since: float, until: float) -> list[dict[str, Any]]:
    known = {name for at, name in factory.ledger.nodes() if site in (None, at)}
    names = [name for name in known if fnmatchcase(name, node)]
    if not names:
        raise GlidepoolError(f"no pilot has joined from a node {node!r}. See: glidepool node list")
    if until < since:
        raise GlidepoolError("the period ends before it begins")
    return [
        {
            "job": f"{attempt.task}.{attempt.number}",
            **{name: getattr(attempt, name) for name in ("user", "vo", "site", "node", "exit_code", "blame", "reason")},
            "start": _iso(attempt.start),
            "end": _iso(attempt.end),
        }
        for attempt in factory.ledger.attempts.on(site, names, since, until, ATTEMPTS_SHOWN)
    ]


def _failures(pilots: list[Pilot]) -> list[dict[str, Any]]:
    """The latest failure of each kind on each node, unless a later pilot has joined from there."""
    mended = {
        node: pilot.created
        for pilot in sorted(pilots, key=lambda p: p.created)
        if pilot.joined and not (pilot.ending and pilot.ending.is_failure)
        for node in (pilot.node, None)
    }
    groups: dict[tuple[object, ...], list[Pilot]] = {}
    for pilot in pilots:
        failed = pilot.ending is Ending.LOST or (pilot.ending and pilot.ending.is_failure)
        if failed and time.time() - pilot.since < FAILURES_SHOWN_FOR and mended.get(pilot.node, 0) <= pilot.created:
            groups.setdefault((pilot.node, pilot.ending, pilot.step), []).append(pilot)
    return [
        {
            "node": last.node,
            "check": last.step if last.ending is Ending.CHECK else None,
            "output": last.detail,
            "message": lifecycle.describe(last),
            "time": _iso(last.since),
            "pilots": len(earlier) + 1,
        }
        for *earlier, last in sorted(groups.values(), key=lambda group: -group[-1].since)
    ]


def _iso(seconds: float | None) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z" if seconds else None
