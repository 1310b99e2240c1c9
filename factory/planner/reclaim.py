"""Taking back cores that were lent, or that are above a cap.

Pilots are cancelled, or retired so that their jobs finish. No job is ever killed.
"""

from collections import defaultdict
from typing import NamedTuple

from glidepool.factory import tuning
from glidepool.factory.causes import Cause, Reason
from glidepool.factory.planner import placement
from glidepool.factory.planner.division import Division
from glidepool.factory.planner.draft import Draft
from glidepool.factory.planner.job_order import JobSelector
from glidepool.factory.planner.site_capacity import SiteCapacity
from glidepool.factory.planner.snapshot import Offer, PilotView
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_QUEUE, State

Promises = dict[str, list[int]]
"""By VO, the cores of each pilot that room is being made for."""


class _Dismissal(NamedTuple):
    """A pilot to dismiss, and the reason to give."""

    pilot: PilotView
    why: str


def enforce_caps_and_shares(draft: Draft) -> None:
    """At each site, dismiss pilots that are above a cap or hold cores due to another VO."""
    plan = draft.plan
    for name, capacity in draft.capacities.items():
        _enforce_site_cap(draft, capacity)
        _enforce_vo_caps(draft, capacity)
        wants = draft.wants(capacity)
        unused = _unused(draft, capacity)
        capacity.division = Division(capacity, wants, unused)

        new_promises: Promises = {}
        may_dismiss = len(plan.retire) + len(plan.cancel) < tuning.RECLAIMED_PER_CYCLE
        is_overfull = capacity.division.beyond_capacity > capacity.more_cores
        if may_dismiss and capacity.site.max_cores and (wants or is_overfull):
            new_promises = _Reclaimer(draft, capacity, unused).run(list(wants))

        # An earlier promise holds until the pilot is sent, which the site's limits may put off.
        promises: Promises = {}
        for vo in wants:
            if sizes := new_promises.get(vo, []) + capacity.promised.get(vo, []):
                promises[vo] = sizes
        if promises:
            plan.promised[name] = promises
        if capacity.division.due:
            plan.site_dues[name] = capacity.division.due


def _unused(draft: Draft, capacity: SiteCapacity) -> list[PilotView]:
    """The site's queued and idle pilots that no job is counted against, and that may go."""
    return [
        pilot
        for pilot in draft.pilots_at[capacity.site.name]
        if pilot.state in IN_QUEUE or (pilot.state is State.RUNNING and not pilot.jobs)
        if not (pilot.kept or pilot.tag in draft.plan.wanted or draft.is_dismissed(pilot))
    ]


def _enforce_site_cap(draft: Draft, capacity: SiteCapacity) -> None:
    """Dismiss pilots above a site's lowered cap, first of the VO that has most for its share."""
    site = capacity.site
    if capacity.held.total() <= site.max_cores:
        return
    candidates = {vo: _dismissable(draft, capacity, vo) for vo in site.vos}
    while capacity.held.total() > site.max_cores and any(candidates.values()):
        givers = (vo for vo in candidates if candidates[vo])
        giver = max(givers, key=lambda vo: capacity.held[vo] / site.vos[vo].share)
        draft.dismiss(candidates[giver].pop(), "its site is over its cap")


def _enforce_vo_caps(draft: Draft, capacity: SiteCapacity) -> None:
    """Dismiss pilots above a VO's lowered cap, for this site or for all together."""

    def is_over_cap(vo: str) -> bool:
        most = draft.snapshot.vos[vo].max_cores
        is_over_in_all = most is not None and draft.held[vo] > most
        return is_over_in_all or capacity.held[vo] > capacity.site.vos[vo].cap

    present = [vo for vo, cores in capacity.held.items() if cores and vo in capacity.site.vos]
    for vo in present:
        if is_over_cap(vo):
            for pilot in reversed(_dismissable(draft, capacity, vo)):
                if is_over_cap(vo):
                    draft.dismiss(pilot, "its VO is over its cap")


def _dismissable(draft: Draft, capacity: SiteCapacity, vo: str) -> list[PilotView]:
    """The VO's pilots at a site that may be dismissed. The cheapest to lose comes last."""
    plan = draft.plan

    def cost_of_losing(pilot: PilotView) -> tuple[bool, bool, int, float, float]:
        is_needed = pilot.jobs > 0 or pilot.tag in plan.wanted
        return is_needed, pilot.state is State.RUNNING, pilot.jobs, pilot.time_left, pilot.age

    pilots = (
        pilot
        for pilot in draft.all_pilots[capacity.site.name, vo]
        if pilot.state in IN_QUEUE or pilot.state is State.RUNNING
        if not (pilot.kept or pilot.tag in plan.cancel or pilot.tag in plan.retire)
    )
    return sorted(pilots, key=cost_of_losing, reverse=True)


class _Reclaimer:
    """Makes room at one site for the VOs that have the better claims."""

    def __init__(self, draft: Draft, capacity: SiteCapacity, unused: list[PilotView]) -> None:
        self.draft = draft
        self.capacity = capacity
        self.division = capacity.division
        self.unused = unused
        self.saving: set[str] = set()
        """VOs whose first job needs more than the unused pilots have.

        Their narrower jobs must not take those pilots' cores.
        """
        self.promises: Promises = defaultdict(list)
        self.stalled: dict[str, list[PilotView]] = {}
        """By VO, wanted pilots in a queue that holds more than the site will start.

        They have been cancelled, and each is recalled only if room can be made for it.
        """
        self._candidates_of: dict[str, list[PilotView]] = {}

    def run(self, takers: list[str]) -> Promises:
        """Make room for one pilot at a time, always for the VO with the best claim."""
        capacity = self.capacity
        if capacity.more_cores + capacity.freeing_cores < self.division.beyond_capacity:
            if capacity.served_vos:
                return self.promises  # What has just been sent can be judged only next cycle.
            self._cancel_the_queue()
        selectors = {vo: self.draft.selector(vo, capacity) for vo in takers}
        losers = []
        while selectors or self.stalled:
            vo = min([*self.stalled, *selectors], key=self.division.claim)
            if vo in self.stalled:
                if loser := self._keep_queued(vo):
                    losers.append(loser)
            elif not self._serve(vo, selectors[vo]):
                del selectors[vo]
        self._keep_one_small_pilot(losers)
        return self.promises

    def _cancel_the_queue(self) -> None:
        """Cancel all queued pilots, so that each has to win its place back.

        Under one account the site starts pilots in the order in which they came, whatever our
        shares say. So only those that should start next may wait in its queue.
        """
        draft = self.draft
        for pilot in self.capacity.queued:
            if not (pilot.kept or draft.is_dismissed(pilot)):
                draft.dismiss(pilot, "the site starts no more pilots, and its VO has its share")
                if pilot.tag in draft.plan.wanted and pilot.vo in self.division.due:
                    self.stalled.setdefault(pilot.vo, []).append(pilot)

    def _keep_queued(self, vo: str) -> PilotView | None:
        """Make room for the VO's oldest stalled pilot, and recall it.

        If no room can be made, that pilot is returned, and the VO's later ones stay cancelled too.
        """
        pilot, *later = self.stalled.pop(vo)
        if not self._clear(vo, pilot.cores):
            return pilot
        self.draft.recall(pilot)
        if later:
            self.stalled[vo] = later
        return None

    def _keep_one_small_pilot(self, losers: list[PilotView]) -> None:
        """If nothing else is queued or draining, leave one pilot to see if the site has grown."""
        capacity = self.capacity
        if capacity.queued_cores.total():
            return
        cancelled = [pilot for pilot in capacity.queued if pilot.tag in self.draft.plan.cancel]
        small = [pilot for pilot in losers if pilot.cores <= self.division.smallest]
        if small and capacity.freeing_pilots == len(cancelled):
            self.draft.recall(small[0])

    def _serve(self, vo: str, selector: JobSelector) -> bool:
        """Make room for one more pilot of this VO. Returns whether that could be done."""
        draft = self.draft
        capacity = self.capacity
        allowed = [
            offer
            for offer in capacity.site.offers
            if capacity.admits(vo, offer) and offer.asked.cores <= draft.allowance(vo)
        ]
        while allowed and (shape := selector.first()):
            fitting = [offer for offer in allowed if draft.fits(shape, offer)]
            if offers := self.division.allowed_offers(vo, fitting):
                smallest = offers[0]
                if self._lacks_room(smallest.asked.cores, count_freeing=False):
                    if self._make_room(shape, smallest, selector):
                        return True
                    capacity.promised.pop(vo, None)
                if smallest is allowed[0] and not any(draft.starved.values()):
                    break  # No other job can do with a smaller pilot.
            selector.skip(shape)
        return False

    def _make_room(self, shape: Shape, offer: Offer, selector: JobSelector) -> bool:
        """Dismiss pilots for this offer, and count jobs against the pilot that will follow."""
        draft = self.draft
        capacity = self.capacity
        vo = shape.vo
        cores = offer.asked.cores
        width = draft.width(shape)
        others_held = capacity.held.total() - capacity.held[vo]
        if not self._clear(vo, cores, is_starved=draft.starved[vo, width] > 0):
            return False
        draft.starved[vo, width] -= min(cores, draft.starved[vo, width])
        # Cores that are taken from other VOs are promised, or those VOs might get them back.
        took_from_others = capacity.held.total() - capacity.held[vo] < others_held
        if vo in capacity.promised or took_from_others:
            self.promises[vo] += capacity.redeem(vo, cores) or [cores]
        _, load = placement.choose_offer(draft, vo, capacity, selector, [offer])
        text = f"pilots at {capacity.site.name} are finishing their jobs to make room for it"
        draft.place(load, Reason(Cause.MAKING_ROOM, text))
        capacity.add_pilot(vo, cores)
        draft.held[vo] += cores
        return True

    def _lacks_room(self, cores: int, *, count_freeing: bool) -> bool:
        """Whether a pilot of this size would not fit: now, or once the dismissed ones have gone."""
        capacity = self.capacity
        free_cores = capacity.more_cores - self.division.beyond_capacity
        more_pilots = capacity.more_pilots
        if count_freeing:
            free_cores += capacity.freeing_cores
            more_pilots += capacity.freeing_pilots
        # A full queue blocks a VO only if it stands still. One that moves takes everybody in turn.
        is_blocked = self.division.is_stalled and capacity.more_queued < 1
        return free_cores < cores or more_pilots < 1 or is_blocked

    def _clear(self, vo: str, cores: int, is_starved: bool = False) -> bool:
        """Dismiss pilots until one of this size will fit. If too few may go, dismiss none."""
        dismissed: list[PilotView] = []
        while self._lacks_room(cores, count_freeing=True):
            dismissal = self._next_dismissal(vo, cores, is_starved)
            if dismissal is None:
                for pilot in reversed(dismissed):
                    self.draft.recall(pilot)
                self.saving.add(vo)
                return False
            dismissed.append(dismissal.pilot)
            self.draft.dismiss(dismissal.pilot, dismissal.why)
        return True

    def _next_dismissal(self, taker: str, cores: int, is_starved: bool) -> _Dismissal | None:
        """The pilot that should go next, so that `taker` can have one of so many cores.

        Unused pilots go first, then those of the VO with the weakest hold. Last, if the taker's
        wide jobs are starved, its own smaller pilots go.
        """
        is_dismissed = self.draft.is_dismissed
        if taker not in self.saving:
            for pilot in reversed(self.unused):
                if not is_dismissed(pilot):
                    why = "it is unused, and jobs that cannot use it wait for its cores"
                    return _Dismissal(pilot, why)

        # A VO whose next pilot is on its way gives that one back first, once it can be cancelled.
        expecting = self.capacity.served_vos | self.capacity.promised.keys()
        givers = sorted(self.division.due.keys() - expecting - {taker})
        cheapest = filter(None, map(self._cheapest, givers))
        for pilot in sorted(cheapest, key=self.division.hold, reverse=True):
            if self.division.may_take(taker, cores, pilot):
                return _Dismissal(pilot, f"its cores were lent, and {taker} needs them")

        if is_starved:
            for pilot in reversed(self._candidates(taker)):
                if pilot.cores < cores and not is_dismissed(pilot):
                    return _Dismissal(pilot, "wide jobs of its VO wait for a larger pilot")
        return None

    def _candidates(self, vo: str) -> list[PilotView]:
        """The VO's dismissable pilots when first asked. Some may have been dismissed since."""
        if vo not in self._candidates_of:
            self._candidates_of[vo] = _dismissable(self.draft, self.capacity, vo)
        return self._candidates_of[vo]

    def _cheapest(self, vo: str) -> PilotView | None:
        for pilot in reversed(self._candidates(vo)):
            if not self.draft.is_dismissed(pilot):
                return pilot
        return None
