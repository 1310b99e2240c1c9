"""Seeded random pools, and what fair share must achieve in each."""

import math
import random
from collections import Counter
from dataclasses import dataclass, replace

from glidepool.factory.planner import shares
from glidepool.factory.planner.shares import Claim
from glidepool.pool.settings import VO, Settings, Site
from glidepool.sim.grid import Grid, Queue

from support import closed_loop
from support.closed_loop import Work

SIZES = [(1,), (1,), (2,), (4,), (8,), (1, 8), (1, 2, 4), (2, 8), (4, 8)]


@dataclass(frozen=True)
class Pool:
    seed: int
    grid: Grid
    works: dict[str, Work]
    seconds: float
    changeover: float
    """The most that it should take for a pilot's jobs to end and another pilot to start."""


def make(seed):
    """The first VO never leaves and has no cap, so every core can be used and has a rightful owner."""
    draw = random.Random(seed)
    names = [f"vo{number}" for number in range(draw.randint(2, 8))]
    sizes = draw.choice(SIZES)
    runtime = draw.choice([10, 60, 600])
    delay = runtime * draw.choice([0.05, 0.2, 1])
    grants = draw.choice([(1,), (1,), (1,), (0.5,), (0.25, 0.5, 1)])
    wide = draw.choice([1, 1, sizes[-1]]) if grants == (1,) else 1
    counts = [round(50 ** draw.random()) for _ in range(draw.choice([1, 1, 1, 2, 3]))]
    # A long run is many rounds of turns, unless a pilot is a small part of the pool.
    seconds = max(2000, 60 * runtime, 200 * len(names) * (runtime / 2 + delay) / sum(counts))
    is_limited = draw.random() < 0.15
    seconds *= (
        2 if is_limited or len(grants) > 1 else 1
    )  # what a site really gives has to be learnt first
    works = {}
    for name in names:
        moments = sorted(draw.uniform(0, seconds) for _ in range(draw.choice([0, 0, 0, 1, 2, 4])))
        edges = (
            [0] * draw.randint(0, 1) + moments + [math.inf]
            if moments and name != names[0]
            else [0, math.inf]
        )
        spells = tuple(zip(edges[::2], edges[1::2], strict=False))
        works[name] = Work(draw.choice([1, wide]), runtime * draw.choice([0.3, 1]), spells)
    sites = {
        f"site{n}": _site(draw, names, sizes, count, wide, runtime)
        for n, count in enumerate(counts)
    }
    if (
        len(grants) > 1
    ):  # floors and caps count the cores that are asked for, so luck would decide what is due
        sites = {
            name: site.model_copy(update={"floors": {}, "caps": {}}) for name, site in sites.items()
        }
    queues = {name: Queue(delay / 2, delay / 2, grants=grants) for name in sites}
    vos = {name: VO(share=draw.choice([1, 100, round(100 ** draw.random(), 1)])) for name in names}
    if len(sites) == len(grants) == 1 and not sites["site0"].floors and draw.random() < 0.2:
        vos[names[-1]] = VO(
            share=vos[names[-1]].share, max_cores=sizes[-1] * draw.randint(1, counts[0])
        )
    if is_limited:  # the site gives less than its settings allow
        site = sites["site0"]
        queues["site0"] = queues["site0"]._replace(capacity=site.max_cores)
        sites["site0"] = site.model_copy(update={"max_cores": 2 * site.max_cores})
    settings = Settings(sites=sites, vos=vos, pool={"default_runtime": f"{1.1 * runtime:.0f} s"})
    return Pool(seed, Grid(settings, queues), works, seconds, runtime + 5 * delay)


def _site(draw, names, sizes, pilots, wide, runtime):
    largest = sizes[-1]
    keys = {"max_cores": pilots * largest, "floors": {}, "caps": {}}
    if len(sizes) > 1 and (pilots * largest > 50 * sizes[0] or draw.random() < 0.3):
        keys["max_pilots"] = draw.randint(pilots, 50) if wide == 1 else pilots
    if pilots > 2 and draw.random() < 0.3:
        keys["floors"][draw.choice(names)] = largest * draw.randint(1, pilots // 2)
    capped = draw.choice(names[1:])
    if draw.random() < 0.3 and capped not in keys["floors"]:
        keys["caps"][capped] = largest * draw.randint(1, pilots)
    if len(sizes) == 1 and draw.random() < 0.3:
        keys["max_cores"] += draw.randrange(largest)
    return Site(
        kind="simulated", cores=sizes, walltime=f"{runtime * draw.choice([50, 500])} s", **keys
    )


def faults(pool):
    """What went wrong in it, if anything."""
    record = closed_loop.run(pool.grid, pool.works, pool.seconds, pool.seed)
    used, due = record.used(0, pool.seconds), dues(pool, record)
    found = [*record.for_nothing[:1], *starved(pool, record, due)]
    for vo in pool.works:
        had, owed = used[vo] / used.total(), due[vo]
        if abs(had - owed) > 0.05:
            found.append(f"{vo} had {had:.1%} and was due {owed:.1%}")
    if (busy := busy_cores(pool, record) / busy_alone(pool)) < 0.85:
        found.append(f"cores were {busy:.0%} as busy as under one VO")
    return found


def busy_alone(pool):
    """The core-seconds that one VO with narrow jobs gets in as long, at the pace of its first hundred."""
    sites = pool.grid.with_sites(floors={}, caps={}).settings
    grid = replace(pool.grid, settings=sites.model_copy(update={"vos": {"vo0": VO()}}))
    runtime = max(work.runtime for work in pool.works.values())
    seconds = min(pool.seconds, 100 * runtime)
    record = closed_loop.run(grid, {"vo0": Work(1, runtime)}, seconds, pool.seed)
    return busy_cores(pool, record) * pool.seconds / seconds


def busy_cores(pool, record):
    """Where grants vary, the luck of the draw is taken out."""
    is_luck = any(len(queue.grants) > 1 for queue in pool.grid.queues.values())
    return record.asked if is_luck else record.used(0, math.inf).total()


def dues(pool, record):
    """Each VO's part of the whole run. Past usage has a say only where VOs come and go."""
    settings, due = pool.grid.settings, Counter()
    is_steady = all(work.spells == ((0, math.inf),) for work in pool.works.values())
    cores = {
        name: min(site.max_cores, pool.grid.queues[name].capacity)
        for name, site in settings.sites.items()
    }
    total = sum(cores.values())
    step = pool.seconds / 200
    used, usage = [Counter() for _ in range(201)], Counter()
    for vo, width, start, end in record.runs:
        for number in range(int(start / step), int(end / step) + 1):
            used[number][vo] += width * (min(end, (number + 1) * step) - max(start, number * step))
    for number in range(200):
        there = {
            vo: settings.vos[vo].share
            for vo, work in pool.works.items()
            if work.is_there((number + 0.5) * step)
        }
        weights = there if is_steady else shares.weigh(there, usage, total)
        for name, site in settings.sites.items():
            most = {
                vo: min(site.caps.get(vo, math.inf), settings.vos[vo].max_cores or math.inf)
                for vo in there
            }
            claims = {vo: Claim(weights[vo], most[vo], site.floors.get(vo, 0)) for vo in there}
            for vo, part in shares.divide(
                cores[name] // site.cores[0] * site.cores[0], claims
            ).items():
                due[vo] += part * used[number].total()
        kept = 2 ** (-step / settings.costs.half_life)
        usage = Counter(
            {vo: usage[vo] * kept + used[number][vo] / step * (1 - kept) for vo in pool.works}
        )
    return {vo: due[vo] / due.total() for vo in pool.works}


def starved(pool, record, due):
    """A VO first runs after one changeover for each that may be ahead of it.

    After that it waits a round of turns at most, and as long as its due takes to pay for the last jobs that it ran.
    """
    sites, vos = pool.grid.settings.sites.values(), pool.grid.settings.vos
    first = len(vos) * (pool.changeover + 5)
    a_round = 40 * first
    if any(queue.capacity < math.inf for queue in pool.grid.queues.values()):
        first *= 4  # a site's capacity shows only once its queue has stood still for several times the usual wait
    for vo, work in pool.works.items():
        part = vos[vo].share / sum(other.share for other in vos.values()) / 4
        to_pay = (
            pool.changeover
            * sum(site.cores[-1] for site in sites)
            / sum(site.max_cores for site in sites)
            / part
        )
        runs = sorted((start, end) for name, _, start, end in record.runs if name == vo)
        for arrived, left in work.spells:
            last, left = arrived, min(left, pool.seconds)
            for start, end in [
                *(run for run in runs if run[1] > arrived and run[0] < left),
                (left, left),
            ]:
                if start - last > (first if not runs or start <= runs[0][0] else a_round + to_pay):
                    yield f"{vo} had no core from {last:.0f} s to {start:.0f} s"
                    break
                last = max(last, end)
