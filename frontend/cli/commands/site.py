"""The commands about sites."""

import signal
import sys
from typing import TYPE_CHECKING

import click

from glidepool.frontend.cli.common import json_option, pool, print_json, say, seconds

if TYPE_CHECKING:
    from glidepool.frontend.api import SiteTest

vo_option = click.option("--vo", metavar="NAME", help="The VO whose pilot it is.")


@click.group()
def site() -> None:
    """List, test, pause and resume sites."""


@site.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show each site, and whether it takes pilots."""
    from glidepool.frontend.cli import render

    sites = pool().status()["sites"]
    if as_json:
        print_json(sites)
    else:
        render.sites(sites)


@site.command()
@click.argument("name")
@vo_option
@click.option(
    "--node",
    metavar="NAME",
    help="Test this node, even if a failure has banned it. A pass lifts that ban.",
)
@click.option(
    "--timeout", type=seconds, metavar="TIME", help="By default, wait for the site's queue."
)
@json_option
def test(name: str, vo: str | None, node: str | None, timeout: float | None, as_json: bool) -> None:
    """Send one pilot and one job to a site, and say what they found."""

    def tick(stage: str, remark: str) -> None:
        click.echo(f"{click.style('ok', fg='green')}      {stage:10} {remark}", err=as_json)

    # SIGTERM acts as Ctrl-C does, so that the pilot is cancelled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = pool().test_site(name, vo, timeout, tick, node)
    if as_json:
        print_json(result)
    elif result.failed:
        click.echo(f"{click.style('FAILED', fg='red')}  {result.failed:10} {result.problem}")
        _tell_findings(result)
    else:
        _tell_findings(result)
        _tell_remaining_failures(name)
    sys.exit(1 if result.failed else 0)


def _tell_findings(result: "SiteTest") -> None:
    if result.findings:
        click.echo(f"\nFound on {result.node}")
    for finding in result.findings:
        mark = click.style("note", fg="yellow") if finding.advice else "    "
        click.echo(f"{mark}    {finding.topic:10} {finding.found}")
        if finding.advice:
            click.echo(f"{'':18} {finding.advice}")


def _tell_remaining_failures(name: str) -> None:
    """A site may have failures, as on other nodes, that a test which passed has not cleared."""
    from glidepool.frontend.admin import attention

    for site in pool().status()["sites"]:
        if site["name"] == name:
            for concern in attention.of_failures(site):
                say(f"Not cleared by this test: {concern.text}. {concern.next}")


@site.command()
@click.argument("name")
@click.option("--reason", default="", help="What users are told.")
@click.option("--drain", is_flag=True, help="Running pilots take no more jobs either.")
def pause(name: str, reason: str, drain: bool) -> None:
    """Send a site no more pilots, and cancel its queued ones."""
    pool().pause_site(name, reason, drain)
    click.echo(f"{name} is paused. Running jobs carry on.")


@site.command()
@click.argument("name")
def resume(name: str) -> None:
    """Lift a site's pause, and any back-off."""
    pool().resume_site(name)
    click.echo(f"{name} takes pilots again.")


@click.command("pilot-script")
@click.argument("name", metavar="SITE")
@vo_option
@click.option(
    "--cores", type=click.IntRange(1, 10_000), help="Cores to offer; by default the site's."
)
def pilot_script(name: str, vo: str | None, cores: int | None) -> None:
    """Print a pilot to run by hand on a spare machine."""
    click.echo(pool().pilot_script(name, vo, cores), nl=False)
    say("Run this with sh on the machine. It holds a secret, and works once.")


COMMANDS = [site, pilot_script]
