"""The commands that show how the pool as a whole is doing."""

import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from glidepool.frontend.cli.common import json_option, pool, print_json, say
from glidepool.frontend.cli.tables import print_table
from glidepool.frontend.reports import core_hours

if TYPE_CHECKING:
    from glidepool.frontend.admin.doctor import Diagnosis

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, a free one."
)
@click.option("--address", default="127.0.0.1", show_default=True, help="Where to listen.")
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="~/glidepool-tasks",
    show_default=True,
    help="For the files of tasks from the form.",
)
def web(port: int, address: str, folder: Path) -> None:
    """Serve the dashboard, and print its login link.

    It has your rights, and whoever has the link has them too. Ctrl-C stops it.
    """
    from glidepool.frontend import web

    def ready(link: str, is_loopback: bool) -> None:
        click.echo(link)
        say("Open this link, and keep it to yourself. Ctrl-C stops the dashboard.")
        if not is_loopback:
            say(
                "Warning: it is not encrypted, so others on the network can take the link. "
                "An ssh tunnel is safer."
            )

    web.serve(pool(), address, port, folder.expanduser().resolve(), ready)


@click.command()
@click.option(
    "--since",
    type=core_hours.moment,
    default="30d",
    metavar="TIME",
    help="Such as 2027-03, 2027-03-01T08:00 or today (UTC), or 7d ago as 7d. By default, 30d.",
)
@click.option(
    "--until", type=core_hours.moment, metavar="TIME", help="Up to, not including. By default, now."
)
@click.option(
    "--by",
    multiple=True,
    default=["vo"],
    metavar="KEY",
    help="vo, user or site; or several, as vo,user.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def report(
    since: datetime, until: datetime | None, by: tuple[str, ...], as_csv: bool, as_json: bool
) -> None:
    """Show what became of the core-hours that sites gave."""
    from glidepool.frontend.reports import csv_export

    if as_csv and as_json:
        raise click.UsageError("choose one of --csv and --json")
    keys = list(dict.fromkeys(key.strip().lower() for given in by for key in given.split(",")))
    found = pool().report(since, until, keys)
    if as_json:
        print_json(found)
    elif as_csv:
        csv_export.write_report(sys.stdout, found, keys)
    else:
        _print_report(found, keys)


def _print_report(found: core_hours.Report, keys: Sequence[str]) -> None:
    period = f"from {found.since:%Y-%m-%d %H:%M} to {found.until:%Y-%m-%d %H:%M} UTC"
    if not found.rows:
        say(f"No pilot ran {period}.")
        return
    say(f"Core-hours {period}")
    digits = 1 if found.total["allocated"] >= 100 else 3

    def amounts(row: Mapping[str, object]) -> list[str]:
        """A table aligns text left, so each is padded to the width of its heading and its total."""
        cells = []
        for name in core_hours.AMOUNTS:
            width = max(len(name), len(f"{found.total[name]:,.{digits}f}"))
            cells.append(f"{row[name]:{width},.{digits}f}")
        return cells

    rows = [[*(_label(row, key) for key in keys), *amounts(row)] for row in found.rows]
    blanks = [""] * (len(keys) - 1)
    rows.append(["total", *blanks, *amounts(found.total)])
    print_table((*keys, *core_hours.AMOUNTS), rows)


def _label(row: Mapping[str, object], key: str) -> object:
    """A row's site, VO or user. The hours in which a core ran no job have no user."""
    if key not in row:
        return ""
    return row[key] or "(no job)"


@click.command()
def metrics() -> None:
    """Print the pool's metrics, as Prometheus reads them."""
    click.echo(pool().metrics(), nl=False)


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the pool and its machine, and say how to mend each fault.

    It exits with 1 if a check fails. The pool need not be running.
    """
    found = pool().doctor()
    if as_json:
        print_json(found)
    else:
        for diagnosis in found:
            _print_diagnosis(diagnosis)
    sys.exit(any(diagnosis.verdict == "failed" for diagnosis in found))


def _print_diagnosis(diagnosis: "Diagnosis") -> None:
    verdict = click.style(f"{diagnosis.verdict:8}", fg=_COLOURS[diagnosis.verdict])
    text = " ".join(diagnosis.text.split())
    click.echo(f"{verdict}{diagnosis.topic:12}{text}")
    if diagnosis.next:
        click.echo(f"{'':20}{diagnosis.next}")


COMMANDS = [web, report, doctor, metrics]
