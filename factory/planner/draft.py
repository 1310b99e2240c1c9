"""A plan in the making: the jobs still without a place, the room still free, what fits where."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from glidepool.factory.causes import Reason
from glidepool.factory.planner.division import Want
from glidepool.factory.planner.job_order import JobOrder, JobSelector, Load, cores_of
from glidepool.factory.planner.site_capacity import SiteCapacity
from glidepool.factory.planner.snapshot import Offer, PilotView, Plan, Send, SiteView, Snapshot
from glidepool.pool.condor.matching import Host
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_QUEUE
from glidepool.pool.places import SiteOrNode
from glidepool.pool.resources import ANY_WIDTH, Resources, Width

_UNLIMITED_MEMORY = 1 << 40


class Draft:
    """The plan so far, and the working state that all of the planner's steps share."""

    def __init__(self, snapshot: Snapshot) -> None:
        assert snapshot.waiting is not None
        self.snapshot = snapshot
        self.plan = Plan()
        self.pilots_at: dict[str, list[PilotView]] = defaultdict(list)
        """By site, without the full pilots."""
        for pilot in snapshot.pilots:
            self.pilots_at[pilot.site].append(pilot)

        self.capacities = {
            site.name: SiteCapacity(site, self.pilots_at[site.name]) for site in snapshot.sites
        }
        self.capacities_of: dict[str, list[SiteCapacity]] = defaultdict(list)
        """By VO, those of the sites that serve it."""
        self.held: Counter[str] = Counter()
        """By VO, the cores at all sites that are there to stay."""
        self._going: Counter[str] = Counter()
        started: Counter[str] = Counter()
        for capacity in self.capacities.values():
            for vo in capacity.site.vos:
                self.capacities_of[vo].append(capacity)
                self.held[vo] += capacity.held[vo]
                self._going[vo] += capacity.going[vo]
                started[vo] += capacity.started[vo]

        waiting = _by_vo(snapshot.waiting)
        running = _by_vo(snapshot.running)
        self.job_orders: dict[str, JobOrder] = {}
        """By VO, for those that have jobs."""
        for vo in dict.fromkeys([*waiting, *running]):
            if vo in snapshot.vos:
                order = JobOrder(snapshot.vos[vo], waiting[vo], running[vo], snapshot)
                self.job_orders[vo] = order
                self.plan.due |= order.divide(max(started[vo], cores_of(running[vo]), 1))

        # A promise lapses once its VO has no waiting job.
        for capacity in self.capacities.values():
            for vo in list(capacity.promised):
                if not waiting.get(vo):
                    del capacity.promised[vo]

        self.starved: Counter[tuple[str, Width]] = Counter()
        """By VO and width, the cores that wide jobs are due and no pilot is large enough for."""
        self._memory_per_core: dict[str, int] = {}
        self._widths: dict[Shape, Width] = {}
        self._asks_about_node: dict[Shape, bool] = {}

    @cached_property
    def all_pilots(self) -> dict[tuple[str, str], list[PilotView]]:
        """The pilots by site and VO, the full ones too."""
        found = defaultdict(list)
        for pilot in self.snapshot.all_pilots():
            found[pilot.site, pilot.vo].append(pilot)
        return found

    def width(self, shape: Shape) -> Width:
        """The cores that a job keeps from others, by using them or their memory."""
        width = self._widths.get(shape)
        if width is None:
            width = self._compute_width(shape)
            self._widths[shape] = width
        return width

    def _compute_width(self, shape: Shape) -> Width:
        if shape.vo not in self._memory_per_core:
            sizes = (capacity.site.offers[0].size for capacity in self.capacities_of[shape.vo])
            most = max((size.memory // size.cores for size in sizes), default=0)
            self._memory_per_core[shape.vo] = most or _UNLIMITED_MEMORY
        per_core = self._memory_per_core[shape.vo]
        cores = max(shape.need.cores, math.ceil(shape.need.memory / per_core))
        return Width(cores, (cores - 1) * per_core) if cores > 1 else ANY_WIDTH

    def fits(self, shape: Shape, offer: Offer) -> bool:
        """Whether a new pilot of this kind could run such a job."""
        if shape.near and not has_data(shape, offer.hosts[0].site):
            return False
        in_time = (shape.runtime or 0) <= min(offer.lifetime, offer.lifetime_now)
        return in_time and offer.size.holds(shape.need) > 0 and self._accepts(shape, offer.hosts)

    def fits_site(self, shape: Shape, site: SiteView) -> bool:
        return any(self.fits(shape, offer) for offer in site.offers)

    def smallest_fit(self, shape: Shape, site: SiteView) -> int:
        """The cores of the site's smallest pilot that fits the job. There must be one."""
        return next(offer.asked.cores for offer in site.offers if self.fits(shape, offer))

    def suits(self, shape: Shape, pilot: PilotView) -> bool:
        """Whether an existing pilot could run such a job, if it had room."""
        return (
            (shape.runtime or pilot.default_runtime) <= pilot.time_left
            and (not shape.near or is_near(shape, pilot.site, pilot.node))
            and pilot.only_for in ("", shape.user)
            and not self.snapshot.shuns(shape, pilot.site, pilot.node)
            and self._accepts(shape, pilot.hosts)
        )

    def shunned(self, shape: Shape, site: SiteView) -> Reason | None:
        """Why jobs may not run at a site: at all, or on any of the nodes that they could use."""
        snapshot = self.snapshot
        if why := snapshot.shuns(shape, site.name, ""):
            return why
        nodes: Iterable[str]
        if shape.near and (near := nodes_near(shape, site.name)):
            nodes = near
        elif self.asks_about_node(shape):
            hosts = (host for offer in site.offers for host in offer.hosts)
            nodes = (host.node for host in hosts if snapshot.accepts(shape, host))
        else:
            return None
        for node in nodes:
            why = snapshot.shuns(shape, site.name, node)
            if not why:
                break
        return why

    def asks_about_node(self, shape: Shape) -> bool:
        if shape not in self._asks_about_node:
            self._asks_about_node[shape] = self.snapshot.asks_about_node(shape)
        return self._asks_about_node[shape]

    def selector(self, vo: str, capacity: SiteCapacity) -> JobSelector:
        """The VO's jobs that a new pilot at this site could run."""
        site = capacity.site
        return JobSelector(
            self.job_orders[vo],
            lambda shape: self.fits_site(shape, site) and not self.shunned(shape, site),
        )

    def wants(self, capacity: SiteCapacity) -> dict[str, Want]:
        """The VOs whose unplaced jobs could run at this site, and the cores that they may add."""
        site = capacity.site
        wants = {}
        for vo, vo_at_site in site.vos.items():
            order = self.job_orders.get(vo)
            if not order or not order.unplaced or vo_at_site.closed:
                continue
            shape = self.selector(vo, capacity).first()
            if not shape:
                continue
            size = self.smallest_fit(shape, site)
            allowed = min(
                vo_at_site.cap - capacity.held[vo],
                self.allowance(vo) + capacity.going[vo],
                site.max_cores,
            )
            pilots = min(math.ceil(order.unplaced_cores / size), int(allowed // size))
            if pilots > 0:
                wants[vo] = Want(pilots * size, size)
        return wants

    def allowance(self, vo: str) -> float:
        """The cores that are left under the VO's cap for all sites together."""
        most = self.snapshot.vos[vo].max_cores
        return math.inf if most is None else max(0, most - self.held[vo] - self._going[vo])

    def place(self, load: Load, reason: Reason) -> int:
        """Mark these jobs as having a place, and return how many they are."""
        for shape, count in load.items():
            self.job_orders[shape.vo].take(shape, count)
            self.explain(shape, reason, count)
        return sum(load.values())

    def explain(self, shape: Shape, reason: Reason, count: int) -> None:
        """Record why jobs wait.

        Only the first reason of each cause is kept, since a shape may be spread over hundreds of
        sites.
        """
        reasons = self.plan.reasons.setdefault(shape, {})
        for earlier in reasons:
            if earlier.cause is reason.cause:
                reason = earlier
        reasons[reason] = reasons.get(reason, 0) + count

    def reserve(self, pilot: PilotView, width: Width) -> None:
        if width != pilot.reserved:
            self.plan.reserve[pilot.tag] = width
        else:
            self.plan.reserve.pop(pilot.tag, None)

    def send(
        self,
        capacity: SiteCapacity,
        vo: str,
        asked: Resources,
        why: str,
        reserved: Width = ANY_WIDTH,
        node: str = "",
    ) -> None:
        self.plan.send.append(Send(capacity.site.name, vo, asked, why, reserved, node))
        capacity.redeem(vo, asked.cores)
        capacity.add_pilot(vo, asked.cores)
        self.held[vo] += asked.cores

    def dismiss(self, pilot: PilotView, why: str) -> None:
        """Cancel a queued pilot, or let a running one finish its jobs.

        Its cores are free only once the site says that it has gone.
        """
        self._dismissals(pilot)[pilot.tag] = why
        self._count_as_freeing(pilot, 1)

    def recall(self, pilot: PilotView) -> None:
        """Undo `dismiss`."""
        del self._dismissals(pilot)[pilot.tag]
        self._count_as_freeing(pilot, -1)

    def is_dismissed(self, pilot: PilotView) -> bool:
        return pilot.tag in self.plan.cancel or pilot.tag in self.plan.retire

    def _dismissals(self, pilot: PilotView) -> dict[str, str]:
        return self.plan.cancel if pilot.state in IN_QUEUE else self.plan.retire

    def _count_as_freeing(self, pilot: PilotView, sign: int) -> None:
        """Move the pilot's cores from held to freeing, or back if `sign` is -1."""
        capacity = self.capacities[pilot.site]
        cores = pilot.cores * sign
        if pilot.state in IN_QUEUE:
            capacity.queued_cores[pilot.vo] -= cores
            capacity.more_queued += sign
        capacity.held[pilot.vo] -= cores
        self.held[pilot.vo] -= cores
        capacity.freeing_cores += cores
        capacity.freeing_pilots += sign

    def _accepts(self, shape: Shape, hosts: tuple[Host, ...]) -> bool:
        """Whether a host meets the requirements. The first speaks for all unless nodes matter."""
        accepts = self.snapshot.accepts
        if accepts(shape, hosts[0]):
            return True
        return self.asks_about_node(shape) and any(accepts(shape, host) for host in hosts[1:])


def nodes_near(shape: Shape, site: str) -> tuple[str, ...] | None:
    """The site's nodes that have the jobs' data, or None if any node will do."""
    if not shape.near or SiteOrNode(site) in shape.near:
        return None
    return tuple(place.node for place in shape.near if place.site == site)


def has_data(shape: Shape, site: str) -> bool:
    """Whether some node of the site has the data that the jobs must be near, if there is any."""
    return nodes_near(shape, site) != ()


def is_near(shape: Shape, site: str, node: str) -> bool:
    """Whether a pilot on this node would be near the jobs' data."""
    nodes = nodes_near(shape, site)
    if nodes is None:
        return True
    if not node:
        # The site could not be asked for a node, so we hope that the pilot gets the right one.
        return bool(nodes)
    return node in nodes


def _by_vo(jobs: Mapping[Shape, int]) -> dict[str, Load]:
    found: dict[str, Load] = defaultdict(dict)
    for shape, count in jobs.items():
        found[shape.vo][shape] = count
    return found
