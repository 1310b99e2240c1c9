"""A task with no submit file: one command, run once or for each of some items. Every word of it stays text."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from glidepool.frontend.submission import shell, submit_text
from glidepool.frontend.submission.shell import PLACE
from glidepool.pool.errors import GlidepoolError

FILES = "FILES..."  # as a part's command is shown
FIELDS = "\x1f"  # between the variables of an item, as HTCondor has it
NO_INPUT = (
    "/dev/null"  # which the hook passes over; an empty list would mean that of the task's first job
)
_TWO_DOLLARS = (
    "$(DOLLAR)$(DOLLAR)",
    "$$(DOLLARDOLLAR)",
)  # which are expanded once more, when the job gets its node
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
        if self.vo and not re.fullmatch(r"[\w.-]+", self.vo, re.ASCII):
            raise GlidepoolError(f"{self.vo!r} is not the name of a VO")
        keys = {
            "request_cpus": self.cores,
            "request_memory": self.memory,
            "request_disk": self.disk and self.disk * 1024,
            "request_gpus": self.gpus,
            "MY.MaxRuntime": self.seconds,
            "accounting_group": self.vo,
            "software": self.software and _value(self.software),
            "container_image": self.container and _value(self.container),
            "MY.DESIRED_Sites": self.sites and quoted(",".join(self.sites)),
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
        keys = [
            f"{key} = {_value(str(value))}"
            for key, value in vars(self).items()
            if value and key != "merge"
        ]
        if self.merge:
            quoted(self.merge)  # is it one line?
            keys.append(f"merge = {self.merge}")
        return keys


def over(command: Sequence[str], data: Over, inputs: Sequence[str], lines: Sequence[str]) -> str:
    """The submit file. Each job's files take the place of {}, or come last."""
    if any(PLACE in word and word != PLACE for word in command):
        raise GlidepoolError(
            "over a dataset, {} stands for several files, and so must be a word of its own"
        )
    words = shell.with_script_name(list(command) if PLACE in command else [*command, PLACE])
    job = row(words, inputs, shlex.join(words).replace(f"'{PLACE}'", FILES))
    own = job._replace(words=job.words.replace(f"'{PLACE}'", "$(files)"))._asdict()
    return "\n".join(
        [
            *(f"{key} = {value}" for key, value in own.items()),
            *_HEAD,
            *lines,
            *data.lines(),
            "queue",
        ]
    )


def gathering(into: str | os.PathLike[str] | None) -> list[str]:
    """The line by which results are gathered in one folder."""
    return [] if into is None else [f"MY.OutputDirectory = {quoted(os.fspath(into) or '.')}"]


def numbers(text: str) -> Sequence[object]:
    found = re.fullmatch(r"(\d{1,18})(?:(?:-|\.\.)(\d{1,18}))?", text)
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise ValueError(f"{text!r} is not a count such as 100, or a rising range such as 1-100")
    items = range(int(found[1]), int(found[2]) + 1) if found[2] else range(int(found[1]))
    is_padded = found[2] and found[1].startswith("0") and len(found[1]) > 1 and len(items) <= 10**6
    return [f"{number:0{len(found[1])}}" for number in items] if is_padded else items


def describe(
    command: Sequence[str],
    items: Sequence[object] | None,
    inputs: Sequence[str],
    lines: Sequence[str],
) -> str:
    """The submit file. An item takes the place of {}, or comes last. Words that name local files send those along."""
    if not command:
        raise GlidepoolError("name the command to run, after --")
    if items is not None and not 0 < len(items) <= submit_text.MOST_JOBS:
        raise (
            submit_text.too_many("run")
            if items
            else GlidepoolError("there is no item to run the command for")
        )
    words = (
        [*command, PLACE]
        if items is not None and not any(PLACE in word for word in command)
        else list(command)
    )
    words = words if items is None else shell.with_script_name(words)
    rows = []
    for item in [PLACE] if items is None else map(str, items):
        own = [word.replace(PLACE, item) for word in words]
        rows.append(FIELDS.join(row(own, [path.replace(PLACE, item) for path in inputs])))
    return "\n".join([*_HEAD, *lines, f"queue {', '.join(Row._fields)} from (", *rows, ")"])


class Row(NamedTuple):
    """One job's values, in the submit language."""

    words: str
    shown: str
    folders: str
    inputs: str


def row(
    words: Sequence[str], inputs: Sequence[str], shown: str = "", find_files: bool = True
) -> Row:
    """Besides `inputs`, the job gets what its words name."""
    named = shell.named(words if find_files else ())
    files = [*inputs, *named.inputs]
    for path in (*files, *named.folders):
        if "," in path or path != path.strip() or _SPECIAL.search(path):
            raise GlidepoolError(f"HTCondor cannot send a file with such a name: {path!r}")
    if "/" not in words[0] and _is_file_here(words[0]):
        words = [f"./{words[0]}", *words[1:]]
    if (
        words[0].startswith("./")
        and not Path(words[0]).exists()
        and not any(f.endswith("/") for f in files)
    ):
        raise GlidepoolError(f"cannot find {words[0]}")
    if _is_file_here(words[0]):
        if not os.access(words[0], os.X_OK):
            raise GlidepoolError(f"{words[0]} is not executable. Run: chmod +x {words[0]}")
        submit_text.check_program(words[0], "run")
    if "=" in words[0]:
        raise GlidepoolError(
            f"{words[0]!r} is not a program; to set a variable: env {words[0]} COMMAND"
        )
    arguments = " ".join("'" + word.replace("'", "''") + "'" for word in words)
    listed = ",".join(
        dict.fromkeys(str(PurePath(path)) + "/" * path.endswith("/") for path in files)
    )
    shown = re.sub(r"\$(?=\$)", "$ ", (shown or shlex.join(words))[:2000])
    return Row(
        quoted(arguments), quoted(shown), quoted(",".join(named.folders)), listed or NO_INPUT
    )


def _value(text: str) -> str:
    if _SPECIAL.search(text):
        raise GlidepoolError(f"{text!r} can have no quote, backslash, $ or control character")
    return text


def quoted(text: str) -> str:
    """As a ClassAd string in which the submit language finds no macro."""
    if "\0" in text or "\n" in text or "\r" in text or FIELDS in text:
        raise GlidepoolError(
            f"HTCondor cannot pass on a line break or a control character: {text[:60]!r}. Use a script"
        )
    return '"' + text.replace('"', '\\"').replace("$", "$(DOLLAR)").replace(*_TWO_DOLLARS) + '"'


def _is_file_here(word: str) -> bool:
    return shell.is_below(word) and os.path.isfile(word)  # noqa: PTH113 - a word may be too long for a name
