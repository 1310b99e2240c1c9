"""The text of a submit file, of its lists of items and of its scripts, as people save them."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

from glidepool.pool.errors import GlidepoolError, NotQueued

RUN = "run"  # the name of the source that `glidepool run` makes
MOST_JOBS = 1_000_000
LARGEST_FILE = 100 << 20  # bytes
_REQUESTS = [
    f"request_{name}" for name in ("cpus", "memory", "disk", "gpus", "runtime", "walltime")
]
_REQUEST = re.compile(r"(?im)^[ \t]*(request_\w+)[ \t]*=")
_ASKS_FOR_TOKENS = re.compile(
    r"(?im)^[ \t]*(use_oauth_services|use_scitokens|scitokens_file)[ \t]*=[ \t]*(?!false)\S"
)
# A #! line that follows a byte-order mark, or that ends in a carriage return.
_WINDOWS_SCRIPT = re.compile(rb"(\xef\xbb\xbf#!|#![^\n]*\r)")


@dataclass(frozen=True)
class Source:
    """A submit file's text, with what the command line adds to it."""

    name: str
    """What messages call it."""
    text: str
    assignments: tuple[str, ...] = ()
    queue: str | None = None
    """The arguments of a queue statement that is given on the command line."""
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
        if found := _ASKS_FOR_TOKENS.search(self.text):
            how = "this pool issues no tokens. Name your token's file in transfer_input_files"
            raise NotQueued(self.name, f"{self._where(found)}: {found[1]}: {how}")
        for found in _REQUEST.finditer(self.text):
            key = found[1]
            if key.lower() not in _REQUESTS:
                (meant,) = difflib.get_close_matches(key.lower(), _REQUESTS, n=1, cutoff=0)
                raise NotQueued(
                    self.name,
                    f"{self._where(found)}: {key} asks for what no pilot has; did you mean {meant}?",
                )

    def with_assignments(self) -> str:
        """The text, followed by the command line's assignments."""
        return "\n".join((self.text, *self.assignments))

    def queue_line(self) -> str:
        """The command line's queue statement, which is bare if none was given."""
        return f"queue {self.queue or ''}"

    def _where(self, found: re.Match[str]) -> str:
        return f"line {line_number(self.text, found.start())}"


def read(file: Path) -> str:
    """The file's text, without a byte-order mark."""
    too_large = f"{file} is larger than {LARGEST_FILE >> 20} MB"
    not_text = f"{file}: not UTF-8 text; save it as UTF-8"
    try:
        with file.open(encoding="utf-8-sig") as opened:
            if file.stat().st_size > LARGEST_FILE:
                raise GlidepoolError(too_large)
            # A pipe has no size, and a file may grow, so what was read is measured too.
            text = opened.read(LARGEST_FILE + 1)
            if max(file.stat().st_size, len(text)) > LARGEST_FILE:
                raise GlidepoolError(too_large)
    except OSError as error:
        raise GlidepoolError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise GlidepoolError(not_text) from error
    if "\0" in text:
        raise GlidepoolError(not_text)
    return text


def check_program(program: str, name: str) -> None:
    """Refuse a script that was saved in a form that Linux cannot start."""
    with Path(program).open("rb") as file:
        if _WINDOWS_SCRIPT.match(file.read(300)):
            how = "Save it with Unix line ends and no byte-order mark, or run: dos2unix"
            raise NotQueued(name, f"Linux cannot run line 1 of {program}. {how} {program}")


def too_many(name: str) -> NotQueued:
    return NotQueued(
        name, f"a task has at most {MOST_JOBS:,} jobs. Split it, or give each job more to do"
    )


def values(text: str, key: str) -> list[str]:
    """What the lines of the text assign to this key, in order."""
    return re.findall(rf"(?im)^[ \t]*{key}[ \t]*=[ \t]*(.*?)[ \t]*$", text)


def last_value(text: str, key: str) -> str:
    """What the key is left with, once continued lines are joined. Empty if it is never set."""
    assigned = values(text.replace("\\\n", " "), key)
    return assigned[-1] if assigned else ""


def adding_inputs(given: Source, more: str) -> str:
    """The line that sends these inputs along with any that the file names itself."""
    if last_value(given.with_assignments(), "transfer_input_files"):
        return f"transfer_input_files = $(transfer_input_files), {more}"
    return f"transfer_input_files = {more}"


def line_number(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
