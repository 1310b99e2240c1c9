"""The commands that make a task."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from glidepool.frontend.cli.commands.follow import wait_for
from glidepool.frontend.cli.common import json_option, pool, print_json, say
from glidepool.frontend.cli.tables import print_table
from glidepool.pool import units

if TYPE_CHECKING:
    from glidepool.frontend.api import Task

INPUTS_SHOWN = 20


def _submit_options(command: Callable[..., None]) -> Any:
    for option in (
        json_option,
        click.option("--force", is_flag=True, help="Queue jobs even if no site could run them."),
        click.option(
            "--dry-run",
            "-dry-run",
            is_flag=True,
            help="Show the jobs and the sites that fit; queue nothing.",
        ),
        click.option(
            "--wait", is_flag=True, help="Wait for the jobs; exit with 0 only if all succeed."
        ),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("file", type=click.Path(readable=False))
@click.argument("assignments", nargs=-1, metavar="[NAME=VALUE]...")
@click.option(
    "--queue", "-queue", metavar="ITEMS", help='The queue statement, for a file with none: "5".'
)
@_submit_options
def submit(
    file: str,
    assignments: tuple[str, ...],
    queue: str | None,
    wait: bool,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Queue the jobs of an HTCondor submit file, or a DAG."""
    with _interruptible():
        task = pool().submit(file, *assignments, queue=queue, force=force, dry_run=dry_run)
    _tell(task, wait, as_json)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Any signal that would end the command lets it undo its submission first, and say so."""
    numbers = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt as interruption:
        say(" ".join(["Interrupted.", *getattr(interruption, "__notes__", ["Nothing is queued."])]))
        raise SystemExit(130) from None
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _numbers(text: str) -> Sequence[object]:
    from glidepool.frontend.submission import from_command

    return from_command.numbers(text)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--each", metavar="A,B,...", help="A job for each of these items.")
@click.option(
    "--each-line", type=click.Path(path_type=Path), metavar="FILE", help="A job for each line."
)
@click.option(
    "--range",
    "numbers",
    type=_numbers,
    metavar="1-100",
    help="A job for each number; 100 means 0-99.",
)
@click.option(
    "--dataset", metavar="NAME", help="A job for each part of it; its files are the arguments."
)
@click.option("--files-per-job", type=click.IntRange(1), metavar="N", help="By default, 1.")
@click.option("--bytes-per-job", metavar="SIZE", help="Such as 2GB.")
@click.option("--events-per-job", type=click.IntRange(1), metavar="N")
@click.option(
    "--merge", metavar="COMMAND", help="Run at the end, with the parts' outputs as arguments."
)
@click.option(
    "--output",
    "merge_output",
    type=click.Path(dir_okay=False),
    help="Where the merge's output goes.",
)
@click.option(
    "--software", type=click.Path(), help="A folder or tarball, which jobs find in software/."
)
@click.option("--container", metavar="IMAGE", help="Run in this image, through Apptainer.")
@click.option(
    "--input", "inputs", type=click.Path(), multiple=True, help="Send this file or folder too."
)
@click.option(
    "--into",
    type=click.Path(file_okay=False),
    metavar="FOLDER",
    help="Gather the jobs' files there.",
)
@click.option("--cores", type=click.IntRange(1), metavar="N")
@click.option("--memory", type=units.megabytes, metavar="SIZE", help="Such as 4GB.")
@click.option("--disk", type=units.megabytes, metavar="SIZE")
@click.option("--gpus", type=click.IntRange(0), metavar="N")
@click.option(
    "--time",
    "seconds",
    type=units.seconds,
    metavar="TIME",
    help="How long a job takes, such as 2h.",
)
@click.option("--vo", metavar="NAME")
@click.option("--site", "sites", multiple=True, metavar="NAME", help="Run only there.")
@_submit_options
def run(
    words: tuple[str, ...],
    each: str | None,
    each_line: Path | None,
    numbers: Sequence[object] | None,
    inputs: tuple[str, ...],
    into: str | None,
    wait: bool,
    dry_run: bool,
    force: bool,
    as_json: bool,
    **needs: Any,
) -> None:
    """Run a command, once or for many items, with no submit file.

    An item takes the place of {} in the command, or comes last. Files and folders under the current one that the
    command names go with it. Each job's output arrives in task-N/J.out, and the files that it makes in task-N/J/.

    \b
        glidepool run --range 1-100 -- ./simulate --seed {}
    """
    from glidepool.frontend.api import Needs, Over
    from glidepool.frontend.submission import submit_text

    if sum(sweep is not None for sweep in (each, each_line, numbers)) > 1:
        raise click.UsageError("choose one of --each, --each-line and --range")
    items: Sequence[object] | None = numbers
    if each is not None or each_line:
        listed = submit_text.read(each_line).split("\n") if each_line else str(each).split(",")
        items = [item.strip() for item in listed if item.strip()]
    data = {key: needs.pop(key) for key in Over.__dataclass_fields__}
    if any(data.values()) and not data["dataset"]:
        raise click.UsageError("splitting and merging need a --dataset")
    over = Over(**data) if data["dataset"] else None
    with _interruptible():
        task = pool().run(words, items, inputs, Needs(**needs), over, force, dry_run, into)
    where = data["merge_output"] or f"{task.folder}/" + (f", and files in {into}" if into else "")
    _tell(task, wait, as_json, f"Output: {where}", show_output=items is None and not over)


def _tell(
    task: "Task", wait: bool, as_json: bool, where: str = "", show_output: bool = False
) -> None:
    for warning in task.warnings:
        say(f"Warning: {warning}")
    if not task.task:
        print_json(task) if as_json else _preview(task)
        raise SystemExit(any(kind["refusal"] for kind in task.kinds))
    submitted, show_output = (
        {"task": task.task, "jobs": task.jobs},
        show_output and wait and not as_json,
    )
    if pool().is_remote:
        where = where if wait else f"To get its outputs: glidepool fetch {task.task}"
    if not as_json:
        click.echo(
            f"Task {task.task}: {units.count(task.jobs, 'job')} submitted. {where}".strip(),
            err=show_output,
        )
    if wait:
        wait_for(
            [str(task.task)],
            None,
            as_json,
            submitted,
            task.jobs,
            show_output,
            fetch=pool().is_remote,
        )
    elif as_json:
        print_json(submitted)


def _preview(task: "Task") -> None:
    click.echo(f"{units.count(task.jobs, 'job')} would be submitted.")
    for number, command in enumerate(task.commands):
        click.echo(f"  {number}: {command}")
    if task.commands and task.jobs > len(task.commands):
        click.echo("  ...")
    if task.inputs:
        more = (
            f", and {len(task.inputs) - INPUTS_SHOWN:,} more" if task.inputs[INPUTS_SHOWN:] else ""
        )
        click.echo(f"Sent with them: {', '.join(task.inputs[:INPUTS_SHOWN])}{more}")
    rows = [
        [
            k["jobs"],
            k["vo"],
            k["cores"],
            units.size(k["memory"]),
            k["gpus"],
            units.duration(k["runtime"]) if k["runtime"] else "",
            ", ".join(k["sites"]) or "none known",
        ]
        for k in task.kinds
        if k["vo"]
    ]
    if rows:
        print_table(("jobs", "vo", "cores", "memory", "gpus", "time", "sites that fit"), rows)


COMMANDS = [submit, run]
