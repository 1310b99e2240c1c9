"""Finding each waiting job the pilot on which it will start soonest: started, queued or new."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from glidepool.factory import tuning
from glidepool.factory.causes import Cause, Reason
from glidepool.factory.planner.division import Division, Rank, Tier
from glidepool.factory.planner.draft import Draft, is_near, nodes_near
from glidepool.factory.planner.job_order import JobSelector, Load, cores_of
from glidepool.factory.planner.site_capacity import GOING, SiteCapacity
from glidepool.factory.planner.snapshot import Offer, PilotView
from glidepool.pool import units
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import State
from glidepool.pool.resources import ANY_WIDTH, Resources, Width

_PilotsBySite = dict[str, list[PilotView]]


def use_started_pilots(draft: Draft) -> None:
    """Place jobs on the pilots that have started, the fullest first, as the negotiator does."""
    started = [
        pilot
        for pilot in draft.snapshot.pilots
        if pilot.state is State.RUNNING or pilot.state is State.STARTING
    ]
    started.sort(key=lambda pilot: (pilot.state is State.STARTING, pilot.free.cores))
    for pilot in started:
        order = draft.job_orders.get(pilot.vo)
        if not order or not order.unplaced or not pilot.free.holds(order.least_need):
            continue
        if pilot.is_joining:
            reason = Reason(Cause.MATCHING, f"a pilot at {pilot.site} is joining the pool")
        elif pilot.state is State.RUNNING:
            reason = Reason(Cause.MATCHING, f"a pilot at {pilot.site} has room")
        else:
            reason = Reason(Cause.COMING, f"a pilot at {pilot.site} is checking its node")
        _fill(draft, pilot, JobSelector(order, partial(draft.suits, pilot=pilot)), reason)


def use_queues(draft: Draft) -> None:
    """Place jobs on queued pilots and on new ones.

    Each VO works through its sites, quickest first, and pauses before each new pilot to state its
    claim. The VO with the best claim goes on, so the shares decide who gets a contested site.
    """
    queued: dict[str, _PilotsBySite] = defaultdict(lambda: defaultdict(list))
    for name, capacity in draft.capacities.items():
        for pilot in capacity.queued:
            queued[pilot.vo][name].append(pilot)
        if len(draft.job_orders) > 1 and capacity.is_open():
            capacity.division = Division(capacity, draft.wants(capacity))
    at_once = Rank(Tier.PROMISED, -math.inf)
    turns = [
        (at_once, vo, _VoPlacement(draft, vo, queued[vo]).run())
        for vo, order in draft.job_orders.items()
        if order.unplaced
    ]
    heapq.heapify(turns)
    while turns:
        _, vo, steps = heapq.heappop(turns)
        if claim := next(steps, None):
            heapq.heappush(turns, (claim, vo, steps))


def choose_offer(
    draft: Draft,
    vo: str,
    capacity: SiteCapacity,
    selector: JobSelector,
    offers: list[Offer],
    node: str = "",
) -> tuple[Offer, Load]:
    """The size of pilot to send, and the jobs that it would get.

    The smallest wastes least. A larger one is taken if the site would otherwise run out of pilots
    before it runs out of cores, and if jobs would fill it at least as well.
    """
    cores_wanted = min(capacity.more_cores, draft.job_orders[vo].unplaced_cores)
    pilots_per_wave = min(capacity.more_queued, capacity.more_now)
    size_to_fill_site = capacity.more_cores / max(1, capacity.more_pilots)
    size_to_start_soon = cores_wanted / max(1, pilots_per_wave * tuning.WAVES)
    large_enough = max(size_to_fill_site, size_to_start_soon)

    def load_of(offer: Offer) -> Load:
        def suits(shape: Shape) -> bool:
            if not draft.fits(shape, offer):
                return False
            return not node or is_near(shape, capacity.site.name, node)

        return selector.pack(offer.size, suits)

    best = offers[0]
    best_load = load_of(best)
    for offer in offers[1:]:
        if best.asked.cores >= large_enough:
            break
        load = load_of(offer)
        used = cores_of(load)
        best_used = cores_of(best_load)
        # Pilots are compared by what the site is expected to grant, since half of a large pilot
        # may still be more than a small one.
        if used > best_used and used / offer.size.cores >= best_used / best.size.cores:
            best = offer
            best_load = load
    return best, best_load


@dataclass
class _Source:
    """Pilots at one site that would start at about the same time."""

    capacity: SiteCapacity
    wait: float
    queued: list[PilotView]
    """If this is empty, the source stands for new pilots."""
    within_capacity: bool = False
    """The site is expected to start these pilots without waiting for others to end."""
    held_up: str = ""
    selector: JobSelector | None = None

    def rank(self) -> tuple[int, bool, float]:
        """A key that sorts the best source first.

        Waits that are alike count as equal. Then queued pilots go first, then the emptiest site.
        """
        wait = self.wait / tuning.HEDGE if self.queued else self.wait
        wait_class = math.ceil(math.log(max(1, wait / tuning.PROMPT), tuning.ALIKE))
        emptiness = self.capacity.more_cores / (self.capacity.site.max_cores or 1)
        return wait_class, not self.queued, -emptiness

    @cached_property
    def reason(self) -> Reason:
        if self.held_up:
            return Reason(Cause.COMING, f"at {self.capacity.site.name}, {self.held_up}")
        when = f"in about {units.duration(self.wait)}"
        if not self.within_capacity:
            when = "when others end, since that site starts no more"
        text = f"pilots are on their way to {self.capacity.site.name}, and should start {when}"
        return Reason(Cause.COMING, text)


class _VoPlacement:
    """Places one VO's jobs on its queued pilots and on new ones, the quickest source first."""

    def __init__(self, draft: Draft, vo: str, queued: _PilotsBySite) -> None:
        self.draft = draft
        self.vo = vo
        self.order = draft.job_orders[vo]
        self._pilots_on_nodes: dict[str, Counter[str]] = {}
        """By site and node. A site is counted when it is first needed."""
        self.sources: list[_Source] = []
        for capacity in draft.capacities_of[vo]:
            self.sources += self._sources_at(capacity, queued.get(capacity.site.name, []))

    def run(self) -> Iterator[Rank]:
        """Place the jobs, yielding the VO's claim before each new pilot."""
        unstarted = Counter(self.order.unplaced)
        heap = [(source.rank(), number, source) for number, source in enumerate(self.sources)]
        heapq.heapify(heap)
        sent = 0
        while heap and self.order.unplaced:
            _, number, source = heapq.heappop(heap)
            if source.queued:
                self._use_queued(source)
            elif source.capacity.is_open():
                yield source.capacity.division.claim(self.vo)
                if self._send(source):
                    heapq.heappush(heap, (source.rank(), number, source))
                    sent += 1
                    if sent == tuning.EXPLORE_AFTER:
                        self._explore()
        late = [pilot for _, _, source in sorted(heap) for pilot in source.queued]
        self._keep_hedges(unstarted, late)

    def _sources_at(self, capacity: SiteCapacity, queued: list[PilotView]) -> Iterator[_Source]:
        """A site's sources: queued pilots and new ones, within its forecast capacity and beyond."""
        vo_at_site = capacity.site.vos[self.vo]
        outlook = vo_at_site.outlook
        # If more is queued than the site will start, it is the youngest pilots that must wait.
        source = partial(_Source, capacity, held_up=vo_at_site.held_up)
        timely = len(queued)
        spare = capacity.spare(self.vo)
        while spare < 0 and timely:
            timely -= 1
            spare += queued[timely].cores
        if timely:
            yield source(outlook.delay, queued[:timely], within_capacity=True)
        if timely < len(queued):
            yield source(outlook.stall, queued[timely:])
        if capacity.is_open() and not vo_at_site.closed:
            yield source(outlook.delay, [], within_capacity=True)
            if outlook.capacity < math.inf:
                yield source(outlook.stall, [])

    def _use_queued(self, source: _Source) -> None:
        # Pilots that are alike share a selector, and so its verdicts.
        selectors: dict[tuple[Resources, float, str], JobSelector] = {}
        reason = source.reason
        for pilot in source.queued:
            if not self.order.unplaced:
                break
            kind = (pilot.size, pilot.time_left, pilot.node)
            if kind not in selectors:
                selectors[kind] = JobSelector(self.order, partial(self.draft.suits, pilot=pilot))
            _fill(self.draft, pilot, selectors[kind], reason)

    def _send(self, source: _Source) -> bool:
        """Send one pilot, for the first job that can have one. Returns whether one was sent."""
        draft = self.draft
        capacity = source.capacity
        if source.selector is None:
            source.selector = draft.selector(self.vo, capacity)
        selector = source.selector
        allowed = self._offers_within_limits(source)
        while allowed and capacity.is_open() and (shape := selector.first()):
            fitting = [offer for offer in allowed if draft.fits(shape, offer)]
            fitting = capacity.division.allowed_offers(self.vo, fitting)
            free = capacity.free_cores()
            if offers := [offer for offer in fitting if offer.asked.cores <= free]:
                node = ""
                if shape.near and capacity.site.chooses_nodes:
                    node = self._choose_node(capacity.site.name, shape, offers[0])
                offer, load = choose_offer(draft, self.vo, capacity, selector, offers, node)
                jobs = draft.place(load, source.reason)
                why = f"for {units.count(jobs, 'waiting job')}"
                draft.send(capacity, self.vo, offer.asked, why, _widest(draft, load), node)
                return True
            # If this job's pilot will fit once others have gone, the site is sent nothing more.
            # Otherwise smaller pilots would take the cores one by one, as they come free.
            if fitting and fitting[0].asked.cores <= free + capacity.freeing_cores:
                capacity.is_saving = True
            selector.skip(shape)
        return False

    def _offers_within_limits(self, source: _Source) -> list[Offer]:
        """The site's offers that the VO's caps and the promises to other VOs leave room for."""
        capacity = source.capacity
        most = min(self.draft.allowance(self.vo), capacity.unpromised(self.vo))
        if source.within_capacity:
            most = min(most, capacity.spare(self.vo))
        return [
            offer
            for offer in capacity.site.offers
            if offer.asked.cores <= most and capacity.admits(self.vo, offer)
        ]

    def _choose_node(self, site: str, first: Shape, offer: Offer) -> str:
        """Of the nodes with data that jobs wait for, the one with fewest pilots.

        The name is empty if the first job needs no particular node.
        """
        draft = self.draft
        if not nodes_near(first, site):
            return ""
        if site not in self._pilots_on_nodes:
            pilots = draft.all_pilots[site, self.vo]
            staying = (pilot for pilot in pilots if pilot.state not in GOING)
            self._pilots_on_nodes[site] = Counter(pilot.node for pilot in staying)
        pilots_on = self._pilots_on_nodes[site]
        shuns = draft.snapshot.shuns
        wanted: set[str] = set()
        for shape in self.order.unplaced:
            if shape.near and draft.fits(shape, offer) and not shuns(shape, site, ""):
                nodes = nodes_near(shape, site) or ()
                wanted.update(node for node in nodes if not shuns(shape, site, node))
        chosen = min(sorted(wanted), key=lambda node: pilots_on[node])
        pilots_on[chosen] += 1
        return chosen

    def _explore(self) -> None:
        """In a burst, send one pilot to each site that has not been tried for long."""
        for source in self.sources:
            capacity = source.capacity
            is_stale = capacity.site.vos[self.vo].outlook.stale
            if is_stale and not capacity.queued_cores[self.vo] and self.order.unplaced:
                self._send(source)

    def _keep_hedges(self, unstarted: Counter[Shape], late: list[PilotView]) -> None:
        """Keep pilots in slow queues until the jobs that they were for have started elsewhere."""
        for pilot in late:
            if not unstarted:
                break
            for shape, count in unstarted.items():
                jobs = pilot.free.holds(shape.need)
                if jobs and self.draft.suits(shape, pilot):
                    self.draft.plan.wanted.add(pilot.tag)
                    unstarted[shape] = count - jobs
                    if count <= jobs:
                        del unstarted[shape]
                    break


def _fill(draft: Draft, pilot: PilotView, selector: JobSelector, reason: Reason) -> None:
    """Place as many jobs on a pilot as it has room for, first those that it is reserved for."""
    reserved = pilot.reserved
    is_reserved = reserved != ANY_WIDTH
    load = selector.pack(pilot.free, lambda shape: reserved.admits(shape.need))
    if not load and is_reserved and not _stays_reserved(draft, pilot):
        load = selector.pack(pilot.free)
    if not load:
        return
    draft.place(load, reason)
    draft.plan.wanted.add(pilot.tag)
    draft.reserve(pilot, _widest(draft, load))
    if is_reserved:
        # Once those jobs have started, any job may have what they leave.
        left = pilot.free
        for shape, count in load.items():
            left = left.less(shape.need, count)
        draft.place(selector.pack(left), reason)


def _stays_reserved(draft: Draft, pilot: PilotView) -> bool:
    """Whether a pilot that can start no wide job now should still keep narrow ones out."""
    capacity = draft.capacities.get(pilot.site)
    if capacity and capacity.is_open() and not pilot.jobs:
        smallest = capacity.site.offers[0]
        if smallest.asked.cores < pilot.cores:
            # Narrow jobs would leave it half idle, so they get smaller pilots if they can.
            return capacity.admits(pilot.vo, smallest) and capacity.spare(pilot.vo) > 0
    # Otherwise it stays reserved while it is being emptied for a wide job.
    unplaced = draft.job_orders[pilot.vo].unplaced
    wide = (shape for shape in unplaced if pilot.reserved.admits(shape.need))
    return any(pilot.size.holds(shape.need) and draft.suits(shape, pilot) for shape in wide)


def _widest(draft: Draft, load: Load) -> Width:
    """The width to reserve a pilot for, lest the negotiator give wide jobs' room to narrow ones."""
    return max(map(draft.width, load))
