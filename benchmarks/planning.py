"""One planning cycle, from the ledger's rows and the queue's shapes to the plan.

It is measured at full size and at a tenth. The first cycle is cold: it takes in every pilot, as
after a restart.
"""

import gc
import random
import statistics
import time
from collections import Counter
from typing import NamedTuple

from glidepool.factory import planner, tuning
from glidepool.factory.health.ban_terms import ActiveBans
from glidepool.factory.planner import site_terms
from glidepool.factory.planner.usage import Usage
from glidepool.factory.snapshots.builder import SnapshotBuilder
from glidepool.factory.snapshots.inputs import Inputs
from glidepool.pool.demand import Demand, RunningJobs, Shape
from glidepool.pool.ledger.records import Node, Pilot, State
from glidepool.pool.resources import Resources
from glidepool.pool.settings import VO, Settings, Site
from glidepool.sim.policies.ours import FaultlessSites

VOS = [f"vo{number}" for number in range(10)]
WALLTIME = 43_200  # seconds


class Timing(NamedTuple):
    """The processor seconds of one cycle."""

    whole: float
    planning: float


def waiting_jobs(draw: random.Random, jobs: int, shapes: int, sites: int) -> Counter[Shape]:
    waiting: Counter[Shape] = Counter()
    for number in range(shapes):
        need = Resources(draw.choice((1, 1, 1, 4, 8)), 128 * draw.randint(1, 16), 1000)
        elsewhere = f'TARGET.GlidepoolSite != "s{number % sites}"'
        wish = draw.choice(("true", 'TARGET.OpSysAndVer == "Debian12"', elsewhere))
        ad = f"[Number = {number}; Requirements = TARGET.Memory >= {need.memory} && {wish}]"
        runtime = draw.choice((None, 7200))
        waiting[Shape(VOS[number % 10], f"user{number // 50}", need, runtime, ad)] = jobs // shapes
    return waiting


def pool(jobs: int, shapes: int, sites: int, pilots: int) -> tuple[SnapshotBuilder, Inputs]:
    """Half of the sites are full. A fifth of the pilots are queued, and a tenth of the rest have room."""
    draw = random.Random(1)
    now = time.time()
    tables = {
        f"s{n}": Site(kind="x", cores=(1, 4, 8), max_cores=pilots // sites * 8 * (1 + n % 2))
        for n in range(sites)
    }
    waiting = waiting_jobs(draw, jobs, shapes, sites)
    narrow = {vo: [s for s in waiting if s.vo == vo and s.need.cores == 1] for vo in VOS}
    live = []
    nodes = {}
    running = RunningJobs()
    for number in range(pilots):
        site = f"s{number % sites}"
        vo = draw.choice(VOS)
        tag = f"p{number}"
        node = f"n{number // sites // 4}"
        asked = site_terms.asked(tables[site], 8)
        if number > pilots * 0.8:
            live.append(Pilot(tag, site, vo, asked, WALLTIME, now - 5, State.QUEUED))
            continue
        began = now - draw.uniform(100, 40_000)
        live.append(
            Pilot(
                tag,
                site,
                vo,
                asked,
                WALLTIME,
                began,
                State.RUNNING,
                node=node,
                started=began + 60,
                joined=began + 70,
                deadline=began + 43_000,
                granted=asked,
            )
        )
        nodes[site, node] = Node(site, node, '{"OpSysAndVer": "\\"Debian12\\""}', now)
        shape = draw.choice(narrow[vo])
        running.add(tag, shape, 8 if draw.random() < 0.9 else draw.randint(1, 7))
    vos = {vo: VO(share=1 + number % 3) for number, vo in enumerate(VOS)}
    inputs = Inputs(
        now=now,
        settings=Settings(sites=tables, vos=vos),
        demand=Demand(waiting, running),
        usage=Usage({}, 0, 86400),
        sites=FaultlessSites(),
        bans=ActiveBans([], now),
        nodes=nodes,
    )
    return SnapshotBuilder(live), inputs


def measure(part: int) -> float:
    builder, inputs = pool(1_000_000 // part, 1000 // part, 200 // part, 50_000 // part)
    timings = []
    for _ in range(6):
        began = time.process_time()
        snapshot = builder.build(inputs)
        built = time.process_time()
        plan = planner.plan(snapshot)
        ended = time.process_time()
        timings.append(Timing(whole=ended - began, planning=ended - built))
    cold, *warm = timings
    whole = statistics.median(timing.whole for timing in warm)
    planning = statistics.median(timing.planning for timing in warm)
    print(
        f"1/{part}: {whole:.2f} s warm, of which {planning:.2f} s in the planner; "
        f"{cold.whole:.2f} s cold; "
        f"{len(plan.send)} sent, {len(plan.cancel)} cancelled, {len(plan.retire)} retired"
    )
    return whole


if __name__ == "__main__":
    gc.set_threshold(tuning.GARBAGE)  # as in the factory
    print(f"Ten times the size takes {measure(1) / measure(10):.1f} times as long.")
