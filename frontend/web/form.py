"""Making a task of what was typed into the form.

The current folder holds the files that were sent with it.
"""

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from glidepool.frontend.api import GlidepoolError, Needs, Over, Pool, Task
from glidepool.frontend.submission import from_command, queue_statements, shell, submit_text
from glidepool.frontend.web.routing import Given
from glidepool.frontend.web.task_folders import TYPED
from glidepool.pool import units

Value = TypeVar("Value")

# A shell takes this literally: single quotes, an escape, or double quotes that expand nothing.
_QUOTED = r"""'[^']*'|\\.|"(?:[^"\\$`]|\\.)*\""""
_SINGLE_QUOTED = r"'[^']*'"
# An operator, an expansion, a comment or a leading assignment needs a shell.
_SHELL_SYNTAX = r"[|&;<>()$`*?~#]|^\w+="
_OWN_ARGUMENTS = r"\$\{?[1@*]"


def submit(pool: Pool, given: Given) -> Task:
    """Queue the form's command, or else its submit file or DAG."""
    sent = sorted(path.name for path in Path().iterdir())
    command = _field(given, "command", str)
    typed_file = _field(given, "submit_file", str)
    over = _over(given)
    needs = Needs(
        cores=_field(given, "cores", _count),
        memory=_field(given, "memory", units.megabytes),
        seconds=_field(given, "time", units.seconds),
        vo=_field(given, "vo", str),
    )
    items = _field(given, "items", _items)
    if command and typed_file:
        raise GlidepoolError("give a command or a submit file, not both")
    if command:
        return pool.run(_words(command, items, has_files=bool(over)), items, sent, needs, over)
    if items:
        raise GlidepoolError("items go with a command; a submit file has its queue statement")
    if typed_file:
        file = TYPED
        Path(file).write_text(typed_file + "\n", encoding="utf-8")
    else:
        file = _file_to_submit(sent)
    lines = needs.lines()
    if over:
        lines += over.lines()
    if file.endswith(".dag"):
        return pool.submit(file, *lines)  # A DAG takes no lines, and this says so if there are any.
    if lines:
        # They go before each queue statement, so that they override the file's own.
        text = queue_statements.with_lines_before(submit_text.read(Path(file)), lines)
        Path(file).write_text(text, encoding="utf-8")
    return pool.submit(file)


def _field(given: Given, name: str, read: Callable[[str], Value]) -> Value | None:
    """A field's value, or None if it was left empty."""
    text = given.get(name, "").strip()
    if not text:
        return None
    try:
        return read(text)
    except ValueError as error:
        raise GlidepoolError(f"{name.replace('_', ' ')}: {error}") from error


def _over(given: Given) -> Over | None:
    dataset = _field(given, "dataset", str)
    merge = _field(given, "merge", str)
    if not dataset:
        if merge or _field(given, "files_per_job", str):
            raise GlidepoolError("splitting and merging need a dataset")
        return None
    return Over(
        dataset,
        files_per_job=_field(given, "files_per_job", _count),
        merge=merge,
        merge_output="merged.out" if merge else None,
    )


def _file_to_submit(sent: Sequence[str]) -> str:
    """A DAG goes first, since the submit files that come with it are its nodes'."""
    dags = [name for name in sent if name.endswith(".dag")]
    submit_files = [name for name in sent if name.endswith(".sub")]
    candidates = dags or submit_files
    if len(candidates) != 1:
        raise GlidepoolError(
            "type a command or a submit file, "
            "or send exactly one file whose name ends in .sub or .dag"
        )
    return candidates[0]


def _words(command: str, items: Sequence[object] | None, has_files: bool) -> list[str]:
    """The words to run for a typed command, with a shell only if it needs one.

    A shell gets an item, or a dataset's files, as arguments and never as a part of its script.
    """
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise GlidepoolError(f"the command is not whole: {str(error).lower()}") from error
    has_items = bool(items) or has_files
    unquoted = re.sub(_QUOTED, "", command)
    if shell.PLACE in unquoted.split() and not has_items:
        raise GlidepoolError("the command has a {}, but there are no items to take its place")
    if not re.search(_SHELL_SYNTAX, unquoted):
        return words
    if not has_items:
        return ["sh", "-c", command]
    script = shell.with_item(command, items)
    uses_arguments = re.search(_OWN_ARGUMENTS, re.sub(_SINGLE_QUOTED, "", script))
    if shell.PLACE not in command and not uses_arguments:
        # Items come last, which in a pipeline would give the files to the wrong program.
        if has_files and "|" in unquoted:
            raise GlidepoolError(
                "in a pipeline, say with {} where the files go, as in: cat {} | sort"
            )
        script += ' "$@"'
    return ["sh", "-c", script, "sh", shell.PLACE]


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", text, re.ASCII):
        raise ValueError(f"{text!r} is not a whole number above 0")
    return int(text)


def _items(text: str) -> Sequence[object]:
    """A range of numbers, or else an item for each line."""
    if re.fullmatch(r"\d+(-|\.\.)\d+", text):
        return from_command.numbers(text)
    return [line.strip() for line in text.splitlines() if line.strip()]
