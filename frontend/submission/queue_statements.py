"""A submit file's queue statements: their lists as people save them, and how many jobs they would make."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from glidepool.frontend.submission import submit_text
from glidepool.frontend.submission.submit_text import QUEUE, Source

_PARTS = re.compile(
    r"(?P<head>\s*(?P<count>\d*)(?P<names>.*?)(?:\b(?P<how>from|in|matching)\b[ \t]*(?P<slice>\[[^]]*\])?[ \t]*|$))"
    r"(?P<items>.*?)\s*",
    re.IGNORECASE,
)
_END_OF_LIST = re.compile(r"^[ \t]*\)|\Z", re.MULTILINE)


def prepare(given: Source, scratch: Path, start: Path) -> tuple[str, str]:
    """The file's text and the --queue option, with each list in a clean copy. Too many jobs are refused at once.

    HTCondor would take a byte-order mark for a part of the first item, and run the item before an empty line twice.
    """
    whole, total = "\n".join((*given.assignments, given.text)), 0

    def prepared(statement: re.Match[str]) -> str:
        nonlocal total
        before = "\n".join(given.assignments) + "\n" + statement.string[: statement.start()]
        line = _with_macros(statement[1], before if statement.string is given.text else whole)
        parts = _PARTS.fullmatch(line)
        assert parts
        text, items = statement[0], parts["items"]
        if (
            (parts["how"] or "").lower() == "from"
            and not items.startswith("(")
            and _is_file(start / items)
        ):
            lines = [line for line in submit_text.read(start / items).split("\n") if line.strip()]
            copy = scratch / f"items-{total}-{statement.start()}"
            copy.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
            text, count = f"queue {parts['head']}{copy}", len(lines)
        else:
            count = _count_items(parts, statement.string[statement.end() :], start)
        total += _sliced(count, parts["slice"]) * int(parts["count"][:12] or 1)
        if total > submit_text.MOST_JOBS:
            raise submit_text.too_many(given.name)
        return text

    text = QUEUE.sub(prepared, given.text)
    return text, QUEUE.sub(prepared, f"queue {given.queue}").removeprefix(
        "queue "
    ) if given.queue else ""


def with_lines_before(text: str, lines: Sequence[str]) -> str:
    """Before each queue statement, and at the end for one on the command line."""
    if not lines:
        return text
    more = "\n".join(lines) + "\n"
    return QUEUE.sub(lambda statement: more + statement[0], text) + (
        "" if QUEUE.search(text) else "\n" + more
    )


def _count_items(parts: re.Match[str], rest: str, start: Path) -> int:
    """What a program would print counts as one item."""
    how, items = (parts["how"] or "").lower(), parts["items"]
    if items.startswith("(") and not items.endswith(")"):
        end = _END_OF_LIST.search(rest)
        items += rest[: end.start()] if end else rest
    items = items.removeprefix("(").removesuffix(")")
    if how == "from":
        return sum(
            bool(line.strip()) and not line.lstrip().startswith("#") for line in items.split("\n")
        )
    words = re.findall(r"[^\s,]+", items)
    if how == "matching":
        return len({name for word in words for name in glob.glob(word, root_dir=start)})  # noqa: PTH207
    return len(words) if how else 1


def _sliced(count: int, text: str | None) -> int:
    bounds = re.fullmatch(r"\[\s*(-?\d*)\s*:\s*(-?\d*)\s*(?::\s*([1-9]\d*)?\s*)?\]", text or "")
    return (
        len(range(count)[slice(*(int(bound) if bound else None for bound in bounds.groups()))])
        if bounds
        else count
    )


def _with_macros(line: str, before: str) -> str:
    """Those that are defined plainly, above the statement."""

    def value(use: re.Match[str]) -> str:
        values = re.findall(rf"(?im)^[ \t]*{use[1]}[ \t]*=[ \t]*(.*?)[ \t]*$", before)
        is_certain = values and (
            len(values) == 1 or not re.search(r"(?im)^[ \t]*(if|include)\b", before)
        )
        return str(values[-1]) if is_certain else use[0]

    return re.sub(r"\$\((\w+)\)", value, line)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # too long for a name
        return False
