"""A pilot as the planner sees it: its room, its time left, and what jobs' requirements would find on it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from glidepool.factory.planner import site_terms
from glidepool.factory.planner.snapshot import PilotView, SiteView
from glidepool.factory.snapshots.inputs import Inputs
from glidepool.factory.snapshots.memory import PlannerMemory
from glidepool.pool.condor.matching import Host
from glidepool.pool.ledger.records import Origin, Pilot, State
from glidepool.pool.resources import ANY_WIDTH, Resources

_NO_ROOM = Resources(0, 0, 0)


class PilotViewer:
    """For one snapshot. It keeps nothing that changes later."""

    def __init__(
        self, inputs: Inputs, sites: Mapping[str, SiteView], memory: PlannerMemory
    ) -> None:
        self._now = inputs.now
        self._settings = inputs.settings
        self._nodes = inputs.nodes
        self._jobs_on = inputs.demand.running.on if inputs.demand else {}
        self._offers = {
            (name, offer.asked): offer for name, site in sites.items() for offer in site.offers
        }
        self._unwanted_since = memory.unwanted_since
        self._reserved = memory.reserved

    def view(self, pilot: Pilot) -> PilotView:
        now = self._now
        offer = self._offers.get((pilot.site, pilot.asked))
        if pilot.granted and pilot.deadline and pilot.started:
            size = pilot.granted
            time_left = pilot.deadline - now
            life = pilot.deadline - pilot.started
        elif offer:
            size = offer.size
            time_left = life = min(site_terms.usable(pilot.walltime), offer.lifetime)
        else:
            size = pilot.asked
            time_left = life = site_terms.usable(pilot.walltime)
        hosts = self._on_its_node(pilot) or (offer.hosts if offer else (Host(pilot.site, size),))
        free = size
        jobs = 0
        if running := self._jobs_on.get(pilot.tag):
            for shape, count in running.items():
                free = free.less(shape.need, count)
                jobs += count
        if pilot.origin is Origin.PROBE:
            size = free = _NO_ROOM
        return PilotView(
            tag=pilot.tag,
            site=pilot.site,
            vo=pilot.vo,
            state=pilot.state,
            cores=self._counted_cores(pilot),
            size=size,
            free=free,
            time_left=time_left,
            default_runtime=site_terms.default_runtime(self._settings, life),
            hosts=hosts,
            jobs=jobs,
            age=now - pilot.created,
            unwanted_for=now - self._unwanted_since.get(pilot.tag, now),
            reserved=self._reserved.get(pilot.tag, ANY_WIDTH),
            node=pilot.node or "",
            only_for=pilot.only_for,
            kept=pilot.origin is not Origin.PLANNER,
            is_joining=pilot.state is State.RUNNING and not pilot.joined,
        )

    def _counted_cores(self, pilot: Pilot) -> int:
        site = self._settings.sites.get(pilot.site)
        if pilot.origin is Origin.HAND or (site and site_terms.has_made_room(site, pilot)):
            return 0
        return site_terms.held_cores(pilot)

    def _on_its_node(self, pilot: Pilot) -> tuple[Host, ...]:
        """The pilot as a host, if it has enrolled on a node whose facts we have."""
        if not (
            pilot.granted and pilot.node and (node := self._nodes.get((pilot.site, pilot.node)))
        ):
            return ()
        site = self._settings.sites.get(pilot.site)
        shares_files = bool(site and site.shared_filesystem)
        return (Host(pilot.site, pilot.granted, node.name, node.facts, shares_files),)


class FullPilots:
    """The running pilots with no free core. They are most, so their views are made only when first wanted."""

    def __init__(
        self, viewer: PilotViewer, live: Mapping[str, Pilot], with_room: Sequence[PilotView]
    ) -> None:
        self._viewer = viewer
        self._live = live
        self._with_room = with_room

    def __iter__(self) -> Iterator[PilotView]:
        return iter(self._views)

    def are_viewed(self) -> bool:
        return "_views" in vars(self)

    @cached_property
    def _views(self) -> list[PilotView]:
        others = {view.tag for view in self._with_room}
        return [self._viewer.view(pilot) for tag, pilot in self._live.items() if tag not in others]
