"""What the factory tells `status` and `share`, as of its last cycle."""

import math
import os
import shutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from glidepool.factory import tuning
from glidepool.factory.causes import Reason
from glidepool.factory.control import node_list, server
from glidepool.factory.control.node_list import NodeList
from glidepool.factory.fairshare import share_report
from glidepool.factory.gateway.enrolment import Enrolment
from glidepool.factory.gateway.payload import PayloadFile
from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.pilots.site_backoff import SiteBackoff
from glidepool.factory.pilots.site_threads import SiteThreads
from glidepool.factory.planner import site_terms
from glidepool.factory.planner.snapshot import PilotView, Plan
from glidepool.factory.protocol.calls import GetShares, GetStatus
from glidepool.factory.protocol.status import (
    PilotRow,
    ProbeRow,
    SiteState,
    SiteStatus,
    Status,
    VoShare,
    WaitingGroup,
)
from glidepool.factory.state import CycleResult, FactoryState
from glidepool.pilot.endings import Ending
from glidepool.pool import clock
from glidepool.pool.clock import iso
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, BanCause, Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.setup import Setup

PROBES_SHOWN = 50  # the latest, of each site
NEVER = 1e11  # seconds since 1970; a credential that ends later has no end


@dataclass(frozen=True)
class StatusReport:
    """Pilots and bans are as they are now; all that depends on the queue is the last cycle's."""

    setup: Setup
    state: FactoryState
    ledger: Ledger
    sites: SiteThreads
    health: NodeHealth
    nodes: NodeList
    enrolment: Enrolment
    payload: PayloadFile

    def status(self, call: GetStatus, caller: int) -> Status:
        return self.current(server.is_operator(caller))

    def shares(self, call: GetShares) -> list[VoShare]:
        last = self.state.last
        return share_report.make(last.snapshot, last.plan.due)

    def current(self, is_for_operator: bool) -> Status:
        last, settings, problems = self.state.last, self.state.settings, self.state.problems
        identity = self.setup.identity
        views = {view.tag: view for view in last.snapshot.all_pilots()}
        live = [
            p for p in self.ledger.live() if not (p.origin is Origin.HAND and p.state in IN_QUEUE)
        ]
        pilots_at: dict[str, list[Pilot]] = {name: [] for name in settings.sites}
        for pilot in live:
            pilots_at.setdefault(pilot.site, []).append(pilot)
        held_tasks = [number for number, task in last.demand.tasks.items() if task.held]
        bans = self.nodes.bans()
        return Status(
            pid=os.getpid(),
            name=identity.name,
            shared=identity.shared,
            feeds=identity.feeds_existing_pool,
            operator=is_for_operator,
            vos=list(settings.vos),
            disk_free=shutil.disk_usage(self.setup.home.path).free >> 20,
            observed=clock.iso_if_any(last.time),
            age=round(clock.now() - (last.time or self.state.started), 1),
            queue_known=last.is_queue_known,
            held=last.demand.held if last.is_queue_known else None,
            held_tasks=sorted(held_tasks) if last.is_queue_known else [],
            payloads_served=self.payload.times_served(),
            bans=len(bans),
            barred=[node_list.ban_row(ban) for ban in bans],
            starved=dict(last.starved),
            closing=self.state.closing,
            problems=[f"{part}: {text}" for part, text in problems.items()],
            failing_parts=list(problems),
            sites=[self._site(name, pilots, views, last) for name, pilots in pilots_at.items()],
            pilots=[_pilot_row(pilot, views.get(pilot.tag), last.is_queue_known) for pilot in live],
            waiting=_waiting_groups(last.plan),
        )

    def _site(
        self, name: str, pilots: list[Pilot], views: Mapping[str, PilotView], last: CycleResult
    ) -> SiteStatus:
        adapter = self.sites.adapter(name)
        vos = next((site.vos for site in last.snapshot.sites if site.name == name), {})
        backoffs = {vo: self.sites.backoff(name, vo) for vo in vos or [""]}
        pause = self.ledger.pauses.get(name)
        is_shut = name in self.state.settings.sites and bool(
            site_terms.why_shut(adapter.settings, pause, clock.now())
        )
        running = [pilot for pilot in pilots if pilot.state in ENROLLED]
        busy = {pilot.tag: _busy_cores(pilot, views.get(pilot.tag)) for pilot in pilots}
        wanted = sum(pilot.tag in last.plan.wanted or busy[pilot.tag] > 0 for pilot in pilots)
        wanted += sum(send.site == name for send in last.plan.send)
        closed = {vo: standing.closed for vo, standing in vos.items() if standing.closed}
        outlooks = {vo: standing.outlook for vo, standing in vos.items()}
        credentials = {vo: self.sites.adapter(name, vo).credential for vo in vos}
        about_credentials = [backoff.warning for backoff in backoffs.values() if backoff.warning]
        history = self.ledger.recent(name) + pilots
        return SiteStatus(
            name=name,
            kind=adapter.settings.kind,
            state=self._state_of(name, is_shut, list(backoffs.values())),
            vos=list(vos),
            paused=pause is not None,
            shut=is_shut,
            wanted=wanted if last.is_queue_known else None,
            queued=sum(pilot.state in IN_QUEUE for pilot in pilots),
            starting=sum(pilot.state is State.STARTING for pilot in pilots),
            running=len(running),
            cores=sum(pilot.granted.cores for pilot in running if pilot.granted),
            busy_cores=sum(busy[pilot.tag] for pilot in running) if last.is_queue_known else None,
            max_cores=adapter.settings.max_cores,
            chooses_nodes=adapter.excludes_nodes,
            closed=closed,
            backed_off={
                vo: backoffs[vo].error
                for vo in closed
                if backoffs[vo].error and not backoffs[vo].unlisted
            },
            start_delay={
                vo: round(o.delay, 1)
                for vo, o in outlooks.items()
                if o.delay != tuning.UNKNOWN_DELAY
            },
            capacity={vo: int(o.capacity) for vo, o in outlooks.items() if o.capacity < math.inf},
            unreachable=any(backoff.unlisted for backoff in backoffs.values()),
            credentials={
                vo: iso(known.end)
                for vo, known in credentials.items()
                if known and 0 < known.end < NEVER
            },
            bans=sum(fnmatchcase(name, ban.site) for ban in self.health.bans.bans),
            fruitless=last.fruitless.get(name, 0),
            probes=_probe_rows(history),
            warnings=self._warnings(name, list(backoffs.values()), history),
            credential_warnings=list(dict.fromkeys(about_credentials)),
            failures=self.nodes.failures(history),
        )

    def _state_of(self, name: str, is_shut: bool, backoffs: list[SiteBackoff]) -> SiteState:
        if name not in self.state.settings.sites:
            return "removed"
        if is_shut or self.state.closing:
            return "paused"
        if self.nodes.are_all_banned(name):
            return "banned"
        if all(backoff.failures or backoff.unlisted for backoff in backoffs):
            return "failing"
        return "ready"

    def _warnings(self, name: str, backoffs: list[SiteBackoff], history: list[Pilot]) -> list[str]:
        warnings = [self.enrolment.warning(name)]
        for backoff in backoffs:
            warnings += [backoff.warning, *backoff.delays]
            if backoff.full:
                warnings.append(f"its queue is full, so further pilots wait here: {backoff.full}")
        latest = next((pilot for pilot in reversed(history) if pilot.granted), None)
        if latest and latest.no_sandbox:
            alone = ", so each pilot serves one user" if latest.only_for else ""
            warnings.append(f"jobs on {latest.node} have no sandbox{alone}: {latest.no_sandbox}")
        for ban in self.health.bans.on(name, ""):
            if ban.ground is not BanCause.OPERATOR:
                warnings.append(f"paused for {ban.user or 'everybody'}: {ban.reason}")
        return list(dict.fromkeys(filter(None, warnings)))


def _busy_cores(pilot: Pilot, view: PilotView | None) -> int:
    if view and view.jobs and pilot.granted:
        return pilot.granted.cores - view.free.cores
    return 0


def _pilot_row(pilot: Pilot, view: PilotView | None, is_queue_known: bool) -> PilotRow:
    jobs = view.jobs if view else 0
    return PilotRow(
        tag=pilot.tag,
        site=pilot.site,
        vo=pilot.vo,
        state=pilot.state,
        node=pilot.node,
        site_id=pilot.site_id,
        created=iso(pilot.created),
        cores=(pilot.granted or pilot.asked).cores,
        jobs=jobs if is_queue_known else None,
    )


def _probe_rows(history: list[Pilot]) -> list[ProbeRow]:
    probes = [
        p for p in history if p.origin is Origin.PROBE and p.ending not in (None, Ending.SURPLUS)
    ]
    return [
        ProbeRow(time=iso(p.created), passed=p.ending is Ending.PROBED)
        for p in probes[-PROBES_SHOWN:]
    ]


def _waiting_groups(plan: Plan) -> list[WaitingGroup]:
    """The largest first."""
    waiting: Counter[tuple[str, str, Reason]] = Counter()
    for shape, reasons in plan.reasons.items():
        for reason, jobs in reasons.items():
            waiting[shape.vo, shape.user, reason] += jobs
    return [
        WaitingGroup(
            vo=vo, user=user, cause=cause, reason=text, jobs=jobs, hopeless=cause.is_hopeless
        )
        for (vo, user, (cause, text, _)), jobs in waiting.most_common()
    ]
