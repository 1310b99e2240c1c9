"""The submit file for one command, which is run once or for each of some items.

Every word of the command stays text: none is taken for a macro or for submit language.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from glidepool.frontend.submission import shell, submit_text
from glidepool.frontend.submission.shell import PLACE
from glidepool.pool.errors import GlidepoolError

FILES = "FILES..."  # as a part's command is shown
FIELDS = "\x1f"  # between the variables of an item, as HTCondor has it
# The hook passes over this input. An empty list would mean that of the task's first job.
NO_INPUT = "/dev/null"
LONGEST_SHOWN = 2000  # letters of a command
MOST_PADDED = 10**6  # numbers of a range
_HEAD = (
    "executable = /usr/bin/env",
    "transfer_executable = false",
    "MY.Arguments = $(words)",
    "MY.Args = undefined",
    "MY.GlidepoolCommand = $(shown)",
    "transfer_input_files = $(inputs)",
    "should_transfer_files = YES",
    "preserve_relative_paths = true",
    "MY.GlidepoolFolders = $(folders)",
    "MY.GlidepoolSubfolders = true",
    "output = task-$(Cluster)/$(Process).out",
    "error = task-$(Cluster)/$(Process).err",
)
# What the submit language would not take as text.
_SPECIAL = re.compile(r'[\x00-\x1f"\\$\x7f]')


@dataclass(frozen=True)
class Needs:
    """What each job asks for."""

    cores: int | None = None
    memory: int | None = None
    """Megabytes, as is disk."""
    disk: int | None = None
    gpus: int | None = None
    seconds: float | None = None
    vo: str | None = None
    """A VO, or VO.GROUP."""
    sites: Sequence[str] = ()
    software: str | None = None
    """A folder or a tar archive, which the job finds in software/."""
    container: str | None = None
    """An image for Apptainer."""

    def lines(self) -> list[str]:
        """The submit language for the needs that are given."""
        if self.vo and not re.fullmatch(r"[\w.-]+", self.vo, re.ASCII):
            raise GlidepoolError(f"{self.vo!r} is not the name of a VO")
        keys = {
            "request_cpus": self.cores,
            "request_memory": self.memory,
            "request_disk": self.disk * 1024 if self.disk else None,  # in kilobytes
            "request_gpus": self.gpus,
            "MY.MaxRuntime": self.seconds,
            "accounting_group": self.vo,
            "software": _plain(self.software or ""),
            "container_image": _plain(self.container or ""),
            "MY.DESIRED_Sites": quoted(",".join(self.sites)) if self.sites else None,
        }
        return [f"{key} = {value}" for key, value in keys.items() if value]


@dataclass(frozen=True)
class Over:
    """A dataset, how much of it each job gets, and what becomes of their outputs."""

    dataset: str
    files_per_job: int | None = None
    bytes_per_job: str | None = None
    """Such as "2 GB"."""
    events_per_job: int | None = None
    merge: str | None = None
    """A shell command that gets the jobs' outputs as its arguments."""
    merge_output: str | None = None

    def lines(self) -> list[str]:
        """The keys that `datasets.expand` reads."""
        lines = [
            f"{key} = {_plain(str(value))}"
            for key, value in vars(self).items()
            if value and key != "merge"
        ]
        if self.merge:
            _require_one_line(self.merge)
            lines.append(f"merge = {self.merge}")
        return lines


class Row(NamedTuple):
    """One job's values, in the submit language. `_HEAD` uses the fields' names as macros."""

    words: str
    shown: str
    folders: str
    inputs: str


def describe(
    command: Sequence[str],
    items: Sequence[object] | None,
    inputs: Sequence[str],
    lines: Sequence[str],
) -> str:
    """The submit file for one run of a command, or for one with each item.

    An item takes the place of {}, or comes last. Words that name local files send those along.
    """
    if not command:
        raise GlidepoolError("name the command to run, after --")
    if items is None:
        jobs: Iterable[Row] = [row(command, inputs)]
    else:
        jobs = _rows_for_items(command, items, inputs)
    rows = [FIELDS.join(job) for job in jobs]
    return "\n".join([*_HEAD, *lines, f"queue {', '.join(Row._fields)} from (", *rows, ")"])


def _rows_for_items(
    command: Sequence[str], items: Sequence[object], inputs: Sequence[str]
) -> Iterator[Row]:
    if len(items) == 0:
        raise GlidepoolError("there is no item to run the command for")
    if len(items) > submit_text.MOST_JOBS:
        raise submit_text.too_many(submit_text.RUN)
    words = list(command)
    if not any(PLACE in word for word in words):
        words.append(PLACE)
    words = shell.with_script_name(words)
    for item in map(str, items):
        own_words = [word.replace(PLACE, item) for word in words]
        own_inputs = [path.replace(PLACE, item) for path in inputs]
        yield row(own_words, own_inputs)


def over(command: Sequence[str], data: Over, inputs: Sequence[str], lines: Sequence[str]) -> str:
    """The submit file for a command over a dataset. A job's files replace {}, or come last."""
    if any(PLACE in word and word != PLACE for word in command):
        raise GlidepoolError(
            "over a dataset, {} stands for several files, and so must be a word of its own"
        )
    words = shell.with_script_name(list(command) if PLACE in command else [*command, PLACE])
    quoted_place = f"'{PLACE}'"
    job = row(words, inputs, shown=shlex.join(words).replace(quoted_place, FILES))
    job = job._replace(words=job.words.replace(quoted_place, "$(files)"))
    macros = [f"{name} = {value}" for name, value in job._asdict().items()]
    return "\n".join([*macros, *_HEAD, *lines, *data.lines(), "queue"])


def gathering(into: str | os.PathLike[str] | None) -> list[str]:
    """The line by which results are gathered in one folder."""
    if into is None:
        return []
    return [f"MY.OutputDirectory = {quoted(os.fspath(into) or '.')}"]


def numbers(text: str) -> Sequence[object]:
    """The items of a count such as 100, or of a range such as 1-100. Leading zeros are kept."""
    found = re.fullmatch(r"(?P<first>\d{1,18})(?:(?:-|\.\.)(?P<last>\d{1,18}))?", text)
    if not found or (found["last"] and int(found["last"]) < int(found["first"])):
        raise ValueError(f"{text!r} is not a count such as 100, or a rising range such as 1-100")
    first, last = found.groups()
    if not last:
        return range(int(first))
    items = range(int(first), int(last) + 1)
    is_padded = first.startswith("0") and len(first) > 1
    if is_padded and len(items) <= MOST_PADDED:
        return [f"{number:0{len(first)}}" for number in items]
    return items


def row(
    words: Sequence[str], inputs: Sequence[str], shown: str = "", find_files: bool = True
) -> Row:
    """One job. Besides `inputs` it gets the files that its words name, if it is to `find_files`."""
    named = shell.named(words if find_files else ())
    files = [*inputs, *named.inputs]
    for path in (*files, *named.folders):
        if "," in path or path != path.strip() or _SPECIAL.search(path):
            raise GlidepoolError(f"HTCondor cannot send a file with such a name: {path!r}")
    program, *arguments = words
    if "/" not in program and _is_file_here(program):
        program = f"./{program}"
    _check_program(program, files)
    words = [program, *arguments]
    quoted_words = " ".join("'" + word.replace("'", "''") + "'" for word in words)
    shown = (shown or shlex.join(words))[:LONGEST_SHOWN]
    # HTCondor would expand $$ once the job has a node, so the dollars are shown apart.
    shown = re.sub(r"\$(?=\$)", "$ ", shown)
    return Row(
        words=quoted(quoted_words),
        shown=quoted(shown),
        folders=quoted(",".join(named.folders)),
        inputs=",".join(dict.fromkeys(map(_tidy, files))) or NO_INPUT,
    )


def _check_program(program: str, inputs: Sequence[str]) -> None:
    if program.startswith("./") and not Path(program).exists():
        # An input that ends in a slash brings a folder's contents, which may hold the program.
        may_arrive = any(path.endswith("/") for path in inputs)
        if not may_arrive:
            raise GlidepoolError(f"cannot find {program}")
    if _is_file_here(program):
        if not os.access(program, os.X_OK):
            raise GlidepoolError(f"{program} is not executable. Run: chmod +x {program}")
        submit_text.check_program(program, submit_text.RUN)
    if "=" in program:
        raise GlidepoolError(
            f"{program!r} is not a program; to set a variable: env {program} COMMAND"
        )


def _tidy(path: str) -> str:
    """The path in its plainest form. A last slash has a meaning to HTCondor, so it stays."""
    return f"{PurePath(path)}/" if path.endswith("/") else str(PurePath(path))


def _plain(text: str) -> str:
    """The text itself, if it can stand unquoted as the value of a key."""
    if _SPECIAL.search(text):
        raise GlidepoolError(f"{text!r} can have no quote, backslash, $ or control character")
    return text


def quoted(text: str) -> str:
    """The text as a ClassAd string in which the submit language finds no macro."""
    _require_one_line(text)
    escaped = text.replace('"', '\\"').replace("$", "$(DOLLAR)")
    # Two dollars would be expanded once more, when the job gets its node.
    escaped = escaped.replace("$(DOLLAR)$(DOLLAR)", "$$(DOLLARDOLLAR)")
    return f'"{escaped}"'


def _require_one_line(text: str) -> None:
    if "\0" in text or "\n" in text or "\r" in text or FIELDS in text:
        raise GlidepoolError(
            "HTCondor cannot pass on a line break or a control character: "
            f"{text[:60]!r}. Use a script"
        )


def _is_file_here(word: str) -> bool:
    # Path.is_file would raise an error for a word that is too long for a name.
    return shell.is_below(word) and os.path.isfile(word)  # noqa: PTH113
