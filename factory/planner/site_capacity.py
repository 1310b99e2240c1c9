"""What a site holds and may still be asked for."""

import math
from collections import Counter
from collections.abc import Sequence

from glidepool.factory import tuning
from glidepool.factory.planner.division import Division
from glidepool.factory.planner.snapshot import Offer, PilotView, SiteView
from glidepool.pool.ledger.records import IN_QUEUE, State

GOING = frozenset({State.RETIRING, State.PARKED, State.LEAVING})


class SiteCapacity:
    """One site's cores and limits, updated as a plan sends and dismisses pilots."""

    def __init__(self, site: SiteView, pilots: list[PilotView]) -> None:
        self.site = site
        self.queued = [pilot for pilot in pilots if pilot.state in IN_QUEUE]
        self.held = Counter(site.held)
        """By VO, the cores of the pilots that are there to stay, queued ones too."""
        self.queued_cores: Counter[str] = Counter()
        for pilot in self.queued:
            self.queued_cores[pilot.vo] += pilot.cores
        self.started = self.held - self.queued_cores
        """By VO, the cores that had left the site's queue when the plan began."""

        # What is left under each of the site's limits.
        self.more_cores = site.max_cores - self.held.total()
        self.more_pilots = site.more_pilots
        self.more_queued = site.more_queued
        self.more_now = site.more_now

        self.going: Counter[str] = Counter()
        """By VO, the cores of the pilots that were on their way out when the plan began."""
        self.freeing_cores = 0
        """The cores of those pilots, and of the ones that this plan dismisses."""
        self.freeing_pilots = 0
        for pilot in pilots:
            if pilot.state in GOING and pilot.cores:
                self.held[pilot.vo] -= pilot.cores
                self.going[pilot.vo] += pilot.cores
                self.freeing_cores += pilot.cores
                self.freeing_pilots += 1

        self.is_saving = False
        """The free cores are kept for a pilot that needs more of them."""
        self.served_vos: set[str] = set()
        """The VOs for which this plan sends a pilot here, or makes room for one."""
        self.promised = {
            vo: list(vo_at_site.promised)
            for vo, vo_at_site in site.vos.items()
            if vo_at_site.promised
        }
        """By VO, the cores of each unsent pilot that an earlier plan made room for."""
        self.division = Division(self)

    def account(self, vo: str) -> str:
        """The name by which the site knows the VO's pilots; empty for the common account."""
        return vo if self.site.vos[vo].own_account else ""

    def spare(self, vo: str) -> float:
        """The cores that the site is likely to start for this VO before one of its pilots ends."""
        forecast = self.site.vos[vo].outlook.capacity
        if forecast == math.inf:
            return forecast
        account = self.account(vo)
        held = sum(self.held[other] for other in self.site.vos if self.account(other) == account)
        return forecast - held - self.freeing_cores

    def least_size(self, vo: str, offers: Sequence[Offer], freed: int = 0) -> int:
        """The cores of the smallest offer after which enough pilots are left to fill the site.

        Where the number of pilots is limited, small ones would use it up and leave cores empty.
        With `freed`, the answer is as it would be once a pilot of so many cores had gone.
        """
        cores = self.free_cores() + self.freeing_cores + freed
        pilots = self.more_pilots + self.freeing_pilots
        if freed:
            pilots += 1
        smallest = offers[0].asked.cores
        if pilots * self.site.offers[0].asked.cores >= cores:
            return smallest  # Even the site's smallest pilots would fill it.
        most = min(self.site.vos[vo].cap, cores)
        sizes = [offer.asked.cores for offer in offers if offer.asked.cores <= most]
        filled = {size: size + self._fillable(cores - size, pilots - 1) for size in sizes}
        nearly_all = cores - tuning.UNFILLED * self.site.max_cores
        enough = min(max(filled.values(), default=0), nearly_all)
        return next((size for size in sizes if filled[size] >= enough), smallest)

    def _fillable(self, cores: int, pilots: int) -> int:
        """How many of these cores so many pilots can have, the largest going first."""
        filled = 0
        for offer in reversed(self.site.offers):
            count = max(0, min(pilots, (cores - filled) // offer.asked.cores))
            filled += count * offer.asked.cores
            pilots -= count
        return filled

    def admits(self, vo: str, offer: Offer) -> bool:
        """Whether the VO may have such a pilot, if there is room."""
        vo_at_site = self.site.vos[vo]
        if vo_at_site.closed or (vo_at_site.on_trial and vo in self.served_vos):
            return False
        return (
            self.held[vo] + self.going[vo] + offer.asked.cores <= vo_at_site.cap
            and offer.asked.cores <= self.site.max_cores
        )

    def free_cores(self) -> int:
        """The cores that new pilots may ask for now.

        One small pilot at a time may be queued beyond the proven capacity, in case that has grown.
        """
        beyond = self.division.beyond_capacity
        if beyond and self.more_cores <= beyond:
            is_quiet = not self.queued_cores.total() and not self.freeing_cores
            if is_quiet:
                return min(self.more_cores, self.division.smallest)
        return self.more_cores - beyond

    def unpromised(self, vo: str) -> float:
        """The cores that the VO may be sent without taking those that were freed for another."""
        others = [cores for other, sizes in self.promised.items() if other != vo for cores in sizes]
        if not others:
            return math.inf
        left_over = 0
        if self.more_pilots + self.freeing_pilots > len(others):
            left_over = self.free_cores() + self.freeing_cores - sum(others)
        return max(self.next_promised(vo), left_over)

    def next_promised(self, vo: str) -> int:
        """The cores of the next pilot that the VO has been promised, if any."""
        return self.promised[vo][-1] if vo in self.promised else 0

    def redeem(self, vo: str, cores: int) -> list[int]:
        """Remove the promises whose room a pilot of so many cores uses, and return their sizes."""
        sizes = self.promised.pop(vo, [])
        used: list[int] = []
        while sizes and sum(used) < cores:
            used.append(sizes.pop())
        if sizes:
            self.promised[vo] = sizes
        return used

    def is_open(self) -> bool:
        """Whether this plan may send the site another pilot."""
        if self.is_saving:
            return False
        return min(self.more_pilots, self.more_queued, self.more_now, self.free_cores()) > 0

    def add_pilot(self, vo: str, cores: int) -> None:
        self.held[vo] += cores
        self.queued_cores[vo] += cores
        self.more_cores -= cores
        self.more_pilots -= 1
        self.more_queued -= 1
        self.more_now -= 1
        self.served_vos.add(vo)
