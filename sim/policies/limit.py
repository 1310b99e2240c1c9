"""The best that could be: cores appear when a job waits and go when it ends, so jobs wait for capacity alone."""

from glidepool.sim.world import Kind, Pilot, World


class Limit:
    period = rest = 0.0

    def __init__(self, world: World) -> None:
        self.world = world
        self._largest = {
            (s, vo): max(world.sizes(s, vo), default=0)
            for s in world.sites
            for vo in world.settings.vos
        }

    def cycle(self) -> None:
        world = self.world
        for kind in sorted(world.waiting, key=lambda kind: world.waiting[kind][0].since):
            for name, site in world.sites.items():
                while kind in world.waiting and kind.cores <= min(
                    self._largest[name, kind.vo],
                    world.settings.sites[name].max_cores - site.held.total(),
                ):
                    world.submit(name, kind.vo, kind.cores, reserved=kind.cores, ideal=True)

    def linger(self, pilot: Pilot) -> float:
        return 0

    def rank(self, pilot: Pilot) -> float:
        return 0

    def takes(self, pilot: Pilot, kind: Kind) -> bool:
        return True

    def asks_after_cut(self, kind: Kind, ran: float) -> float:
        return 0
