"""What glideinWMS's and DIRAC's policies have in common here."""

from glidepool.sim.world import Kind, Pilot, World

LONGEST_JOB = 36_000
"""Seconds that a pilot must have left, as on the OSPool. glideinWMS's 129,600 would do worse."""
SHUTDOWN = 490
"""Seconds that a pilot keeps for shutting down."""


class Rival:
    """A policy that has one size of pilot at a site, the largest, and reads no shares."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.size = {
            (site, vo): sizes[-1]
            for site in world.sites
            for vo in world.settings.vos
            if (sizes := world.sizes(site, vo))
        }

    def rank(self, pilot: Pilot) -> float:
        """A random rank, since stock HTCondor goes by a benchmark of the node."""
        return self.world.random.random()

    def takes(self, pilot: Pilot, kind: Kind) -> bool:
        walltime = self.world.settings.sites[pilot.site].walltime
        age = self.world.now - (pilot.started or 0)
        retires_at = max(walltime - SHUTDOWN - LONGEST_JOB, walltime / 2)
        return age <= retires_at and kind.asks <= pilot.deadline - self.world.now

    def asks_after_cut(self, kind: Kind, ran: float) -> float:
        """As long as the job ran, so that it at least moves on.

        The real systems would try for ever at a site whose walltime is too short.
        """
        return ran

    def pilots_allowed(self, site: str) -> int:
        seen = self.world.sites[site]
        return self.world.settings.sites[site].max_pilots - len(seen.queued) - len(seen.running)

    def fits(self, kind: Kind, site: str) -> bool:
        return (
            kind.cores <= self.size.get((site, kind.vo), 0)
            and kind.asks < self.world.settings.sites[site].walltime * 0.9
        )
