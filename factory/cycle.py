"""The factory's cycle: observe, plan, publish, act."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from glidepool.factory import key_rotation, planner, tuning
from glidepool.factory.accounting import Accounting
from glidepool.factory.fairshare import negotiator_priorities
from glidepool.factory.fairshare.recorder import UsageRecorder
from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.health.probes import Probes
from glidepool.factory.health.stalls import Stalls
from glidepool.factory.jobs.upkeep import QueueUpkeep
from glidepool.factory.pilots import dispatch, pilot_log
from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.pilots.dead_pilots import DeadPilots
from glidepool.factory.pilots.liveness import Liveness
from glidepool.factory.pilots.site_threads import SiteThreads
from glidepool.factory.pilots.stuck_claims import StuckClaims
from glidepool.factory.planner import site_terms
from glidepool.factory.planner.snapshot import Plan, Snapshot
from glidepool.factory.protocol.status import Closing, Component
from glidepool.factory.snapshots.builder import SnapshotBuilder
from glidepool.factory.snapshots.inputs import Inputs
from glidepool.factory.state import CycleResult, FactoryState
from glidepool.pool import clock
from glidepool.pool.demand import Demand
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import IN_QUEUE, Origin, Pilot
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.queue.interface import Queue
from glidepool.pool.settings import Settings
from glidepool.pool.setup import Setup

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Cycle:
    """It runs on the factory's main thread, and is the only writer of `state.last`."""

    setup: Setup
    state: FactoryState
    ledger: Ledger
    queue: Queue
    sites: SiteThreads
    contacts: Contacts
    liveness: Liveness
    dead_pilots: DeadPilots
    stuck_claims: StuckClaims
    health: NodeHealth
    probes: Probes
    stalls: Stalls
    usage: UsageRecorder
    accounting: Accounting
    builder: SnapshotBuilder
    upkeep: QueueUpkeep

    def run(self) -> None:
        settings = self.state.settings
        began = clock.now()
        demand = self._observe(settings)
        closing = self.state.closing
        now = clock.now()
        self.accounting.observe(demand, now)
        if demand:
            self.usage.record(demand, settings, now)

        snapshot = self._snapshot(settings, demand, closing, now)
        plan = planner.plan(snapshot)
        self.builder.remember(snapshot, plan, now)
        self.stalls.observe(snapshot, plan, settings.pool.starved_after, now)
        new_pilots = self._new_pilots(plan, settings)
        result = self._publish(snapshot, plan, demand, began, now)

        if self.queue.shows_every_job:
            self.stuck_claims.tend(snapshot, plan, now)
        if closing:
            self._dismiss_all(closing)
        else:
            self._act(plan, new_pilots, settings, now)
            if demand:
                self._tend_htcondor(result, settings)
        self.accounting.keep_up(schedd_runs=Component.HTCONDOR not in self.state.problems)

    def rest(self) -> float:
        """How long the factory may sleep if nothing happens."""
        if self.liveness.awaits_a_pilot() or self.dead_pilots.have_jobs():
            return tuning.MIN_GAP
        if (
            self.state.failing_parts()
            or self.dead_pilots.are_to_be_barred()
            or _is_in_flux(self.state.last)
        ):
            return tuning.BUSY_GAP
        probe_gaps = [
            site.probe_every for site in self.state.settings.sites.values() if site.probe_every
        ]
        return min(tuning.REST, self.queue.longest_rest, *probe_gaps)

    # ---- Observe

    def _observe(self, settings: Settings) -> Demand | None:
        """Bring the ledger into line with the collector, and read the queue. None if HTCondor does not answer."""
        with self._asking_htcondor():
            published = {name for check in settings.checks for name in check.publishes}
            self.liveness.check(published, settings.pool.lost_after)
            demand = self.queue.read()
            self.dead_pilots.tend(demand)
            self.probes.advance(settings.pool.probe)
            self.state.set_problem(Component.HTCONDOR, demand.problem)
            return demand
        return None

    def _snapshot(
        self, settings: Settings, demand: Demand | None, closing: Closing, now: float
    ) -> Snapshot:
        self.ledger.events.flush()  # so that the builder has every change, and bans and back-offs follow from them
        inputs = Inputs(
            now=now,
            settings=settings,
            demand=demand,
            usage=self.usage.usage,
            sites=self.sites,
            bans=self.health.bans,
            nodes=self.ledger.nodes(),
            pauses=self.ledger.pauses,
            is_closing=bool(closing),
        )
        return self.builder.build(inputs)

    # ---- Publish

    def _new_pilots(self, plan: Plan, settings: Settings) -> list[Pilot]:
        """A row for each pilot to send. Its reservation is published before the row is stored."""
        pilots = []
        widths = {}
        for send in plan.send:
            pilot = dispatch.new_pilot(
                self.setup.identity, settings, send.site, send.vo, send.asked
            )
            pilots.append(replace(pilot, node=send.node or None))
            widths[pilot.tag] = send.reserved
        self.builder.memory.reserve(widths)
        return pilots

    def _publish(
        self, snapshot: Snapshot, plan: Plan, demand: Demand | None, began: float, now: float
    ) -> CycleResult:
        """What could not be read this time stays as it was."""
        before = self.state.last
        result = replace(
            before,
            time=now,
            snapshot=snapshot,
            plan=plan,
            reserved=self.builder.memory.reserved,
            starved=self.stalls.starved,
            fruitless=self.stalls.fruitless(),
        )
        if demand:
            changing_hands = negotiator_priorities.changing_hands(
                snapshot, plan.due, demand.running.on
            )
            result = replace(result, demand=demand, read_at=began, changing_hands=changing_hands)
        self.state.last = result
        self.contacts.wake({*plan.reserve, *(before.changing_hands ^ result.changing_hands)})
        return result

    # ---- Act

    def _act(self, plan: Plan, new_pilots: list[Pilot], settings: Settings, now: float) -> None:
        self._dismiss_the_unwelcome(settings, now)
        self.ledger.add(new_pilots)
        for pilot, send in zip(new_pilots, plan.send, strict=True):
            pilot_log.sent(pilot, send.reason)
        cancelled = [dispatch.cancel(tag, why) for tag, why in plan.cancel.items()]
        retired = [dispatch.retire(tag, why) for tag, why in plan.retire.items()]
        self.ledger.apply_all(cancelled + retired)
        self.probes.send_those_due(settings, now)

    def _dismiss_all(self, closing: Closing) -> None:
        """A launcher that was handed out and not yet run stays good for after the next `up`."""
        pilots = [
            p for p in self.ledger.live() if p.origin is not Origin.HAND or p.state not in IN_QUEUE
        ]
        dispatch.dismiss(self.ledger, pilots, "the pool is going down", at_once=closing == "now")

    def _dismiss_the_unwelcome(self, settings: Settings, now: float) -> None:
        live = self.ledger.live()
        served = {
            (name, vo) for name, site in settings.sites.items() for vo in site.vos or settings.vos
        }
        unserved = [pilot for pilot in live if (pilot.site, pilot.vo) not in served]
        dispatch.dismiss(self.ledger, unserved, "its site no longer serves its VO")
        for name, site in settings.sites.items():
            if why := site_terms.why_shut(site, self.ledger.pauses.get(name), now):
                queued = [
                    p
                    for p in live
                    if p.site == name and p.origin is Origin.PLANNER and p.state in IN_QUEUE
                ]
                dispatch.dismiss(self.ledger, queued, why)

    def _tend_htcondor(self, result: CycleResult, settings: Settings) -> None:
        with self._asking_htcondor():
            self.liveness.remind(result.plan.wanted)
            self.upkeep.tend(result, settings)
            key_rotation.drop_old_keys(self.setup, self.ledger.live())

    @contextmanager
    def _asking_htcondor(self) -> Iterator[None]:
        """A daemon may restart at any moment. What is left undone is done in a later cycle."""
        try:
            yield
        except GlidepoolError as error:
            if Component.HTCONDOR not in self.state.problems:
                log.warning("%s", error)
            self.state.set_problem(Component.HTCONDOR, str(error))


def _is_in_flux(last: CycleResult) -> bool:
    """Whether something may change with no event: back-offs, graces and pilots' time left all run out silently."""
    reasons = (reason for of_shape in last.plan.reasons.values() for reason in of_shape)
    has_held_parts = any(task.ticket and task.held for task in last.demand.tasks.values())
    return (
        not last.time
        or any(not reason.cause.is_hopeless for reason in reasons)
        or (has_held_parts and bool(last.snapshot.running))
        or any(pilot.state in IN_QUEUE for pilot in last.snapshot.pilots)
    )
