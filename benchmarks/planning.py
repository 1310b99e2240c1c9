"""One planning cycle, from the ledger's rows and the queue's shapes to the plan, at full size and at a tenth."""

import gc
import random
import statistics
import time
from collections import Counter
from types import SimpleNamespace
from typing import Any

from glidepool.factory import planner, tuning
from glidepool.factory.health.ban_terms import ActiveBans
from glidepool.factory.pilots.site_backoff import SiteBackoff
from glidepool.factory.planner.usage import Usage
from glidepool.factory.sites.adapter import Adapter
from glidepool.factory.snapshots import builder
from glidepool.factory.snapshots.memory import Experience
from glidepool.pool.demand import Demand, Shape
from glidepool.pool.ledger.records import Node, Pilot, State
from glidepool.pool.resources import Resources
from glidepool.pool.settings import VO, Settings, Site

VOS = [f"vo{number}" for number in range(10)]


def pool(jobs: int, shapes: int, sites: int, pilots: int) -> tuple[builder.Observer, Demand]:
    """Half of the sites are full. A fifth of the pilots are queued, and of the rest a tenth have free cores."""
    draw, now, each = random.Random(1), time.time(), pilots // sites
    tables = {
        f"s{n}": Site(kind="x", cores=(1, 4, 8), max_cores=each * 8 * (1 + n % 2))
        for n in range(sites)
    }
    waiting: Counter[Shape] = Counter()
    for number in range(shapes):
        need = Resources(draw.choice((1, 1, 1, 4, 8)), 128 * draw.randint(1, 16), 1000)
        wish = draw.choice(
            (
                "true",
                'TARGET.OpSysAndVer == "Debian12"',
                f'TARGET.GlidepoolSite != "s{number % sites}"',
            )
        )
        ad = f"[Number = {number}; Requirements = TARGET.Memory >= {need.memory} && {wish}]"
        waiting[
            Shape(VOS[number % 10], f"user{number // 50}", need, draw.choice((None, 7200)), ad)
        ] = jobs // shapes
    narrow = {vo: [s for s in waiting if s.vo == vo and s.need.cores == 1] for vo in VOS}
    live, nodes, running = [], {}, {}
    for number in range(pilots):
        site, vo, tag, node = (
            f"s{number % sites}",
            draw.choice(VOS),
            f"p{number}",
            f"n{number // sites // 4}",
        )
        asked = builder.asked(tables[site], 8)
        if number > pilots * 0.8:
            live.append(Pilot(tag, site, vo, asked, 43200, now - 5, State.QUEUED))
            continue
        began = now - draw.uniform(100, 40_000)
        terms = {
            "started": began + 60,
            "joined": began + 70,
            "deadline": began + 43_000,
            "granted": asked,
        }
        live.append(Pilot(tag, site, vo, asked, 43200, began, State.RUNNING, node=node, **terms))  # type: ignore[arg-type]
        nodes[site, node] = Node(site, node, '{"OpSysAndVer": "\\"Debian12\\""}', now)
        running[tag] = Counter(
            {draw.choice(narrow[vo]): 8 if draw.random() < 0.9 else draw.randint(1, 7)}
        )
    standing = SiteBackoff()
    ledger: Any = SimpleNamespace(
        live=lambda: live, nodes=lambda: nodes, recent=lambda site: [], pauses={}
    )
    crew: Any = SimpleNamespace(
        standing=lambda site, vo: standing, worker=lambda site: SimpleNamespace(adapter=Adapter)
    )
    settings = Settings(
        sites=tables, vos={vo: VO(share=1 + number % 3) for number, vo in enumerate(VOS)}
    )
    return builder.Observer(settings, ledger, crew, ActiveBans([], now), Experience(), now), Demand(
        waiting, running
    )


def measure(part: int) -> float:
    seeing, demand = pool(1_000_000 // part, 1000 // part, 200 // part, 50_000 // part)
    times = []
    for _ in range(6):
        began = time.process_time()
        snapshot = seeing.snapshot(demand, Usage({}, 0, 86400))
        seen = time.process_time()
        plan = planner.plan(snapshot)
        times.append((time.process_time() - began, time.process_time() - seen))
    whole, planning = (statistics.median(column) for column in zip(*times[1:], strict=True))
    done = f"{len(plan.send)} sent, {len(plan.cancel)} cancelled, {len(plan.retire)} retired"
    print(
        f"1/{part}: {whole:.2f} s warm, of which {planning:.2f} s in the planner; {times[0][0]:.2f} s cold; {done}"
    )
    return whole


if __name__ == "__main__":
    gc.set_threshold(tuning.GARBAGE)  # as in the factory
    print(f"Ten times the size takes {measure(1) / measure(10):.1f} times as long.")
