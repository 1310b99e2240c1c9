"""The commands that change jobs."""

import click

from glidepool.frontend.cli.common import job_argument, json_option, pool, print_json, say
from glidepool.pool import units

required_targets = job_argument("targets", "TASK|JOB...", nargs=-1, required=True)


@click.command()
@required_targets
@click.option(
    "--memory", type=units.megabytes, metavar="SIZE", help="Ask for this much now, such as 4GB."
)
@click.option("--disk", type=units.megabytes, metavar="SIZE", help="And this much disk.")
@click.option(
    "--time", "seconds", type=units.seconds, metavar="TIME", help="And this long, such as 12h."
)
@json_option
def retry(
    targets: tuple[str, ...],
    memory: int | None,
    disk: int | None,
    seconds: float | None,
    as_json: bool,
) -> None:
    """Run again only the jobs that failed, or that a fault has held."""
    retried = pool().retry(*targets, memory=memory, seconds=seconds, disk=disk)
    _print_changed("retried", retried, as_json)
    if not retried:
        say(f"None has failed, or is held by a fault. See: glidepool why {targets[0]}")


@click.command()
@required_targets
@json_option
def hold(targets: tuple[str, ...], as_json: bool) -> None:
    """Keep jobs from running, stopping those that do."""
    _print_changed("held", pool().hold(*targets), as_json)


@click.command()
@required_targets
@json_option
def release(targets: tuple[str, ...], as_json: bool) -> None:
    """Let held jobs run."""
    _print_changed("released", pool().release(*targets), as_json)


@click.command()
@required_targets
@json_option
def rm(targets: tuple[str, ...], as_json: bool) -> None:
    """Remove jobs from the queue, stopping those that run."""
    _print_changed("removed", pool().remove(*targets), as_json)


def _print_changed(done: str, ids: list[str], as_json: bool) -> None:
    if as_json:
        print_json({done: ids})
    else:
        click.echo(f"{units.count(len(ids), 'job')} {done}.")


COMMANDS = [retry, hold, release, rm]
