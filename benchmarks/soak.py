"""An hour of steady work on pilots that live for two minutes: do memory, file handles and disk stay flat?"""

import sys
import time
from pathlib import Path

from bench import parts, pool, report

MINUTES = int(sys.argv[1]) if sys.argv[1:] else 60
SETTINGS = '[sites.here]\nkind = "local"\ncores = 2\nmax_cores = 8\nwalltime = "2 min"\nnodes = ["a", "b", "c", "d"]\n'
JOBS = 30  # a minute; one of them fails
# What is meant to grow with each job. Logs and HTCondor's records rotate, and the ledger drops old rows.
RECORDS = {
    "ledger": "ledger.db*",
    "history": "condor/spool/*history*",
    "queue log": "condor/spool/job_queue.log",
}
RECORDS |= {"logs": "**/*[lL]og*"}


def disk(home: Path) -> dict[str, float]:
    left = {path for path in home.rglob("*") if path.is_file()}
    sizes = {}
    for name, pattern in (RECORDS | {"all else": "**/*"}).items():
        these, left = left & set(home.glob(pattern)), left - set(home.glob(pattern))
        sizes[f"disk: {name} (MB)"] = (
            sum(path.stat().st_size for path in these if path.exists()) / 2**20
        )
    return sizes


if __name__ == "__main__":
    samples = []
    with pool(SETTINGS) as ours:
        processes, began = parts(ours), time.monotonic()
        for minute in range(1, MINUTES + 1):
            task = ours.run(["sh", "-c", "sleep 10; test $0 != 0"], each=range(JOBS)).task
            time.sleep(max(0, began + 60 * minute - time.monotonic()))
            ours.why(task), ours.metrics(), ours.load(3600), ours.nodes()
            sample = {
                f"{name}: memory (MB)": process.memory_info().rss / 2**20
                for name, process in processes.items()
            }
            sample |= {
                f"{name}: file handles": process.num_fds() for name, process in processes.items()
            }
            samples.append(
                sample
                | {"factory: threads": processes["factory"].num_threads()}
                | disk(ours.home.path)
            )
        ended = ours.past().tasks
        report(
            "Jobs that succeeded; failed",
            f"{sum(t.succeeded for t in ended)}; {sum(t.failed for t in ended)}",
        )
    minutes = [max(1, MINUTES * tenths // 10) for tenths in (1, 5, 10)]
    report("At minute", "; ".join(map(str, minutes)))
    for name in samples[0]:
        report(name, "; ".join(f"{samples[minute - 1][name]:.0f}" for minute in minutes))
