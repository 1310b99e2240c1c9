"""The factory's cycle: observe, plan, act."""

import logging
import secrets
import threading
import time
from collections.abc import Iterable

from glidepool.factory import launcher, lifecycle, observer, planner, sites, tuning
from glidepool.factory.gateway import Gateway
from glidepool.factory.reception import Reception
from glidepool.factory.roll_call import RollCall
from glidepool.factory.sites.adapter import Adapter, Removed
from glidepool.factory.snapshot import Plan, Snapshot
from glidepool.factory.worker import Worker
from glidepool.pilot.endings import Ending
from glidepool.pool import demand, slots
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import Ledger
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, Pilot, State
from glidepool.pool.settings import Settings, Site
from glidepool.pool.setup import Setup
from glidepool.pool.tools import Tools

log = logging.getLogger(__name__)


class Factory:
    def __init__(self, setup: Setup, settings: Settings) -> None:
        self.setup, self.settings = setup, settings
        self.tools = Tools(setup.home)
        self.ledger = Ledger(setup.home.ledger)
        self.reception = Reception(setup, settings, self.ledger)
        self.gateway = Gateway(self.reception, self._hung_up)
        self.roll_call = RollCall(self.tools, self.ledger, self.gateway.heard)
        self.workers: dict[str, Worker] = {}
        self.wake = threading.Event()
        self.closing = ""
        """"drain" or "now" while the pool goes down."""
        self.problems: dict[str, str] = {}
        self.held = 0
        self.last: tuple[float, Snapshot, Plan] | None = None
        self._unwanted_since: dict[str, float] = {}
        self._nudged = 0.0
        self.ledger.listeners.append(self._pilot_changed)

    def start(self) -> None:
        self.gateway.start()
        self.configure(self.settings)

    def stop(self) -> None:
        """Pilots and jobs carry on."""
        for worker in self.workers.values():
            worker.stop()
        self.gateway.stop()

    def configure(self, settings: Settings) -> None:
        """A site that has left the settings keeps its worker until its pilots have gone."""
        home = self.setup.home
        adapters: dict[str, Adapter] = {
            pilot.site: Removed(pilot.site, Site(kind="removed"), home)
            for pilot in self.ledger.live()
            if pilot.site not in self.workers
        }
        adapters |= {name: sites.adapter(site.kind)(name, site, home) for name, site in settings.sites.items()}
        for name, adapter in adapters.items():
            if worker := self.workers.get(name):
                worker.adapter = adapter
                worker.standing.recover()  # the change may be the cure
                worker.stir()
            else:
                worker = Worker(adapter, self.ledger, self._launcher, self.gateway.connected)
                self.workers = self.workers | {name: worker}
                worker.start()
        self.settings = self.reception.settings = settings

    def cycle(self) -> None:
        queue = None
        try:
            self.roll_call.call()
            queue = demand.read(self.tools)
            self.held = queue.held
            self.roll_call.free_orphans(queue)
            self.problems.pop("HTCondor", None)
        except GlidepoolError as error:
            if "HTCondor" not in self.problems:
                log.warning("%s", error)
            self.problems["HTCondor"] = str(error)
        now = time.time()
        standings = {name: worker.standing for name, worker in self.workers.items()}
        snapshot = observer.observe(self.settings, self.ledger, standings, queue, self._unwanted_since, now)
        plan = planner.plan(snapshot)
        self.last = now, snapshot, plan
        self.reception.wanted = plan.wanted
        unwanted = (pilot.tag for pilot in snapshot.pilots if pilot.tag not in plan.wanted)
        self._unwanted_since = {tag: self._unwanted_since.get(tag, now) for tag in unwanted}
        if self.closing:
            self._dismiss(self.ledger.live(), "the pool is going down", at_once=self.closing == "now")
        else:
            self._dismiss((p for p in self.ledger.live() if p.site not in self.settings.sites), "its site was removed")
            self._act(plan, now)

    def rest(self) -> float:
        """How long the factory may sleep if nothing happens."""
        if self.roll_call.is_expecting():
            return tuning.MIN_GAP
        if self.problems.keys() - {"settings"} or not self.last:
            return tuning.BUSY_GAP
        _, snapshot, plan = self.last
        # Back-offs, graces and pilots' time left all run out without an event.
        pending = any(not reason.cause.is_hopeless for reason in plan.reasons.values())
        return tuning.BUSY_GAP if pending or any(p.state in IN_QUEUE for p in snapshot.pilots) else tuning.REST

    def _act(self, plan: Plan, now: float) -> None:
        """Only the ledger changes here. Each site's worker sees to the rest."""
        pilots = []
        for send in plan.send:
            tag = f"{self.setup.identity.name}-{secrets.token_hex(5)}"
            walltime = self.settings.sites[send.site].walltime
            pilots.append(Pilot(tag, send.site, send.vo, send.asked, walltime, created=now, since=now))
            log.info("pilot %s: to %s, %d cores of %s, %s", tag, send.site, send.asked.cores, send.vo, send.reason)
        self.ledger.add(pilots)
        cancelled = {"state": State.LEAVING, "ending": Ending.SURPLUS}
        retired = {"state": State.RETIRING, "ending": Ending.RETIRED}
        self.ledger.update_all(
            [(tag, IN_QUEUE, cancelled | {"detail": why}) for tag, why in plan.cancel.items()]
            + [(tag, {State.RUNNING}, retired | {"detail": why}) for tag, why in plan.retire.items()]
        )
        # A pilot's arrival starts no negotiation by itself.
        joined = [pilot.joined for tag in plan.wanted if (pilot := self.ledger.get(tag)) and pilot.joined]
        if joined and (max(joined) > self._nudged or now - self._nudged > tuning.NUDGE_GAP):
            self._nudged = now
            slots.negotiate(self.tools)

    def _dismiss(self, pilots: Iterable[Pilot], why: str, at_once: bool = False) -> None:
        unused = {"state": State.LEAVING, "ending": Ending.SURPLUS, "detail": why}
        used = {
            "state": State.LEAVING if at_once else State.RETIRING,
            "ending": Ending.RETIRED,
            "detail": why,
        }
        self.ledger.update_all(
            update
            for pilot in pilots
            for update in (
                (pilot.tag, IN_QUEUE | {State.STARTING}, unused),
                (pilot.tag, ENROLLED if at_once else {State.RUNNING}, used),
            )
        )

    def _launcher(self, pilot: Pilot) -> str:
        site = self.workers[pilot.site].adapter.settings
        return launcher.script(pilot, site, self.setup.identity, self.setup.keys)

    def _pilot_changed(self, pilot: Pilot) -> None:
        worker = self.workers.get(pilot.site)
        if worker and pilot.state in (State.PLANNED, State.LEAVING):
            worker.stir()
        if worker and pilot.joined and not pilot.ending:
            worker.standing.recover()
        if worker and pilot.ending and pilot.ending.is_failure:
            worker.standing.fail(lifecycle.describe(pilot), pilot.created, time.time())
        if pilot.state is State.ENDED:
            failed = pilot.ending is Ending.LOST or (pilot.ending and pilot.ending.is_failure)
            words = lifecycle.describe(pilot) if failed else f"{pilot.ending and pilot.ending.value} {pilot.detail}"
            log.log(logging.WARNING if failed else logging.INFO, "pilot %s ended: %s", pilot.tag, words.strip())
        if pilot.state not in (State.PLANNED, State.SUBMITTING, State.QUEUED):
            self.wake.set()

    def _hung_up(self, tag: str) -> None:
        if pilot := self.ledger.get(tag):
            self.workers[pilot.site].stir()
