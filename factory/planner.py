"""The planner: from a snapshot to the pilots to send, cancel and retire. No clock and no I/O.

Each waiting job is counted once: against a running pilot with room, else a pilot on its way, else a new one.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from glidepool.factory import reasons
from glidepool.factory.snapshot import Cause, Offer, PilotView, Plan, Reason, Send, SiteView, Snapshot
from glidepool.pool import units
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_QUEUE, State
from glidepool.pool.resources import Resources

ON_THE_WAY = IN_QUEUE | {State.STARTING}


def plan(snapshot: Snapshot) -> Plan:
    if snapshot.waiting is None:
        return Plan(wanted={pilot.tag for pilot in snapshot.pilots})
    draft = _Draft(snapshot)
    draft.use_existing_pilots()
    draft.send_new_pilots()
    draft.explain_the_rest()
    draft.drop_surplus()
    return draft.plan


@dataclass(slots=True)
class _Room:
    """What a site may still be asked for."""

    site: SiteView
    cores: int
    pilots: int
    tried: set[str] = field(default_factory=set)

    def allows(self, offer: Offer, vo: str) -> bool:
        access = self.site.vos[vo]
        is_open = not access.closed and not (access.on_trial and vo in self.tried)
        return is_open and self.pilots > 0 and offer.asked.cores <= self.cores


class _Draft:
    def __init__(self, snapshot: Snapshot) -> None:
        assert snapshot.waiting is not None
        self.snapshot = snapshot
        self.plan = Plan()
        # Large jobs first: small ones fill the gaps that they leave.
        by_size = sorted(snapshot.waiting.items(), key=lambda item: item[0].need, reverse=True)
        self.left: dict[str, dict[Shape, int]] = defaultdict(dict)
        for shape, count in by_size:
            self.left[shape.vo][shape] = count
        self.rooms = {site.name: _Room(site, site.max_cores, site.max_new) for site in snapshot.sites}
        self.held: Counter[str] = Counter()
        for pilot in snapshot.pilots:
            self.held[pilot.vo] += pilot.cores
            if pilot.site in self.rooms:
                self.rooms[pilot.site].cores -= pilot.cores
        self.short_of_room: set[str] = set()

    def use_existing_pilots(self) -> None:
        pilots = self.snapshot.pilots
        # The fullest first, as the negotiator fills them; then the oldest, which will start first.
        running = sorted((p for p in pilots if p.state is State.RUNNING), key=lambda p: p.free.cores)
        for pilot in running + [p for p in pilots if p.state in ON_THE_WAY]:
            shapes = [shape for shape in self.left[pilot.vo] if pilot.free.cores and self._suits(shape, pilot)]
            cause = Cause.MATCHING if pilot.state is State.RUNNING else Cause.COMING
            if self._place(self._pack(shapes, pilot.free), cause, pilot.site):
                self.plan.wanted.add(pilot.tag)

    def send_new_pilots(self) -> None:
        """One pilot at a time, each to the VO that holds least of its share."""
        shares = self.snapshot.shares
        hopeful = {vo: list(shapes) for vo, shapes in self.left.items() if shapes and vo in shares}
        while hopeful:
            vo = min(hopeful, key=lambda vo: self.held[vo] / shares[vo])
            shape = hopeful[vo][0]
            if shape not in self.left[vo] or not self._send_for(shape):
                del hopeful[vo][0]
                if not hopeful[vo]:
                    del hopeful[vo]

    def explain_the_rest(self) -> None:
        for shape in [shape for shapes in self.left.values() for shape in shapes]:
            sites = [site for site in self.snapshot.sites if shape.vo in site.vos]
            fitting = [site for site in sites if any(self._fits(shape, offer) for offer in site.offers)]
            shunned = {site.name: why for site in fitting if (why := self._shunned(shape, site))}
            if shunned and len(shunned) == len(fitting):
                self.plan.reasons.setdefault(
                    shape, max(shunned.values(), key=lambda why: why.cause is Cause.NOWHERE_ELSE)
                )
            sites, fitting = ([site for site in some if site.name not in shunned] for some in (sites, fitting))
            self.short_of_room |= {
                site.name
                for site in fitting
                if not site.vos[shape.vo].closed
                and all(
                    offer.asked.cores > self.rooms[site.name].cores for offer in site.offers if self._fits(shape, offer)
                )
            }
            scouted = [site.name for site in sites if site not in fitting and self._scout(shape, site)]
            if shape not in self.plan.reasons:
                self.plan.reasons[shape] = reasons.unplaced(shape, sites, fitting, scouted)

    def drop_surplus(self) -> None:
        for pilot in self.snapshot.pilots:
            if pilot.tag in self.plan.wanted or pilot.kept:
                continue
            in_the_way = pilot.site in self.short_of_room
            # A place in a slow queue is worth keeping through a short lull.
            linger = self.rooms[pilot.site].site.linger if pilot.site in self.rooms else 0
            if pilot.state in IN_QUEUE and (in_the_way or pilot.unwanted_for >= min(linger, pilot.age / 10)):
                self.plan.cancel[pilot.tag] = "no waiting job can use it"
            elif pilot.state is State.RUNNING and not pilot.jobs and in_the_way:
                self.plan.retire[pilot.tag] = "it is idle, and jobs that cannot use it wait for its cores"

    def _send_for(self, shape: Shape) -> bool:
        choices = [
            (room, offers)
            for room in self.rooms.values()
            if shape.vo in room.site.vos
            and not self._shunned(shape, room.site)
            and (offers := [o for o in room.site.offers if room.allows(o, shape.vo) and self._fits(shape, o)])
        ]
        if not choices:
            return False
        room, offers = max(choices, key=lambda choice: choice[0].cores / choice[0].site.max_cores)
        welcome = [s for s in self.left[shape.vo] if s != shape and not self._shunned(s, room.site)]
        loads = {
            offer: self._pack([shape, *(s for s in welcome if self._fits(s, offer))], offer.size) for offer in offers
        }
        # The size that waiting jobs fill best, and of those the largest.
        offer = max(offers, key=lambda o: (_cores(loads[o]) / o.asked.cores, o.asked.cores))
        jobs = self._place(loads[offer], Cause.COMING, room.site.name)
        self._send(room, shape.vo, offer, f"for {units.count(jobs, 'waiting job')}")
        return True

    def _scout(self, shape: Shape, site: SiteView) -> bool:
        """See that one pilot goes to find out whether the site's nodes meet the requirements."""
        offers = [offer for offer in site.offers if reasons.large_enough(shape, offer)]
        if not (site.unexplored and offers and self.snapshot.asks_about_node(shape)):
            return False
        coming = (p for p in self.snapshot.pilots if p.site == site.name and p.state in ON_THE_WAY | {State.RUNNING})
        if scout := next(coming, None):
            self.plan.wanted.add(scout.tag)
        elif all(send.site != site.name for send in self.plan.send):
            room, offer = self.rooms[site.name], min(offers, key=lambda offer: offer.asked)
            if room.allows(offer, shape.vo):
                self._send(room, shape.vo, offer, "to find out what the site's nodes offer")
        return True

    def _send(self, room: _Room, vo: str, offer: Offer, reason: str) -> None:
        self.plan.send.append(Send(room.site.name, vo, offer.asked, reason))
        room.cores -= offer.asked.cores
        room.pilots -= 1
        room.tried.add(vo)
        self.held[vo] += offer.asked.cores

    def _fits(self, shape: Shape, offer: Offer) -> bool:
        in_time = reasons.large_enough(shape, offer) and (shape.runtime or 0) <= offer.lifetime_now
        return in_time and any(self.snapshot.accepts(shape, host) for host in offer.hosts)

    def _shunned(self, shape: Shape, site: SiteView) -> Reason | None:
        """Why jobs may not run at a site: at all, or on those of its nodes that meet their requirements."""
        snapshot = self.snapshot
        if (why := snapshot.shuns(shape, site.name, "")) or not snapshot.asks_about_node(shape):
            return why
        nodes = {host.node for offer in site.offers for host in offer.hosts if snapshot.accepts(shape, host)}
        whys = [snapshot.shuns(shape, site.name, node) for node in nodes]
        return whys[0] if whys and all(whys) else None

    def _suits(self, shape: Shape, pilot: PilotView) -> bool:
        return (
            pilot.free.holds(shape.need) > 0
            and pilot.only_for in ("", shape.user)
            and not self.snapshot.shuns(shape, pilot.site, pilot.node)
            and (shape.runtime or pilot.default_runtime) <= pilot.time_left
            and any(self.snapshot.accepts(shape, host) for host in pilot.hosts)
        )

    def _pack(self, shapes: list[Shape], free: Resources) -> dict[Shape, int]:
        load = {}
        for shape in shapes:
            if count := min(self.left[shape.vo][shape], free.holds(shape.need)):
                load[shape] = count
                free = free.less(shape.need, count)
        return load

    def _place(self, load: dict[Shape, int], cause: Cause, site: str) -> int:
        for shape, count in load.items():
            self.left[shape.vo][shape] -= count
            if not self.left[shape.vo][shape]:
                del self.left[shape.vo][shape]
            text = f"a pilot at {site} has room" if cause is Cause.MATCHING else f"pilots are on their way to {site}"
            self.plan.reasons.setdefault(shape, Reason(cause, text))
        return sum(load.values())


def _cores(load: dict[Shape, int]) -> int:
    return sum(shape.need.cores * count for shape, count in load.items())
