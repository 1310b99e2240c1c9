"""Our planner against glideinWMS's policy, on the reference grid: policies.py TRACE... [VECTORS.csv]"""

import csv
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

from glidepool import sim
from glidepool.sim import grid, trace
from glidepool.sim.policies.glideinwms import request

SEEDS = range(1, 6)
CORES_PER_PILOT_ALLOWED = 3  # the cap on pilots in the mixed case: too low to fill a site with single cores
FIGURES = ("idle_core_hours", "idle_fraction", "lost_fraction", "wait_mean", "wide_wait_p95", "pilots")


def check_vectors(path: Path) -> None:
    """Cases that glideinWMS's own functions computed: seven inputs and two outputs a row."""
    rows = [list(map(int, row)) for row in list(csv.reader(path.open()))[1:]]
    print(f"{sum(request(*row[:7]) == tuple(row[7:]) for row in rows)} of {len(rows)} cases of glideinWMS reproduced")


def cases() -> dict[str, tuple[grid.Grid, float]]:
    reference = grid.reference()
    mixed = reference.with_sites(cores=tuple(range(1, 9))).settings
    capped = {
        name: site.model_copy(update={"max_pilots": site.max_cores // CORES_PER_PILOT_ALLOWED})
        for name, site in mixed.sites.items()
    }
    return {
        "1 core": (reference, 0),
        "8 cores": (reference.with_sites(cores=(8,)), 0),
        "mixed": (replace(reference, settings=mixed.model_copy(update={"sites": capped})), 0.2),
    }


def compare(path: Path) -> None:
    recorded, _ = trace.read(path)
    for name, (where, wide) in cases().items():
        means: dict[str, list[float]] = {}
        for policy in ("glideinwms", "glidepool"):
            results, slowest = [], 0.0
            for seed in SEEDS:
                began = time.process_time()
                results.append(sim.simulate(where.fit(grid.widen(recorded, wide, 8, seed))[0], where, policy, seed))
                slowest = max(slowest, time.process_time() - began)
            means[policy] = [statistics.fmean(getattr(r, figure) or 0 for r in results) for figure in FIGURES]
            said = ", ".join(f"{figure} {mean:.5g}" for figure, mean in zip(FIGURES, means[policy], strict=True))
            print(f"{path.name}, {name}, {policy}: {said}; at most {slowest:.0f} s a run", flush=True)
        ratios = zip(FIGURES, means["glidepool"], means["glideinwms"], strict=True)
        print("    ratios:", ", ".join(f"{figure} {ours / theirs:.2f}" for figure, ours, theirs in ratios if theirs))


if __name__ == "__main__":
    for argument in map(Path, sys.argv[1:]):
        check_vectors(argument) if argument.suffix == ".csv" else compare(argument)
