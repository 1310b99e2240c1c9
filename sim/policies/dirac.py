"""The policy of DIRAC 8's site director: each site is looked at alone, and a job counts in full at every one."""

import math

from glidepool.sim.policies.rival import Rival
from glidepool.sim.world import Pilot


class Dirac(Rival):
    period = rest = 120.0

    def cycle(self) -> None:
        world = self.world
        for (name, vo), size in self.size.items():
            site = world.sites[name]
            cores = sum(
                len(jobs) * k.cores
                for k, jobs in world.waiting.items()
                if k.vo == vo and self.fits(k, name)
            )
            queued = sum(pilot.vo == vo for pilot in site.queued.values())
            room = min(
                (world.settings.sites[name].max_cores - site.held.total()) // size,
                self.pilots_allowed(name),
            )
            for _ in range(min(100, room, math.ceil(cores / size) - queued)):
                world.submit(name, vo, size)

    def linger(self, pilot: Pilot) -> float:
        return 220
