"""Building the factory's parts, and connecting them. docs/architecture.md has the map."""

from collections.abc import Callable
from dataclasses import dataclass

from glidepool.data.catalogue import Catalogue
from glidepool.data.sweeping import Sweeper
from glidepool.factory.accounting import Accounting
from glidepool.factory.control.dataset_commands import DatasetCommands
from glidepool.factory.control.job_queries import JobQueries
from glidepool.factory.control.node_list import NodeList
from glidepool.factory.control.operator_commands import OperatorCommands
from glidepool.factory.control.status_report import StatusReport
from glidepool.factory.cycle import Cycle
from glidepool.factory.fairshare.negotiator_priorities import NegotiatorPriorities
from glidepool.factory.fairshare.recorder import UsageRecorder
from glidepool.factory.gateway.data_staging import DataStaging
from glidepool.factory.gateway.enrolment import Enrolment
from glidepool.factory.gateway.job_inspection import JobInspection
from glidepool.factory.gateway.missing_mounts import MissingMounts
from glidepool.factory.gateway.payload import PayloadFile
from glidepool.factory.gateway.pilot_orders import PilotOrders
from glidepool.factory.gateway.server import GatewayServer
from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.health.probes import Probes
from glidepool.factory.health.stalls import Stalls
from glidepool.factory.http_loop import HttpLoop
from glidepool.factory.jobs.dataset_parts import DatasetParts
from glidepool.factory.jobs.rematch import Rematch
from glidepool.factory.jobs.rerun_placement import RerunPlacement
from glidepool.factory.jobs.runtime_estimates import RuntimeEstimates
from glidepool.factory.jobs.upkeep import QueueUpkeep
from glidepool.factory.monitoring.metrics import Metrics
from glidepool.factory.pilots import launcher, pilot_log
from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.pilots.dead_pilots import DeadPilots
from glidepool.factory.pilots.liveness import Liveness
from glidepool.factory.pilots.site_thread import SiteThreadContext
from glidepool.factory.pilots.site_threads import SiteThreads
from glidepool.factory.pilots.stuck_claims import StuckClaims
from glidepool.factory.sites.adapter import Request
from glidepool.factory.snapshots.builder import SnapshotBuilder
from glidepool.factory.state import FactoryState
from glidepool.pool.condor.collector import Collector
from glidepool.pool.condor.tools import Tools
from glidepool.pool.ledger.history_import import HistoryImport
from glidepool.pool.ledger.records import IN_QUEUE, Pilot
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.queue.existing_pool import ExistingSchedds
from glidepool.pool.queue.interface import Queue
from glidepool.pool.queue.own_schedd import OwnSchedd
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.setup import Setup


@dataclass(frozen=True)
class Core:
    """The parts that most others need."""

    setup: Setup
    state: FactoryState
    ledger: Ledger
    catalogue: Catalogue
    schedd: Schedd
    queue: Queue
    history: HistoryImport
    contacts: Contacts
    sites: SiteThreads
    health: NodeHealth
    request: Callable[[Pilot], Request]


@dataclass(frozen=True)
class Factory:
    """What the service starts, runs and stops. Nothing else is given the whole."""

    core: Core
    cycle: Cycle
    gateway: GatewayServer
    status: StatusReport
    nodes: NodeList
    jobs: JobQueries
    datasets: DatasetCommands
    operator: OperatorCommands
    metrics: Metrics


def build(setup: Setup, state: FactoryState, http: HttpLoop) -> Factory:
    core = _core(setup, state)
    cycle = _cycle(core)
    ledger, sites, health = core.ledger, core.sites, core.health

    payload = PayloadFile(setup)
    inspection = JobInspection(core.schedd, core.contacts)
    orders = PilotOrders(setup, state, ledger, sites, health, core.contacts, inspection)
    enrolment = Enrolment(setup, state, ledger, sites, health, orders, payload)
    mounts = MissingMounts(state, health, sites, ledger)
    staging = DataStaging(setup.identity, state, core.catalogue, mounts, cycle.usage)
    gateway = GatewayServer(
        setup,
        http,
        ledger,
        enrolment,
        orders,
        inspection,
        staging,
        payload,
        core.contacts,
        sites.pilot_hung_up,
    )

    nodes = NodeList(state, ledger, sites, health)
    status = StatusReport(setup, state, ledger, sites, health, nodes, enrolment, payload)
    metrics = Metrics(state, status, cycle.accounting)
    ledger.events.pilots.subscribe(metrics.pilot_changed)
    ledger.events.attempts.subscribe(metrics.attempts_read)

    def wake_the_cycle(pilot: Pilot) -> None:
        if pilot.state not in IN_QUEUE:
            state.wake.set()

    ledger.events.pilots.subscribe(wake_the_cycle)
    return Factory(
        core,
        cycle,
        gateway,
        status,
        nodes,
        JobQueries(state, ledger, core.schedd, core.history, inspection),
        DatasetCommands(setup.identity, state, ledger, core.catalogue, core.history, sites, health),
        OperatorCommands(setup, state, ledger, sites, health, cycle.probes, nodes, core.request),
        metrics,
    )


def _core(setup: Setup, state: FactoryState) -> Core:
    ledger = Ledger(setup.ledger)
    tools = Tools(setup.home)
    schedd = Schedd(tools)
    queue: Queue = (
        ExistingSchedds(tools)
        if setup.identity.feeds_existing_pool
        else OwnSchedd(schedd, setup.identity.name)
    )
    history = HistoryImport(setup.home, ledger, queue.ended_since, rotates=True)
    contacts = Contacts()

    def request(pilot: Pilot) -> Request:
        site = state.settings.sites.get(pilot.site) or sites.of(pilot).adapter.settings
        script = launcher.script(pilot, site, setup.identity, setup.keys)
        return Request(pilot, script, health.nodes_to_avoid(pilot, state.last.waiting))

    context = SiteThreadContext(ledger, contacts, request, lambda: bool(state.closing))
    sites = SiteThreads(setup, context)
    health = NodeHealth(state, ledger, history, sites, contacts)
    for listener in (
        sites.pilot_changed,
        health.pilot_changed,
        contacts.pilot_changed,
        pilot_log.pilot_changed,
    ):
        ledger.events.pilots.subscribe(listener)
    ledger.events.attempts.subscribe(health.attempts_read)
    catalogue = Catalogue(ledger.engine)
    return Core(
        setup, state, ledger, catalogue, schedd, queue, history, contacts, sites, health, request
    )


def _cycle(core: Core) -> Cycle:
    ledger, queue = core.ledger, core.queue
    prefix = core.setup.identity.tag_prefix
    ended = [pilot for site in core.state.settings.sites for pilot in ledger.recent(site)]
    cycle = Cycle(
        setup=core.setup,
        state=core.state,
        ledger=ledger,
        queue=queue,
        sites=core.sites,
        contacts=core.contacts,
        liveness=Liveness(Collector(core.schedd.tools), ledger, core.contacts, prefix),
        dead_pilots=DeadPilots(queue, ledger, prefix),
        stuck_claims=StuckClaims(ledger),
        health=core.health,
        probes=Probes(core.setup.identity, ledger, queue),
        stalls=Stalls(sees_endings=queue.shows_endings),
        usage=UsageRecorder(core.state.settings, ledger),
        accounting=Accounting(core.state, ledger, core.history, sees_endings=queue.shows_endings),
        builder=SnapshotBuilder(ended + ledger.live()),
        upkeep=_upkeep(core),
    )
    for listener in (
        cycle.builder.pilot_changed,
        cycle.dead_pilots.pilot_changed,
        cycle.stalls.pilot_changed,
    ):
        ledger.events.pilots.subscribe(listener)
    ledger.events.attempts.subscribe(cycle.stalls.attempts_read)
    ledger.events.attempts.subscribe(cycle.upkeep.estimates.attempts_read)
    return cycle


def _upkeep(core: Core) -> QueueUpkeep:
    queue = core.queue
    return QueueUpkeep(
        queue=queue,
        priorities=NegotiatorPriorities(queue),
        estimates=RuntimeEstimates(queue),
        rematch=Rematch(queue, core.ledger),
        reruns=RerunPlacement(queue),
        parts=DatasetParts(
            core.schedd,
            core.catalogue,
            core.ledger.jobs,
            core.history.catch_up,
            core.health.is_usable,
        ),
        sweeper=Sweeper(core.ledger.engine, queue.needs_ticket),
    )
