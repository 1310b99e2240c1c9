"""The commands about datasets."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from glidepool.frontend.cli.commands.follow import wait_for
from glidepool.frontend.cli.common import json_option, pool, print_json, say
from glidepool.frontend.cli.tables import print_table
from glidepool.pool import units

if TYPE_CHECKING:
    from glidepool.factory.protocol.dataset_calls import DatasetFileRow, DatasetProgress

vo_option = click.option("--vo", metavar="NAME", help="Whose it is, if you are in several VOs.")


@click.group()
def data() -> None:
    """Add, list, check and spread datasets."""


@data.command()
@click.argument("name")
@click.argument("source", metavar="FOLDER|LIST", type=click.Path(exists=True, path_type=Path))
@vo_option
def add(name: str, source: Path, vo: str | None) -> None:
    """Enter a folder's files, or a list's, as a dataset."""
    from glidepool.frontend.cli import progress_bars

    with progress_bars.steps() as progress:
        count = pool().data.add(name, source, vo, progress)
    click.echo(
        f"{name}: {units.count(count, 'file')}. Next: glidepool run --dataset {name} -- COMMAND"
    )


@data.command()
@click.argument("name")
def update(name: str) -> None:
    """Take in the files that have changed since they were added."""
    changed = pool().data.update(name)
    for replica in changed:
        click.echo(replica)
    say(
        f"{name}: {units.count(len(changed), 'file')} taken in."
        if changed
        else f"No file of {name} has changed."
    )


@data.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show each dataset, and how many of its files lie where."""
    found = pool().data.all()
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (
                d["name"],
                d["files"],
                units.size(d["bytes"] / 2**20),
                d["bad"],
                ", ".join(f"{n} at {place}" for place, n in d["places"].items()),
            )
            for d in found
        ]
        print_table(("dataset", "files", "size", "bad copies", "good copies at sites"), rows)
    else:
        say("There is no dataset yet. To add one: glidepool data add NAME FOLDER")


@data.command()
@click.argument("name", required=False)
@click.option(
    "--task", type=click.IntRange(1, 10**9), help="What that task has processed, file by file."
)
@json_option
def show(name: str | None, task: int | None, as_json: bool) -> None:
    """List a dataset's files and replicas, or a task's progress."""
    if not (name or task):
        raise click.UsageError("name a dataset, or a task with --task")
    if task:
        seen = pool().data.progress(task)
        print_json(seen) if as_json else _progress(seen)
    elif as_json:
        print_json(pool().data.files(str(name)))
    else:
        _replicas(pool().data.files(str(name)), only_bad=False)


@data.command()
@click.argument("name")
@vo_option
def verify(name: str, vo: str | None) -> None:
    """Read every replica, and mark those that are bad."""
    from glidepool.frontend.cli import progress_bars

    with progress_bars.steps() as progress:
        task = pool().data.verify(name, vo, progress)
    with progress_bars.jobs(task.jobs if task else 0) as tally:
        unfinished = bool(task) and not pool().wait(task.task if task else 0, progress=tally).ok
    bad = _replicas(pool().data.files(name), only_bad=True)
    if task and unfinished:
        say(f"Some could not be checked; see: glidepool why {task.task}")
    click.echo(
        f"{units.count(bad, 'replica')} bad." if bad or unfinished else "Every replica is good."
    )
    sys.exit(1 if bad or unfinished else 0)


@data.command()
@click.argument("name")
@click.option(
    "--site", "sites", multiple=True, metavar="SITE", help="Keep copies in this site's storage."
)
@click.option(
    "--nodes",
    multiple=True,
    metavar="SITE[/NODE]",
    help="On the disks of this site's nodes, or of one.",
)
@click.option(
    "--copies",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="Of each file, among those places.",
)
@vo_option
def replicate(
    name: str, sites: tuple[str, ...], nodes: tuple[str, ...], copies: int, vo: str | None
) -> None:
    """Spread a dataset over sites or nodes, and wait until it is there."""
    if not (sites or nodes):
        raise click.UsageError("say where, with --site or --nodes")
    if task := pool().data.replicate(name, sites, nodes, copies, vo):
        say(f"Task {task.task} is making the copies.")
        wait_for([str(task.task)], None, False, {}, task.jobs)
    click.echo("The copies are there already.")


@data.command()
@click.argument("name")
def rm(name: str) -> None:
    """Forget a dataset. No file is deleted."""
    pool().data.forget(name)
    click.echo(f"{name} is forgotten. Its files, and their copies, stay where they are.")


def _replicas(files: list["DatasetFileRow"], only_bad: bool) -> int:
    rows = [
        (
            file["name"],
            file["size"],
            file["events"],
            replica["problem"] or "good",
            replica["replica"],
        )
        for file in files
        for replica in file["replicas"]
        if replica["problem"] or not only_bad
    ]
    if rows:
        print_table(("file", "bytes", "events", "state", "replica"), rows)
    return len(rows)


def _progress(seen: "DatasetProgress") -> None:
    print_table(
        ("state", "job", "file"),
        [(file["state"], file["job"], file["name"]) for file in seen["files"]],
    )
    counts, moved = Counter(file["state"] for file in seen["files"]), seen["bytes"]
    say(", ".join(f"{counts[state]:,} {state}" for state in ("processed", "failed", "left")) + ".")
    say(
        "Read: "
        + ", ".join(f"{units.size(amount / 2**20)} {source}" for source, amount in moved.items())
        + "."
    )


COMMANDS: list[click.Command] = [data]
