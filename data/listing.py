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
from urllib.parse import unquote, urlsplit

from glidepool.data.files import ANYWHERE, File, Replica, measure
from glidepool.pilot.data_replicas import open_url
from glidepool.pool import walking
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.task_files.store import stamp

MOST_FILES = 5_000_000
COLUMNS = ("replica", "name", "size", "sha256", "events")
ABOVE_HEADING = 20  # lines, such as a title
Progress = Callable[[str, int, int], None]


def from_folder(folder: Path, progress: Progress) -> list[File]:
    """All below it, through links too, but for hidden files."""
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
        files.append(File(str(path.relative_to(folder.resolve())), size, digest, None, (replica,)))
    return files


def from_list(path: Path, progress: Progress) -> list[File]:
    """A row for each replica. Rows with the same name are one file."""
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
    if clashes := found.keys() & {
        str(folder) for name in found if "/" in name for folder in PurePosixPath(name).parents
    }:
        raise GlidepoolError(f"{path}: {min(clashes)} is the name of both a file and a folder")
    return sorted(found.values())


def examine(replica: Replica) -> tuple[int, str, str]:
    """The size, checksum and stamp of one that this machine can read. A URL is read just as a pilot would."""
    try:
        if not replica.is_url:
            if not Path(replica.location).is_file() and Path(replica.location).exists():
                raise GlidepoolError(f"cannot read {replica}: it is not a file")
            stamped = stamp(replica.location)
            with Path(replica.location).open("rb") as file:
                return *measure(file), stamped
        with open_url(replica.location) as response:
            size, digest = measure(response)
            if response.length:
                raise GlidepoolError(
                    f"cannot read {replica}: it was cut off after {size} of {size + response.length} bytes"
                )
            return size, digest, _stamp_of(response)
    except (OSError, ValueError, http.client.HTTPException) as error:
        words = (
            error if isinstance(error, urllib.error.HTTPError) else getattr(error, "reason", error)
        )
        raise GlidepoolError(
            f"cannot read {replica}: {getattr(words, 'strerror', None) or words}"
        ) from error


def stamp_of_url(url: str) -> str:
    """Nothing if its server does not say."""
    try:
        with open_url(url, "HEAD", timeout=10) as response:
            return _stamp_of(response)
    except urllib.error.HTTPError as refusal:
        refusal.close()
    except http.client.HTTPException as error:
        raise ConnectionError(str(error)) from error
    return ""


def _stamp_of(response: http.client.HTTPResponse) -> str:
    return " ".join(
        response.headers.get(name, "") for name in ("ETag", "Last-Modified", "Content-Length")
    ).strip()


def _find_heading(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """Its line's index, its delimiter and its words. What stands above it is a title or a remark."""
    for index, line in enumerate(lines):
        delimiter = max(",;\t|", key=line.count)
        words = [word.strip().strip('"').lower() for word in line.lstrip("# ").split(delimiter)]
        is_first = not any(map(_is_entry, lines[:index]))
        if "replica" in words or (set(words) & set(COLUMNS) and is_first and _is_entry(line)):
            return index, delimiter, words
    return None


def _is_entry(line: str) -> bool:
    return bool(line.strip()) and not re.match(r"""\s*"?(#|sep=.\s*"?\s*$)""", line, re.IGNORECASE)


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """With no heading, each line is one replica."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        top = list(islice(file, ABOVE_HEADING))
        file.seek(0)
        if not (found := _find_heading(top)):
            yield from (
                (number, {"replica": line.strip()})
                for number, line in enumerate(file, 1)
                if _is_entry(line)
            )
            return
        index, delimiter, heading = found
        for number, line in enumerate(top[:index], 1):
            if (
                _is_entry(line)
                and (":/" in line or line.startswith("/"))
                and " " not in line.strip()
            ):
                raise GlidepoolError(f"{path}, line {number}: a replica stands above the heading")
        if "replica" not in heading:
            raise GlidepoolError(
                f"{path}: its heading has no column replica; the others are {', '.join(COLUMNS[1:])}"
            )
        for word in set(heading) - set(COLUMNS):
            if meant := difflib.get_close_matches(word, set(COLUMNS) - set(heading), n=1):
                raise GlidepoolError(
                    f"{path}: its heading has a column {word!r}; did you mean {meant[0]!r}?"
                )
        reader = csv.reader(
            islice(file, index + 1, None), delimiter=delimiter, skipinitialspace=True
        )
        rows = (
            row
            for row in reader
            if any(cell.strip() for cell in row) and not row[0].startswith("#")
        )
        for row in rows:
            if any(row[len(heading) :]):
                raise GlidepoolError(
                    f"{path}, line {reader.line_num + index + 1}: more cells than the heading has"
                )
            yield (
                reader.line_num + index + 1,
                {name: cell.strip() for name, cell in zip(heading, row, strict=False)},
            )


def _file(row: dict[str, str], path: Path, found: dict[str, File]) -> File:
    text = row.get("replica", "")
    replica = Replica.parse(
        text if ":/" in text or not text else os.path.normpath(path.parent.resolve() / text)
    )
    name = (
        row.get("name")
        or PurePosixPath(unquote(urlsplit(text).path) if replica.is_url else replica.location).name
    )
    known, events = found.get(name), _whole(row, "events")
    size, digest = _whole(row, "size"), row.get("sha256", "").lower()
    if size is None or not digest:
        if replica.place and not known:
            raise GlidepoolError(
                f"{replica} cannot be read from here, so the list must give its size and sha256"
            )
        if known and replica.place:
            measured = known.size, known.sha256
        else:
            real_size, real_digest, stamped = examine(replica)
            measured, replica = (real_size, real_digest), replica._replace(stamp=stamped)
        if (size if size is not None else measured[0], digest or measured[1]) != measured:
            raise GlidepoolError(f"{replica} has another size or checksum than the list says")
        size, digest = measured
    if known and (size, digest) != known[1:3]:
        raise GlidepoolError(
            f"two different files are named {name}. Tell them apart in a column name"
        )
    if known:
        return known._replace(
            replicas=tuple({str(other): other for other in (*known.replicas, replica)}.values()),
            events=known.events if events is None else events,
        )
    return File(name, size, digest, events, (replica,))


def _whole(row: dict[str, str], column: str) -> int | None:
    if (text := row.get(column)) and not (text.isascii() and text.isdigit()):
        raise GlidepoolError(f"{column} {text!r} is not a whole number in plain digits")
    return int(text) if text else None


def _limit(count: int, where: Path) -> None:
    if count > MOST_FILES:
        raise GlidepoolError(
            f"{where} has more than {MOST_FILES:,} files; make several datasets of it"
        )
