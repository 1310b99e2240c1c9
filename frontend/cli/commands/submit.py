"""The commands that make a task."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from glidepool.frontend.cli.commands.follow import wait_and_exit
from glidepool.frontend.cli.common import json_option, pool, print_json, say
from glidepool.frontend.cli.tables import print_table
from glidepool.pool import units

if TYPE_CHECKING:
    from glidepool.frontend.api import Task

INPUTS_SHOWN = 20


def _submit_options(command: Callable[..., None]) -> Any:
    """Add the options that `submit` and `run` share."""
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
    _report(task, wait, as_json)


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
        notes = getattr(interruption, "__notes__", ["Nothing is queued."])
        say(" ".join(["Interrupted.", *notes]))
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
    **options: Any,
) -> None:
    """Run a command, once or for many items, with no submit file.

    An item takes the place of {} in the command, or comes last. Files and folders under the
    current one that the command names go with it. Each job's output arrives in task-N/J.out, and
    the files that it makes in task-N/J/.

    \b
        glidepool run --range 1-100 -- ./simulate --seed {}
    """
    from glidepool.frontend.api import Needs, Over

    items = _items(each, each_line, numbers)
    # The other options are named as the fields of Over and of Needs are.
    splitting = {key: options.pop(key) for key in Over.__dataclass_fields__}
    if any(splitting.values()) and not splitting["dataset"]:
        raise click.UsageError("splitting and merging need a --dataset")
    over = Over(**splitting) if splitting["dataset"] else None
    with _interruptible():
        task = pool().run(words, items, inputs, Needs(**options), over, force, dry_run, into)
    if over and over.merge_output:
        where = over.merge_output
    elif into:
        where = f"{task.folder}/, and files in {into}"
    else:
        where = f"{task.folder}/"
    is_one_job = items is None and not over
    _report(task, wait, as_json, f"Output: {where}", show_output=is_one_job)


def _items(
    each: str | None, each_line: Path | None, numbers: Sequence[object] | None
) -> Sequence[object] | None:
    """The items that each get a job, from whichever of the three options was given."""
    from glidepool.frontend.submission import submit_text

    if sum(option is not None for option in (each, each_line, numbers)) > 1:
        raise click.UsageError("choose one of --each, --each-line and --range")
    if each_line:
        listed = submit_text.read(each_line).split("\n")
    elif each is not None:
        listed = each.split(",")
    else:
        return numbers
    return [item.strip() for item in listed if item.strip()]


def _report(
    task: "Task", wait: bool, as_json: bool, where: str = "", show_output: bool = False
) -> None:
    """Say what has been submitted, or would be after a dry run, and wait for it if asked to."""
    for warning in task.warnings:
        say(f"Warning: {warning}")
    is_dry_run = not task.task
    if is_dry_run:
        if as_json:
            print_json(task)
        else:
            _preview(task)
        raise SystemExit(any(kind["refusal"] for kind in task.kinds))
    submitted = {"task": task.task, "jobs": task.jobs}
    # If the job's own output is shown, standard output is left to it alone.
    show_output = show_output and wait and not as_json
    is_remote = pool().is_remote
    if is_remote and not wait:
        where = f"To get its outputs: glidepool fetch {task.task}"
    if not as_json:
        message = f"Task {task.task}: {units.count(task.jobs, 'job')} submitted. {where}"
        click.echo(message.strip(), err=show_output)
    if wait:
        wait_and_exit(
            [str(task.task)],
            total=task.jobs,
            as_json=as_json,
            more_json=submitted,
            show_output=show_output,
            fetch=is_remote,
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
        inputs = ", ".join(task.inputs[:INPUTS_SHOWN])
        if len(task.inputs) > INPUTS_SHOWN:
            inputs += f", and {len(task.inputs) - INPUTS_SHOWN:,} more"
        click.echo(f"Sent with them: {inputs}")
    rows = [
        [
            kind["jobs"],
            kind["vo"],
            kind["cores"],
            units.size(kind["memory"]),
            kind["gpus"],
            units.duration(kind["runtime"]) if kind["runtime"] else "",
            ", ".join(kind["sites"]) or "none known",
        ]
        for kind in task.kinds
        if kind["vo"]
    ]
    if rows:
        print_table(("jobs", "vo", "cores", "memory", "gpus", "time", "sites that fit"), rows)


COMMANDS = [submit, run]
