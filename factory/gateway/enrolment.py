"""What the factory answers a new pilot: whether it may stay, and on which terms.

Every answer can be asked for again, so a pilot loses nothing when the factory restarts.
"""

import threading
import time
from collections import Counter
from typing import NamedTuple, cast

from glidepool.factory import tuning
from glidepool.factory.gateway import callers
from glidepool.factory.gateway.messages import Enrol, Found, Hello
from glidepool.factory.gateway.payload import PayloadFile
from glidepool.factory.gateway.pilot_orders import PilotOrders
from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.pilots import dispatch, launcher, route
from glidepool.factory.pilots.site_threads import SiteThreads
from glidepool.factory.planner import site_terms
from glidepool.factory.state import FactoryState
from glidepool.pilot import processes, protocol
from glidepool.pilot.endings import Ending, Step
from glidepool.pilot.protocol import Brief, DataRules, Leave, NodeCheck, SandboxRules, Terms
from glidepool.pool import clock
from glidepool.pool.condor import config
from glidepool.pool.condor.slots import Slot
from glidepool.pool.ledger.records import IN_USE, Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.transitions import Change, Event, Facts
from glidepool.pool.places import NO_PLACE, SiteOrNode
from glidepool.pool.resources import Resources
from glidepool.pool.security import unix_accounts
from glidepool.pool.settings import Check, Site
from glidepool.pool.setup import Setup

NOT_NEEDED = Leave(leave="the pool no longer needs this pilot", ending=Ending.RETIRED, step="")
OUTDATED = "it runs an earlier release of glidepool"
JOB_PATH = (
    "/usr/local/bin:/usr/bin:/bin"  # HTCondor would give a job none. The pilot adds its tools.
)


class _Lifetime(NamedTuple):
    """Seconds from a pilot's enrolment."""

    left: float
    """Until its site ends it."""
    margin: float
    """The last of those, in which it stops its jobs and cleans up."""


class Enrolment:
    """A pilot says `hello`, checks its node, and then enrols."""

    def __init__(
        self,
        setup: Setup,
        state: FactoryState,
        ledger: Ledger,
        sites: SiteThreads,
        health: NodeHealth,
        orders: PilotOrders,
        payload: PayloadFile,
    ) -> None:
        self._setup = setup
        self._state = state
        self._ledger = ledger
        self._sites = sites
        self._health = health
        self._orders = orders
        self._payload = payload
        self._claiming = threading.Lock()
        self._warnings: dict[str, str] = {}

    def warning(self, site: str) -> str:
        """What the site's latest pilot had to work around."""
        return self._warnings.get(site, "")

    def hello(self, pilot: Pilot | None, message: Hello) -> Brief | Leave:
        with self._claiming:
            # Asked again under the lock, since two processes may run one launcher.
            pilot = callers.identify(message, self._setup.keys, self._ledger)
            if pilot and not pilot.instance:
                claim = Facts(
                    instance=callers.instance_digest(message),
                    node=message.node,
                    started=clock.now(),
                )
                # This, or a cancellation, wins in the ledger: a pilot that may get a job is never cancelled.
                pilot = self._ledger.apply(Change(pilot.tag, Event.HELLO, claim))
        if pilot and pilot.state in IN_USE and (site := self._state.settings.sites.get(pilot.site)):
            return self._brief(pilot, site, message.node)
        return NOT_NEEDED

    def enrol(self, pilot: Pilot | None, message: Enrol) -> Terms | Leave:
        site = self._state.settings.sites.get(pilot.site) if pilot else None
        if not (pilot and site and pilot.started and pilot.node):
            return NOT_NEEDED
        if message.protocol < protocol.VERSION:
            return Leave(leave=OUTDATED, ending=Ending.RETIRED, step="")
        if ban := self._health.turns_away(pilot, pilot.node):
            return Leave(leave=ban.reason, ending=Ending.BANNED, step="")
        only_for = pilot.only_for
        if message.no_sandbox and self._setup.identity.shared and not only_for:
            if not site.accept_no_sandbox:
                why = f"{message.no_sandbox}. To use such nodes, one user to a pilot: accept_no_sandbox = true"
                return Leave(leave=why, ending=Ending.CHECK, step=Step.SANDBOX)
            only_for = (
                unix_accounts.STAND_IN
                if pilot.origin is Origin.PROBE
                else self._neediest_user(pilot)
            )
            if not only_for:
                return NOT_NEEDED
        now = clock.now()
        lifetime = _lifetime(pilot, site, message, now)
        offered = Resources(message.cores, message.memory, message.disk, message.gpus)
        facts = Facts(
            granted=site_terms.granted(self._state.settings, pilot, offered),
            deadline=now + lifetime.left - lifetime.margin,
            no_sandbox=message.no_sandbox,
            only_for=only_for,
        )
        enrolled = self._ledger.apply(Change(pilot.tag, Event.ENROL, facts))
        if not enrolled:
            return NOT_NEEDED
        warnings = (message.warning, site_terms.oversize_warning(site, pilot, offered))
        self._warnings[pilot.site] = "; ".join(filter(None, warnings))
        return self._terms(enrolled, site, lifetime, message.now)

    def found(self, pilot: Pilot | None, message: Found) -> protocol.Nothing:
        if pilot and pilot.origin is Origin.PROBE:
            facts = cast(protocol.NodeFacts, message.facts.model_dump(exclude_none=True))
            self._state.set_node_facts(pilot.tag, facts)
        return {}

    def retire_outdated(self, pilot: Pilot) -> None:
        """Jobs that are submitted now may need what an earlier release's pilot cannot do."""
        if pilot.state is State.RUNNING:
            self._ledger.apply(dispatch.retire(pilot.tag, OUTDATED))

    def _brief(self, pilot: Pilot, site: Site, node: str) -> Brief:
        settings = self._state.settings
        ban = self._health.turns_away(pilot, node)
        stores = {
            SiteOrNode(pilot.site): site.storage,
            SiteOrNode(pilot.site, node): site.node_disk,
        }
        return Brief(
            time=time.time(),
            program=launcher.program(),
            tag=pilot.tag,
            node=pilot.node or node,
            banned=ban.reason if ban else None,
            is_probe=pilot.origin is Origin.PROBE,
            cores=pilot.asked.cores,
            memory=pilot.asked.memory,
            disk=pilot.asked.disk,
            gpus=pilot.asked.gpus,
            may_grow=site_terms.may_grow(site, pilot),
            walltime=pilot.walltime,
            scratch=site.scratch,
            min_scratch=site.min_scratch,
            cache=site.http_cache,
            apptainer=site.apptainer,
            cvmfs=list(settings.pool.cvmfs),
            sandbox=self._sandbox_rules(site),
            data=DataRules(
                vo=pilot.vo,
                cache=site.cache,
                quota=site.cache_size,
                eviction=site.cache_eviction,
                stores={str(place): folder for place, folder in stores.items()},
            ),
            environment=_environment(pilot, site),
            checks=[
                _node_check(check)
                for check in settings.checks
                if not check.sites or pilot.site in check.sites
            ],
            payload=self._payload.describe(route.of(pilot, site, self._setup.identity).host),
        )

    def _sandbox_rules(self, site: Site) -> SandboxRules:
        has_strangers = self._setup.identity.has_several_users
        return SandboxRules(
            wanted=site.sandbox,
            hidden=self._orders.hidden(),
            visible=list(site.visible),
            strangers=has_strangers,
            hide_home=has_strangers or site.is_behind_ce,
        )

    def _terms(self, pilot: Pilot, site: Site, lifetime: _Lifetime, node_time: float) -> Terms:
        """All times that a pilot is told are by its node's clock."""
        assert pilot.granted and pilot.deadline and pilot.started and pilot.node
        identity = self._setup.identity
        end = node_time + lifetime.left
        slot = Slot(
            tag=pilot.tag,
            site=pilot.site,
            node=pilot.node,
            vo=pilot.vo,
            size=pilot.granted,
            deadline=end - lifetime.margin,
            default_runtime=site_terms.default_runtime(
                self._state.settings, pilot.deadline - pilot.started
            ),
            is_probe=pilot.origin is Origin.PROBE,
            only_for=pilot.only_for,
            first_avoid=str(self._first_avoid(pilot, pilot.node)),
            shares_files=site.shared_filesystem,
        )
        subject = f"{slot.subject()}@pilot.{identity.name}"
        token_lasts = lifetime.left - lifetime.margin + tuning.TOKEN_SLACK
        environment = {"PATH": JOB_PATH} | _environment(pilot, site)
        usual_wait = next(
            (view.wait for view in self._state.last.snapshot.sites if view.name == pilot.site), 0
        )
        way = route.of(pilot, site, identity)
        return Terms(
            token=self._setup.keys.token(subject, ["ADVERTISE_STARTD"], token_lasts),
            collector=" ".join(way.collectors),
            collector_port=way.collector_port,
            config=config.startd(
                slot,
                identity,
                environment,
                vacate_time=int(lifetime.margin / 4),
                is_inside=way.is_inside,
            ),
            orders=self._orders.current(pilot),
            deadline=slot.deadline,
            hard_end=end - lifetime.margin / 2,
            linger=site_terms.linger(site, usual_wait),
            memory_per_core=pilot.granted.memory // pilot.granted.cores,
        )

    def _neediest_user(self, pilot: Pilot) -> str:
        """The user of the pilot's VO with waiting jobs who has the fewest pilots of their own."""
        own_pilots = Counter(other.only_for for other in self._ledger.live())
        waiting: Counter[str] = Counter()
        for shape, count in self._state.last.waiting.items():
            if shape.vo == pilot.vo and pilot.asked.holds(shape.need):
                waiting[shape.user] += count
        return max(waiting, key=lambda user: (-own_pilots[user], waiting[user]), default="")

    def _first_avoid(self, pilot: Pilot, node: str) -> SiteOrNode:
        """What a job that fails on this pilot keeps away from: as much as leaves its VO somewhere else."""
        sites = self._state.settings.sites.values()
        if sum(not site.vos or pilot.vo in site.vos for site in sites) > 1:
            return SiteOrNode(pilot.site)
        if self._sites.of(pilot).adapter.nodes() == (node,):
            return NO_PLACE
        return SiteOrNode(pilot.site, node)


def _lifetime(pilot: Pilot, site: Site, message: Enrol, now: float) -> _Lifetime:
    left = min(message.end - message.now, pilot.walltime)
    if pilot.origin is Origin.PLANNER and (downtime := site.next_downtime(now)):
        left = min(left, downtime.start.timestamp() - now)
    whole_life = min(now - (pilot.started or now) + left, pilot.walltime)
    return _Lifetime(left, tuning.margin(whole_life))


def _node_check(check: Check) -> NodeCheck:
    return NodeCheck(
        name=check.name,
        run=check.run,
        timeout=check.timeout,
        every=check.every,
        publishes=list(check.publishes),
    )


def _environment(pilot: Pilot, site: Site) -> dict[str, str]:
    """What checks and jobs see."""
    ours = {
        "GLIDEPOOL_SITE": pilot.site,
        "GLIDEPOOL_NODE": pilot.node or "",
        processes.MARK: pilot.tag,
    }
    return {**site.environment, **ours}
