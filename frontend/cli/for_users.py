"""The commands for those who run jobs."""

import sys
from collections.abc import Sequence

import click

from glidepool.frontend.cli.common import json_option, pool, print_json, say
from glidepool.pool import units

targets_argument = click.argument("targets", nargs=-1, metavar="[TASK|JOB]...")


@click.command()
@click.argument("file")
@click.argument("assignments", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--queue", "-queue", metavar="ITEMS", help='The queue statement, for a file with none: "5".')
@click.option("--wait", is_flag=True, help="Wait for the jobs; exit with 0 only if all succeed.")
@json_option
def submit(file: str, assignments: tuple[str, ...], queue: str | None, wait: bool, as_json: bool) -> None:
    """Queue the jobs of an HTCondor submit file."""
    task = pool().submit(file, *assignments, queue=queue)
    for warning in task.warnings:
        say(f"Warning: {warning}")
    submitted = {"task": task.task, "jobs": task.jobs}
    if not as_json:
        click.echo(f"Task {task.task}: {units.count(task.jobs, 'job')} submitted.")
    if wait:
        _wait([str(task.task)], None, as_json, submitted, task.jobs)
        return
    for reason in pool().reasons(task.task):
        if reason["hopeless"]:
            say(f"Warning: {units.count(reason['jobs'], 'job')} can never run: {reason['reason']}")
    if as_json:
        print_json(submitted)


@click.command()
@targets_argument
@json_option
def q(targets: tuple[str, ...], as_json: bool) -> None:
    """List the jobs that have not ended."""
    from glidepool.frontend.cli import render

    jobs = pool().queue(*targets)
    print_json(jobs) if as_json else render.queue(jobs, pool().reasons(*targets), each_job=bool(targets))


@click.command()
@targets_argument
@json_option
def history(targets: tuple[str, ...], as_json: bool) -> None:
    """List the jobs that have ended."""
    from glidepool.frontend.cli import render

    jobs = pool().history(*targets)
    print_json(jobs) if as_json else render.history(jobs, each_job=bool(targets))


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show sites, pilots and waiting work."""
    from glidepool.frontend.cli import render

    report = pool().status()
    print_json(report) if as_json else render.status(report)


@click.command()
@targets_argument
@click.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Give up after this long.")
@json_option
def wait(targets: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait for jobs; exit with 0 only if all succeed.

    With no argument, wait for every task that is in the queue.
    """
    _wait(targets, timeout, as_json, {}, 0)


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="TASK|JOB...")
@json_option
def rm(targets: tuple[str, ...], as_json: bool) -> None:
    """Remove jobs from the queue, stopping those that run."""
    removed = pool().remove(*targets)
    print_json({"removed": removed}) if as_json else click.echo(f"{units.count(len(removed), 'job')} removed.")


def _wait(targets: Sequence[str], timeout: float | None, as_json: bool, known: dict[str, int], total: int) -> None:
    from glidepool.frontend.cli import meters, render

    try:
        with meters.jobs(total) as progress:
            outcome = pool().wait(*targets, timeout=timeout, progress=progress)
    except KeyboardInterrupt:
        say(f"The jobs carry on. To wait again: glidepool wait {' '.join(targets)}")
        sys.exit(130)
    if as_json:
        counts = {state.value: outcome.counts[state] for state in render.OUTCOMES}
        print_json({"jobs": len(outcome.jobs), **known, **counts})
    else:
        render.outcome(outcome)
    sys.exit(0 if outcome.ok else 1)


COMMANDS = [submit, q, history, status, wait, rm]
