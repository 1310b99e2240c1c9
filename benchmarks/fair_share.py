"""Fair share on real daemons, beside one user alone; and the simulator, beside a real run of the same small trace."""

import random
import sqlite3
import statistics
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from bench import pool, report

from glidepool import sim
from glidepool.factory import sites
from glidepool.frontend.api import Pool
from glidepool.sim import grid, trace

JOB, WINDOW = 5, 90  # seconds
SITE = '[sites.here]\nkind = "local"\ncores = 2\nmax_cores = 8\nmemory_per_core = "256 MB"\n'


def submit(
    ours: Pool, seconds: int, count: int, vo: str = "everybody", user: str = "alice"
) -> None:
    lines = f"executable = /bin/sleep\ntransfer_executable = false\narguments = {seconds}\n"
    Path("job.sub").write_text(
        f"{lines}accounting_group = {vo}\naccounting_group_user = {user}\nqueue {count}\n"
    )
    ours.submit("job.sub")


def rows(ours: Pool, query: str) -> list[sqlite3.Row]:
    with closing(sqlite3.connect(ours.home.ledger)) as ledger:
        return ledger.execute(query).fetchall()


def used(ours: Pool, start: float) -> Counter[str]:
    """Core-seconds by user, in the window that begins at `start`."""
    time.sleep(start + WINDOW + 1 - time.time())
    found: Counter[str] = Counter()
    for user, began, ended in rows(ours, "select user, start, end from attempts"):
        found[user] += max(0, min(ended or 1e12, start + WINDOW) - max(began, start))
    return found


def shares() -> None:
    with pool(SITE + "[vos.big]\nshare = 3\n[vos.small]\n") as ours:
        submit(ours, JOB, 2000, "big")
        time.sleep(15)
        alone = used(ours, time.time()).total()
        arrived = time.time()
        submit(ours, JOB, 2000, "big", "bob")
        submit(ours, JOB, 2000, "small", "carol")
        found = used(ours, arrived + JOB + 20)
        first = dict(rows(ours, "select user, min(start) from attempts group by user"))
        report("The VO with 1 share of 4", f"{found['carol'] / found.total():.1%}")
        report(
            "The newcomer of two equal users",
            f"{found['bob'] / (found['alice'] + found['bob']):.1%}",
        )
        report(
            "First start of the new user, the new VO",
            f"{first['bob'] - arrived:.0f} s, {first['carol'] - arrived:.0f} s",
        )
        report("Use of the cores, against one user alone", f"{found.total() / alone:.1%}")
        report(
            "Jobs cut short",
            str(len(rows(ours, "select 1 from attempts where end and exit_code is not 0"))),
        )


def simulator() -> None:
    draw = random.Random(1)
    jobs = [
        trace.Job(at, draw.randint(10, 30), 1, 0, "everybody")
        for at in [0] * 12 + [20] * 6 + [45] * 6
    ]
    with pool(SITE) as ours:
        began, submitted = time.time(), []
        for job in jobs:
            time.sleep(max(0, began + job.submit - time.time()))
            submit(ours, int(job.runtime), 1)
            submitted.append(time.time())
        ours.wait()
        while ours.status()["pilots"]:
            time.sleep(1)
        attempts = rows(ours, "select start, end from attempts order by task")
        pilots = rows(ours, "select created, joined, since from pilots")
        settings = sites.load_settings(ours.home.settings)
    # Each is given what the site took to have a pilot ready, as an operator would give it.
    delay = statistics.fmean(joined - created for created, joined, _ in pilots)
    jobs = [job._replace(submit=at - submitted[0]) for job, at in zip(jobs, submitted, strict=True)]
    result = sim.simulate(jobs, grid.Grid(settings, {"here": grid.Queue(delay, 0)}), "glidepool")
    figures = {
        "Until the last job ends (s)": (
            max(end for _, end in attempts) - submitted[0],
            result.seconds,
        ),
        "Mean wait (s)": (
            statistics.fmean(a[0] - at for a, at in zip(attempts, submitted, strict=True)),
            result.wait_mean,
        ),
        "Core-seconds held": (
            sum(2 * (left - joined) for _, joined, left in pilots),
            result.core_hours * 3600,
        ),
        "Pilots": (len(pilots), result.pilots),
    }
    for name, (live, simulated) in figures.items():
        report(name, f"live {live:.1f}, simulated {simulated:.1f}: {simulated / live - 1:+.0%}")


if __name__ == "__main__":
    shares()
    simulator()
