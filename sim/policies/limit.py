"""The best that any policy could do."""

from glidepool.sim.world import Kind, Pilot, World


class Limit:
    """Cores appear when a job waits and go when it ends, so jobs wait for capacity alone."""

    period = 0.0
    rest = 0.0

    def __init__(self, world: World) -> None:
        self.world = world
        self._largest = {
            (site, vo): max(world.sizes(site, vo), default=0)
            for site in world.sites
            for vo in world.settings.vos
        }

    def cycle(self) -> None:
        world = self.world
        for kind in sorted(world.waiting, key=lambda kind: world.waiting[kind][0].since):
            for site in world.sites:
                while kind in world.waiting and self._has_room(site, kind):
                    world.submit(site, kind.vo, kind.cores, reserved=kind.cores, ideal=True)

    def _has_room(self, site: str, kind: Kind) -> bool:
        free = self.world.settings.sites[site].max_cores - self.world.sites[site].held.total()
        return kind.cores <= min(self._largest[site, kind.vo], free)

    def linger(self, pilot: Pilot) -> float:
        return 0

    def rank(self, pilot: Pilot) -> float:
        return 0

    def takes(self, pilot: Pilot, kind: Kind) -> bool:
        return True

    def asks_after_cut(self, kind: Kind, ran: float) -> float:
        return 0
