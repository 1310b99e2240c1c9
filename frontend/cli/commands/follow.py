"""The commands that show what has become of jobs."""

import sys
from collections.abc import Sequence

import click

from glidepool.frontend.cli.common import (
    job_argument,
    json_option,
    pool,
    print_json,
    say,
    targets_argument,
)
from glidepool.frontend.cli.tables import print_table
from glidepool.pool import units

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
    print_json(answer) if as_json else render.why(answer)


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
    else:
        print_json(jobs) if as_json else render.history(jobs)


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show sites, pilots and waiting work."""
    from glidepool.frontend.cli import render

    report = pool().status()
    print_json(report) if as_json else render.status(report)


@click.command()
@targets_argument
@click.option(
    "--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Give up after this long."
)
@json_option
def wait(targets: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait for jobs; exit with 0 only if all succeed.

    With no argument, wait for every task that is in the queue.
    """
    wait_for(targets, timeout, as_json, {}, 0)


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
        if not number and piece.offset:
            say(f"(after the first {piece.offset:,} bytes)")
        if not number and not piece.data:
            say(
                f"{job} is {piece.state}, and has no output{' yet' * (piece.state in ('waiting', 'running'))}."
            )
        click.echo(piece.data, nl=False)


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
        (units.duration(p["cpu_seconds"]), units.size(p["memory"]), p["command"])
        for p in seen["processes"]
    ]
    print_table(("cpu", "memory", "process"), rows)
    click.echo()
    print_table(("bytes", "file"), [(file["size"], file["name"]) for file in seen["files"]])


def wait_for(
    targets: Sequence[str],
    timeout: float | None,
    as_json: bool,
    known: dict[str, int],
    total: int,
    show_output: bool = False,
    fetch: bool = False,
) -> None:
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
        for job in (job for job in outcome.jobs if job.site or job.exit_code is not None):
            for error in (False, True):
                for piece in pool().logs(job.id, error):
                    click.echo(piece.data, nl=False, err=error)
    if as_json:
        counts = {state.value: outcome.counts[state] for state in render.OUTCOMES}
        print_json({"jobs": len(outcome.jobs), **known, **counts})
        for note in outcome.notes:
            say(note)
    else:
        render.outcome(outcome, err=show_output)
    sys.exit(0 if outcome.ok else 1)


COMMANDS = [q, why, watch, wait, logs, inspect, history, status]
