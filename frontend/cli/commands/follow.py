"""The commands that show what has become of jobs."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

import click

from glidepool.frontend.cli.common import (
    job_argument,
    json_option,
    pool,
    print_json,
    say,
    seconds,
    targets_argument,
)
from glidepool.frontend.cli.tables import print_table
from glidepool.pool import units

if TYPE_CHECKING:
    from glidepool.frontend.api import Job, Output

TASKS_SHOWN = 30


@click.command()
@targets_argument
@json_option
def q(targets: tuple[str, ...], as_json: bool) -> None:
    """Sum up the tasks in the queue, or list a task's jobs."""
    from glidepool.frontend.cli import render

    if as_json:
        print_json(pool().queue(*targets))
    elif targets:
        render.queue(pool().queue(*targets), pool().reasons(*targets))
    else:
        render.overview(pool().tasks(), pool().reasons())


@click.command()
@job_argument("target", "TASK|JOB")
@json_option
def why(target: str, as_json: bool) -> None:
    """Say why a job waits, is held or failed, and what to do."""
    from glidepool.frontend.cli import render

    answer = pool().why(target)
    if as_json:
        print_json(answer)
    else:
        render.why(answer)


@click.command()
@targets_argument
@click.option("--failed", is_flag=True, help="Only the jobs that failed.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a row for each attempt.")
@json_option
def history(targets: tuple[str, ...], failed: bool, as_csv: bool, as_json: bool) -> None:
    """Sum up ended jobs by task and by cause of failure, or list a task's."""
    from glidepool.frontend.api import JobState
    from glidepool.frontend.cli import render
    from glidepool.frontend.reports import csv_export

    if not (targets or failed or as_csv or as_json):
        render.past(pool().past(most=TASKS_SHOWN), TASKS_SHOWN)
        return
    jobs = pool().history(*targets, state=JobState.FAILED if failed else None)
    if as_csv:
        csv_export.write_csv(sys.stdout, csv_export.ATTEMPT_COLUMNS, csv_export.attempt_rows(jobs))
    elif as_json:
        print_json(jobs)
    else:
        render.history(jobs)


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show sites, pilots and waiting work."""
    from glidepool.frontend.cli import render

    report = pool().status()
    if as_json:
        print_json(report)
    else:
        render.status(report)


@click.command()
@targets_argument
@click.option(
    "--timeout", type=seconds, metavar="TIME", help="Give up after this long, such as 90 or 2h."
)
@json_option
def wait(targets: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait for jobs; exit with 0 only if all succeed.

    With no argument, wait for every task that is in the queue.
    """
    wait_and_exit(targets, timeout=timeout, as_json=as_json)


@click.command()
@click.argument("tasks", nargs=-1, type=click.IntRange(1, 10**9), metavar="[TASK]...")
def watch(tasks: tuple[int, ...]) -> None:
    """Follow tasks live, with the time left, until they are done."""
    from glidepool.frontend.cli import live_view

    sys.exit(0 if live_view.watch(pool(), tasks) else 1)


@click.command()
@job_argument("job", "JOB")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("-e", "--error", is_flag=True, help="Its standard error instead.")
def logs(job: str, follow: bool, error: bool) -> None:
    """Print a job's output, even while it runs."""
    for number, piece in enumerate(pool().logs(job, error, follow)):
        if number == 0:
            _introduce(job, piece)
        click.echo(piece.data, nl=False)


def _introduce(job: str, first: "Output") -> None:
    """Say so if a job's output is not shown from its start, or if there is none."""
    if first.offset:
        say(f"(after the first {first.offset:,} bytes)")
    if not first.data:
        yet = " yet" if first.state in ("waiting", "running") else ""
        say(f"{job} is {first.state}, and has no output{yet}.")


@click.command()
@job_argument("job", "JOB")
@json_option
def inspect(job: str, as_json: bool) -> None:
    """List a running job's processes and files."""
    seen = pool().inspect(job)
    if as_json:
        print_json(seen)
        return
    click.echo(f"{job} runs on {seen['site']}/{seen['node']}.\n")
    rows = [
        (units.duration(process["cpu_seconds"]), units.size(process["memory"]), process["command"])
        for process in seen["processes"]
    ]
    print_table(("cpu", "memory", "process"), rows)
    click.echo()
    print_table(("bytes", "file"), [(file["size"], file["name"]) for file in seen["files"]])


def wait_and_exit(
    targets: Sequence[str],
    *,
    timeout: float | None = None,
    total: int = 0,
    as_json: bool = False,
    more_json: Mapping[str, int] | None = None,
    show_output: bool = False,
    fetch: bool = False,
) -> NoReturn:
    """Wait for jobs, tell how they ended, and exit with 0 only if all have succeeded.

    `total` is their number, if it is known. `more_json` is added to the JSON. `show_output` prints
    what they wrote. `fetch` copies the first target's outputs from the pool's machine.
    """
    from glidepool.frontend.cli import progress_bars, render

    try:
        with progress_bars.jobs(total) as progress:
            outcome = pool().wait(*targets, timeout=timeout, progress=progress)
    except KeyboardInterrupt:
        say(f"The jobs carry on. To wait again: glidepool wait {' '.join(targets)}")
        sys.exit(130)
    if fetch:
        pool().fetch(int(targets[0]))
    if show_output:
        _print_outputs(outcome.jobs)
    if as_json:
        counts = {state.value: outcome.counts[state] for state in render.OUTCOMES}
        print_json({"jobs": len(outcome.jobs), **(more_json or {}), **counts})
        for note in outcome.notes:
            say(note)
    else:
        render.outcome(outcome, err=show_output)
    sys.exit(0 if outcome.ok else 1)


def _print_outputs(jobs: Sequence["Job"]) -> None:
    """Copy the standard output and error of each job that has run to our own."""
    for job in jobs:
        has_run = bool(job.site) or job.exit_code is not None
        if not has_run:
            continue
        for error in (False, True):
            for piece in pool().logs(job.id, error):
                click.echo(piece.data, nl=False, err=error)


COMMANDS = [q, why, watch, wait, logs, inspect, history, status]
