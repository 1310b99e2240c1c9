"""Fair share in a closed loop. `make test-shares` runs it on 2,000 pools."""

import os

import pytest

from glidepool.pool.settings import VO, Settings, Site
from glidepool.sim.grid import Grid, Queue

from support import closed_loop, random_pools
from support.closed_loop import Work

POOLS = int(os.environ.get("GLIDEPOOL_RANDOM_POOLS", "25"))
UNLUCKY = {1491, 1966}  # a pilot queues long by chance while room is being made for another


@pytest.mark.parametrize("seed", sorted({*range(POOLS), *UNLUCKY}))
def test_a_random_pool_is_shared_fairly_and_stays_busy(seed):
    pool = random_pools.make(seed)
    assert random_pools.faults(pool) == [], pool


@pytest.mark.parametrize("share", [1, 9, 30, 100])
@pytest.mark.parametrize(("pilots", "cores"), [(1, 1), (2, 1), (1, 4)])
def test_turns_follow_the_shares_on_the_smallest_sites(share, pilots, cores):
    site = Site(kind="simulated", cores=cores, max_cores=pilots * cores)
    grid = Grid(
        Settings(sites={"s": site}, vos={"big": VO(share=share), "small": VO()}), {"s": Queue(2, 0)}
    )
    record = closed_loop.run(grid, {"big": Work(1, 3), "small": Work(1, 3)}, 6000)
    used = record.used(0, 6000)
    assert used["small"] / used.total() == pytest.approx(1 / (share + 1), rel=0.25)
    assert (used.total() > 0.8 * 6000 * pilots * cores, record.for_nothing) == (True, [])
