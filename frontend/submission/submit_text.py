"""The text of a submit file, of its lists of items and of its scripts, as people save them."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

from glidepool.pool.errors import GlidepoolError

MOST_JOBS = 1_000_000
LARGEST_FILE = 100 << 20  # bytes
QUEUE = re.compile(r"^[ \t]*queue\b(?![ \t]*=)(.*)$", re.IGNORECASE | re.MULTILINE)
_REQUESTS = [
    f"request_{name}" for name in ("cpus", "memory", "disk", "gpus", "runtime", "walltime")
]
_BUILT_IN = {
    "cluster",
    "clusterid",
    "process",
    "procid",
    "node",
    "step",
    "row",
    "item",
    "itemindex",
    "dollar",
}
_BUILT_IN |= {
    "year",
    "month",
    "day",
    "submit_time",
    "submit_file",
    "arch",
    "opsys",
    "opsysver",
    "opsysandver",
}
_BUILT_IN |= {
    "opsysmajorver",
    "islinux",
    "iswindows",
    "spool",
    "jobid",
    "job",
    "retry",
    "dagmanjobid",
}


@dataclass(frozen=True)
class Source:
    name: str
    """What messages call it."""
    text: str
    assignments: tuple[str, ...] = ()
    queue: str | None = None
    force: bool = False
    """Queue jobs even if no site could run them."""
    dry_run: bool = False
    is_run: bool = False
    """Whether its results go where `run` puts them."""

    def __post_init__(self) -> None:
        for assignment in self.assignments:
            if not re.match(r"\+?[A-Za-z_][\w.]*\s*=", assignment):
                raise GlidepoolError(
                    f"{assignment!r} is not name=value; submit takes one file at a time"
                )
        if found := re.search(
            r"(?im)^[ \t]*(use_oauth_services|use_scitokens|scitokens_file)[ \t]*=[ \t]*(?!false)\S",
            self.text,
        ):
            how = "this pool issues no tokens. Name your token's file in transfer_input_files"
            raise GlidepoolError(
                f"{self.name}: line {_line(self.text, found.start())}: {found[1]}: {how}"
            )
        for found in re.finditer(r"(?im)^[ \t]*(request_\w+)[ \t]*=", self.text):
            if found[1].lower() not in _REQUESTS:
                meant = difflib.get_close_matches(found[1].lower(), _REQUESTS, n=1, cutoff=0)[0]
                where = f"{self.name}: line {_line(self.text, found.start())}"
                raise GlidepoolError(
                    f"{where}: {found[1]} asks for what no pilot has; did you mean {meant}?"
                )


def read(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as opened:
            text = "" if file.stat().st_size > LARGEST_FILE else opened.read(LARGEST_FILE + 1)
            if max(file.stat().st_size, len(text)) > LARGEST_FILE:
                raise GlidepoolError(f"{file} is larger than {LARGEST_FILE >> 20} MB")
    except OSError as error:
        raise GlidepoolError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise GlidepoolError(f"{file}: not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise GlidepoolError(f"{file}: not UTF-8 text; save it as UTF-8")
    return text


def check_program(program: str, name: str) -> None:
    with Path(program).open("rb") as file:
        if re.match(rb"(\xef\xbb\xbf#!|#![^\n]*\r)", file.read(300)):
            how = "Save it with Unix line ends and no byte-order mark, or run: dos2unix"
            raise GlidepoolError(f"{name}: Linux cannot run line 1 of {program}. {how} {program}")


def too_many(name: object) -> GlidepoolError:
    return GlidepoolError(
        f"{name}: a task has at most {MOST_JOBS:,} jobs. Split it, or give each job more to do"
    )


def undefined_macros(given: Source) -> list[str]:
    """HTCondor replaces them with nothing, and says nothing."""
    lines = "\n".join(
        (
            re.sub(r"(?m)^[ \t]*#.*", "", given.text),
            *given.assignments,
            f"queue {given.queue or ''}",
        )
    )
    defined = {
        name.lower() for name in re.findall(r"(?m)^[ \t]*([\w.]+)[ \t]*@?=", lines)
    } | _BUILT_IN
    for rest in QUEUE.findall(lines):
        defined.update(
            re.findall(r"[\w.]+", re.split(r"\b(?:from|in|matching)\b", rest.lower())[0])
        )
    return [
        f"line {_line(lines, use.start())}: nothing defines $({use[1]}), so it is empty"
        + "; the job's number is $(Process)" * use[1].lower().startswith("proc")
        for use in {
            use[1]: use for use in reversed(list(re.finditer(r"(?<!\$)\$\((\w+)\)", lines)))
        }.values()
        if use[1].lower() not in defined
    ]


def _line(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
