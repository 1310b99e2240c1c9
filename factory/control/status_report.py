"""What the factory tells `status`: sites, pilots and waiting work, as of its last cycle."""

import math
import os
import shutil
from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from glidepool.factory import tuning
from glidepool.factory.control import node_list
from glidepool.factory.cycle import Factory
from glidepool.factory.pilots.site_backoff import Standing
from glidepool.factory.planner.snapshot import Cause, PilotView, Plan, Snapshot
from glidepool.factory.snapshots import builder
from glidepool.pilot.endings import Ending
from glidepool.pool import clock
from glidepool.pool.clock import iso
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, Ground, Origin, Pilot, State

ATTEMPTS_SHOWN = 100_000  # the latest


def status(factory: Factory) -> dict[str, Any]:
    """Counts of jobs and busy cores are None while the queue cannot be read."""
    observed, snapshot, plan = factory.last or (None, None, None)
    is_known = snapshot is not None and snapshot.waiting is not None
    views = {view.tag: view for view in snapshot.all_pilots()} if snapshot else {}
    live = [p for p in factory.ledger.live() if not (p.origin is Origin.HAND and p.state in IN_QUEUE)]
    waiting: Counter[tuple[str, ...]] = Counter()
    for shape, reasons in plan.reasons.items() if plan else ():
        for reason, jobs in reasons.items():
            waiting[shape.vo, shape.user, reason.cause, reason.text] += jobs
    bans = node_list.bans(factory)
    names = dict.fromkeys([*factory.settings.sites, *(pilot.site for pilot in live)])
    sites = [_site(factory, name, [p for p in live if p.site == name], views, snapshot, plan) for name in names]
    return {
        "pid": os.getpid(),
        "name": factory.setup.identity.name,
        "shared": factory.setup.identity.shared,
        "feeds": bool(factory.setup.identity.collector),
        "vos": list(factory.settings.vos),
        "disk_free": shutil.disk_usage(factory.setup.home.path).free >> 20,
        "observed": iso(observed),
        "age": round(clock.now() - (observed or factory.started), 1),
        "queue_known": is_known,
        "held": factory.demand.held if is_known else None,
        "held_tasks": sorted(task for task, row in factory.demand.tasks.items() if row.held and is_known),
        "payloads_served": factory.gateway.served / factory.reception.payload.stat().st_size,
        "bans": len(bans),
        "barred": [node_list.described(ban) for ban in bans],
        "starved": {vo: starved._asdict() for vo, starved in factory.stalls.starved.items()},
        "closing": factory.closing,
        "problems": [f"{part}: {problem}" for part, problem in dict(factory.problems).items()],
        "sites": sites if is_known else [site | {"busy_cores": None, "wanted": None} for site in sites],
        "pilots": [
            {
                **{name: getattr(pilot, name) for name in ("tag", "site", "vo", "state", "node", "site_id")},
                "created": iso(pilot.created),
                "cores": (pilot.granted or pilot.asked).cores,
                "jobs": (views[pilot.tag].jobs if pilot.tag in views else 0) if is_known else None,
            }
            for pilot in live
        ],
        "waiting": [
            {"vo": vo, "user": user, "cause": cause, "reason": text, "jobs": jobs, "hopeless": Cause(cause).is_hopeless}
            for (vo, user, cause, text), jobs in waiting.most_common()
        ],
    }


def _site(
    factory: Factory,
    name: str,
    pilots: list[Pilot],
    views: Mapping[str, PilotView],
    snapshot: Snapshot | None,
    plan: Plan | None,
) -> dict[str, Any]:
    def busy(pilot: Pilot) -> int:
        view = views.get(pilot.tag)
        return pilot.granted.cores - view.free.cores if view and view.jobs and pilot.granted else 0

    plan = plan or Plan()
    running = [pilot for pilot in pilots if pilot.state in ENROLLED]
    adapter = factory.crew.worker(name).adapter
    vos = next((site.vos for site in snapshot.sites if site.name == name), {}) if snapshot else {}
    pause = factory.ledger.pauses.get(name)
    is_shut = name in factory.settings.sites and bool(builder.shut(adapter.settings, pause, clock.now()))
    credentials = {vo: factory.crew.worker(name, vo).adapter.credential for vo in vos}
    standings = [factory.crew.standing(name, vo) for vo in vos or [""]]
    history = factory.ledger.recent(name) + pilots
    probes = [p for p in history if p.origin is Origin.PROBE and p.ending not in (None, Ending.SURPLUS)]
    wanted = sum(pilot.tag in plan.wanted or busy(pilot) > 0 for pilot in pilots)
    return {
        "name": name,
        "kind": adapter.settings.kind,
        "state": _state(factory, name, is_shut, standings),
        "vos": list(vos),
        "paused": pause is not None,
        "shut": is_shut,
        "wanted": wanted + sum(send.site == name for send in plan.send),
        "queued": sum(pilot.state in IN_QUEUE for pilot in pilots),
        "starting": sum(pilot.state is State.STARTING for pilot in pilots),
        "running": len(running),
        "cores": sum(pilot.granted.cores for pilot in running if pilot.granted),
        "busy_cores": sum(map(busy, running)),
        "max_cores": adapter.settings.max_cores,
        "chooses_nodes": adapter.excludes_nodes,
        "closed": {vo: way.closed for vo, way in vos.items() if way.closed},
        "start_delay": {
            vo: round(way.outlook.delay, 1) for vo, way in vos.items() if way.outlook.delay != tuning.UNKNOWN_DELAY
        },
        "capacity": {vo: way.outlook.capacity for vo, way in vos.items() if way.outlook.capacity < math.inf},
        "unreachable": any(standing.unlisted for standing in standings),
        "credentials": {vo: iso(known.end) for vo, known in credentials.items() if known and known.end < 1e11},
        "bans": sum(fnmatchcase(name, ban.site) for ban in factory.health.barriers.bans),
        "fruitless": factory.stalls.fruitless[name],
        "probes": [{"time": iso(p.created), "passed": p.ending is Ending.PROBED} for p in probes[-50:]],
        "warnings": _warnings(factory, name, standings, history),
        "failures": node_list.failures(history, factory.health.failed_at),
    }


def _state(factory: Factory, name: str, is_shut: bool, standings: list[Standing]) -> str:
    """Only a site that is "ready" can be expected to start a job."""
    if name not in factory.settings.sites:
        return "removed"
    if is_shut or factory.closing:
        return "paused"
    if node_list.all_banned(factory, name):
        return "banned"
    if all(standing.failures or standing.unlisted for standing in standings):
        return "failing"
    return "ready"


def _warnings(factory: Factory, name: str, standings: list[Standing], history: list[Pilot]) -> list[str]:
    warnings = [factory.reception.warnings.get(name), *(standing.warning for standing in standings)]
    latest = next((pilot for pilot in reversed(history) if pilot.granted), None)
    if latest and latest.no_sandbox:
        alone = ", so each pilot serves one user" if latest.only_for else ""
        warnings.append(f"jobs on {latest.node} have no sandbox{alone}: {latest.no_sandbox}")
    bans = (ban for ban in factory.health.barriers.on(name, "") if ban.ground is not Ground.OPERATOR)
    warnings += [f"paused for {ban.user or 'everybody'}: {ban.reason}" for ban in bans]
    return list(dict.fromkeys(filter(None, warnings)))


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
            "start": iso(attempt.start),
            "end": iso(attempt.end),
        }
        for attempt in factory.ledger.attempts.on(site, names, since, until, ATTEMPTS_SHOWN)
    ]
