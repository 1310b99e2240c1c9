"""A plan in the making: the jobs still without a place, the room still free, and what fits where."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property

from glidepool.factory.causes import Reason
from glidepool.factory.planner.division import Want
from glidepool.factory.planner.job_order import Line, Load, Picker
from glidepool.factory.planner.site_capacity import Room
from glidepool.factory.planner.snapshot import Offer, PilotView, Plan, Send, SiteView, Snapshot
from glidepool.pool.condor.matching import Host
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_QUEUE
from glidepool.pool.places import SiteOrNode
from glidepool.pool.resources import ANY_WIDTH, Resources, Width


class Draft:
    def __init__(self, snapshot: Snapshot) -> None:
        assert snapshot.waiting is not None
        self.snapshot, self.plan = snapshot, Plan()
        self.pilots_at: dict[str, list[PilotView]] = defaultdict(list)
        for pilot in snapshot.pilots:
            self.pilots_at[pilot.site].append(pilot)
        self.rooms = {site.name: Room(site, self.pilots_at[site.name]) for site in snapshot.sites}
        self.rooms_of: dict[str, list[Room]] = defaultdict(list)
        self.held: Counter[str] = Counter()
        """By VO, at all sites."""
        self._going: Counter[str] = Counter()
        started: Counter[str] = Counter()
        for room in self.rooms.values():
            for vo in room.site.vos:
                self.rooms_of[vo].append(room)
                self.held[vo] += room.held[vo]
                self._going[vo] += room.going[vo]
                started[vo] += room.started[vo]
        waiting, running = _by_vo(snapshot.waiting), _by_vo(snapshot.running)
        self.lines: dict[str, Line] = {}
        for name in dict.fromkeys([*waiting, *running]):
            if name in snapshot.vos:
                line = self.lines[name] = Line(
                    snapshot.vos[name], waiting[name], running[name], snapshot
                )
                busy = sum(shape.need.cores * count for shape, count in running[name].items())
                self.plan.due |= line.divide(max(started[name], busy, 1))
        for room in self.rooms.values():
            for vo in list(room.promised):
                if not waiting.get(vo):
                    del room.promised[vo]
        self.starved: Counter[tuple[str, Width]] = Counter()
        """Cores, by VO, that wide jobs should have and that no pilot is large enough to give them."""
        self._per_core: dict[str, int] = {}
        self._widths: dict[Shape, Width] = {}
        self._asks: dict[Shape, bool] = {}

    @cached_property
    def everyone(self) -> dict[tuple[str, str], list[PilotView]]:
        """By site and VO, the full pilots too."""
        found = defaultdict(list)
        for pilot in self.snapshot.all_pilots():
            found[pilot.site, pilot.vo].append(pilot)
        return found

    def width(self, shape: Shape) -> Width:
        """The cores that a job keeps from others, by using them or their memory."""
        if (width := self._widths.get(shape)) is None:
            width = self._widths[shape] = self._width(shape)
        return width

    def _width(self, shape: Shape) -> Width:
        if shape.vo not in self._per_core:
            sizes = (room.site.offers[0].size for room in self.rooms_of[shape.vo])
            self._per_core[shape.vo] = (
                max((size.memory // size.cores for size in sizes), default=0) or 1 << 40
            )
        per_core = self._per_core[shape.vo]
        cores = max(shape.need.cores, math.ceil(shape.need.memory / per_core))
        return Width(cores, (cores - 1) * per_core) if cores > 1 else ANY_WIDTH

    def fits(self, shape: Shape, offer: Offer) -> bool:
        in_time = (shape.runtime or 0) <= min(offer.lifetime, offer.lifetime_now)
        if shape.near and nodes_near(shape, offer.hosts[0].site) == ():
            return False
        return in_time and offer.size.holds(shape.need) > 0 and self._accepts(shape, offer.hosts)

    def suits(self, shape: Shape, pilot: PilotView) -> bool:
        return (
            (shape.runtime or pilot.default_runtime) <= pilot.time_left
            and (not shape.near or is_near(shape, pilot.site, pilot.node))
            and pilot.only_for in ("", shape.user)
            and not self.snapshot.shuns(shape, pilot.site, pilot.node)
            and self._accepts(shape, pilot.hosts)
        )

    def shunned(self, shape: Shape, site: SiteView) -> Reason | None:
        """Why jobs may not run at a site: at all, or on those of its nodes that meet their requirements."""
        snapshot = self.snapshot
        near = nodes_near(shape, site.name) if shape.near else None
        if (why := snapshot.shuns(shape, site.name, "")) or not (
            near or self.asks_about_node(shape)
        ):
            return why
        nodes = near or (
            host.node
            for offer in site.offers
            for host in offer.hosts
            if snapshot.accepts(shape, host)
        )
        for node in nodes:
            if not (why := snapshot.shuns(shape, site.name, node)):
                break
        return why

    def asks_about_node(self, shape: Shape) -> bool:
        if shape not in self._asks:
            self._asks[shape] = self.snapshot.asks_about_node(shape)
        return self._asks[shape]

    def picker(self, vo: str, room: Room) -> Picker:
        """The VO's jobs that a new pilot at this site could run."""
        site = room.site
        return Picker(
            self.lines[vo],
            lambda s: any(self.fits(s, o) for o in site.offers) and not self.shunned(s, site),
        )

    def wanting(self, room: Room) -> dict[str, Want]:
        """The VOs with jobs that have no place and could run at this site, and how many more cores they may have."""
        wants = {}
        for vo, access in room.site.vos.items():
            line = self.lines.get(vo)
            if (
                line
                and line.left
                and not access.closed
                and (shape := self.picker(vo, room).first())
            ):
                size = next(
                    offer.asked.cores for offer in room.site.offers if self.fits(shape, offer)
                )
                allowed = min(
                    access.cap - room.held[vo],
                    self.allowance(vo) + room.going[vo],
                    room.site.max_cores,
                )
                if (pilots := min(math.ceil(line.cores_left / size), int(allowed // size))) > 0:
                    wants[vo] = Want(pilots * size, size)
        return wants

    def allowance(self, vo: str) -> float:
        most = self.snapshot.vos[vo].max_cores
        return math.inf if most is None else max(0, most - self.held[vo] - self._going[vo])

    def place(self, load: Load, reason: Reason) -> int:
        for shape, count in load.items():
            self.lines[shape.vo].take(shape, count)
            self.explain(shape, reason, count)
        return sum(load.values())

    def explain(self, shape: Shape, reason: Reason, count: int) -> None:
        """Of each cause only the first reason is kept: a shape may be spread over hundreds of sites."""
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
        room: Room,
        vo: str,
        asked: Resources,
        why: str,
        reserved: Width = ANY_WIDTH,
        node: str = "",
    ) -> None:
        self.plan.send.append(Send(room.site.name, vo, asked, why, reserved, node))
        room.redeem(vo, asked.cores)
        room.add(vo, asked.cores)
        self.held[vo] += asked.cores

    def dismiss(self, pilot: PilotView, why: str) -> None:
        """Cancel it, or let it finish its jobs. Its room is free only when the site says that it has gone."""
        (self.plan.cancel if pilot.state in IN_QUEUE else self.plan.retire)[pilot.tag] = why
        self._release(pilot, 1)

    def recall(self, pilot: PilotView) -> None:
        del (self.plan.cancel if pilot.state in IN_QUEUE else self.plan.retire)[pilot.tag]
        self._release(pilot, -1)

    def _release(self, pilot: PilotView, times: int) -> None:
        room, cores = self.rooms[pilot.site], pilot.cores * times
        if pilot.state in IN_QUEUE:
            room.queued_cores[pilot.vo] -= cores
            room.places += times
        room.held[pilot.vo] -= cores
        self.held[pilot.vo] -= cores
        room.freeing += cores
        room.freeing_pilots += times

    def _accepts(self, shape: Shape, hosts: tuple[Host, ...]) -> bool:
        accepts = self.snapshot.accepts
        if accepts(shape, hosts[0]):
            return True
        return self.asks_about_node(shape) and any(accepts(shape, host) for host in hosts[1:])


def nodes_near(shape: Shape, site: str) -> tuple[str, ...] | None:
    """The site's nodes that have the jobs' data; None if all have."""
    if not shape.near or SiteOrNode(site) in shape.near:
        return None
    return tuple(place.node for place in shape.near if place.site == site)


def is_near(shape: Shape, site: str, node: str) -> bool:
    """A pilot that has no node yet is hoped to get the right one: its site could not be asked for it."""
    nodes = nodes_near(shape, site)
    return nodes is None or (node in nodes if node else bool(nodes))


def _by_vo(jobs: Mapping[Shape, int]) -> dict[str, Load]:
    found: dict[str, Load] = defaultdict(dict)
    for shape, count in jobs.items():
        found[shape.vo][shape] = count
    return found
