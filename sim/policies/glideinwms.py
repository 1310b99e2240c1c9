"""The policy of glideinWMS 3.10, with its default limits, and a frontend group for each VO."""

import math
from collections import Counter
from itertools import takewhile
from typing import NamedTuple

from glidepool.sim.policies.rival import Rival
from glidepool.sim.world import Kind, Pilot, World

PERIOD = 60.0
OLD = 600
"""A job that has waited for this many seconds asks for pilots more strongly."""
MOST_QUEUED = 100

# The frontend asks for no more pilots at these limits.
MOST_IDLE_AT_SITE = 100
MOST_AT_SITE = 10_000
MOST_IDLE_IN_POOL = 1000
MOST_IN_POOL = 100_000

# It asks for fewer from these on.
CURB_IDLE_AT_SITE = 5
CURB_IDLE_IN_POOL = 200
CURB_IN_POOL = 90_000


class PilotsWanted(NamedTuple):
    """What the frontend asks of the factory for one site, in pilots."""

    keep_queued: int
    most: int


def request(
    wanted: int,
    wanted_old: int,
    idle: int,
    total: int,
    busy: int,
    idle_in_pool: int,
    total_in_pool: int,
) -> PilotsWanted:
    """The pilots to keep queued at a site, and the most to have there. All counts are of pilots."""
    missing = max(wanted - idle, 0)
    missing_old = max(wanted_old - idle, 0)
    most = math.floor(1.15 * (missing + busy) + 1) if wanted else busy
    if (
        not missing
        or idle >= MOST_IDLE_AT_SITE
        or total >= MOST_AT_SITE
        or idle_in_pool >= MOST_IDLE_IN_POOL
        or total_in_pool >= MOST_IN_POOL
    ):
        return PilotsWanted(0, most)
    allowed = min(
        missing,
        MOST_AT_SITE - total,
        MOST_IN_POOL - total_in_pool,
        MOST_IDLE_IN_POOL - idle_in_pool,
    )
    queued = min(allowed // 3 + min(missing_old // 3, 5), MOST_QUEUED)
    if idle >= CURB_IDLE_AT_SITE:
        queued //= 2
    if total_in_pool >= CURB_IN_POOL:
        queued //= 8
    if idle_in_pool >= CURB_IDLE_IN_POOL:
        queued //= 8
    return PilotsWanted(max(1, queued), most)


class GlideinWms(Rival):
    """Spreads each waiting job over the sites that fit it, and keeps some pilots queued at each."""

    period = PERIOD
    rest = PERIOD

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._last_waiting: dict[str, float] = {}
        self._last_busy: dict[tuple[str, str], float] = {}

    def cycle(self) -> None:
        for vo in self.world.settings.vos:
            self._serve(vo)

    def linger(self, pilot: Pilot) -> float:
        noticed = self.world.random.random() * self.world.random.uniform(270, 370)
        return (400 if pilot.has_worked else 1200) + noticed

    def _serve(self, vo: str) -> None:
        world = self.world
        sites = [site for site in world.sites if (site, vo) in self.size]
        cores, old_cores = self._spread_demand(vo, sites)
        with_room = [pilot for *_, pilot in world.open[vo]]
        # A pilot that takes no more jobs does not count as idle.
        idle = Counter(pilot.site for pilot in with_room if self.takes(pilot, Kind(vo, 1)))
        empty = Counter(pilot.site for pilot in with_room if not pilot.jobs)
        total = {site: world.sites[site].cores[vo] // self.size[site, vo] for site in sites}
        for site in sites:
            size = self.size[site, vo]
            busy = total[site] - empty[site]
            queued = [pilot for pilot in world.sites[site].queued.values() if pilot.vo == vo]
            asked = request(
                wanted=_in_pilots(cores[site], size),
                wanted_old=_in_pilots(old_cores[site], size),
                idle=idle[site],
                total=total[site],
                busy=busy,
                idle_in_pool=idle.total(),
                total_in_pool=sum(total.values()),
            )
            keep_queued = min(asked.keep_queued, asked.most - total[site], MOST_QUEUED)
            for _ in range(min(keep_queued - len(queued), self.pilots_allowed(site))):
                world.submit(site, vo, size)
            if busy:
                self._last_busy[site, vo] = world.now
            if self._has_long_been_quiet(site, vo):
                for pilot in queued[-5:]:
                    world.dismiss(pilot)

    def _spread_demand(
        self, vo: str, sites: list[str]
    ) -> tuple[dict[str, float], dict[str, float]]:
        """By site, its part of the cores that the VO's waiting jobs need, and of its old jobs'."""
        now = self.world.now
        cores = dict.fromkeys(sites, 0.0)
        old_cores = dict.fromkeys(sites, 0.0)
        for kind, jobs in self.world.waiting.items():
            if kind.vo == vo:
                self._last_waiting[vo] = now
                old = sum(1 for _ in takewhile(lambda job: now - job.since >= OLD, jobs))
                fitting = [site for site in sites if self.fits(kind, site)]
                for site in fitting:
                    cores[site] += len(jobs) * kind.cores / len(fitting)
                    old_cores[site] += old * kind.cores / len(fitting)
        return cores, old_cores

    def _has_long_been_quiet(self, site: str, vo: str) -> bool:
        since_waiting = self.world.now - self._last_waiting.get(vo, 0)
        since_busy = self.world.now - self._last_busy.get((site, vo), 0)
        return since_waiting > 5 * self.period and since_busy > 10 * self.period


def _in_pilots(cores: float, size: int) -> int:
    return math.ceil(round(cores / size, 6))
