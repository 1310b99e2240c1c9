"""Replaying a workload trace over a grid of sites, with our planner and with rival policies."""

import gc
from collections.abc import Callable, Sequence

from glidepool.factory import tuning
from glidepool.sim.grid import Grid
from glidepool.sim.policies import POLICIES
from glidepool.sim.results import Result
from glidepool.sim.trace import Job
from glidepool.sim.world import World


def simulate(
    jobs: Sequence[Job],
    grid: Grid,
    policy: str,
    seed: int = 1,
    progress: Callable[[int], None] = lambda ended: None,
) -> Result:
    """Replay jobs that have been fitted to the grid. The same seed gives the same result."""
    gc.set_threshold(tuning.GARBAGE)
    world = World(grid, seed)
    world.run(jobs, POLICIES[policy](world), progress)
    return world.history.result(policy)
