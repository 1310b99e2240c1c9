"""The policy of glideinWMS 3.10, with its default limits, and a frontend group for each VO."""

import math
from collections import Counter
from itertools import takewhile

from glidepool.sim.policies.rival import Rival
from glidepool.sim.world import Kind, Pilot, World

OLD = 600  # seconds
MOST_QUEUED = 100


def request(
    wanted: int,
    wanted_old: int,
    idle: int,
    total: int,
    busy: int,
    idle_in_pool: int,
    total_in_pool: int,
) -> tuple[int, int]:
    """The pilots to keep queued at a site, and the most to have there. All arguments count pilots."""
    missing, missing_old = max(wanted - idle, 0), max(wanted_old - idle, 0)
    most = math.floor(1.15 * (missing + busy) + 1) if wanted else busy
    if (
        not missing
        or idle >= 100
        or total >= 10_000
        or idle_in_pool >= 1000
        or total_in_pool >= 100_000
    ):
        return 0, most
    allowed = min(missing, 10_000 - total, 100_000 - total_in_pool, 1000 - idle_in_pool)
    queued = min(allowed // 3 + min(missing_old // 3, 5), 100)
    halvings = (idle >= 5) + 3 * (total_in_pool >= 90_000) + 3 * (idle_in_pool >= 200)
    return max(1, queued >> halvings), most


class GlideinWms(Rival):
    period = rest = 60.0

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
        world, now = self.world, self.world.now
        sites = [site for site in world.sites if (site, vo) in self.size]
        cores, old_cores = dict.fromkeys(sites, 0.0), dict.fromkeys(sites, 0.0)
        for kind, jobs in world.waiting.items():
            if kind.vo == vo:
                self._last_waiting[vo] = now
                old = sum(1 for _ in takewhile(lambda job: now - job.since >= OLD, jobs))
                fitting = [site for site in sites if self.fits(kind, site)]
                for site in fitting:
                    cores[site] += len(jobs) * kind.cores / len(fitting)
                    old_cores[site] += old * kind.cores / len(fitting)
        # A pilot that takes no more jobs does not count as idle.
        idle = Counter(pilot.site for *_, pilot in world.open[vo] if self.takes(pilot, Kind(vo, 1)))
        empty = Counter(pilot.site for *_, pilot in world.open[vo] if not pilot.jobs)
        total = {site: world.sites[site].cores[vo] // self.size[site, vo] for site in sites}
        for site in sites:
            size, busy = self.size[site, vo], total[site] - empty[site]
            queued = [pilot for pilot in world.sites[site].queued.values() if pilot.vo == vo]
            wanted, wanted_old = (
                math.ceil(round(amount[site] / size, 6)) for amount in (cores, old_cores)
            )
            keep, most = request(
                wanted, wanted_old, idle[site], total[site], busy, idle.total(), sum(total.values())
            )
            for _ in range(
                min(
                    min(keep, most - total[site], MOST_QUEUED) - len(queued),
                    self.pilots_allowed(site),
                )
            ):
                world.submit(site, vo, size)
            if busy:
                self._last_busy[site, vo] = now
            quiet = now - self._last_waiting.get(vo, 0) > 5 * self.period
            if quiet and now - self._last_busy.get((site, vo), 0) > 10 * self.period:
                for pilot in queued[-5:]:
                    world.dismiss(pilot)
