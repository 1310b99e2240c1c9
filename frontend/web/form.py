"""Making a task of what was typed into the form. The current folder holds the files that were sent with it."""

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from glidepool.frontend.api import GlidepoolError, Needs, Over, Pool, Task
from glidepool.frontend.submission import from_command, queue_statements, shell, submit_text
from glidepool.frontend.web.routing import Given
from glidepool.frontend.web.task_folders import TYPED
from glidepool.pool import units

_QUOTED = r"""'[^']*'|\\.|"(?:[^"\\$`]|\\.)*\""""


def submit(pool: Pool, given: Given) -> Task:
    def field(name: str, read: Callable[[str], Any] = str) -> Any:
        try:
            return read(text) if (text := given.get(name, "").strip()) else None
        except ValueError as error:
            raise GlidepoolError(f"{name.replace('_', ' ')}: {error}") from error

    sent = sorted(path.name for path in Path().iterdir())
    typed, text, dataset, merge = map(field, ("command", "submit_file", "dataset", "merge"))
    if (merge or field("files_per_job")) and not dataset:
        raise GlidepoolError("splitting and merging need a dataset")
    over = dataset and Over(
        dataset, field("files_per_job", _count), merge=merge, merge_output=merge and "merged.out"
    )
    needs = Needs(
        field("cores", _count),
        field("memory", units.megabytes),
        seconds=field("time", units.seconds),
        vo=field("vo"),
    )
    items = field("items", _items)
    if typed and text:
        raise GlidepoolError("give a command or a submit file, not both")
    if typed:
        return pool.run(_words(typed, items, bool(over)), items, sent, needs, over)
    if items:
        raise GlidepoolError("items go with a command; a submit file has its queue statement")
    if text:
        Path(TYPED).write_text(text + "\n", encoding="utf-8")
    files = (
        [TYPED]
        if text
        else [n for n in sent if n.endswith(".dag")] or [n for n in sent if n.endswith(".sub")]
    )
    if len(files) != 1:
        raise GlidepoolError(
            "type a command or a submit file, or send exactly one file whose name ends in .sub or .dag"
        )
    lines = needs.lines() + (over.lines() if over else [])
    if lines and not files[0].endswith(
        ".dag"
    ):  # before each queue statement, so that they override the file's own
        path = Path(files[0])
        path.write_text(
            queue_statements.with_lines_before(submit_text.read(path), lines), encoding="utf-8"
        )
        lines = []
    return pool.submit(files[0], *lines)


def _words(typed: str, items: Sequence[object] | None, has_files: bool) -> list[str]:
    """A plain command needs no shell. To one that does, an item is an argument and never a part of the script."""
    try:
        words = shlex.split(typed)
    except ValueError as error:
        raise GlidepoolError(f"the command is not whole: {str(error).lower()}") from error
    has_items = bool(items) or has_files
    if shell.PLACE in re.sub(_QUOTED, "", typed).split() and not has_items:
        raise GlidepoolError("the command has a {}, but there are no items to take its place")
    if not re.search(r"[|&;<>()$`*?~#]|^\w+=", re.sub(_QUOTED, "", typed)):
        return words
    if not has_items:
        return ["sh", "-c", typed]
    script = shell.with_item(typed, items)
    if shell.PLACE not in typed and not re.search(r"\$\{?[1@*]", re.sub(r"'[^']*'", "", script)):
        if has_files and "|" in re.sub(_QUOTED, "", typed):
            raise GlidepoolError(
                "in a pipeline, say with {} where the files go, as in: cat {} | sort"
            )
        script += ' "$@"'
    return ["sh", "-c", script, "sh", shell.PLACE]


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}", text, re.ASCII):
        raise ValueError(f"{text!r} is not a whole number above 0")
    return int(text)


def _items(text: str) -> Any:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return from_command.numbers(text) if re.fullmatch(r"\d+(-|\.\.)\d+", text) else lines
