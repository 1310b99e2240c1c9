"""Taking back what was lent. Pilots are cancelled, or retired so that their jobs finish; no job is ever killed."""

import math

from glidepool.factory import tuning
from glidepool.factory.planner import supply
from glidepool.factory.planner.draft import Draft
from glidepool.factory.planner.line import Picker
from glidepool.factory.planner.room import Room
from glidepool.factory.snapshot import Cause, PilotView, Reason
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_QUEUE, State

Victims = dict[str, list[PilotView]]
"""By VO; the one that is cheapest to lose comes last."""


def shares(draft: Draft) -> None:
    for room in draft.rooms.values():
        _enforce_caps(draft, room)
        if len(draft.plan.retire) + len(draft.plan.cancel) >= tuning.RECLAIMED_PER_CYCLE:
            continue
        wanting = draft.wanting(room)
        room.divide(wanting)
        if room.site.max_cores and (wanting or room.beyond_capacity > room.cores):
            _Reclaimer(draft, room).run(list(wanting))


def _enforce_caps(draft: Draft, room: Room) -> None:
    """They may have been lowered."""
    victims = {vo: _victims(draft, room, vo) for vo in room.site.vos if room.held.total() > room.site.max_cores}
    while room.held.total() > room.site.max_cores and any(victims.values()):
        vo = max((vo for vo in victims if victims[vo]), key=lambda vo: room.held[vo] / room.site.vos[vo].share)
        draft.dismiss(victims[vo].pop(), "its site is over its cap")
    for vo in [vo for vo, cores in room.held.items() if cores and vo in room.site.vos]:
        most = draft.snapshot.vos[vo].max_cores
        if room.held[vo] > room.site.vos[vo].cap or (most is not None and draft.held[vo] > most):
            for pilot in reversed(_victims(draft, room, vo)):
                if room.held[vo] > room.site.vos[vo].cap or (most is not None and draft.held[vo] > most):
                    draft.dismiss(pilot, "its VO is over its cap")


def _victims(draft: Draft, room: Room, vo: str) -> list[PilotView]:
    plan = draft.plan
    pilots = (p for p in draft.everyone[room.site.name, vo] if p.state in IN_QUEUE or p.state is State.RUNNING)
    return sorted(
        (p for p in pilots if not (p.kept or p.tag in plan.cancel or p.tag in plan.retire)),
        key=lambda p: (p.jobs > 0 or p.tag in plan.wanted, p.state is State.RUNNING, p.jobs, p.time_left, p.age),
        reverse=True,
    )


class _Reclaimer:
    def __init__(self, draft: Draft, room: Room) -> None:
        self.draft, self.room = draft, room
        self.victims: Victims = {}
        self.held_before = room.held
        self.unused = [
            pilot
            for pilot in draft.pilots_at[room.site.name]
            if pilot.state in IN_QUEUE or (pilot.state is State.RUNNING and not pilot.jobs)
            if not (pilot.kept or pilot.tag in draft.plan.wanted or pilot.tag in draft.plan.cancel)
        ]
        # With accounts of their own, VOs that have to queue are the site's to choose between.
        self.may_retire = not (room.own_accounts and room.queued)

    def run(self, takers: list[str]) -> None:
        room = self.room
        self._shrink_to_capacity()
        pickers = {vo: self.draft.picker(vo, room) for vo in takers}
        smallest = room.site.offers[0].asked.cores
        while pickers:
            vo = min(pickers, key=lambda vo: room.turn(vo, smallest))
            if not self._serve(vo, pickers[vo]):
                del pickers[vo]

    def _serve(self, vo: str, picker: Picker) -> bool:
        """Make room for one more pilot of this VO."""
        draft, room = self.draft, self.room
        allowed = [o for o in room.site.offers if room.admits(vo, o) and o.asked.cores <= draft.allowance(vo)]
        while allowed and (shape := picker.first()):
            offer = next((offer for offer in allowed if draft.fits(shape, offer)), None)
            if offer and self._lacks(offer.asked.cores, freeing=False) and self._clear(shape, offer.asked.cores):
                _, load = supply.choose(draft, vo, room, picker, [offer])
                text = f"pilots at {room.site.name} are finishing their jobs to make room for it"
                draft.place(load, Reason(Cause.MAKING_ROOM, text))
                room.add(vo, offer.asked.cores)
                draft.held[vo] += offer.asked.cores
                return True
            if offer is allowed[0] and not any(draft.starved.values()):
                break  # no other job can do with less
            picker.skip(shape)
        return False

    def _lacks(self, cores: int, freeing: bool = True) -> bool:
        room = self.room
        free = room.cores - room.beyond_capacity + room.freeing * freeing
        # A full queue that moves has places for everybody in turn.
        return free < cores or room.pilots + room.freeing_pilots * freeing < 1 or (room.is_stalled and room.places < 1)

    def _clear(self, shape: Shape, cores: int) -> bool:
        """Dismiss pilots until one of this size will fit, if there are enough that may be."""
        draft, room = self.draft, self.room
        key = shape.vo, draft.width(shape)
        chosen: list[tuple[PilotView, str]] = []
        self.held_before = room.held.copy()
        while self._lacks(cores):
            if not (victim := self._victim(shape.vo, cores, draft.starved[key] > 0)):
                for pilot, _ in reversed(chosen):
                    draft.recall(pilot)
                return False
            chosen.append(victim)
            draft.dismiss(*victim)
        draft.starved[key] -= min(cores, draft.starved[key])
        return bool(room.freeing or chosen)

    def _victim(self, taker: str, cores: int, starved: bool) -> tuple[PilotView, str] | None:
        room = self.room
        while self.unused:
            if not self._is_dismissed(unused := self.unused.pop()):
                return unused, "it is unused, and jobs that cannot use it wait for its cores"
        for vo in sorted(room.due, key=lambda vo: room.turn(vo, cores), reverse=True):
            if vo != taker and (pilot := self._cheapest(vo)) and self._is_fair(taker, cores, pilot):
                return pilot, f"its cores were lent, and {taker} needs them"
        if starved:
            narrow = (p for p in reversed(self._candidates(taker)) if p.cores < cores and not self._is_dismissed(p))
            if pilot := next(narrow, None):
                return pilot, "wide jobs of its VO wait for a larger pilot"
        return None

    def _is_fair(self, taker: str, cores: int, pilot: PilotView) -> bool:
        room, giver = self.room, pilot.vo
        ours, theirs = room.site.vos[taker], room.site.vos[giver]
        if room.own_accounts and room.is_stalled:
            return pilot.state in IN_QUEUE and room.queued_cores[taker] < room.queued_cores[giver] - pilot.cores
        if (pilot.state is State.RUNNING and not self.may_retire) or room.held[giver] - pilot.cores < theirs.floor:
            return False
        short, over = (room.due[taker] - room.held[taker]) / cores, (room.held[giver] - room.due[giver]) / pilot.cores
        # Several small pilots may have to go for one large one.
        if min(short, (self.held_before[giver] - room.due[giver]) / pilot.cores) <= tuning.SHARE_NOISE:
            return False
        is_plain = min(short, over) >= tuning.WHOLE_PILOT or (short >= 1 + tuning.WHOLE_PILOT and over > 0)
        if is_plain or room.held[taker] < ours.floor:
            return True
        # Parts of pilots: they take turns, none of which is over before it has paid for starting a pilot.
        lead = theirs.usage / theirs.share / (ours.usage / ours.share) if ours.usage else math.inf
        had_turn = pilot.age >= max(tuning.SHORTEST_TURN, tuning.DELAYS_PER_TURN * theirs.outlook.delay)
        return theirs.usage > 0 and (lead == math.inf or (lead > tuning.LEAD and had_turn))

    def _shrink_to_capacity(self) -> None:
        """Under one account the site takes pilots as they come, so no VO may have more there than its part."""
        room = self.room
        while (
            room.queued
            and room.beyond_capacity
            and room.cores + room.freeing < room.beyond_capacity
            and room.queued_cores.total()
        ):
            giver = max(room.due, key=lambda vo: room.held[vo] - room.due[vo])
            pilot = self._cheapest(giver)
            if not pilot or (pilot.state in IN_QUEUE and pilot.cores == room.queued_cores.total() and not room.freeing):
                return  # the last one stays, in case the site has grown
            if pilot.state is State.RUNNING and room.held[giver] - room.due[giver] < tuning.WHOLE_PILOT * pilot.cores:
                pilot = self._cheapest(max(room.queued_cores, key=lambda vo: room.queued_cores[vo]))
                if not pilot or pilot.cores == room.queued_cores.total():
                    return
            self.draft.dismiss(pilot, "the site starts no more pilots, and its VO has more than its share")

    def _candidates(self, vo: str) -> list[PilotView]:
        if vo not in self.victims:
            self.victims[vo] = _victims(self.draft, self.room, vo)
        return self.victims[vo]

    def _cheapest(self, vo: str) -> PilotView | None:
        return next((pilot for pilot in reversed(self._candidates(vo)) if not self._is_dismissed(pilot)), None)

    def _is_dismissed(self, pilot: PilotView) -> bool:
        return pilot.tag in self.draft.plan.cancel or pilot.tag in self.draft.plan.retire
