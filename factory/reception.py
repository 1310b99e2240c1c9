"""What the factory answers a pilot: whether it may stay, and on which terms."""

import hashlib
import hmac
import platform
import threading
import time
from collections.abc import Container
from typing import Any

from glidepool.factory import launcher, observer, tuning
from glidepool.factory.messages import Caller, Enrol, Goodbye, Hello, Idle
from glidepool.pilot import processes
from glidepool.pilot.endings import Ending
from glidepool.pool import config
from glidepool.pool.ledger import Ledger
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, IN_USE, Origin, Pilot, State
from glidepool.pool.resources import Resources
from glidepool.pool.settings import Settings, Site
from glidepool.pool.setup import Setup
from glidepool.pool.slots import Slot

Reply = dict[str, Any]
NOT_NEEDED: Reply = {"leave": "the pool no longer needs this pilot"}
PIECE = 480 * 1024  # bytes of the payload in one request: Squid as it comes keeps nothing above 512 KB
JOB_PATH = "/usr/local/bin:/usr/bin:/bin"  # HTCondor would give a job none


class Refused(Exception):
    """The caller is not the pilot that it claims to be."""


class Reception:
    """Every answer can be asked for again, so a pilot loses nothing when the factory restarts."""

    def __init__(self, setup: Setup, settings: Settings, ledger: Ledger) -> None:
        self.setup, self.settings, self.ledger = setup, settings, ledger
        self.wanted: Container[str] = ()
        """Pilots for which the last plan has waiting jobs."""
        self.warnings: dict[str, str] = {}
        """By site: what its latest pilot had to work around."""
        self.payload = setup.home.runtime / "pilot.tar.gz"
        with self.payload.open("rb") as file:
            self.payload_digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._claiming = threading.Lock()

    def hello(self, message: Hello) -> Reply:
        with self._claiming:
            pilot = self.identify(message, first_call=True)
            if pilot and not pilot.instance:
                claim = {"instance": _digest(message.instance), "node": message.node, "started": time.time()}
                # This, or a cancellation, wins in the ledger: a pilot that may get a job is never cancelled.
                pilot = self.ledger.update(pilot.tag, IN_QUEUE | {State.STARTING}, state=State.STARTING, **claim)
        site = pilot and self.settings.sites.get(pilot.site)
        if not pilot or not site or pilot.state not in IN_USE:
            return NOT_NEEDED
        identity = self.setup.identity
        return {
            **pilot.asked._asdict(),
            "time": time.time(),
            "program": launcher.program(),
            "tag": pilot.tag,
            "node": pilot.node,
            "walltime": pilot.walltime,
            "scratch": site.scratch,
            "min_scratch": site.min_scratch,
            "cache": site.http_cache,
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
        now = time.time()
        left = min(message.end - message.now, pilot.walltime)
        if pilot.origin is Origin.PLANNER and (downtime := site.next_downtime(now)):
            left = min(left, downtime.start.timestamp() - now)
        margin = tuning.margin(min(now - pilot.started + left, pilot.walltime))
        offered = (message.cores, message.memory, message.disk, message.gpus)
        granted, deadline = Resources(*map(min, offered, pilot.asked)), now + left - margin
        among = {State.STARTING, State.RUNNING}
        if not self.ledger.update(pilot.tag, among, state=State.RUNNING, granted=granted, deadline=deadline):
            return NOT_NEEDED
        self.warnings[pilot.site] = message.warning
        end = message.now + left  # by the node's clock, as is all that the pilot is told
        runtime = observer.default_runtime(self.settings, deadline - pilot.started)
        slot = Slot(
            pilot.tag, pilot.site, pilot.node, pilot.vo, granted, end - margin, runtime, pilot.origin is Origin.PROBE
        )
        environment = {"PATH": JOB_PATH} | _environment(pilot, site)
        subject = f"{pilot.tag}@pilot.{self.setup.identity.name}"
        return {
            "token": self.setup.keys.token(subject, ["ADVERTISE_STARTD"], lifetime=deadline - now + tuning.TOKEN_SLACK),
            "config": config.startd(slot, self.setup.identity, environment, vacate_time=int(margin / 4)),
            "collector": self.setup.identity.collector_address.partition(":")[0],
            "deadline": slot.deadline,
            "hard_end": end - margin / 2,
            "linger": observer.linger(site, self.ledger.recent(pilot.site) + self.ledger.live(pilot.site)),
        }

    def order(self, caller: Caller) -> str:
        pilot = self.identify(caller)
        if not pilot or pilot.state not in ENROLLED:
            return "leave"
        return "retire" if pilot.state is State.RETIRING else "stay"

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
        if pilot := self.identify(message):
            ending, step, detail = (pilot.ending or message.ending, message.step, message.detail or pilot.detail)
            if ending is Ending.IDLE and not pilot.joined and time.time() - (pilot.started or 0) > tuning.JOIN_PATIENCE:
                where = self.setup.identity.collector_address
                ending, step, detail = Ending.BROKEN, "joining", f"{message.log}\nCan it reach {where}?"
            elif step == "startd":
                detail = f"{message.log}\n({detail})"
            self.ledger.update(pilot.tag, IN_USE, state=State.LEAVING, ending=ending, step=step, detail=detail)
        return {}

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
