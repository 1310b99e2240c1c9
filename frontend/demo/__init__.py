"""`glidepool demo`: a throw-away pool with three sites, two bad nodes and two VOs, from start to finish."""

import signal
import tempfile
import time
from collections import Counter
from importlib import resources
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.table import Table

from glidepool.factory.protocol.status import NodeRow, Status
from glidepool.frontend.api import JobState, Pool, Tally
from glidepool.frontend.cli import progress_bars
from glidepool.frontend.demo import work

PATIENCE = 240  # seconds

console = Console(markup=False, highlight=False, soft_wrap=False)


def run() -> bool:
    """Returns whether every result was right."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="glidepool-demo-") as name:
        folder, pool = Path(name), Pool(Path(name, "pool"))
        pool.home.path.mkdir(mode=0o700)
        pool.home.settings.write_text(
            resources.files(__name__).joinpath("settings.conf").read_text()
        )
        console.print(
            "A throw-away pool: three sites on this machine, two VOs, two bad nodes.", style="bold"
        )
        try:
            with progress_bars.steps() as progress:
                pool.up(progress)
            tasks = [pool.submit(file) for file in work.write(folder)]
            console.print(
                f"{sum(t.jobs for t in tasks)} jobs are submitted. None has a site yet: pilots go first."
            )
            _watch(pool, [task.task for task in tasks])
            right = _sum_up(pool, folder)
        finally:
            pool.down(now=True)
    console.print(
        f"The pool is gone again, after {time.monotonic() - began:.0f} s. For your own: glidepool up"
    )
    return right


def _watch(pool: Pool, tasks: list[int]) -> None:
    told: set[str] = set()
    with Live(console=console, auto_refresh=False, transient=True) as live:

        def show(tally: Tally) -> None:
            status = pool.status()
            for news in _news(status, pool.nodes()):
                if news not in told:
                    told.add(news)
                    console.print(f"  {news}", style="red" if "fail" in news else "")
            live.update(_table(status, tally), refresh=True)

        pool.wait(*tasks, timeout=PATIENCE, progress=show)


def _news(status: Status, nodes: list[NodeRow]) -> list[str]:
    bad = {
        "suspect": "is suspended: jobs fail there, and run again elsewhere",
        "banned": "is banned: ",
    }
    failures = [
        f"{node['site']}: {node['name']} {bad[node['state']]}"
        + node["reason"].partition(" on ")[0] * node["banned"]
        for node in nodes
        if node["state"] in bad
    ]
    return failures + [
        f"{pilot['site']}: {pilot['node']} passed its checks, and now runs jobs of {pilot['vo']}"
        for pilot in status["pilots"]
        if pilot["jobs"]
    ]


def _table(status: Status, tally: Tally) -> Table:
    ended = 2 * work.JOBS - tally.waiting - tally.running
    caption = f"{tally.waiting} waiting, {tally.running} running, {ended} done"
    table = Table("pilot", "site", "node", "VO", "state", "jobs on its cores", caption=caption)
    for pilot in status["pilots"]:
        busy = pilot["jobs"] or 0
        cores = "■" * busy + "□" * (pilot["cores"] - busy)
        state = {"starting": "checking its node"}.get(pilot["state"], pilot["state"])
        table.add_row(
            pilot["tag"][-6:], pilot["site"], pilot["node"] or "", pilot["vo"], state, cores
        )
    return table


def _sum_up(pool: Pool, folder: Path) -> bool:
    jobs = pool.history()
    ran = Counter((job.site, job.node, job.vo) for job in jobs if job.state is JobState.SUCCEEDED)
    spoiled = Counter((a.site, a.node) for job in jobs for a in job.attempts or () if a.exit_code)
    states = {(node["site"], node["name"]): node["state"] for node in pool.nodes()}
    table = Table(
        "site", "node", "maths jobs", "biology jobs", "spoiled", "now", title="What happened"
    )
    for (site, node), state in states.items():
        counts = ran[site, node, "maths"], ran[site, node, "biology"], spoiled[site, node]
        table.add_row(site, node, *map(str, counts), state)
    console.print(table)
    findings, wrong = work.check(folder)
    if wrong:
        console.print(f"Missing or wrong: {', '.join(wrong)}", style="bold red")
    else:
        console.print(*findings, sep=".\n", end=".\n")
        console.print(
            f"All {len(jobs)} outputs came back, and match the same sums done here.",
            style="bold green",
        )
    return not wrong
