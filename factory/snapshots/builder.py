"""Making the planner's snapshot. The factory and the simulator both do it with this. No clock and no I/O."""

from collections import defaultdict, deque
from collections.abc import Iterable

from glidepool.factory.planner.snapshot import PilotView, Plan, Snapshot
from glidepool.factory.snapshots import site_views
from glidepool.factory.snapshots.census import SiteCensus
from glidepool.factory.snapshots.inputs import Inputs
from glidepool.factory.snapshots.memory import PlannerMemory
from glidepool.factory.snapshots.pilot_views import FullPilots, PilotViewer
from glidepool.factory.snapshots.shunning import Shunning
from glidepool.pool.condor import matching
from glidepool.pool.ledger.records import IN_QUEUE, Node, Origin, Pilot, State

_NEVER_FULL = -1  # cores in use


class SnapshotBuilder:
    """It is told of each change to a pilot, from any thread, and takes those in when it next builds."""

    def __init__(self, history: Iterable[Pilot] = ()) -> None:
        """`history` has the pilots that have lately ended, and then the live ones, oldest first."""
        self.memory = PlannerMemory()
        self._changes = deque(history)
        self._censuses: dict[str, SiteCensus] = defaultdict(SiteCensus)
        self._live: dict[str, Pilot] = {}
        self._full_at: dict[str, int] = {}
        """By tag, the cores in use at which a pilot has no room left."""
        self._full: FullPilots | None = None

    def pilot_changed(self, pilot: Pilot) -> None:
        self._changes.append(pilot)

    def build(self, inputs: Inputs) -> Snapshot:
        while self._changes:
            self._take_in(self._changes.popleft())
        usage_by_vo, usage_by_account = inputs.usage.averages()
        nodes_at: dict[str, list[Node]] = defaultdict(list)
        for node in sorted(inputs.nodes.values(), key=lambda node: -node.seen):
            nodes_at[node.site].append(node)
        sites = {}
        for name in inputs.settings.sites:
            turns = self.memory.turns(name, inputs.now)
            sites[name] = site_views.make(
                name, inputs, self._censuses[name], turns, nodes_at[name], usage_by_vo
            )
        viewer = PilotViewer(inputs, sites, self.memory)
        demand = inputs.demand
        pilots, self._full = self._views(viewer, demand.running.cores if demand else {})
        return Snapshot(
            waiting=demand.waiting if demand else None,
            sites=list(sites.values()),
            pilots=pilots,
            vos=inputs.settings.vos,
            accepts=matching.accepts,
            asks_about_node=matching.asks_about_node,
            shuns=Shunning(inputs).why,
            full=self._full,
            running=demand.running.total if demand else {},
            usage=usage_by_account,
            costs=inputs.settings.costs,
            is_complete=not (demand and demand.problem),
        )

    def has_viewed_all(self) -> bool:
        """Whether anything has looked at the last snapshot's full pilots, which takes time."""
        return self._full is not None and self._full.are_viewed()

    def remember(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        self.memory.remember(snapshot, plan, self._live, now)

    def _take_in(self, pilot: Pilot) -> None:
        if pilot.origin is not Origin.HAND:
            self._censuses[pilot.site].update(pilot)
        # A launcher that was handed out may never be run.
        if pilot.state is State.ENDED or (pilot.origin is Origin.HAND and pilot.state in IN_QUEUE):
            self._live.pop(pilot.tag, None)
            self._full_at.pop(pilot.tag, None)
            return
        self._live[pilot.tag] = pilot
        is_running = pilot.state is State.RUNNING
        self._full_at[pilot.tag] = (
            pilot.granted.cores if is_running and pilot.granted else _NEVER_FULL
        )

    def _views(
        self, viewer: PilotViewer, cores_in_use: dict[str, int]
    ) -> tuple[list[PilotView], FullPilots]:
        """The pilots that may have room, and the full ones."""
        in_use = cores_in_use.get
        with_room = [tag for tag, full_at in self._full_at.items() if in_use(tag) != full_at]
        views = [viewer.view(self._live[tag]) for tag in with_room]
        # The queue may show more jobs than a pilot has room for, when one has ended and the next begun.
        pilots = [
            view
            for view in views
            if view.free.cores > 0 or not view.jobs or view.state is not State.RUNNING
        ]
        return pilots, FullPilots(viewer, self._live.copy(), pilots)
