"""The commands about nodes."""

from datetime import datetime

import click

from glidepool.frontend.cli.common import json_option, pool, print_json, say
from glidepool.frontend.reports import core_hours
from glidepool.pool import units

site_option = click.option("--site", metavar="NAME", help="Only at this site.")


@click.group()
def node() -> None:
    """List, ban and unban nodes, and see who ran on one."""


@node.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show the nodes that pilots have been on, and their bans."""
    from glidepool.frontend.cli import render

    nodes = pool().nodes()
    if as_json:
        print_json(nodes)
    else:
        render.nodes(nodes)


@node.command()
@click.argument("name")
@site_option
@click.option("--user", metavar="NAME", help="Only for this user's jobs.")
@click.option("--reason", default="", help="Shown with the ban.")
@click.option(
    "--for",
    "seconds",
    type=units.seconds,
    metavar="TIME",
    help='Such as "2 h". By default, until unbanned.',
)
def ban(name: str, site: str | None, user: str | None, reason: str, seconds: float | None) -> None:
    """Start no more jobs on a node. NAME may be a pattern: 'wn0[1-4]*'."""
    covered = pool().ban(name, site, user, reason, seconds)
    term = f"for {units.duration(seconds)}" if seconds else "until you unban it"
    whom = user or "everybody"
    if covered:
        click.echo(f"Banned {units.listed(covered)} for {whom}, {term}. Running jobs carry on.")
    else:
        click.echo(f"No known node matches {name}. Any that comes to is banned for {whom}, {term}.")


@node.command()
@click.argument("name")
@site_option
def unban(name: str, site: str | None) -> None:
    """Lift a node's bans, automatic ones too. NAME may be a pattern."""
    click.echo(f"{units.count(pool().unban(name, site), 'ban')} lifted.")


@node.command()
@click.argument("name")
@site_option
@click.option(
    "--since",
    type=core_hours.moment,
    metavar="TIME",
    help="Such as 2027-03-01T08:00, in UTC unless it says otherwise.",
)
@click.option("--until", type=core_hours.moment, metavar="TIME")
@json_option
def history(
    name: str, site: str | None, since: datetime | None, until: datetime | None, as_json: bool
) -> None:
    """Show whose jobs ran on a node, and when. NAME may be a pattern."""
    from glidepool.frontend.cli.tables import print_table

    attempts = pool().attempts_on(name, site, since, until)
    if as_json:
        print_json(attempts)
    elif attempts:
        rows = [
            [
                attempt["job"],
                attempt["user"],
                attempt["node"],
                _to_the_second(attempt["start"]),
                _to_the_second(attempt["end"]),
                attempt["blame"],
            ]
            for attempt in attempts
        ]
        print_table(("job", "user", "node", "start (UTC)", "end", "ending"), rows)
    elif since or until:
        say(f"No job ran on {name} then.")
    else:
        say(f"No job ran on {name}.")


def _to_the_second(iso_time: str | None) -> str:
    """Cut off what follows the seconds, which is the zone that the heading names."""
    if not iso_time:
        return ""
    return iso_time[: len("2027-03-01T08:00:00")]


COMMANDS = [node]
