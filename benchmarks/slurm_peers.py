"""64 jobs of `sleep 5` from cold, on a Slurm of 32 cores with 8-core allocations: glidepool, Dask and Parsl.

Run it as root. The clock starts when the work is handed over, with each system's own daemon or client already up and no
allocation held. Core-seconds are Slurm's own record, taken once it is empty again. Each run has a Slurm of its own, so
the next can start while the last only lingers.
"""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from datetime import datetime
from pathlib import Path

from bench import GLIDEPOOL, pool, report, spread

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.services.slurm import slurm

RUNS, JOBS = int(os.environ.get("RUNS", 5)), 64
SITE = '[sites.slurm]\nkind = "slurm"\ncores = 8\nmax_cores = 32\nmemory_per_core = "1 GB"\nwalltime = "30 min"\n'
DASK_LINGER = 4  # seconds: its adaptive scaler's three looks a second apart, and the worker's exit

Run = Callable[[Callable[[], None]], float | None]
"""Returns seconds until all were done, or None if tasks were lost or repeated. It calls back before it closes."""


def glidepool(settings: str) -> Run:
    def run(drained: Callable[[], None]) -> float | None:
        with pool(settings) as ours:
            Path("sleep.sub").write_text(f"executable = /bin/sleep\narguments = 5\nqueue {JOBS}\n")
            time.sleep(2)
            began = time.time()
            subprocess.run(
                [GLIDEPOOL, "submit", "sleep.sub", "--wait"], check=True, capture_output=True
            )
            took = time.time() - began
            drained()
            return (
                took if [len(job.attempts or ()) for job in ours.history()] == [1] * JOBS else None
            )

    return run


def task(number: int, folder: str) -> int:
    import subprocess

    subprocess.run(f"echo >> {folder}/ran.{number}; sleep 5", shell=True, check=True)
    return number


def each_ran_once() -> bool:
    return [path.read_text() for path in Path().glob("ran.*")] == ["\n"] * JOBS


def dask(drained: Callable[[], None]) -> float | None:
    from dask_jobqueue import SLURMCluster
    from distributed import Client, wait

    options = {"interface": "lo", "dashboard_address": "127.0.0.1:0"}
    # One worker to an allocation: with several, it repeats tasks.
    cluster = SLURMCluster(
        cores=8,
        processes=1,
        memory="8GB",
        worker_extra_args=["--interface", "lo"],
        scheduler_options=options,
    )
    with cluster, Client(cluster) as client:
        cluster.adapt(maximum_jobs=4)
        began = time.time()
        futures = client.map(task, range(JOBS), folder=str(Path.cwd()))
        try:
            wait(futures, timeout=45)
        except TimeoutError:
            return None
        took = time.time() - began
        del futures  # results that are held keep workers alive
        drained()
    return took if each_ran_once() else None


def parsl(drained: Callable[[], None]) -> float | None:
    import parsl
    from parsl.providers import SlurmProvider

    provider = SlurmProvider(
        cores_per_node=8,
        init_blocks=0,
        max_blocks=4,
        exclusive=False,
        worker_init=f"PATH={sys.prefix}/bin:$PATH",
    )
    executor = parsl.HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=8, cores_per_worker=0.1, provider=provider
    )
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
        began = time.time()
        for future in [parsl.python_app(task)(number, str(Path.cwd())) for number in range(JOBS)]:
            future.result()
        took = time.time() - began
        drained()
    return took if each_ran_once() else None


SYSTEMS = {
    "glidepool with Dask's linger": glidepool(f'{SITE}linger = "{DASK_LINGER} s"\n'),
    "dask-jobqueue": dask,
    "glidepool with its defaults": glidepool(SITE),
    "Parsl": parsl,
}


def run_once(name: str, folder: Path) -> None:
    """Touches `done` when the work is, and writes `figures` if the run was clean."""
    with slurm(folder / "slurm") as cluster, chdir(folder):

        def drained() -> None:
            (folder / "done").touch()
            while cluster.run("squeue", "--noheader"):
                time.sleep(0.5)

        if (took := SYSTEMS[name](drained)) is not None:
            (folder / "figures").write_text(f"{took} {sum(map(core_seconds, cluster.completed()))}")


def start(name: str, grounds: Path) -> tuple[Path, subprocess.Popen[bytes]]:
    folder = Path(tempfile.mkdtemp(dir=grounds))
    folder.chmod(0o755)
    isolated = Path(__file__).parents[1] / "tests/services/isolated"
    process = subprocess.Popen(
        [isolated, sys.executable, __file__, name, folder], stderr=subprocess.DEVNULL
    )
    while process.poll() is None and not (folder / "done").exists():
        time.sleep(0.5)
    with suppress(subprocess.TimeoutExpired):
        process.wait(8)  # a short linger, and the work of leaving, are waited out
    return folder, process


def compare() -> None:
    medians = []
    with tempfile.TemporaryDirectory() as grounds:
        Path(grounds).chmod(0o755)
        runs = {name: [start(name, Path(grounds)) for _ in range(RUNS)] for name in SYSTEMS}
        for name, started in runs.items():
            files = [
                folder / "figures" for folder, process in started if process.wait() is not None
            ]
            clean = [tuple(map(float, file.read_text().split())) for file in files if file.exists()]
            times, allocated = zip(*clean or [(math.nan, math.nan)], strict=True)
            report(
                f"{name}: {len(clean)} clean of {RUNS}",
                f"{spread(times, 1)} s, {spread(allocated, 0)} core-s",
            )
            medians.append((statistics.median(times), statistics.median(allocated)))
            if len(medians) % 2 == 0:
                ratios = (
                    f"{ours / theirs:.2f}" for ours, theirs in zip(*medians[-2:], strict=True)
                )
                report("  ratios of time and of core-seconds", ", ".join(ratios))


def core_seconds(job: dict[str, str]) -> float:
    start, end = (datetime.fromisoformat(job[key]) for key in ("StartTime", "EndTime"))
    return (end - start).total_seconds() * int(job["ProcCnt"])


if __name__ == "__main__":
    os.environ["PATH"] = f"{sys.prefix}/bin:{os.environ['PATH']}"
    run_once(sys.argv[1], Path(sys.argv[2])) if sys.argv[1:] else compare()
