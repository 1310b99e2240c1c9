"""Finding a dataset's files: in a folder, or in a list."""

import csv
import difflib
import http.client
import os
import re
import urllib.error
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from glidepool.data.files import ANYWHERE, File, Measurement, Replica, measure
from glidepool.pilot.data_replicas import open_url
from glidepool.pool import walking
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.task_files.store import stamp

MOST_FILES = 5_000_000
COLUMNS = ("replica", "name", "size", "sha256", "events")
ABOVE_HEADING = 20  # lines, such as a title
Progress = Callable[[str, int, int], None]
"""It is told what is being done, how many are done, and of how many, or 0 if that is unknown."""


class _Heading(NamedTuple):
    """The line of a list that names its columns."""

    line: int
    """Counted from 1."""
    delimiter: str
    columns: list[str]


class Unreadable(GlidepoolError):
    """A replica cannot be read to its end."""

    def __init__(self, replica: Replica, problem: str) -> None:
        super().__init__(replica, problem)
        self.replica = replica
        self.problem = problem

    def __str__(self) -> str:
        return f"cannot read {self.replica}: {self.problem}"


def from_folder(folder: Path, progress: Progress) -> list[File]:
    """All the files below a folder, through links too, but for hidden ones."""
    paths = []
    for found in walking.walk(folder.resolve(), skip=lambda name: name.startswith(".")):
        if not found.is_folder:
            paths.append(found.path)
            _limit(len(paths), folder)
    files = []
    for done, path in enumerate(sorted(paths)):
        progress("Reading the files", done, len(paths))
        size, digest, stamped = examine(Replica(ANYWHERE, str(path)))
        replica = Replica(ANYWHERE, str(path), stamp=stamped)
        name = str(path.relative_to(folder.resolve()))
        files.append(File(name, size, digest, None, (replica,)))
    return files


def from_list(path: Path, progress: Progress) -> list[File]:
    """The files in a list, which has a row for each replica. Rows with one name are one file."""
    found: dict[str, File] = {}
    try:
        for line, row in _rows(path):
            try:
                file = _file(row, path, found)
                file.check()
            except (GlidepoolError, ValueError) as error:
                raise GlidepoolError(f"{path}, line {line}: {error}") from error
            found[file.name] = file
            _limit(len(found), path)
            progress("Reading the list", len(found), 0)
    except (UnicodeDecodeError, csv.Error) as error:
        raise GlidepoolError(f"{path} is not a list in UTF-8 text: {error}") from error
    folders = {
        str(folder) for name in found if "/" in name for folder in PurePosixPath(name).parents
    }
    if clashes := found.keys() & folders:
        raise GlidepoolError(f"{path}: {min(clashes)} is the name of both a file and a folder")
    return sorted(found.values())


def examine(replica: Replica) -> Measurement:
    """Read a replica that this machine can reach. A URL is read just as a pilot would read it."""
    try:
        return _examine_url(replica) if replica.is_url else _examine_path(replica)
    except (OSError, ValueError, http.client.HTTPException) as error:
        # An HTTPError's own text has the status. Any other URLError only wraps the real cause.
        is_refusal = isinstance(error, urllib.error.HTTPError)
        cause = error if is_refusal else getattr(error, "reason", error)
        words = getattr(cause, "strerror", None) or cause
        raise Unreadable(replica, str(words)) from error


def _examine_path(replica: Replica) -> Measurement:
    path = Path(replica.location)
    if not path.is_file() and path.exists():
        raise Unreadable(replica, "it is not a file")
    stamped = stamp(replica.location)
    with path.open("rb") as file:
        size, digest = measure(file)
    return Measurement(size, digest, stamped)


def _examine_url(replica: Replica) -> Measurement:
    with open_url(replica.location) as response:
        size, digest = measure(response)
        if unread := response.length:
            raise Unreadable(replica, f"it was cut off after {size} of {size + unread} bytes")
        return Measurement(size, digest, _stamp_of(response))


def stamp_of_url(url: str) -> str:
    """The stamp that a URL's server gives it now, or nothing if the server does not say."""
    try:
        with open_url(url, "HEAD", timeout=10) as response:
            return _stamp_of(response)
    except urllib.error.HTTPError as refusal:
        refusal.close()
    except http.client.HTTPException as error:
        raise ConnectionError(str(error)) from error
    return ""


def _stamp_of(response: http.client.HTTPResponse) -> str:
    headers = ("ETag", "Last-Modified", "Content-Length")
    return " ".join(response.headers.get(name, "") for name in headers).strip()


def _find_heading(lines: list[str]) -> _Heading | None:
    """The first line that names the column "replica". Above it may be a title or remarks.

    A first entry that names only other columns is taken too, so that the error can say what is
    missing.
    """
    for index, line in enumerate(lines):
        delimiter = max(",;\t|", key=line.count)
        words = [word.strip().strip('"').lower() for word in line.lstrip("# ").split(delimiter)]
        is_first_entry = _is_entry(line) and not any(map(_is_entry, lines[:index]))
        if "replica" in words or (is_first_entry and set(words) & set(COLUMNS)):
            return _Heading(index + 1, delimiter, words)
    return None


def _is_entry(line: str) -> bool:
    """Whether a line is neither blank, nor a comment, nor a spreadsheet's "sep=;"."""
    return bool(line.strip()) and not re.match(r"""\s*"?(#|sep=.\s*"?\s*$)""", line, re.IGNORECASE)


def _check_heading(path: Path, heading: _Heading, top: list[str]) -> None:
    """Refuse a heading that would lose data silently. `top` is the first lines of the list."""
    for number, line in enumerate(top[: heading.line - 1], 1):
        is_location = (":/" in line or line.startswith("/")) and " " not in line.strip()
        if _is_entry(line) and is_location:
            raise GlidepoolError(f"{path}, line {number}: a replica stands above the heading")
    if "replica" not in heading.columns:
        raise GlidepoolError(
            f"{path}: its heading has no column replica; the others are {', '.join(COLUMNS[1:])}"
        )
    unused = set(COLUMNS) - set(heading.columns)
    for word in set(heading.columns) - set(COLUMNS):
        if meant := difflib.get_close_matches(word, unused, n=1):
            raise GlidepoolError(
                f"{path}: its heading has a column {word!r}; did you mean {meant[0]!r}?"
            )


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and its cells by column. With no heading, a line is one replica."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        top = list(islice(file, ABOVE_HEADING))
        file.seek(0)
        heading = _find_heading(top)
        if not heading:
            for number, line in enumerate(file, 1):
                if _is_entry(line):
                    yield number, {"replica": line.strip()}
            return
        _check_heading(path, heading, top)
        below_heading = islice(file, heading.line, None)
        reader = csv.reader(below_heading, delimiter=heading.delimiter, skipinitialspace=True)
        for row in reader:
            if not any(cell.strip() for cell in row) or row[0].startswith("#"):
                continue
            number = heading.line + reader.line_num
            if any(row[len(heading.columns) :]):
                raise GlidepoolError(f"{path}, line {number}: more cells than the heading has")
            cells = zip(heading.columns, row, strict=False)
            yield number, {column: cell.strip() for column, cell in cells}


def _file(row: dict[str, str], path: Path, found: dict[str, File]) -> File:
    """The file that a row of the list at `path` describes, merged with one `found` by its name."""
    text = row.get("replica", "")
    if ":/" in text or not text:
        replica = Replica.parse(text)
    else:  # A plain path starts from the list's folder.
        replica = Replica.parse(os.path.normpath(path.parent.resolve() / text))
    name = row.get("name") or _default_name(replica, text)
    known = found.get(name)
    events = _whole(row, "events")
    size = _whole(row, "size")
    digest = row.get("sha256", "").lower()
    if size is None or not digest:
        measured = _measure_or_recall(replica, known)
        if size not in (None, measured.size) or digest not in ("", measured.sha256):
            raise GlidepoolError(f"{replica} has another size or checksum than the list says")
        size = measured.size
        digest = measured.sha256
        replica = replica._replace(stamp=measured.stamp)
    if not known:
        return File(name, size, digest, events, (replica,))
    if size != known.size or digest != known.sha256:
        raise GlidepoolError(
            f"two different files are named {name}. Tell them apart in a column name"
        )
    by_text = {str(other): other for other in (*known.replicas, replica)}
    return known._replace(
        replicas=tuple(by_text.values()), events=known.events if events is None else events
    )


def _default_name(replica: Replica, text: str) -> str:
    """The last part of a replica's path. `text` is the replica as the list gives it."""
    location = unquote(urlsplit(text).path) if replica.is_url else replica.location
    return PurePosixPath(location).name


def _measure_or_recall(replica: Replica, known: File | None) -> Measurement:
    """A replica at a site cannot be read from here, so it takes its measures from `known`."""
    if not replica.place:
        return examine(replica)
    if not known:
        raise GlidepoolError(
            f"{replica} cannot be read from here, so the list must give its size and sha256"
        )
    return Measurement(known.size, known.sha256, stamp="")


def _whole(row: dict[str, str], column: str) -> int | None:
    """The whole number in a cell, or None if the cell is empty."""
    text = row.get(column)
    if not text:
        return None
    if not (text.isascii() and text.isdigit()):
        raise GlidepoolError(f"{column} {text!r} is not a whole number in plain digits")
    return int(text)


def _limit(count: int, where: Path) -> None:
    if count > MOST_FILES:
        raise GlidepoolError(
            f"{where} has more than {MOST_FILES:,} files; make several datasets of it"
        )
