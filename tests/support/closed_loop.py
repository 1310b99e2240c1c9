"""The factory's own snapshot builder and planner, cycle after cycle, on a simulated pool."""

import gc
import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from glidepool.factory import tuning
from glidepool.sim.grid import Grid
from glidepool.sim.policies.ours import Glidepool
from glidepool.sim.trace import Job
from glidepool.sim.world import Kind, Waiting, World


@dataclass(frozen=True)
class Work:
    """A VO's endless jobs, for as long as it is there."""

    cores: int
    runtime: float
    """The longest; each takes at least half of it."""
    spells: tuple[tuple[float, float], ...] = ((0, math.inf),)

    def is_there(self, now):
        return any(start <= now < end for start, end in self.spells)


@dataclass
class Record:
    """What a run came to."""

    runs: list[tuple[str, int, float, float]] = field(default_factory=list)
    """Each job's VO, cores, start and end."""
    asked: float = 0
    """The core-seconds that were used, each counted with its part of what its pilot asked for and did not get."""
    for_nothing: list[str] = field(default_factory=list)
    dismissed: int = 0
    cycles: int = 0

    def used(self, since, until):
        used = Counter()
        for vo, cores, start, end in self.runs:
            used[vo] += cores * max(0, min(end, until) - max(start, since))
        return used


class Recorded(World):
    """No job is cut short here, so its end is known when it starts."""

    def __init__(self, grid, seed, seconds):
        super().__init__(grid, seed)
        self.record, self.seconds = Record(), seconds

    def _start(self, pilot, kind, waiting):
        super()._start(pilot, kind, waiting)
        end = min(self.now + waiting.job.runtime, self.seconds)
        self.record.runs.append((kind.vo, kind.cores, self.now, end))
        self.record.asked += (end - self.now) * kind.cores * pilot.cores / pilot.granted


class Factory(Glidepool):
    """The simulator's policy, at a fixed pace and with its dismissals audited."""

    def __init__(self, world, period):
        super().__init__(world)
        self.record = world.record
        self.period = self.rest = period
        self.awaited = defaultdict(list)
        """By site and VO, the pilots that were dismissed for it since it was last sent one."""

    def act(self, plan):
        self.audit(plan)
        super().act(plan)

    def set_pace(self, snapshot, plan):
        is_quiet = not (plan.send or plan.cancel or plan.retire or plan.wanted)
        self.rest = min(3 * self.rest, 100 * self.period) if is_quiet else 5 * self.period
        self.record.cycles += 1

    def audit(self, plan):
        """A pilot is dismissed for nothing if it has not worked, or if the VO that it made way for gets no pilot."""
        now, wanting = self.world.now, {kind.vo for kind in self.world.waiting}
        sent = {(send.site, send.vo) for send in plan.send}
        sent |= {
            (p.site, p.vo)
            for tag, p in self.ledger.pilots.items()
            if p.started is None and tag not in plan.cancel
        }
        for (site, vo), pilots in list(self.awaited.items()):
            if (site, vo) in sent or vo not in wanting:
                del self.awaited[site, vo]
            elif all(pilot.gone for pilot in pilots) and not any(
                p.site == site for p in self.world.retiring.values()
            ):
                self.record.for_nothing.append(
                    f"at {now:.0f} s, {vo} did not get the cores that it freed at {site}"
                )
                del self.awaited[site, vo]
        for tag, why in (plan.cancel | plan.retire).items():
            pilot = self.ledger.pilots[tag]
            self.record.dismissed += 1
            for taker in (vo for vo in self.settings.vos if f"and {vo} needs them" in why):
                if (pilot.site, taker) not in sent or plan.promised.get(pilot.site, {}).get(taker):
                    self.awaited[pilot.site, taker].append(pilot)
            if tag in plan.retire and not pilot.has_worked and pilot.vo in wanting:
                self.record.for_nothing.append(
                    f"at {now:.0f} s, a new pilot of {pilot.vo} was retired: {why}"
                )

    def linger(self, pilot):
        return 30

    def rank(self, pilot):
        return 0

    def asks_after_cut(self, kind, ran):
        return 0


def run(grid: Grid, works: dict[str, Work], seconds: float, seed: int = 1) -> Record:
    gc.set_threshold(tuning.GARBAGE)
    world, draw = Recorded(grid, seed, seconds), random.Random(seed)
    step = max(work.runtime for work in works.values())
    world.begin(Factory(world, period=step / 20))
    cores = sum(site.max_cores for site in grid.settings.sites.values())
    for now in (1 + step * number for number in range(int(seconds / step))):
        world.advance(now)
        for vo, work in works.items():
            kind = Kind(vo, work.cores)
            if not work.is_there(now):
                world.waiting.pop(kind, None)
                continue
            backlog = int(cores / work.cores * (2 + 2 * step / work.runtime))
            for _ in range(backlog - len(world.waiting.get(kind, ()))):
                job = Job(now, work.runtime * draw.uniform(0.5, 1), work.cores, 0, vo)
                if kind in world.waiting:  # more of the same is no cause for a cycle
                    world.waiting[kind].append(Waiting(now, job))
                else:
                    world.add(job)
    world.advance(seconds)
    return world.record
