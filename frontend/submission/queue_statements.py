"""A submit file's queue statements: where they are, what they list, and how many jobs they make."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from glidepool.frontend.submission import submit_text
from glidepool.frontend.submission.submit_text import Source

_KEYWORD = r"(?im)^[ \t]*queue\b"
_FORMS = "from|in|matching"
_STATEMENT = re.compile(_KEYWORD + r"(?![ \t]*=)(.*)$")  # "queue = x" defines a macro
# These two take in a macro named queue as well, which may hold a statement's arguments.
_AFTER_FROM = re.compile(_KEYWORD + r".*?\bfrom\b(?:[ \t]*\[.*?\])?(.*)$")
_AFTER_MATCHING = re.compile(_KEYWORD + r".*?\bmatching\b(.*)$")
# A statement is: queue [count] [names] [from|in|matching [slice] items]
_ARGUMENTS = re.compile(
    r"(?P<head>\s*(?P<count>\d*)(?P<names>.*?)"
    rf"(?:\b(?P<form>{_FORMS})\b[ \t]*(?P<slice>\[[^]]*\])?[ \t]*|$))"
    r"(?P<items>.*?)\s*",
    re.IGNORECASE,
)
_SLICE = re.compile(r"\[\s*(-?\d*)\s*:\s*(-?\d*)\s*(?::\s*([1-9]\d*)?\s*)?\]")
_END_OF_LIST = re.compile(r"^[ \t]*\)|\Z", re.MULTILINE)


class QueueSection(NamedTuple):
    """A queue statement, and the text between it and the one before."""

    text: str
    statement: str
    """Empty in the last section, which is what follows the last statement."""


class Prepared(NamedTuple):
    """What condor_submit is given in place of the user's own file and --queue option."""

    text: str
    queue: str


def sections(text: str) -> list[QueueSection]:
    """The whole text, cut at its queue statements."""
    found = []
    position = 0
    for statement in _STATEMENT.finditer(text):
        found.append(QueueSection(text[position : statement.start()], statement[0]))
        position = statement.end()
    return [*found, QueueSection(text[position:], "")]


def statements(text: str) -> list[str]:
    return [statement[0] for statement in _STATEMENT.finditer(text)]


def without_statements(text: str) -> str:
    return _STATEMENT.sub("", text)


def is_bare(statement: str) -> bool:
    """Whether the statement makes one job, and lists nothing."""
    _, *arguments = statement.split()
    return arguments in ([], ["1"])


def variables(text: str) -> set[str]:
    """The names, in lower case, that the statements define for their items."""
    names: set[str] = set()
    for arguments in _STATEMENT.findall(text):
        before_items, *_ = re.split(rf"\b(?:{_FORMS})\b", arguments.lower())
        names.update(re.findall(r"[\w.]+", before_items))
    return names


def item_sources(text: str) -> list[str]:
    """What follows each "queue ... from", which is often the name of a file."""
    return _AFTER_FROM.findall(text)


def file_patterns(text: str) -> list[str]:
    """The words that follow each "queue ... matching"."""
    return [word for rest in _AFTER_MATCHING.findall(text) for word in re.split(r"[\s,()]+", rest)]


def with_lines_before(text: str, lines: Sequence[str]) -> str:
    """Add lines before each queue statement, or at the end for one on the command line."""
    if not lines:
        return text
    more = "\n".join(lines) + "\n"
    if not _STATEMENT.search(text):
        return f"{text}\n{more}"
    return _STATEMENT.sub(lambda statement: more + statement[0], text)


def prepare(given: Source, scratch: Path, start: Path) -> Prepared:
    """Put each file of items in a clean copy under `scratch`, and refuse too many jobs at once.

    HTCondor would take a byte-order mark for a part of the first item, and run the item before an
    empty line twice.
    """
    total_jobs = 0

    def prepared(statement: re.Match[str], text_above: str) -> str:
        nonlocal total_jobs
        arguments = _ARGUMENTS.fullmatch(_with_macros(statement[1], text_above))
        assert arguments
        items = arguments["items"]
        if _form(arguments) == "from" and not items.startswith("(") and _is_file(start / items):
            copy = scratch / f"items-{total_jobs}-{statement.start()}"
            count = _copy_items(start / items, copy)
            new_statement = f"queue {arguments['head']}{copy}"
        else:
            count = _count_items(arguments, statement.string[statement.end() :], start)
            new_statement = statement[0]
        # Twelve digits are too many jobs already, and int() refuses a very long number.
        jobs_per_item = int(arguments["count"][:12] or 1)
        total_jobs += _sliced(count, arguments["slice"]) * jobs_per_item
        if total_jobs > submit_text.MOST_JOBS:
            raise submit_text.too_many(given.name)
        return new_statement

    assignments = "\n".join(given.assignments)
    text = _STATEMENT.sub(
        lambda found: prepared(found, f"{assignments}\n{given.text[: found.start()]}"), given.text
    )
    if not given.queue:
        return Prepared(text, "")
    whole = "\n".join((*given.assignments, given.text))
    option = _STATEMENT.sub(lambda found: prepared(found, whole), given.queue_line())
    return Prepared(text, option.removeprefix("queue "))


def _form(arguments: re.Match[str]) -> str:
    """One of "from", "in" and "matching"; or nothing, for a statement with no items."""
    return (arguments["form"] or "").lower()


def _copy_items(file: Path, copy: Path) -> int:
    """Copy the lines that are not empty, and return their number."""
    lines = [line for line in submit_text.read(file).split("\n") if line.strip()]
    copy.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return len(lines)


def _count_items(arguments: re.Match[str], text_below: str, start: Path) -> int:
    """How many items the statement lists. What a program would print counts as one."""
    form = _form(arguments)
    items = arguments["items"]
    if items.startswith("(") and not items.endswith(")"):
        end = _END_OF_LIST.search(text_below)
        items += text_below[: end.start()] if end else text_below
    items = items.removeprefix("(").removesuffix(")")
    if form == "from":
        lines = map(str.strip, items.split("\n"))
        return sum(1 for line in lines if line and not line.startswith("#"))
    words = re.findall(r"[^\s,]+", items)
    if form == "matching":
        return len({name for word in words for name in glob.glob(word, root_dir=start)})  # noqa: PTH207
    return len(words) if form else 1


def _sliced(count: int, slice_text: str | None) -> int:
    """How many of `count` items a slice such as [1:10:2] selects."""
    bounds = _SLICE.fullmatch(slice_text or "")
    if not bounds:
        return count
    first, stop, step = (int(bound) if bound else None for bound in bounds.groups())
    return len(range(count)[first:stop:step])


def _with_macros(line: str, text_above: str) -> str:
    """The line, with those macros expanded that the text above defines beyond doubt."""

    def value(use: re.Match[str]) -> str:
        values = submit_text.values(text_above, use[1])
        if not values:
            return use[0]
        if len(values) > 1 and re.search(r"(?im)^[ \t]*(if|include)\b", text_above):
            return use[0]  # Only HTCondor can tell which of the definitions counts.
        return values[-1]

    return re.sub(r"\$\((\w+)\)", value, line)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # It is too long for a name.
        return False
