"""The factory's own observer and planner, cycle after cycle, on a simulated pool."""

import gc
import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from glidepool.factory import planner, tuning
from glidepool.factory.health.ban_terms import Barriers
from glidepool.factory.pilots.site_backoff import Standing
from glidepool.factory.planner.memory import Experience
from glidepool.factory.planner.usage import Usage
from glidepool.factory.snapshots import builder
from glidepool.pool.demand import Demand, Shape
from glidepool.pool.ledger.records import Pilot, State
from glidepool.pool.resources import Resources
from glidepool.sim.grid import Grid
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


def shape(kind):
    return Shape(kind.vo, "user", Resources(kind.cores, 0, 0), kind.asks or None, "[Requirements = true]")


class Ledger:
    """The simulated pilots, as the real ledger would have them."""

    def __init__(self, world):
        self.world, self.pauses = world, {}
        self.pilots, self.rows, self.ended = {}, {}, defaultdict(list)

    def refresh(self):
        for site in self.world.sites.values():
            self.pilots |= {str(number): pilot for number, pilot in (site.queued | site.running).items()}
        for tag, pilot in list(self.pilots.items()):
            if tag not in self.rows or self.rows[tag].state is not state(pilot):
                self.rows[tag] = self.row(tag, pilot)
            if pilot.gone:
                self.ended[pilot.site] = [*self.ended[pilot.site][-30:], self.rows.pop(tag)]
                del self.pilots[tag]

    def row(self, tag, pilot):
        site = self.world.settings.sites[pilot.site]
        row = Pilot(tag, pilot.site, pilot.vo, builder.asked(site, pilot.cores), site.walltime, pilot.created)
        if pilot.started is not None:
            granted = builder.asked(site, pilot.granted)
            row = replace(row, started=pilot.started, joined=pilot.started, node="node", granted=granted)
            row = replace(row, deadline=pilot.deadline)
        return replace(row, state=state(pilot))

    def live(self):
        return sorted(self.rows.values(), key=lambda row: row.created)

    def recent(self, site):
        return self.ended[site]

    def nodes(self):
        return {}


def state(pilot):
    if pilot.gone:
        return State.ENDED
    if pilot.started is None:
        return State.QUEUED
    return State.RETIRING if pilot.retiring else State.RUNNING


class Factory:
    """A policy for the simulator. Its sites never fail."""

    def __init__(self, world, period):
        self.world, self.record, self.settings = world, world.record, world.settings
        self.period = self.rest = period
        self.ledger, self.experience = Ledger(world), Experience()
        self.usage, self.rates = Usage({}, 0, self.settings.costs.half_life), {}
        standing, adapter = Standing(), SimpleNamespace(excludes_nodes=False)
        self.crew = SimpleNamespace(standing=lambda *_: standing, worker=lambda _: SimpleNamespace(adapter=adapter))
        self.awaited = defaultdict(list)
        """By site and VO, the pilots that were dismissed for it since it was last sent one."""

    def cycle(self):
        world, now = self.world, self.world.now
        self.ledger.refresh()
        seeing = builder.Observer(self.settings, self.ledger, self.crew, Barriers([], now), self.experience, now)
        snapshot = seeing.snapshot(self.demand(), self.usage)
        plan = planner.plan(snapshot)
        self.experience.remember(snapshot, plan, now)
        self.audit(plan)
        for tag in (*plan.cancel, *plan.retire):
            world.dismiss(self.ledger.pilots[tag])
        for tag, width in plan.reserve.items():
            world.reserve(self.ledger.pilots[tag], width.cores)
        for send in plan.send:
            world.submit(send.site, send.vo, send.asked.cores, send.reserved.cores)
            self.experience.reserved[str(max(world.sites[send.site].queued))] = send.reserved
        is_quiet = not (plan.send or plan.cancel or plan.retire or plan.wanted)
        self.rest = min(3 * self.rest, 100 * self.period) if is_quiet else 5 * self.period
        self.record.cycles += 1

    def demand(self):
        self.usage.advance(self.world.now, self.rates, self.world.now - self.usage.at)
        running, self.rates = {}, Counter()
        for tag, pilot in self.ledger.pilots.items():
            kinds = Counter(kind for _, kind, _ in pilot.jobs.values())
            running[tag] = Counter({shape(kind): count for kind, count in kinds.items()})
            for like, count in running[tag].items():
                self.rates[pilot.site, like.account] += like.need.cores * count
        return Demand(Counter({shape(kind): len(jobs) for kind, jobs in self.world.waiting.items()}), running)

    def audit(self, plan):
        """A pilot is dismissed for nothing if it has not worked, or if the VO that it made way for gets no pilot."""
        now, wanting = self.world.now, {kind.vo for kind in self.world.waiting}
        sent = {(send.site, send.vo) for send in plan.send}
        sent |= {
            (p.site, p.vo) for tag, p in self.ledger.pilots.items() if p.started is None and tag not in plan.cancel
        }
        for (site, vo), pilots in list(self.awaited.items()):
            if (site, vo) in sent or vo not in wanting:
                del self.awaited[site, vo]
            elif all(pilot.gone for pilot in pilots) and not any(p.site == site for p in self.world.retiring.values()):
                self.record.for_nothing.append(f"at {now:.0f} s, {vo} did not get the cores that it freed at {site}")
                del self.awaited[site, vo]
        for tag, why in (plan.cancel | plan.retire).items():
            pilot = self.ledger.pilots[tag]
            self.record.dismissed += 1
            for taker in (vo for vo in self.settings.vos if f"and {vo} needs them" in why):
                if (pilot.site, taker) not in sent or plan.promised.get(pilot.site, {}).get(taker):
                    self.awaited[pilot.site, taker].append(pilot)
            if tag in plan.retire and not pilot.has_worked and pilot.vo in wanting:
                self.record.for_nothing.append(f"at {now:.0f} s, a new pilot of {pilot.vo} was retired: {why}")

    def linger(self, pilot):
        return 30

    def rank(self, pilot):
        return 0

    def takes(self, pilot, kind):
        life = pilot.deadline - pilot.started
        return builder.default_runtime(self.settings, life) <= pilot.deadline - self.world.now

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
