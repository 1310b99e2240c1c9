"""Which VO has the better claim to a pilot at one site.

Each VO is due a number of cores. It has as many whole pilots as fit in that, and gets the rest by
taking turns: the VO that is furthest behind its due goes next. The same ranks hand cores out and
take them back.
"""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from glidepool.factory import tuning
from glidepool.factory.planner import shares
from glidepool.factory.planner.shares import Claim
from glidepool.factory.planner.snapshot import Offer, PilotView
from glidepool.pool.ledger.records import IN_QUEUE

if TYPE_CHECKING:
    from glidepool.factory.planner.site_capacity import SiteCapacity

ROUNDING = 1e-6  # cores


class Want(NamedTuple):
    """What a VO could use at a site, beyond what it has."""

    cores: int
    size: int
    """The cores of the smallest pilot that it would be sent."""


class Tier(IntEnum):
    """How strong a claim to one pilot is; the strongest first."""

    PROMISED = 0
    """Other pilots were dismissed to make room for this one."""
    GUARANTEED = 1
    """The pilot is within the VO's floor, or is the first whole pilot of its due."""
    FIRST_TURN = 2
    """The VO has no core, and has not lately had more than its share."""
    WHOLE = 3
    """All of the pilot is within the VO's due."""
    TURN = 4
    """A part of the pilot is within the VO's due."""
    LOAN = 5
    """None of the pilot is within the VO's due."""


class Rank(NamedTuple):
    """The strength of a claim to one pilot. A lower rank is a better claim."""

    tier: Tier
    order: float
    """Decides within a tier."""


class Division:
    """A site's cores, divided among the VOs that have or want some."""

    def __init__(
        self,
        capacity: "SiteCapacity",
        wants: Mapping[str, Want] | None = None,
        unused: Sequence[PilotView] = (),
    ) -> None:
        """With no `wants`, nothing is divided. `unused` are the site's pilots that no job needs."""
        site = capacity.site
        self._capacity = capacity
        self._wants = wants or {}
        self.smallest = min(
            (want.size for want in self._wants.values()), default=site.offers[0].asked.cores
        )
        """The cores of the smallest pilot that any VO wants."""
        self.due: dict[str, float] = {}
        """The cores that each VO should have. Empty unless several compete."""
        self.beyond_capacity = 0
        """Cores that the settings allow but the site does not give, if shares must do without."""
        self.own_accounts = False
        """Some competing VO has an account of its own at the site."""
        self.is_stalled = False
        """For some competing VO, the site will start no pilot until another ends."""
        self._is_oversubscribed = False
        active = [vo for vo in site.vos if capacity.held[vo] or vo in self._wants]
        if wants is not None and len(active) >= 2:
            self._divide(active, unused)

    def _divide(self, active: list[str], unused: Sequence[PilotView]) -> None:
        """Work out the dues of the competing VOs, and the terms on which they take turns."""
        site = self._capacity.site
        vos = site.vos
        self.own_accounts = any(vos[vo].own_account for vo in active)
        self.is_stalled = any(self._capacity.spare(vo) <= 0 for vo in active)
        if not self.own_accounts:
            # Under one account, all VOs have the same outlook.
            proven = vos[active[0]].outlook.proven_capacity
            self.beyond_capacity = int(max(0, site.max_cores - proven))
        self._total = self._attainable()
        usable = self._usable_cores(active, unused)
        self._is_oversubscribed = sum(usable.values()) > self._total
        self._step = max((want.size for want in self._wants.values()), default=1)
        """The cores that change hands in one turn: those of the widest pilot that is wanted."""
        self._floors = self._floors_in_pilots(active)

        weights = shares.weigh(
            {vo: vos[vo].share for vo in active}, {vo: vos[vo].usage for vo in active}, self._total
        )
        # A VO whose pilots get only a part of the cores that they ask for must ask for more.
        self._weights = {vo: weight / vos[vo].granted for vo, weight in weights.items()}
        claims = {
            vo: Claim(self._weights[vo], usable[vo], max(self._floors[vo], vos[vo].floor))
            for vo in active
        }
        self.due = shares.divide(self._total, claims)

        # A VO that wants less than its share never has to take turns for it.
        total_weight = sum(self._weights.values())
        above_floors = self._total - sum(vos[vo].floor for vo in active)
        self._entitled = {
            vo: max(self.due[vo], above_floors * self._weights[vo] / total_weight) for vo in active
        }

        # If pilots have queued beyond the site's capacity, either of these two estimates of the
        # wait may be too long, but seldom both.
        wait = min(site.wait, max(vos[vo].outlook.delay for vo in active))
        self._changeover = wait + site.drain
        """The seconds for which a core is idle when it passes from one VO to another."""
        self._lead = tuning.lead(len(active), self._changeover)

    def claim(self, vo: str) -> Rank:
        """The VO's claim to one more pilot."""
        capacity = self._capacity
        needed = self._wants[vo].size if vo in self._wants else 1
        cores = self._pilot_size(vo, needed)
        if vo in capacity.promised:
            return Rank(Tier.PROMISED, -cores)
        if vo not in self.due:
            return Rank(Tier.WHOLE, 0)
        if self._site_decides():
            return Rank(Tier.WHOLE, capacity.queued_cores[vo])
        return self._rank(vo, cores, capacity.held[vo])

    def hold(self, pilot: PilotView) -> Rank:
        """The claim that a pilot's VO would have to get it back, if it lost it."""
        if self._site_decides():
            return Rank(Tier.WHOLE, self._capacity.queued_cores[pilot.vo] - pilot.cores)
        return self._rank(pilot.vo, pilot.cores, self._capacity.held[pilot.vo] - pilot.cores)

    def may_take(self, vo: str, cores: int, pilot: PilotView) -> bool:
        """Whether a pilot should be dismissed so that this other VO gets one of so many cores."""
        capacity = self._capacity
        hold = self.hold(pilot)
        if self._site_decides():
            return pilot.state in IN_QUEUE and capacity.queued_cores[vo] < hold.order
        if self.own_accounts and capacity.queued and pilot.state not in IN_QUEUE:
            return False  # It is for the site to choose between VOs that have to queue.
        if capacity.held[pilot.vo] == pilot.cores and not pilot.jobs:
            return False  # This is its VO's only pilot, and its turn has not begun.
        size = self._pilot_size(vo, cores, freed=pilot.cores)
        claim = self._rank(vo, size, capacity.held[vo])
        if hold.tier < Tier.TURN or self.due[vo] - capacity.held[vo] <= ROUNDING:
            return False
        if hold.tier is Tier.LOAN:
            return True
        if claim.tier is Tier.TURN:
            return hold.order - claim.order >= self._lead
        if claim.tier is Tier.FIRST_TURN and capacity.site.vos[vo].usage:
            # The pilot must first have paid for its start. Otherwise a VO that keeps coming back
            # with a short job would have the site do little but change pilots.
            at_stake = min(self._step, 2 * self.due[pilot.vo]) / self._total
            return pilot.age >= 2 * tuning.CHANGEOVERS_PER_TURN * self._changeover * at_stake
        return True

    def allowed_offers(self, vo: str, offers: list[Offer]) -> list[Offer]:
        """Of the pilots that fit the VO's next job, those that it may be sent.

        When cores are scarce, a pilot must be large enough for the site to be filled, and
        otherwise no larger than the VO's due has room for.
        """
        if not self._is_oversubscribed or vo not in self.due or not offers:
            return offers
        capacity = self._capacity
        least = capacity.least_size(vo, offers)
        if capacity.next_promised(vo) >= offers[0].asked.cores:
            # The VO must be able to use the room that was made for it, however small.
            available = capacity.unpromised(vo)
            largest = max(offer.asked.cores for offer in offers if offer.asked.cores <= available)
            least = min(least, largest)
        most = max(least, self.due[vo] - capacity.held[vo] + ROUNDING)
        return [offer for offer in offers if least <= offer.asked.cores <= most]

    def _pilot_size(self, vo: str, cores: int, freed: int = 0) -> int:
        """The cores of the pilot that the VO would be sent, if it needs so many."""
        offers = [offer for offer in self._capacity.site.offers if offer.asked.cores >= cores]
        return self._capacity.least_size(vo, offers, freed) if offers else cores

    def _rank(self, vo: str, cores: int, held: int) -> Rank:
        """The claim to a pilot of `cores` that the VO has while it holds `held`."""
        if held + cores <= self._floors[vo]:
            return Rank(Tier.GUARANTEED, held / self._floors[vo])
        # Where a wide pilot has to be fitted in, as many cores of narrow ones take turns with it.
        step = max(cores, self._step)
        lacking = self.due[vo] - held
        if lacking + step - cores <= ROUNDING or not self.due[vo]:
            return Rank(Tier.LOAN, -lacking)

        vo_at_site = self._capacity.site.vos[vo]
        lag = vo_at_site.lag or 0
        # Dues waver. One that just reaches a whole pilot must not undo a turn that has only now
        # ended, so a VO that is well ahead has to lack half a pilot more.
        is_well_ahead = lag < -self._lead / 2
        whole_pilot = 1.5 * step if is_well_ahead else step
        if lacking > ROUNDING and self._entitled[vo] - held >= whole_pilot - ROUNDING:
            return Rank(Tier.WHOLE if held else Tier.GUARANTEED, held / self._weights[vo])

        if vo_at_site.lag is None and not held and not self._capacity.started[vo]:
            if vo_at_site.usage:
                return Rank(Tier.FIRST_TURN, vo_at_site.usage / vo_at_site.share)
            return Rank(Tier.FIRST_TURN, -lacking)
        # With equal lags, the pilot goes to the VO that is due more of it.
        return Rank(Tier.TURN, -lag - self._lead * lacking / step)

    def _site_decides(self) -> bool:
        """Whether the site's own shares choose among the pilots queued under each account."""
        return self.own_accounts and self.is_stalled

    def _attainable(self) -> int:
        """The cores that pilots can fill. Any more would be somebody's due for ever."""
        capacity = self._capacity
        held = capacity.held.total()
        more_pilots = max(0, capacity.more_pilots + capacity.freeing_pilots)
        largest = capacity.site.offers[-1].asked.cores
        total = min(capacity.site.max_cores - self.beyond_capacity, held + more_pilots * largest)
        return total - (total - held) % self.smallest

    def _usable_cores(self, active: list[str], unused: Sequence[PilotView]) -> dict[str, int]:
        """By VO, the cores that it has and wants, less those of its unused pilots."""
        usable = {vo: self._capacity.held[vo] for vo in active}
        for vo, want in self._wants.items():
            usable[vo] += want.cores
        for pilot in unused:
            if pilot.vo in usable:
                usable[pilot.vo] -= pilot.cores
        return usable

    def _floors_in_pilots(self, active: list[str]) -> dict[str, int]:
        """By VO, its floor rounded to whole pilots.

        Floors are rounded up if that leaves a pilot for the others to take turns with, else down.
        """
        site = self._capacity.site
        sizes = {
            vo: self._wants[vo].size if vo in self._wants else site.offers[0].asked.cores
            for vo in active
        }
        rounded_up = {vo: math.ceil(site.vos[vo].floor / size) * size for vo, size in sizes.items()}
        if sum(rounded_up.values()) + self._step <= self._total:
            return rounded_up
        return {vo: site.vos[vo].floor // size * size for vo, size in sizes.items()}
