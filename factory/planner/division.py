"""Who has the better claim to a pilot at one site. The same ranks hand cores out and take them back.

Each VO is due a number of cores. It has as many whole pilots as fit in that, and the rest is had by taking turns: the
VO that is furthest behind its due goes next.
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
    from glidepool.factory.planner.site_capacity import Room

ROUNDING = 1e-6  # cores


class Want(NamedTuple):
    """What a VO could use at a site, beyond what it has."""

    cores: int
    size: int
    """The cores of the smallest pilot that it would be sent."""


class Tier(IntEnum):
    """How strong a claim to one pilot is; the strongest first."""

    PROMISED = 0  # other pilots were dismissed to make room for it
    GUARANTEED = 1  # it is within the VO's floor, or the first whole pilot of its due
    FIRST_TURN = 2  # the VO has no core, and has not lately had more than its share
    WHOLE = 3  # all of it is within the VO's due
    TURN = 4  # a part of it is
    LOAN = 5  # none of it is


class Rank(NamedTuple):
    """A lower one is a better claim."""

    tier: Tier
    order: float


class Division:
    """A site's cores among the VOs that have or want some."""

    def __init__(
        self,
        room: "Room",
        wants: Mapping[str, Want] | None = None,
        unused: Sequence[PilotView] = (),
    ) -> None:
        """With no `wants`, nothing is divided. `unused` are the site's pilots that no job needs."""
        self._room, self._wants = room, wants or {}
        site, vos = room.site, room.site.vos
        self.smallest = min(
            (want.size for want in self._wants.values()), default=site.offers[0].asked.cores
        )
        """The cores of the smallest pilot that any VO wants."""
        self.due: dict[str, float] = {}
        """By VO, if several compete."""
        self.beyond_capacity = 0
        """Cores that the settings allow and the site does not give, if the shares must do without them."""
        self.own_accounts = self.is_stalled = self._is_short = False
        active = [vo for vo in vos if room.held[vo] or vo in (wants or ())]
        if wants is None or len(active) < 2:
            return
        self.own_accounts = any(vos[vo].own_account for vo in active)
        self.is_stalled = any(room.spare(vo) <= 0 for vo in active)
        if not self.own_accounts:
            self.beyond_capacity = int(
                max(0, site.max_cores - vos[active[0]].outlook.proven_capacity)
            )
        total = self._attainable()
        most = {vo: room.held[vo] + (wants[vo].cores if vo in wants else 0) for vo in active}
        for pilot in unused:
            if pilot.vo in most:
                most[pilot.vo] -= pilot.cores
        self._is_short = sum(most.values()) > total
        self._step = max((want.size for want in wants.values()), default=1)
        self._floors = self._floors_in_pilots(active, wants, total)
        weights = shares.weigh(
            {vo: vos[vo].share for vo in active}, {vo: vos[vo].usage for vo in active}, total
        )
        self._weights = {vo: weight / vos[vo].granted for vo, weight in weights.items()}
        claims = {
            vo: Claim(self._weights[vo], most[vo], max(self._floors[vo], vos[vo].floor))
            for vo in active
        }
        self.due = shares.divide(total, claims)
        # A VO that wants less than its share never has to take turns for it.
        whole = sum(self._weights.values())
        rest = total - sum(vos[vo].floor for vo in active)
        self._entitled = {vo: max(self.due[vo], rest * self._weights[vo] / whole) for vo in active}
        # Each of these two waits is too long if pilots have queued beyond the site's capacity, but seldom both.
        self._changeover = min(site.wait, max(vos[vo].outlook.delay for vo in active)) + site.drain
        self._total = total
        self._lead = tuning.lead(len(active), self._changeover)

    def claim(self, vo: str) -> Rank:
        """The VO's claim to one more pilot."""
        cores = self._size(vo, self._wants[vo].size if vo in self._wants else 1)
        if vo in self._room.promised:
            return Rank(Tier.PROMISED, -cores)
        if vo not in self.due:
            return Rank(Tier.WHOLE, 0)
        if self._site_decides():
            return Rank(Tier.WHOLE, self._room.queued_cores[vo])
        return self._rank(vo, cores, self._room.held[vo])

    def hold(self, pilot: PilotView) -> Rank:
        """The claim that its VO would have to this pilot, if it lost it."""
        if self._site_decides():
            return Rank(Tier.WHOLE, self._room.queued_cores[pilot.vo] - pilot.cores)
        return self._rank(pilot.vo, pilot.cores, self._room.held[pilot.vo] - pilot.cores)

    def may_take(self, vo: str, cores: int, pilot: PilotView) -> bool:
        """Whether a pilot should be dismissed so that this other VO gets one of so many cores."""
        room, hold = self._room, self.hold(pilot)
        if self._site_decides():
            return pilot.state in IN_QUEUE and room.queued_cores[vo] < hold.order
        if self.own_accounts and room.queued and pilot.state not in IN_QUEUE:
            return False  # VOs that have to queue are the site's to choose between
        if room.held[pilot.vo] == pilot.cores and not pilot.jobs:
            return False  # its turn has not begun
        claim = self._rank(vo, self._size(vo, cores, freed=pilot.cores), room.held[vo])
        if hold.tier < Tier.TURN or self.due[vo] - room.held[vo] <= ROUNDING:
            return False
        if hold.tier is Tier.LOAN:
            return True
        if claim.tier is Tier.TURN:
            return hold.order - claim.order >= self._lead
        if claim.tier is Tier.FIRST_TURN and room.site.vos[vo].usage:
            # Or a VO that keeps coming back with a short job would have the site do little but change pilots.
            at_stake = min(self._step, 2 * self.due[pilot.vo]) / self._total
            return pilot.age >= 2 * tuning.CHANGEOVERS_PER_TURN * self._changeover * at_stake
        return True

    def sizes(self, vo: str, offers: list[Offer]) -> list[Offer]:
        """Of the pilots that fit its next job, those that the VO may be sent: none larger than its due has room for."""
        if not self._is_short or vo not in self.due or not offers:
            return offers
        least = self._room.least_size(vo, offers)
        if self._room.next_promised(vo) >= offers[0].asked.cores:
            least = min(
                least,
                max(o.asked.cores for o in offers if o.asked.cores <= self._room.unpromised(vo)),
            )
        most = max(least, self.due[vo] - self._room.held[vo] + ROUNDING)
        return [offer for offer in offers if least <= offer.asked.cores <= most]

    def _size(self, vo: str, cores: int, freed: int = 0) -> int:
        """Of the pilot that the VO would be sent, if it needs so many cores."""
        offers = [offer for offer in self._room.site.offers if offer.asked.cores >= cores]
        return self._room.least_size(vo, offers, freed) if offers else cores

    def _rank(self, vo: str, cores: int, held: int) -> Rank:
        # Where a wide pilot has to be fitted in, as many cores of narrow ones take turns with it.
        step, short = max(cores, self._step), self.due[vo] - held
        if held + cores <= self._floors[vo]:
            return Rank(Tier.GUARANTEED, held / self._floors[vo])
        if short + step - cores <= ROUNDING or not self.due[vo]:
            return Rank(Tier.LOAN, -short)
        access = self._room.site.vos[vo]
        lag = access.lag
        # Dues waver, and one that just reaches a whole pilot must not undo a turn that has only now ended.
        whole = 1.5 * step if (lag or 0) < -self._lead / 2 else step
        if short > ROUNDING and self._entitled[vo] - held >= whole - ROUNDING:
            return Rank(Tier.WHOLE if held else Tier.GUARANTEED, held / self._weights[vo])
        if lag is None and not held and not self._room.started[vo]:
            return Rank(Tier.FIRST_TURN, access.usage / access.share if access.usage else -short)
        # With equal lags, the VO that is due more of the pilot has it.
        return Rank(Tier.TURN, -(lag or 0) - self._lead * short / step)

    def _site_decides(self) -> bool:
        """Its own shares do, among the pilots that we keep queued under each account."""
        return self.own_accounts and self.is_stalled

    def _attainable(self) -> int:
        """The cores that pilots can fill. Any more would be somebody's due for ever."""
        room = self._room
        held, largest = room.held.total(), room.site.offers[-1].asked.cores
        total = min(
            room.site.max_cores - self.beyond_capacity,
            held + max(0, room.pilots + room.freeing_pilots) * largest,
        )
        return total - (total - held) % self.smallest

    def _floors_in_pilots(
        self, active: list[str], wants: Mapping[str, Want], total: int
    ) -> dict[str, int]:
        """Floors are rounded up, if that leaves a pilot for the others to take turns with; else down."""
        site = self._room.site
        sizes = {vo: wants[vo].size if vo in wants else site.offers[0].asked.cores for vo in active}
        floors = {vo: math.ceil(site.vos[vo].floor / size) * size for vo, size in sizes.items()}
        if sum(floors.values()) + self._step <= total:
            return floors
        return {vo: site.vos[vo].floor // size * size for vo, size in sizes.items()}
