"""The policy of DIRAC 8's site director."""

import math

from glidepool.sim.policies.rival import Rival
from glidepool.sim.world import Pilot

PERIOD = 120.0
LINGER = 220
MOST_PER_CYCLE = 100


class Dirac(Rival):
    """Looks at each site alone, so a waiting job counts in full at every one."""

    period = PERIOD
    rest = PERIOD

    def cycle(self) -> None:
        world = self.world
        for (name, vo), size in self.size.items():
            site = world.sites[name]
            waiting_cores = sum(
                len(jobs) * kind.cores
                for kind, jobs in world.waiting.items()
                if kind.vo == vo and self.fits(kind, name)
            )
            queued = sum(1 for pilot in site.queued.values() if pilot.vo == vo)
            missing = math.ceil(waiting_cores / size) - queued
            free_cores = world.settings.sites[name].max_cores - site.held.total()
            allowed = min(MOST_PER_CYCLE, free_cores // size, self.pilots_allowed(name))
            for _ in range(min(missing, allowed)):
                world.submit(name, vo, size)

    def linger(self, pilot: Pilot) -> float:
        return LINGER
