"""What a site holds and may still be asked for."""

import math
from collections import Counter
from collections.abc import Sequence

from glidepool.factory import tuning
from glidepool.factory.planner.division import Division
from glidepool.factory.planner.snapshot import Offer, PilotView, SiteView
from glidepool.pool.ledger.records import IN_QUEUE, State

GOING = frozenset({State.RETIRING, State.PARKED, State.LEAVING})


class Room:
    def __init__(self, site: SiteView, pilots: list[PilotView]) -> None:
        self.site = site
        self.queued = [pilot for pilot in pilots if pilot.state in IN_QUEUE]
        self.held = Counter(site.held)
        """By VO, the cores that are there to stay."""
        self.queued_cores: Counter[str] = Counter()
        for pilot in self.queued:
            self.queued_cores[pilot.vo] += pilot.cores
        self.started = self.held - self.queued_cores
        """By VO, the cores that had left the site's queue when the plan began."""
        self.cores = site.max_cores - self.held.total()
        self.pilots, self.places, self.sends = site.more_pilots, site.more_queued, site.more_now
        self.going: Counter[str] = Counter()
        self.freeing = self.freeing_pilots = 0
        for pilot in pilots:
            if pilot.state in GOING and pilot.cores:
                self.held[pilot.vo] -= pilot.cores
                self.going[pilot.vo] += pilot.cores
                self.freeing += pilot.cores
                self.freeing_pilots += 1
        self.saved = False
        """What is free is kept for a pilot that needs more."""
        self.tried: set[str] = set()
        self.promised = {
            vo: list(access.promised) for vo, access in site.vos.items() if access.promised
        }
        """By VO, the cores of each pilot that an earlier plan made room for, and that has yet to be sent."""
        self.division = Division(self)

    def account(self, vo: str) -> str:
        return vo if self.site.vos[vo].own_account else ""

    def spare(self, vo: str) -> float:
        """The cores that the site is likely to start for this VO before one of its pilots ends."""
        capacity = self.site.vos[vo].outlook.capacity
        if capacity == math.inf:
            return capacity
        ours = (other for other in self.site.vos if self.account(other) == self.account(vo))
        return capacity - sum(self.held[other] for other in ours) - self.freeing

    def least_size(self, vo: str, offers: Sequence[Offer], freed: int = 0) -> int:
        """The smallest of these pilots after which enough may still be sent to fill the site.

        With `freed`, as it would be once a pilot of so many cores had gone.
        """
        cores, pilots = (
            self.free() + self.freeing + freed,
            self.pilots + self.freeing_pilots + bool(freed),
        )
        fitting = [
            offer.asked.cores
            for offer in offers
            if offer.asked.cores <= min(self.site.vos[vo].cap, cores)
        ]
        if pilots * self.site.offers[0].asked.cores >= cores:  # pilots are not what it is short of
            return offers[0].asked.cores
        filled = {size: size + self._fill(cores - size, pilots - 1) for size in fitting}
        enough = min(max(filled.values(), default=0), cores - tuning.UNFILLED * self.site.max_cores)
        return next((size for size in fitting if filled[size] >= enough), offers[0].asked.cores)

    def _fill(self, cores: int, pilots: int) -> int:
        """How many of these cores so many pilots can have, the largest going first."""
        filled = 0
        for offer in reversed(self.site.offers):
            count = max(0, min(pilots, (cores - filled) // offer.asked.cores))
            filled += count * offer.asked.cores
            pilots -= count
        return filled

    def admits(self, vo: str, offer: Offer) -> bool:
        """Whether the VO may have such a pilot, if there is room."""
        access = self.site.vos[vo]
        if access.closed or (access.on_trial and vo in self.tried):
            return False
        return (
            self.held[vo] + self.going[vo] + offer.asked.cores <= access.cap
            and offer.asked.cores <= self.site.max_cores
        )

    def free(self) -> int:
        """One small pilot at a time may be queued beyond the capacity, in case that has grown."""
        quiet, beyond = (
            not self.queued_cores.total() and not self.freeing,
            self.division.beyond_capacity,
        )
        if beyond and quiet and self.cores <= beyond:
            return min(self.cores, self.division.smallest)
        return self.cores - beyond

    def unpromised(self, vo: str) -> float:
        """The cores that the VO may be sent without taking those that were freed for another."""
        others = [cores for other, sizes in self.promised.items() if other != vo for cores in sizes]
        if not others:
            return math.inf
        has_pilot = self.pilots + self.freeing_pilots > len(others)
        return max(
            self.next_promised(vo), self.free() + self.freeing - sum(others) if has_pilot else 0
        )

    def next_promised(self, vo: str) -> int:
        """The cores of the next pilot that it has been promised, if any."""
        return self.promised[vo][-1] if vo in self.promised else 0

    def redeem(self, vo: str, cores: int) -> list[int]:
        """Take off the promised pilots whose room one of so many cores uses, and return their sizes."""
        sizes, used = self.promised.pop(vo, []), list[int]()
        while sizes and sum(used) < cores:
            used.append(sizes.pop())
        if sizes:
            self.promised[vo] = sizes
        return used

    def is_open(self) -> bool:
        return not self.saved and min(self.pilots, self.places, self.sends, self.free()) > 0

    def add(self, vo: str, cores: int) -> None:
        self.held[vo] += cores
        self.queued_cores[vo] += cores
        self.cores -= cores
        self.pilots -= 1
        self.places -= 1
        self.sends -= 1
        self.tried.add(vo)
