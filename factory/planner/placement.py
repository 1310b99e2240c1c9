"""Finding each waiting job the place where it will start soonest: on a pilot that is there, queued or new."""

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
from glidepool.factory.planner.job_order import Load, Picker
from glidepool.factory.planner.site_capacity import GOING, Room
from glidepool.factory.planner.snapshot import Offer, PilotView
from glidepool.pool import units
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import State
from glidepool.pool.resources import ANY_WIDTH, Width


def use_started_pilots(draft: Draft) -> None:
    """The fullest first, as the negotiator fills them."""
    started = (
        p for p in draft.snapshot.pilots if p.state is State.RUNNING or p.state is State.STARTING
    )
    for pilot in sorted(
        started, key=lambda pilot: (pilot.state is State.STARTING, pilot.free.cores)
    ):
        if (line := draft.lines.get(pilot.vo)) and line.left and pilot.free.holds(line.least):
            running = pilot.state is State.RUNNING
            text = f"a pilot at {pilot.site} {'has room' if running else 'is checking its node'}"
            reason = Reason(Cause.MATCHING if running else Cause.COMING, text)
            _fill(draft, pilot, Picker(line, partial(draft.suits, pilot=pilot)), reason)


def use_queues(draft: Draft) -> None:
    """Each VO works through its sites, quickest first. Where several want the same one, the shares give the order."""
    queued: dict[str, dict[str, list[PilotView]]] = defaultdict(lambda: defaultdict(list))
    for name, room in draft.rooms.items():
        for pilot in room.queued:
            queued[pilot.vo][name].append(pilot)
        if len(draft.lines) > 1 and room.is_open():
            room.division = Division(room, draft.wanting(room))
    at_once = Rank(Tier.PROMISED, -math.inf)
    turns = [
        (at_once, vo, _Supplier(draft, vo, queued[vo]).run())
        for vo, line in draft.lines.items()
        if line.left
    ]
    heapq.heapify(turns)
    while turns:
        _, vo, supplier = heapq.heappop(turns)
        if turn := next(supplier, None):
            heapq.heappush(turns, (turn, vo, supplier))


def choose(
    draft: Draft, vo: str, room: Room, picker: Picker, offers: list[Offer], node: str = ""
) -> tuple[Offer, Load]:
    """The smallest pilot, which wastes least, unless the site would then run out of pilots before it does of cores."""
    wanted = min(room.cores, draft.lines[vo].cores_left)
    enough = max(
        room.cores / max(1, room.pilots),
        wanted / max(1, min(room.places, room.sends) * tuning.WAVES),
    )

    def load_of(offer: Offer) -> Load:
        return picker.pack(
            offer.size,
            lambda shape: (
                draft.fits(shape, offer) and (not node or is_near(shape, room.site.name, node))
            ),
        )

    best = offers[0], load_of(offers[0])
    for offer in offers[1:]:
        if best[0].asked.cores >= enough:
            break
        load = load_of(offer)
        # By what the site is expected to grant: half of a large pilot may still be more than a small one.
        if (
            _cores(load) > _cores(best[1])
            and _cores(load) / offer.size.cores >= _cores(best[1]) / best[0].size.cores
        ):
            best = offer, load
    return best


@dataclass
class _Source:
    """Pilots at one site that would start at about the same time."""

    room: Room
    wait: float
    queued: list[PilotView]
    """If there are none, it stands for new ones."""
    within_capacity: bool = False
    picker: Picker | None = None

    def rank(self) -> tuple[int, bool, float]:
        """Waits that are alike count as equal; then a pilot that is queued goes first, and then the emptiest site."""
        wait = self.wait / tuning.HEDGE if self.queued else self.wait
        step = math.ceil(math.log(max(1, wait / tuning.PROMPT), tuning.ALIKE))
        return step, not self.queued, -self.room.cores / (self.room.site.max_cores or 1)

    @cached_property
    def reason(self) -> Reason:
        when = f"in about {units.duration(self.wait)}"
        if not self.within_capacity:
            when = "when others end, since that site starts no more"
        return Reason(
            Cause.COMING,
            f"pilots are on their way to {self.room.site.name}, and should start {when}",
        )


class _Supplier:
    def __init__(self, draft: Draft, vo: str, queued: dict[str, list[PilotView]]) -> None:
        self.draft, self.vo, self.line = draft, vo, draft.lines[vo]
        self._on_nodes: dict[str, Counter[str]] = {}
        self.sources = [
            source for room in draft.rooms_of[vo] for source in self._sources(room, queued)
        ]

    def run(self) -> Iterator[Rank]:
        """Yields the VO's claim before each new pilot."""
        unstarted = Counter(self.line.left)
        heap = [(source.rank(), number, source) for number, source in enumerate(self.sources)]
        heapq.heapify(heap)
        sent = 0
        while heap and self.line.left:
            _, number, source = heapq.heappop(heap)
            if source.queued:
                self._use_queued(source)
            elif source.room.is_open():
                yield source.room.division.claim(self.vo)
                if self._send(source):
                    heapq.heappush(heap, (source.rank(), number, source))
                    sent += 1
                    if sent == tuning.EXPLORE_AFTER:
                        self._explore()
        self._keep_hedges(
            unstarted, [pilot for *_, source in sorted(heap) for pilot in source.queued]
        )

    def _sources(self, room: Room, queued: dict[str, list[PilotView]]) -> Iterator[_Source]:
        outlook, pilots = room.site.vos[self.vo].outlook, queued.get(room.site.name, [])
        timely = len(pilots)
        spare = room.spare(self.vo)
        while spare < 0 and timely:
            timely -= 1
            spare += pilots[timely].cores
        if timely:
            yield _Source(room, outlook.delay, pilots[:timely], within_capacity=True)
        if pilots[timely:]:
            yield _Source(room, outlook.stall, pilots[timely:])
        if room.is_open() and not room.site.vos[self.vo].closed:
            yield _Source(room, outlook.delay, [], within_capacity=True)
            if outlook.capacity < math.inf:
                yield _Source(room, outlook.stall, [])

    def _use_queued(self, source: _Source) -> None:
        pickers: dict[object, Picker] = {}
        reason = source.reason
        for pilot in source.queued:
            if not self.line.left:
                break
            if (kind := (pilot.size, pilot.time_left, pilot.node)) not in pickers:
                pickers[kind] = Picker(self.line, partial(self.draft.suits, pilot=pilot))
            _fill(self.draft, pilot, pickers[kind], reason)

    def _send(self, source: _Source) -> bool:
        draft, room, vo = self.draft, source.room, self.vo
        picker = source.picker = source.picker or draft.picker(vo, room)
        most = min(
            draft.allowance(vo),
            room.unpromised(vo),
            room.spare(vo) if source.within_capacity else math.inf,
        )
        allowed = [
            offer
            for offer in room.site.offers
            if offer.asked.cores <= most and room.admits(vo, offer)
        ]
        while allowed and room.is_open() and (shape := picker.first()):
            fitting = room.division.sizes(
                vo, [offer for offer in allowed if draft.fits(shape, offer)]
            )
            if offers := [offer for offer in fitting if offer.asked.cores <= room.free()]:
                node = (
                    self._node(room, shape, offers[0])
                    if shape.near and room.site.chooses_nodes
                    else ""
                )
                offer, load = choose(draft, vo, room, picker, offers, node)
                jobs = draft.place(load, source.reason)
                draft.send(
                    room,
                    vo,
                    offer.asked,
                    f"for {units.count(jobs, 'waiting job')}",
                    _width(draft, load),
                    node,
                )
                return True
            # Or smaller pilots would take the cores one by one, as they come free.
            room.saved = bool(fitting) and fitting[0].asked.cores <= room.free() + room.freeing
            picker.skip(shape)
        return False

    def _node(self, room: Room, first: Shape, offer: Offer) -> str:
        """Of the nodes whose data jobs wait for, the one with fewest pilots; nothing if the first job needs none."""
        draft, site = self.draft, room.site.name
        if not nodes_near(first, site):
            return ""
        if site not in self._on_nodes:
            self._on_nodes[site] = Counter(
                p.node for p in draft.everyone[site, self.vo] if p.state not in GOING
            )
        fitting = (
            shape
            for shape in self.line.left
            if shape.near and draft.fits(shape, offer) and not draft.snapshot.shuns(shape, site, "")
        )
        wanted = {
            n
            for shape in fitting
            for n in nodes_near(shape, site) or ()
            if not draft.snapshot.shuns(shape, site, n)
        }
        node = min(sorted(wanted), key=lambda node: self._on_nodes[site][node])
        self._on_nodes[site][node] += 1
        return node

    def _explore(self) -> None:
        """In a burst, one pilot goes to each site that has not been tried for long."""
        for source in self.sources:
            room = source.room
            if (
                room.site.vos[self.vo].outlook.stale
                and not room.queued_cores[self.vo]
                and self.line.left
            ):
                self._send(source)

    def _keep_hedges(self, unstarted: Counter[Shape], late: list[PilotView]) -> None:
        """A pilot in a slow queue keeps its place until the jobs that it was for have started elsewhere."""
        for pilot in late:
            if not unstarted:
                break
            for shape, count in unstarted.items():
                if (jobs := pilot.free.holds(shape.need)) and self.draft.suits(shape, pilot):
                    self.draft.plan.wanted.add(pilot.tag)
                    unstarted[shape] = count - jobs
                    if count <= jobs:
                        del unstarted[shape]
                    break


def _fill(draft: Draft, pilot: PilotView, picker: Picker, reason: Reason) -> None:
    reserved = pilot.reserved
    load = picker.pack(pilot.free, lambda shape: reserved.admits(shape.need))
    if not load and reserved != ANY_WIDTH and not _stays_reserved(draft, pilot):
        load = picker.pack(pilot.free)
    if load:
        draft.place(load, reason)
        draft.plan.wanted.add(pilot.tag)
        draft.reserve(pilot, _width(draft, load))
    if load and reserved != ANY_WIDTH:  # once those have started, any job may have what they leave
        left = pilot.free
        for shape, count in load.items():
            left = left.less(shape.need, count)
        draft.place(picker.pack(left), reason)


def _stays_reserved(draft: Draft, pilot: PilotView) -> bool:
    """While it is emptied for a wide job; or if narrow ones can have smaller pilots, and so not leave it half idle."""
    room = draft.rooms.get(pilot.site)
    if room and room.is_open() and room.site.offers[0].asked.cores < pilot.cores and not pilot.jobs:
        return room.admits(pilot.vo, room.site.offers[0]) and room.spare(pilot.vo) > 0
    wide = (shape for shape in draft.lines[pilot.vo].left if pilot.reserved.admits(shape.need))
    return any(pilot.size.holds(shape.need) and draft.suits(shape, pilot) for shape in wide)


def _width(draft: Draft, load: Load) -> Width:
    """The widest jobs must get in first. Otherwise the negotiator might give their room to the others."""
    return max(map(draft.width, load))


def _cores(load: Load) -> int:
    return sum(shape.need.cores * count for shape, count in load.items())
