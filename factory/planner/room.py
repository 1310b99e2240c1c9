"""What a site holds and may still be asked for, and whose turn it is there."""

import math
from collections import Counter
from collections.abc import Mapping

from glidepool.factory import shares, tuning
from glidepool.factory.shares import Claim
from glidepool.factory.snapshot import Offer, PilotView, SiteView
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
        self.due: dict[str, float] = {}
        """By VO, if several compete."""
        self.weights: dict[str, float] = {}
        self.own_accounts = self.is_stalled = False
        self.beyond_capacity = 0
        """Cores that the settings allow and the site does not give, if the shares must do without them."""

    def account(self, vo: str) -> str:
        return vo if self.site.vos[vo].own_account else ""

    def spare(self, vo: str) -> float:
        """The cores that the site is likely to start for this VO before one of its pilots ends."""
        capacity = self.site.vos[vo].outlook.capacity
        if capacity == math.inf:
            return capacity
        ours = (other for other in self.site.vos if self.account(other) == self.account(vo))
        return capacity - sum(self.held[other] for other in ours) - self.freeing

    def divide(self, wanting: Mapping[str, float]) -> None:
        """Work out each VO's due, given the further cores that each could use here."""
        vos = self.site.vos
        active = [vo for vo in vos if self.held[vo] or wanting.get(vo)]
        if len(active) < 2:
            self.due = {}
            return
        self.own_accounts = any(vos[vo].own_account for vo in active)
        self.is_stalled = any(self.spare(vo) <= 0 for vo in active)
        total: float = self.site.max_cores
        if not self.own_accounts:
            total = min(total, vos[active[0]].outlook.capacity)
            self.beyond_capacity = int(self.site.max_cores - total)
        largest = self.site.offers[-1].asked.cores
        total = min(total, self.held.total() + self.freeing + max(0, self.site.more_pilots) * largest)
        self.weights = shares.weigh({vo: vos[vo].share for vo in active}, {vo: vos[vo].usage for vo in active}, total)
        least = self.site.offers[0].asked.cores
        most = {vo: min(vos[vo].cap, self.held[vo] + math.ceil(wanting.get(vo, 0) / least) * least) for vo in active}
        self.due = shares.divide(total, {vo: Claim(self.weights[vo], most[vo], vos[vo].floor) for vo in active})

    def turn(self, vo: str, cores: int) -> tuple[int, float]:
        """The VO for which this is least gets the next pilot."""
        if vo not in self.due:
            return 0, 0
        access, held = self.site.vos[vo], self.held[vo]
        if self.own_accounts and self.is_stalled:  # the site's own shares decide, among pilots that we keep queued
            return 0, self.queued_cores[vo]
        if held < access.floor:
            return 0, held / access.floor
        short = (self.due[vo] - held) / cores
        if tuning.SHARE_NOISE < short < tuning.WHOLE_PILOT:  # a part of a pilot is had by taking turns
            return 2, access.usage / access.share
        return 1 if short >= tuning.WHOLE_PILOT else 3, held / self.weights[vo]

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
        """One pilot at a time may be queued beyond the capacity, in case that has grown."""
        quiet = not self.queued_cores.total() and not self.freeing
        if self.beyond_capacity and quiet and self.cores <= self.beyond_capacity:
            return self.cores
        return self.cores - self.beyond_capacity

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
