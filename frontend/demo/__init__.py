"""`glidepool demo`: a throw-away pool with three sites, two bad nodes and two VOs."""

import signal
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.table import Table

from glidepool.factory.protocol.status import NodeRow, Status
from glidepool.frontend.api import Job, JobState, Pool, Tally
from glidepool.frontend.cli import progress_bars
from glidepool.frontend.demo import work
from glidepool.pool.ledger.records import State

PATIENCE = 240  # seconds

console = Console(markup=False, highlight=False, soft_wrap=False)


class _News(NamedTuple):
    """Something that has happened, and is printed once."""

    text: str
    is_bad: bool


def run() -> bool:
    """Run the demo from start to finish, and say whether every result was right."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="glidepool-demo-") as name:
        folder = Path(name)
        pool = Pool(folder / "pool")
        pool.home.path.mkdir(mode=0o700)
        settings = resources.files(__name__).joinpath("settings.conf").read_text()
        pool.home.settings.write_text(settings)
        console.print(
            "A throw-away pool: three sites on this machine, two VOs, two bad nodes.", style="bold"
        )
        try:
            with progress_bars.steps() as progress:
                pool.up(progress)
            tasks = [pool.submit(file) for file in work.write(folder)]
            count = sum(task.jobs for task in tasks)
            console.print(f"{count} jobs are submitted. None has a site yet: pilots go first.")
            _watch(pool, [task.task for task in tasks])
            is_right = _sum_up(pool, folder)
        finally:
            pool.down(now=True)
    took = time.monotonic() - began
    console.print(f"The pool is gone again, after {took:.0f} s. For your own: glidepool up")
    return is_right


def _watch(pool: Pool, tasks: list[int]) -> None:
    """Show the pilots live until the tasks are done."""
    printed: set[_News] = set()
    with Live(console=console, auto_refresh=False, transient=True) as live:

        def show(tally: Tally) -> None:
            status = pool.status()
            for news in _news(status, pool.nodes()):
                if news not in printed:
                    printed.add(news)
                    console.print(f"  {news.text}", style="red" if news.is_bad else "")
            live.update(_pilot_table(status, tally), refresh=True)

        pool.wait(*tasks, timeout=PATIENCE, progress=show)


def _news(status: Status, nodes: list[NodeRow]) -> Iterator[_News]:
    for node in nodes:
        if node["state"] == "suspect":
            verdict = "is suspended: jobs fail there, and run again elsewhere"
        elif node["state"] == "banned":
            check = node["failed_check"]
            why = f"check {check['name']!r} failed" if check else node["reason"]
            verdict = f"is banned: {why}"
        else:
            continue
        yield _News(f"{node['site']}: {node['name']} {verdict}", is_bad=True)
    for pilot in status["pilots"]:
        if pilot["jobs"]:
            place = f"{pilot['site']}: {pilot['node']}"
            text = f"{place} passed its checks, and now runs jobs of {pilot['vo']}"
            yield _News(text, is_bad=False)


def _pilot_table(status: Status, tally: Tally) -> Table:
    ended = 2 * work.JOBS - tally.waiting - tally.running
    caption = f"{tally.waiting} waiting, {tally.running} running, {ended} done"
    table = Table("pilot", "site", "node", "VO", "state", "jobs on its cores", caption=caption)
    for pilot in status["pilots"]:
        busy = pilot["jobs"] or 0
        cores = "■" * busy + "□" * (pilot["cores"] - busy)
        state = "checking its node" if pilot["state"] == State.STARTING else str(pilot["state"])
        short_tag = pilot["tag"][-6:]
        table.add_row(short_tag, pilot["site"], pilot["node"] or "", pilot["vo"], state, cores)
    return table


def _sum_up(pool: Pool, folder: Path) -> bool:
    """Print what ran where and what it found, and say whether every result is right."""
    jobs = pool.history()
    console.print(_node_table(jobs, pool.nodes()))
    checked = work.check(folder)
    if checked.wrong:
        console.print(f"Missing or wrong: {', '.join(checked.wrong)}", style="bold red")
        return False
    console.print(*checked.findings, sep=".\n", end=".\n")
    console.print(
        f"All {len(jobs)} outputs came back, and match the same sums done here.", style="bold green"
    )
    return True


def _node_table(jobs: list[Job], nodes: list[NodeRow]) -> Table:
    ran = Counter((job.site, job.node, job.vo) for job in jobs if job.state is JobState.SUCCEEDED)
    attempts = [attempt for job in jobs for attempt in job.attempts or ()]
    spoiled = Counter((attempt.site, attempt.node) for attempt in attempts if attempt.exit_code)
    states = {(node["site"], node["name"]): node["state"] for node in nodes}
    table = Table(
        "site", "node", "maths jobs", "biology jobs", "spoiled", "now", title="What happened"
    )
    for (site, node), state in states.items():
        counts = [ran[site, node, "maths"], ran[site, node, "biology"], spoiled[site, node]]
        table.add_row(site, node, *map(str, counts), state)
    return table
