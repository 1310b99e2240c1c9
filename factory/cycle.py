"""The factory's cycle: observe, plan, act."""

import asyncio
import logging
import secrets
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from glidepool.data.catalogue import Catalogue
from glidepool.data.sweeping import Sweeper
from glidepool.factory import key_rotation, logs, planner, tuning
from glidepool.factory.accounting import Accounts
from glidepool.factory.fairshare import negotiator_priorities
from glidepool.factory.fairshare.recorder import Fairness
from glidepool.factory.gateway.data_staging import Depot
from glidepool.factory.gateway.enrolment import Reception
from glidepool.factory.gateway.missing_mounts import Mounts
from glidepool.factory.gateway.server import Gateway
from glidepool.factory.health.auto_ban import Health
from glidepool.factory.health.probes import Probes
from glidepool.factory.health.stalls import Stalls
from glidepool.factory.jobs import renamed_vos
from glidepool.factory.jobs.dataset_parts import Shepherd
from glidepool.factory.jobs.rematch import Nudges
from glidepool.factory.jobs.rerun_placement import Reruns
from glidepool.factory.jobs.runtime_estimates import Estimates
from glidepool.factory.pilots import launcher, site_reports
from glidepool.factory.pilots.liveness import RollCall
from glidepool.factory.pilots.site_thread import Office
from glidepool.factory.pilots.site_threads import Crew
from glidepool.factory.pilots.stuck_claims import Strays
from glidepool.factory.planner.memory import Experience
from glidepool.factory.planner.snapshot import Plan, Snapshot
from glidepool.factory.sites.adapter import Request
from glidepool.factory.snapshots import builder
from glidepool.pilot.endings import Ending
from glidepool.pool import clock, demand, jobs, units
from glidepool.pool.condor.attempt_records import Attempt
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.history_import import Books
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.resources import Resources
from glidepool.pool.settings import Settings
from glidepool.pool.setup import Setup

log = logging.getLogger(__name__)


class Factory:
    def __init__(self, setup: Setup, settings: Settings) -> None:
        self.setup, self.settings = setup, settings
        self.tools = Tools(setup.home)
        self.ledger = Ledger(setup.ledger)
        connected: dict[str, asyncio.Event] = {}
        self.crew = Crew(setup, Office(self.ledger, self.request, connected))
        self.books = Books(setup.home, self.ledger, rotates=True)
        self.accounts = Accounts(self.books, lambda: self.settings.pool)
        self.health = Health(setup.home, settings, self.books, self.crew, self._bans_changed)
        self.experience = Experience()
        self.fairness = Fairness(settings, self.ledger)
        self.steering = negotiator_priorities.Steering(self.tools, setup.identity.name)
        self.estimates = Estimates(self.tools)
        self.books.listeners.append(self.estimates.learn)
        self.reception = Reception(setup, settings, self.ledger, self.crew, self.health, self.experience)
        self.wake = threading.Event()
        self.catalogue = Catalogue(self.ledger.engine)
        self.depot = Depot(self.catalogue, self.reception, Mounts(self.health, self.crew, self.ledger), self.wake.set)
        self.shepherd = Shepherd(self.tools, self.catalogue, self.books)
        self.gateway = Gateway(self.reception, self.depot, connected, self._hung_up)
        self.roll_call = RollCall(setup, self.ledger, self.gateway.heard)
        self.probes = Probes(setup, self.ledger)
        self.nudges = Nudges(self.tools, self.ledger)
        self.strays = Strays(self.ledger)
        self.reruns = Reruns(self.tools)
        self.stalls = Stalls()
        self.books.listeners.append(self._attempts_read)
        self.sweeper = Sweeper(self.ledger.engine, self._has_ticket)
        self.queue = demand.Schedds(self.tools) if setup.identity.collector else demand.OwnSchedd(self.tools)
        self.closing = ""
        """How the pool is going down, if it is: "drain" or "now"."""
        self.problems: dict[str, str] = {}
        self.demand = demand.Demand()
        """As last read."""
        self.started = clock.now()
        self.read_at = 0.0
        """When that reading began."""
        self._booked = self._swept = 0.0
        self.last: tuple[float, Snapshot, Plan] | None = None
        self.ledger.listeners.append(self._pilot_changed)

    def start(self) -> None:
        self.crew.configure(self.settings)
        self.gateway.start()
        self.health.start()

    def stop(self) -> None:
        """Pilots and jobs carry on."""
        self.health.stop()
        self.gateway.stop()
        self.crew.stop()
        self.fairness.save()
        self._book()

    def configure(self, settings: Settings) -> None:
        self.crew.configure(settings)
        self.settings = self.reception.settings = settings
        self.health.configure(settings)
        self.gateway.wake()  # there may be more to hide from jobs

    def cycle(self) -> None:
        began = clock.now()
        queue = self._observe_htcondor()
        now = clock.now()
        self.accounts.observe(queue, now)
        if queue:
            self.fairness.record(queue, self.depot.staged_bytes, self.settings, now)
        barriers, is_closing = self.health.barriers, bool(self.closing)
        seeing = builder.Observer(self.settings, self.ledger, self.crew, barriers, self.experience, now, is_closing)
        snapshot = seeing.snapshot(queue, self.fairness.usage)
        plan = planner.plan(snapshot)
        self.last, self.demand = (now, snapshot, plan), queue or self.demand
        self.read_at = began if queue else self.read_at
        self._watch_for_stalls(snapshot, plan, now)
        self.reception.wanted, self.reception.waiting = plan.wanted, snapshot.waiting or {}
        self.experience.remember(snapshot, plan, now)
        if not self.setup.identity.collector:  # an existing pool may have schedds that we do not see
            self.strays.tend(snapshot, plan, now)
        if self.closing:
            handed_out = [p for p in self.ledger.live() if p.origin is not Origin.HAND or p.state not in IN_QUEUE]
            self.dismiss(handed_out, "the pool is going down", at_once=self.closing == "now")
        else:
            self._dismiss_the_unwelcome(now)
            self._act(plan)
            self.ledger.add(self.new_pilot(*due, Origin.PROBE) for due in self.probes.due(self.settings, now))
            if queue:
                with self._asking_htcondor():
                    self._steer_htcondor(snapshot, plan, now)
                    self.reruns.tend(snapshot, plan, now)
                    self.shepherd.tend(queue, self._is_usable, self.settings.pool.data_patience, now)
                    key_rotation.drop_old_keys(self.setup, self.ledger.live())
                    self._sweep(now)
        if now - self._booked > tuning.BOOKING:
            self._booked = now
            self._book()
            self.accounts.roll_up(clock.now())

    def rest(self) -> float:
        """How long the factory may sleep if nothing happens."""
        if self.roll_call.is_expecting():
            return tuning.MIN_GAP
        if self.problems.keys() - {"settings"} or not self.last or self.setup.identity.collector:
            return tuning.BUSY_GAP
        _, snapshot, plan = self.last
        # Back-offs, graces and pilots' time left all run out without an event.
        pending = any(not reason.cause.is_hopeless for reasons in plan.reasons.values() for reason in reasons)
        pending |= any(task.ticket and task.held for task in self.demand.tasks.values()) and bool(snapshot.running)
        if pending or self.roll_call.is_behind() or any(pilot.state in IN_QUEUE for pilot in snapshot.pilots):
            return tuning.BUSY_GAP
        return min([tuning.REST, *(site.probe_every for site in self.settings.sites.values() if site.probe_every)])

    def new_pilot(self, site: str, vo: str, asked: Resources, origin: Origin = Origin.PLANNER) -> Pilot:
        now, tag = clock.now(), f"{self.setup.identity.name}-{secrets.token_hex(5)}"
        walltime = builder.walltime(self.settings.sites[site], now)
        state = State.QUEUED if origin is Origin.HAND else State.PLANNED
        return Pilot(tag, site, vo, asked, walltime, created=now, state=state, since=now, origin=origin)

    def request(self, pilot: Pilot) -> Request:
        site = self.settings.sites.get(pilot.site) or self.crew.of(pilot).adapter.settings
        script = launcher.script(pilot, site, self.setup.identity, self.setup.keys)
        return Request(pilot, script, self.health.nodes_to_avoid(pilot, self.reception.waiting))

    def dismiss(self, pilots: Iterable[Pilot], why: str, at_once: bool = False) -> None:
        """Cancel those that have not enrolled. The others finish their jobs, unless they must go `at_once`."""
        unused = {"state": State.LEAVING, "ending": Ending.SURPLUS, "detail": why}
        used = {"state": State.LEAVING if at_once else State.RETIRING, "ending": Ending.RETIRED, "detail": why}
        self.ledger.update_all(
            update
            for pilot in pilots
            for update in (
                (pilot.tag, IN_QUEUE | {State.STARTING}, unused),
                (pilot.tag, ENROLLED if at_once else {State.RUNNING}, used),
                (pilot.tag, {State.PARKED}, {"state": State.LEAVING}),
            )
        )

    def _is_usable(self, place: str) -> bool:
        """Whether a pilot could go to this site, or "site/node"."""
        site, _, node = place.partition("/")
        if site not in self.settings.sites or self.health.barriers.for_everybody(site, node):
            return False
        return not node or node in (self.crew.worker(site).adapter.nodes() or [node])

    def _book(self) -> None:
        if not self.setup.identity.collector:
            self.books.catch_up(schedd_runs="HTCondor" not in self.problems)

    def _sweep(self, now: float) -> None:
        if now - self._swept > tuning.SWEEPING and not self.setup.identity.collector:
            self._swept = now
            self.sweeper.sweep(now)

    def _has_ticket(self, ticket: str) -> bool:
        return bool(jobs.in_schedd(self.tools, f'regexp("glidepool://{ticket}/", TransferInput ?: "")', most=1))

    def _watch_for_stalls(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        self.stalls.observe(snapshot, plan, self.settings.pool.starved_after, now)
        if self.setup.identity.collector:  # we cannot see how an existing pool's jobs end
            self.stalls.jobs_finished({pilot.site for pilot in snapshot.all_pilots() if pilot.jobs})

    def _attempts_read(self, attempts: list[Attempt]) -> None:
        self.stalls.jobs_finished({attempt.site for attempt in attempts if attempt.exit_code is not None})

    def _bans_changed(self) -> None:
        """At once, and not at the next cycle: a ban for everybody retires pilots, and the others learn whom to bar."""
        for pilot in self.ledger.live():
            if pilot.state is State.RUNNING and (ban := self.health.turns_away(pilot, pilot.node or "")):
                self.dismiss([pilot], f"its node is banned: {ban.reason}")
        self.gateway.wake()
        self.wake.set()

    def _observe_htcondor(self) -> demand.Demand | None:
        with self._asking_htcondor():
            published = {name for check in self.settings.checks for name in check.publishes}
            self.roll_call.call(published, self.settings.pool.lost_after)
            queue = self.queue.read()
            self.roll_call.free_orphans(queue)
            self.probes.advance(self.settings.pool.probe)
            self.problems.pop("HTCondor", None)
            if queue.problem:
                self.problems["HTCondor"] = queue.problem
            return queue
        return None

    @contextmanager
    def _asking_htcondor(self) -> Iterator[None]:
        """A daemon may restart at any moment. What is left undone is done in a later cycle."""
        try:
            yield
        except GlidepoolError as error:
            if "HTCondor" not in self.problems:
                log.warning("%s", error)
            self.problems["HTCondor"] = str(error)

    def _dismiss_the_unwelcome(self, now: float) -> None:
        live, sites = self.ledger.live(), self.settings.sites
        served = {(name, vo) for name, site in sites.items() for vo in site.vos or self.settings.vos}
        self.dismiss((p for p in live if (p.site, p.vo) not in served), "its site no longer serves its VO")
        for name, site in sites.items():
            if why := builder.shut(site, self.ledger.pauses.get(name), now):
                self.dismiss(
                    (p for p in live if (p.site, p.origin) == (name, Origin.PLANNER) and p.state in IN_QUEUE), why
                )

    def _act(self, plan: Plan) -> None:
        """Only the ledger changes here. Each site's worker sees to the rest."""
        pilots = [replace(self.new_pilot(send.site, send.vo, send.asked), node=send.node or None) for send in plan.send]
        self.experience.reserved |= {pilot.tag: send.reserved for pilot, send in zip(pilots, plan.send, strict=True)}
        self.ledger.add(pilots)
        for pilot, send in zip(pilots, plan.send, strict=True):
            words = f"to {send.site}, {units.count(send.asked.cores, 'core')} of {send.vo}, {send.reason}"
            log.info("pilot %s: %s", pilot.tag, words, extra=logs.about(pilot))
        cancelled = {"state": State.LEAVING, "ending": Ending.SURPLUS}
        retired = {"state": State.RETIRING, "ending": Ending.RETIRED}
        self.ledger.update_all(
            [(tag, IN_QUEUE, cancelled | {"detail": why}) for tag, why in plan.cancel.items()]
            + [(tag, {State.RUNNING}, retired | {"detail": why}) for tag, why in plan.retire.items()]
        )

    def _steer_htcondor(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        before = self.reception.changing_hands
        self.reception.changing_hands = negotiator_priorities.changing_hands(snapshot, plan.due, self.demand.running)
        missing = self.roll_call.remind(plan.wanted)
        self.reception.reminders = self.roll_call.reminders
        self.gateway.wake({*plan.reserve, *missing, *(before ^ self.reception.changing_hands)})
        if not self.setup.identity.collector:  # an existing pool's negotiator and schedds are not ours to order about
            self.steering.steer(snapshot, plan.due, now)
            self.estimates.tend(snapshot, plan, self.settings.pool.default_runtime, now)
            renamed_vos.carry_over(self.tools, self.settings, self.demand)
            self.nudges.schedd(plan, self.demand, now)
        self.nudges.negotiator(plan, now)

    def _pilot_changed(self, pilot: Pilot) -> None:
        if pilot.state is State.ENDED and pilot.ending:
            failed = pilot.ending is Ending.LOST or pilot.ending.is_failure
            words = (
                site_reports.describe(pilot) if failed else ": ".join(filter(None, (pilot.ending.value, pilot.detail)))
            )
            level = logging.WARNING if failed else logging.INFO
            log.log(level, "pilot %s ended: %s", pilot.tag, words, extra=logs.about(pilot))
        self.stalls.pilot_changed(pilot)
        if pilot.state not in IN_QUEUE:
            self.wake.set()

    def _hung_up(self, tag: str) -> None:
        if pilot := self.ledger.get(tag):
            self.crew.of(pilot).stir()
