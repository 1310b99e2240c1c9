"""What the factory answers a pilot: whether it may stay, and on which terms."""

import hashlib
import hmac
import os
import platform
import threading
import time
from collections import Counter
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from glidepool.factory import tuning
from glidepool.factory.gateway.job_inspection import Peeks
from glidepool.factory.gateway.messages import Caller, Enrol, Goodbye, Hello, Idle, Printed, Unwell
from glidepool.factory.health.auto_ban import Health
from glidepool.factory.pilots import launcher
from glidepool.factory.pilots.site_threads import Crew
from glidepool.factory.planner.memory import Experience
from glidepool.factory.snapshots import builder
from glidepool.pilot import processes
from glidepool.pilot.endings import Ending
from glidepool.pool import clock
from glidepool.pool.condor import config
from glidepool.pool.condor.slots import Slot
from glidepool.pool.condor.tools import Tools
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, IN_USE, Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.resources import ANY_WIDTH, Resources
from glidepool.pool.security import unix_accounts
from glidepool.pool.settings import Settings, Site
from glidepool.pool.setup import Setup
from glidepool.pool.task_files import store

Reply = dict[str, Any]
NOT_NEEDED: Reply = {"leave": "the pool no longer needs this pilot"}
PIECE = 480 * 1024  # bytes of the payload in one request: Squid as it comes keeps nothing above 512 KB
JOB_PATH = "/usr/local/bin:/usr/bin:/bin"  # HTCondor would give a job none. The pilot adds its tools.


class Refused(Exception):
    """The caller is not the pilot that it claims to be."""


class Reception:
    """Every answer can be asked for again, so a pilot loses nothing when the factory restarts."""

    def __init__(
        self, setup: Setup, settings: Settings, ledger: Ledger, crew: Crew, health: Health, experience: Experience
    ) -> None:
        self.setup, self.settings, self.ledger = setup, settings, ledger
        self._crew, self._health, self._experience = crew, health, experience
        self.changing_hands: set[str] = set()
        """Pilots that offer each core again after one job."""
        self.reminders: Mapping[str, int] = {}
        """By tag. A pilot advertises itself whenever its orders change."""
        self.peeks = Peeks(Tools(setup.home))
        self.waiting: Mapping[Shape, int] = {}
        self.wanted: Container[str] = ()
        """Pilots for which the last plan has waiting jobs."""
        self.warnings: dict[str, str] = {}
        """By site: what its latest pilot had to work around."""
        self.payload = setup.home.runtime / "pilot.tar.gz"
        with self.payload.open("rb") as file:
            self.payload_digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._claiming = threading.Lock()
        self._hidden_by: tuple[Settings | None, dict[str, list[str]]] = None, {}

    def hello(self, message: Hello) -> Reply:
        with self._claiming:
            pilot = self.identify(message, first_call=True)
            if pilot and not pilot.instance:
                claim = {"instance": _digest(message.instance), "node": message.node, "started": clock.now()}
                # This, or a cancellation, wins in the ledger: a pilot that may get a job is never cancelled.
                pilot = self.ledger.update(pilot.tag, IN_QUEUE | {State.STARTING}, state=State.STARTING, **claim)
        site = pilot and self.settings.sites.get(pilot.site)
        if not pilot or not site or pilot.state not in IN_USE:
            return NOT_NEEDED
        identity, ban = self.setup.identity, self._health.turns_away(pilot, message.node)
        return {
            "banned": ban and ban.reason,
            "sandbox": self._sandbox(site),
            **pilot.asked._asdict(),
            "time": time.time(),
            "program": launcher.program(),
            "tag": pilot.tag,
            "node": pilot.node,
            "walltime": pilot.walltime,
            "scratch": site.scratch,
            "min_scratch": site.min_scratch,
            "cache": site.http_cache,
            "apptainer": site.apptainer,
            "cvmfs": self.settings.pool.cvmfs,
            "data": {
                "vo": pilot.vo,
                "cache": site.cache,
                "quota": site.cache_size,
                "eviction": site.cache_eviction,
                "stores": {pilot.site: site.storage, f"{pilot.site}/{pilot.node}": site.node_disk},
            },
            "environment": _environment(pilot, site),
            "checks": [c.model_dump() for c in self.settings.checks if pilot.site in (c.sites or [pilot.site])],
            "payload": {
                "url": f"http://{identity.address}:{identity.payload_port}/payload/{self.payload_digest}",
                "piece": PIECE,
                "sha256": self.payload_digest,
                "size": self.payload.stat().st_size,
                "architecture": platform.machine(),
            },
        }

    def enrol(self, message: Enrol) -> Reply:
        pilot = self.identify(message)
        site = pilot and self.settings.sites.get(pilot.site)
        if not pilot or not site or not pilot.started or not pilot.node:
            return NOT_NEEDED
        now = clock.now()
        left = min(message.end - message.now, pilot.walltime)
        if pilot.origin is Origin.PLANNER and (downtime := site.next_downtime(now)):
            left = min(left, downtime.start.timestamp() - now)
        margin = tuning.margin(min(now - pilot.started + left, pilot.walltime))
        offered = (message.cores, message.memory, message.disk, message.gpus)
        granted, deadline = Resources(*map(min, offered, pilot.asked)), now + left - margin
        if ban := self._health.turns_away(pilot, pilot.node):
            return {"leave": ban.reason, "ending": Ending.BANNED}
        only_for = pilot.only_for
        if message.no_sandbox and self.setup.identity.shared and not only_for:
            if not site.accept_no_sandbox:
                why = f"{message.no_sandbox}. To use such nodes, one user to a pilot: accept_no_sandbox = true"
                return {"leave": why, "ending": Ending.CHECK, "step": "sandbox"}
            only_for = unix_accounts.STAND_IN if pilot.origin is Origin.PROBE else self._neediest(pilot)
            if not only_for:
                return NOT_NEEDED
        terms = {"granted": granted, "deadline": deadline, "no_sandbox": message.no_sandbox, "only_for": only_for}
        if not self.ledger.update(pilot.tag, {State.STARTING, State.RUNNING}, state=State.RUNNING, **terms):
            return NOT_NEEDED
        self.warnings[pilot.site] = message.warning
        end = message.now + left  # by the node's clock, as is all that the pilot is told
        slot = Slot(
            tag=pilot.tag,
            site=pilot.site,
            node=pilot.node,
            vo=pilot.vo,
            size=granted,
            deadline=end - margin,
            default_runtime=builder.default_runtime(self.settings, deadline - pilot.started),
            is_probe=pilot.origin is Origin.PROBE,
            only_for=only_for,
            first_avoid=self._first_avoid(pilot),
            shares_files=site.shared_filesystem,
        )
        identity, environment = self.setup.identity, {"PATH": JOB_PATH} | _environment(pilot, site)
        subject, lifetime = f"{slot.subject()}@pilot.{identity.name}", deadline - now + tuning.TOKEN_SLACK
        return {
            "token": self.setup.keys.token(subject, ["ADVERTISE_STARTD"], lifetime),
            "config": config.startd(slot, identity, environment, int(margin / 4)),
            "orders": self.orders(message),
            "collector": identity.collector_address.partition(":")[0],
            "deadline": slot.deadline,
            "memory_per_core": granted.memory // granted.cores,
            "hard_end": end - margin / 2,
            "linger": builder.linger(
                site, builder.delays(self.ledger.recent(pilot.site) + self.ledger.live(pilot.site))
            ),
        }

    def orders(self, caller: Caller) -> Reply:
        pilot = self.identify(caller)
        if not pilot or pilot.state not in ENROLLED:
            return {"order": "leave", "config": ""}
        barred = self._health.barriers.users(pilot.site, pilot.node or "")
        reserved = self._experience.reserved.get(pilot.tag, ANY_WIDTH)
        terms = config.orders(barred, reserved, pilot.tag in self.changing_hands)
        terms += f"# reminder {self.reminders.get(pilot.tag, 0)}\n"
        questions = {"questions": asked} if (asked := self.peeks.questions(pilot.tag)) else {}
        order = "retire" if pilot.state is State.RETIRING else "stay"
        return {"order": order, "config": terms, "hidden": self._hidden(), **questions}

    def printed(self, message: Printed) -> Reply:
        """The end of what a job printed before it was stopped. It goes the way of a job's results."""
        if self.identify(message):
            store.ring(self.setup.home.tasks, message.bell, message.model_dump(include={"output", "error"}))
        return {}

    def unwell(self, message: Unwell) -> Reply:
        """A check has failed while the pilot runs. Its jobs may finish."""
        if pilot := self.identify(message):
            failure = {"ending": Ending.CHECK, "step": message.step, "detail": message.detail}
            self.ledger.update(pilot.tag, {State.RUNNING}, state=State.RETIRING, **failure)
        return {}

    def idle(self, message: Idle) -> Reply:
        """A pilot has lingered long enough. It stays only if it is about to be used."""
        pilot = self.identify(message)
        if pilot and pilot.state is State.RUNNING:
            if pilot.joined and pilot.tag in self.wanted and message.idle < tuning.MATCH_PATIENCE:
                return {"wait": 2}
            if pilot.joined and pilot.origin is not Origin.PLANNER:
                return {"wait": tuning.REST}
            if not pilot.joined and message.idle < tuning.JOIN_PATIENCE:
                return {"wait": 2}
            self.ledger.update(pilot.tag, {State.RUNNING}, state=State.RETIRING, ending=Ending.IDLE)
        return {"wait": 0}

    def goodbye(self, message: Goodbye) -> Reply:
        """The answer says how long the pilot should keep its node before it says goodbye again."""
        if pilot := self.identify(message):
            ending, step = pilot.ending or message.ending, pilot.step or message.step
            detail = pilot.detail if pilot.ending else message.detail
            if ending is Ending.IDLE and not pilot.joined and clock.now() - (pilot.started or 0) > tuning.JOIN_PATIENCE:
                where = self.setup.identity.collector_address
                ending, step, detail = Ending.BROKEN, "joining", f"{message.log}\nCan it reach {where}?"
            elif step == "startd":
                detail = f"{message.log}\n({detail})"
            state = State.PARKED if ending in (Ending.CHECK, Ending.BANNED) else State.LEAVING
            if not pilot.gone:
                self.ledger.update(pilot.tag, set(State), gone=clock.now())
            pilot = self.ledger.update(pilot.tag, IN_USE, state=state, ending=ending, step=step, detail=detail) or pilot
            if pilot.state is State.PARKED and self._should_park(pilot):
                return {"wait": tuning.LEAVE_GRACE / 4}
            self.ledger.update(pilot.tag, {State.PARKED}, state=State.LEAVING)
        return {"wait": 0}

    def _should_park(self, pilot: Pilot) -> bool:
        """If it left, the site would give the same free, broken node to one queued pilot after another."""
        ban = self._health.barriers.for_everybody(pilot.site, pilot.node or "")
        if not ban or pilot.origin is not Origin.PLANNER or clock.now() - pilot.since > tuning.PARKING:
            return False
        unwarned = (p for p in self.ledger.live(pilot.site) if p.state in IN_QUEUE and p.created <= ban.since)
        return not self._crew.of(pilot).adapter.excludes_nodes or any(unwarned)

    def _hidden(self) -> dict[str, list[str]]:
        """What no job may see, should its node share this machine's files or another site's."""
        if self._hidden_by[0] is not self.settings:
            sites = self.settings.sites.values()
            secret = [
                str(self.setup.home.path),
                *(f"{self.setup.ledger}{end}" for end in ("", "-wal") if self.setup.ledger.startswith("/")),
                os.environ.get("PGPASSFILE") or str(Path("~/.pgpass").expanduser()),
                *self._crew.secrets(),
            ]
            data = {path for site in sites for path in (site.cache, site.storage, site.node_disk) if path}
            scratches = {site.scratch for site in sites if site.scratch}
            self._hidden_by = self.settings, {"secret": secret, "data": sorted(data), "scratches": sorted(scratches)}
        return self._hidden_by[1]

    def _sandbox(self, site: Site) -> Reply:
        shared = self.setup.identity.shared
        return {
            "wanted": site.sandbox,
            "hidden": self._hidden(),
            "visible": site.visible,
            "strangers": shared or bool(self.setup.identity.collector),
            # Behind a CE the account is the site's, and its home is nobody's own.
            "hide_home": shared or bool(self.setup.identity.collector) or site.kind in ("arc", "htcondor"),
        }

    def _neediest(self, pilot: Pilot) -> str:
        """The user of the pilot's VO with waiting jobs who has the fewest pilots of their own."""
        pilots, jobs = Counter(other.only_for for other in self.ledger.live()), Counter[str]()
        for shape, count in self.waiting.items():
            if shape.vo == pilot.vo and pilot.asked.holds(shape.need):
                jobs[shape.user] += count
        return max(jobs, key=lambda user: (-pilots[user], jobs[user]), default="")

    def _first_avoid(self, pilot: Pilot) -> str:
        serving = [name for name, site in self.settings.sites.items() if pilot.vo in (site.vos or [pilot.vo])]
        if len(serving) > 1:
            return pilot.site
        return "" if self._crew.of(pilot).adapter.nodes() == (pilot.node,) else f"{pilot.site}/{pilot.node}"

    def identify(self, caller: Caller, first_call: bool = False) -> Pilot | None:
        """The caller's row, or None if that pilot has ended."""
        if not hmac.compare_digest(caller.secret, self.setup.keys.secret(caller.tag)):
            raise Refused("wrong secret")
        pilot = self.ledger.get(caller.tag)
        if pilot and pilot.instance != _digest(caller.instance) and (pilot.instance or not first_call):
            raise Refused("this launcher has been used already")
        return pilot


def _digest(instance: str) -> str:
    return hashlib.sha256(instance.encode()).hexdigest()


def _environment(pilot: Pilot, site: Site) -> dict[str, str]:
    """What checks and jobs see."""
    ours = {"GLIDEPOOL_SITE": pilot.site, "GLIDEPOOL_NODE": pilot.node or "", processes.MARK: pilot.tag}
    return {**site.environment, **ours}
