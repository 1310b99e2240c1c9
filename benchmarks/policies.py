"""Our planner against glideinWMS's policy, on the reference grid: policies.py FOLDER [VECTORS.csv]"""

import csv
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from glidepool import sim
from glidepool.sim import grid, trace
from glidepool.sim.policies.glideinwms import request
from glidepool.sim.results import Result

SEEDS = {"LCG.swf.gz": 5, "LPC-EGEE-2004-1.2-cln.swf.gz": 1}  # the targets are for the first
POLICIES = ("glideinwms", "glidepool")
CORES_PER_PILOT_ALLOWED = (
    3  # the cap on pilots in the mixed case: too low to fill a site with single cores
)
FIGURES = (
    "idle_core_hours",
    "idle_fraction",
    "lost_fraction",
    "wait_mean",
    "wide_wait_p95",
    "pilots",
)


def check_vectors(path: Path) -> None:
    """Cases that glideinWMS's own functions computed: seven inputs and two outputs a row."""
    rows = [list(map(int, row)) for row in list(csv.reader(path.open()))[1:]]
    print(
        f"{sum(request(*row[:7]) == tuple(row[7:]) for row in rows)} of {len(rows)} cases of glideinWMS reproduced"
    )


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


def replay(path: Path, case: str, policy: str, seed: int) -> tuple[Result, float]:
    """With the processor time that it took."""
    (recorded, _), (where, wide) = trace.read(path), cases()[case]
    began = time.process_time()
    result = sim.simulate(where.fit(grid.widen(recorded, wide, 8, seed))[0], where, policy, seed)
    return result, time.process_time() - began


def compare(folder: Path) -> None:
    with ProcessPoolExecutor() as cores:
        runs = {
            (name, case): {
                policy: [
                    cores.submit(replay, folder / name, case, policy, seed + 1)
                    for seed in range(seeds)
                ]
                for policy in POLICIES
            }
            for name, seeds in SEEDS.items()
            for case in cases()
        }
        for (name, case), policies in runs.items():
            means: dict[str, list[float]] = {}
            for policy, futures in policies.items():
                results, times = zip(*(future.result() for future in futures), strict=True)
                means[policy] = [
                    statistics.fmean(getattr(r, figure) or 0 for r in results) for figure in FIGURES
                ]
                said = ", ".join(
                    f"{figure} {mean:.6g}"
                    for figure, mean in zip(FIGURES, means[policy], strict=True)
                )
                print(
                    f"{name}, {case}, {policy}: {said}; at most {max(times):.0f} s a run",
                    flush=True,
                )
            ratios = zip(FIGURES, means["glidepool"], means["glideinwms"], strict=True)
            print(
                "    ratios:",
                ", ".join(f"{what} {ours / theirs:.2f}" for what, ours, theirs in ratios if theirs),
            )


if __name__ == "__main__":
    for vectors in sys.argv[2:]:
        check_vectors(Path(vectors))
    compare(Path(sys.argv[1]))
