"""The commands about datasets."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from glidepool.frontend.cli.commands.follow import wait_and_exit
from glidepool.frontend.cli.common import json_option, pool, print_json, say
from glidepool.frontend.cli.tables import print_table
from glidepool.pool import units

if TYPE_CHECKING:
    from glidepool.factory.protocol.dataset_calls import DatasetFileRow, DatasetProgress, DatasetRow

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
    if changed:
        say(f"{name}: {units.count(len(changed), 'file')} taken in.")
    else:
        say(f"No file of {name} has changed.")


@data.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show each dataset, and how many of its files lie where."""
    found = pool().data.all()
    if as_json:
        print_json(found)
    elif found:
        _print_datasets(found)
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
        if as_json:
            print_json(seen)
        else:
            _print_progress(seen)
        return
    files = pool().data.files(str(name))
    if as_json:
        print_json(files)
    else:
        _print_replicas(files, only_bad=False)


@data.command()
@click.argument("name")
@vo_option
def verify(name: str, vo: str | None) -> None:
    """Read every replica, and mark those that are bad."""
    from glidepool.frontend.cli import progress_bars

    with progress_bars.steps() as progress:
        task = pool().data.verify(name, vo, progress)
    is_unfinished = False
    with progress_bars.jobs(task.jobs if task else 0) as tally:
        if task:
            is_unfinished = not pool().wait(task.task, progress=tally).ok
    bad = _print_replicas(pool().data.files(name), only_bad=True)
    if task and is_unfinished:
        say(f"Some could not be checked; see: glidepool why {task.task}")
    if bad or is_unfinished:
        click.echo(f"{units.count(bad, 'replica')} bad.")
        sys.exit(1)
    click.echo("Every replica is good.")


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
        wait_and_exit([str(task.task)], total=task.jobs)
    click.echo("The copies are there already.")


@data.command()
@click.argument("name")
def rm(name: str) -> None:
    """Forget a dataset. No file is deleted."""
    pool().data.forget(name)
    click.echo(f"{name} is forgotten. Its files, and their copies, stay where they are.")


def _print_datasets(datasets: list["DatasetRow"]) -> None:
    rows = []
    for dataset in datasets:
        places = ", ".join(f"{count} at {place}" for place, count in dataset["places"].items())
        size = _size(dataset["bytes"])
        rows.append((dataset["name"], dataset["files"], size, dataset["bad"], places))
    print_table(("dataset", "files", "size", "bad copies", "good copies at sites"), rows)


def _print_replicas(files: list["DatasetFileRow"], only_bad: bool) -> int:
    """Print a row for each replica, and return how many that was."""
    rows = []
    for file in files:
        for replica in file["replicas"]:
            if only_bad and not replica["problem"]:
                continue
            state = replica["problem"] or "good"
            rows.append((file["name"], file["size"], file["events"], state, replica["replica"]))
    if rows:
        print_table(("file", "bytes", "events", "state", "replica"), rows)
    return len(rows)


def _print_progress(progress: "DatasetProgress") -> None:
    files = progress["files"]
    rows = [(file["state"], file["job"], file["name"]) for file in files]
    print_table(("state", "job", "file"), rows)
    counts = Counter[str](file["state"] for file in files)
    states = ", ".join(f"{counts[state]:,} {state}" for state in ("processed", "failed", "left"))
    say(f"{states}.")
    sources = [f"{_size(amount)} {source}" for source, amount in progress["bytes"].items()]
    say(f"Read: {', '.join(sources)}.")


def _size(byte_count: int) -> str:
    return units.size(byte_count / 2**20)


COMMANDS: list[click.Command] = [data]
