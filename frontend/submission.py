"""Handing a submit file to HTCondor's own parser, and reading its verdict."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.tools import Tools


@dataclass(frozen=True)
class Task:
    task: int
    jobs: int
    warnings: tuple[str, ...] = ()


def submit(tools: Tools, file: Path, assignments: Sequence[str], queue: str | None) -> Task:
    """As with condor_submit, relative paths start from the current folder."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise GlidepoolError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise GlidepoolError(f"{file}: not UTF-8 text; save it as UTF-8") from error
    for assignment in assignments:
        if not re.match(r"\+?[A-Za-z_][\w.]*\s*=", assignment):
            raise GlidepoolError(f"{assignment!r} is not name=value; submit takes one file at a time")
    more = [*assignments, *(["-queue", queue] if queue else [])]
    run = partial(tools.run, "condor_submit", "-terse", stdin=text + "\n", timeout=None, check=False)
    # Missing inputs are looked for in a dry run, since in a real one the same check empties every output file.
    done = run("-dry-run", os.devnull, "-", *more, config={"SUBMIT_SKIP_FILECHECKS": "false"})
    # Only its word on reading counts: it does not know the task's number, and so not the outputs' names.
    done = done if done.returncode and re.search(r"with flags 0+ ", done.stderr) else run("-", *more)
    said = [" ".join(part.split()) for part in re.split(r"(?=ERROR|WARNING)", done.stderr) if part.strip()]
    if done.returncode:
        errors = [line for line in said if "Failed to commit" not in line and not line.startswith("WARNING")]
        words = "; ".join(dict.fromkeys(re.sub(r"^ERROR:? *", "", line) for line in errors or said))
        words = re.sub(r"on Line (\d+) of <stdin>:(;?)", r"line \1:\2", words).replace(":;", ": not submit language;")
        words = re.sub(r"Can't open (\".*?\") with flags \d+ \((.*?)\)", r"cannot open \1: \2", words)
        words = re.sub(r"; Failed to parse command file.*", "", words)
        words = re.sub(r"Extra data was provided to STDIN.*", "a file has one queue statement, at its end", words)
        raise GlidepoolError(f"{file}: {words or done.stdout.strip()}")
    tasks = re.findall(r"^(\d+)\.(\d+) - \d+\.(\d+)", done.stdout, re.MULTILINE)
    if not tasks:
        raise GlidepoolError(f"{file} queues no job: it needs a queue statement with at least one item")
    warnings = tuple(dict.fromkeys(line.removeprefix("WARNING: ") for line in said))
    return Task(int(tasks[0][0]), sum(int(last) - int(first) + 1 for _, first, last in tasks), warnings)
