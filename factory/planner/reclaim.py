"""Taking back what was lent. Pilots are cancelled, or retired so that their jobs finish; no job is ever killed."""

from collections import defaultdict

from glidepool.factory import tuning
from glidepool.factory.causes import Cause, Reason
from glidepool.factory.planner import placement
from glidepool.factory.planner.division import Division
from glidepool.factory.planner.draft import Draft
from glidepool.factory.planner.job_order import Picker
from glidepool.factory.planner.site_capacity import Room
from glidepool.factory.planner.snapshot import Offer, PilotView
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_QUEUE, State

Promises = dict[str, list[int]]
"""By VO, the cores of each pilot that room is being made for."""
Victims = dict[str, list[PilotView]]
"""By VO; the one that is cheapest to lose comes last."""


def shares(draft: Draft) -> None:
    for room in draft.rooms.values():
        _enforce_caps(draft, room)
        wants, unused = draft.wanting(room), _unused(draft, room)
        room.division = Division(room, wants, unused)
        made: Promises = {}
        may_dismiss = len(draft.plan.retire) + len(draft.plan.cancel) < tuning.RECLAIMED_PER_CYCLE
        if (
            may_dismiss
            and room.site.max_cores
            and (wants or room.division.beyond_capacity > room.cores)
        ):
            made = _Reclaimer(draft, room, unused).run(list(wants))
        # An earlier promise holds until the pilot is sent, which the site's limits may put off.
        if promised := {
            vo: sizes for vo in wants if (sizes := made.get(vo, []) + room.promised.get(vo, []))
        }:
            draft.plan.promised[room.site.name] = promised
        if room.division.due:
            draft.plan.site_dues[room.site.name] = room.division.due


def _unused(draft: Draft, room: Room) -> list[PilotView]:
    plan = draft.plan
    return [
        pilot
        for pilot in draft.pilots_at[room.site.name]
        if pilot.state in IN_QUEUE or (pilot.state is State.RUNNING and not pilot.jobs)
        if not (
            pilot.kept
            or pilot.tag in plan.wanted
            or pilot.tag in plan.cancel
            or pilot.tag in plan.retire
        )
    ]


def _enforce_caps(draft: Draft, room: Room) -> None:
    """Dismiss pilots above a cap that the operator has lowered."""
    victims = {
        vo: _victims(draft, room, vo)
        for vo in room.site.vos
        if room.held.total() > room.site.max_cores
    }
    while room.held.total() > room.site.max_cores and any(victims.values()):
        vo = max(
            (vo for vo in victims if victims[vo]),
            key=lambda vo: room.held[vo] / room.site.vos[vo].share,
        )
        draft.dismiss(victims[vo].pop(), "its site is over its cap")
    for vo in [vo for vo, cores in room.held.items() if cores and vo in room.site.vos]:
        most = draft.snapshot.vos[vo].max_cores
        if room.held[vo] > room.site.vos[vo].cap or (most is not None and draft.held[vo] > most):
            for pilot in reversed(_victims(draft, room, vo)):
                if room.held[vo] > room.site.vos[vo].cap or (
                    most is not None and draft.held[vo] > most
                ):
                    draft.dismiss(pilot, "its VO is over its cap")


def _victims(draft: Draft, room: Room, vo: str) -> list[PilotView]:
    plan = draft.plan
    pilots = (
        p
        for p in draft.everyone[room.site.name, vo]
        if p.state in IN_QUEUE or p.state is State.RUNNING
    )
    return sorted(
        (p for p in pilots if not (p.kept or p.tag in plan.cancel or p.tag in plan.retire)),
        key=lambda p: (
            p.jobs > 0 or p.tag in plan.wanted,
            p.state is State.RUNNING,
            p.jobs,
            p.time_left,
            p.age,
        ),
        reverse=True,
    )


class _Reclaimer:
    """Makes room at one site for the VOs that have the better claims."""

    def __init__(self, draft: Draft, room: Room, unused: list[PilotView]) -> None:
        self.draft, self.room, self.division = draft, room, room.division
        self.unused = unused
        self.saving: set[str] = set()
        """VOs whose first job needs more than the unused pilots have. Their narrower jobs must not take those."""
        self.victims: Victims = {}
        self.promises: Promises = defaultdict(list)
        self.stalled: dict[str, list[PilotView]] = {}
        """By VO, pilots in a queue that holds more than the site will start. Each has to win its place."""

    def run(self, takers: list[str]) -> Promises:
        draft, room = self.draft, self.room
        if room.cores + room.freeing < self.division.beyond_capacity:
            if room.tried:
                return self.promises  # what has just been sent can be judged only in the next cycle
            self._cancel_the_queue()
        pickers = {vo: draft.picker(vo, room) for vo in takers}
        losers = []
        while pickers or self.stalled:
            vo = min([*self.stalled, *pickers], key=self.division.claim)
            if vo in self.stalled:
                losers += self._keep_queued(vo)
            elif not self._serve(vo, pickers[vo]):
                del pickers[vo]
        is_settled = not room.queued_cores.total() and room.freeing_pilots == len(self._cancelled())
        if is_settled and (
            small := [pilot for pilot in losers if pilot.cores <= self.division.smallest]
        ):
            draft.recall(small[0])  # in case the site has grown
        return self.promises

    def _cancel_the_queue(self) -> None:
        """Under one account the site starts pilots as they come, so only those may wait that are to go next."""
        for pilot in self.room.queued:
            if not (pilot.kept or self._is_dismissed(pilot)):
                self.draft.dismiss(
                    pilot, "the site starts no more pilots, and its VO has its share"
                )
                if pilot.tag in self.draft.plan.wanted and pilot.vo in self.division.due:
                    self.stalled.setdefault(pilot.vo, []).append(pilot)

    def _keep_queued(self, vo: str) -> list[PilotView]:
        """Make room for the VO's oldest pilot in the queue. Returns that pilot if there is none to be had."""
        pilot, *later = self.stalled.pop(vo)
        if not self._clear(vo, pilot.cores):
            return [pilot]
        self.draft.recall(pilot)
        if later:
            self.stalled[vo] = later
        return []

    def _serve(self, vo: str, picker: Picker) -> bool:
        """Make room for one more pilot of this VO."""
        draft, room = self.draft, self.room
        allowed = [
            o
            for o in room.site.offers
            if room.admits(vo, o) and o.asked.cores <= draft.allowance(vo)
        ]
        while allowed and (shape := picker.first()):
            fitting = self.division.sizes(
                vo, [offer for offer in allowed if draft.fits(shape, offer)]
            )
            if fitting and self._lacks(fitting[0].asked.cores, freeing=False):
                if self._make_room(shape, fitting[0], picker):
                    return True
                room.promised.pop(vo, None)
            if fitting and fitting[0] is allowed[0] and not any(draft.starved.values()):
                break  # no other job can do with less
            picker.skip(shape)
        return False

    def _make_room(self, shape: Shape, offer: Offer, picker: Picker) -> bool:
        draft, room, vo, cores = self.draft, self.room, shape.vo, offer.asked.cores
        key = vo, draft.width(shape)
        others = room.held.total() - room.held[vo]
        if not self._clear(vo, cores, is_starved=draft.starved[key] > 0):
            return False
        draft.starved[key] -= min(cores, draft.starved[key])
        if vo in room.promised or room.held.total() - room.held[vo] < others:
            self.promises[vo] += room.redeem(vo, cores) or [cores]
        _, load = placement.choose(draft, vo, room, picker, [offer])
        text = f"pilots at {room.site.name} are finishing their jobs to make room for it"
        draft.place(load, Reason(Cause.MAKING_ROOM, text))
        room.add(vo, cores)
        draft.held[vo] += cores
        return True

    def _lacks(self, cores: int, freeing: bool = True) -> bool:
        room = self.room
        free = room.cores - self.division.beyond_capacity + room.freeing * freeing
        # A full queue that moves has places for everybody in turn.
        is_blocked = self.division.is_stalled and room.places < 1
        return free < cores or room.pilots + room.freeing_pilots * freeing < 1 or is_blocked

    def _clear(self, vo: str, cores: int, is_starved: bool = False) -> bool:
        """Dismiss pilots until one of this size will fit, if there are enough that may be."""
        chosen: list[PilotView] = []
        while self._lacks(cores):
            if not (victim := self._victim(vo, cores, is_starved)):
                for pilot in reversed(chosen):
                    self.draft.recall(pilot)
                self.saving.add(vo)
                return False
            chosen.append(victim[0])
            self.draft.dismiss(*victim)
        return True

    def _victim(self, taker: str, cores: int, is_starved: bool) -> tuple[PilotView, str] | None:
        for pilot in reversed(self.unused):
            if taker not in self.saving and not self._is_dismissed(pilot):
                return pilot, "it is unused, and jobs that cannot use it wait for its cores"
        # A VO whose next pilot is on its way gives that one back first, once it can be cancelled.
        expecting = self.room.tried | self.room.promised.keys()
        givers = sorted(self.division.due.keys() - expecting - {taker})
        for pilot in sorted(
            filter(None, map(self._cheapest, givers)), key=self.division.hold, reverse=True
        ):
            if self.division.may_take(taker, cores, pilot):
                return pilot, f"its cores were lent, and {taker} needs them"
        if is_starved:
            for pilot in reversed(self._candidates(taker)):
                if pilot.cores < cores and not self._is_dismissed(pilot):
                    return pilot, "wide jobs of its VO wait for a larger pilot"
        return None

    def _cancelled(self) -> list[PilotView]:
        return [pilot for pilot in self.room.queued if pilot.tag in self.draft.plan.cancel]

    def _candidates(self, vo: str) -> list[PilotView]:
        if vo not in self.victims:
            self.victims[vo] = _victims(self.draft, self.room, vo)
        return self.victims[vo]

    def _cheapest(self, vo: str) -> PilotView | None:
        return next(
            (pilot for pilot in reversed(self._candidates(vo)) if not self._is_dismissed(pilot)),
            None,
        )

    def _is_dismissed(self, pilot: PilotView) -> bool:
        return pilot.tag in self.draft.plan.cancel or pilot.tag in self.draft.plan.retire
