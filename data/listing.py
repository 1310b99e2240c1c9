"""Finding a dataset's files: in a folder, or in a list."""

import csv
import difflib
import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import requests

from glidepool.data.files import ANYWHERE, File, Replica, measure
from glidepool.pool.errors import GlidepoolError

MOST_FILES = 5_000_000
COLUMNS = ("replica", "name", "size", "sha256", "events")
Progress = Callable[[str, int, int], None]


def from_folder(folder: Path, progress: Progress) -> list[File]:
    """All below it, but for hidden files."""
    paths = []
    for parent, folders, names in os.walk(folder.resolve(), onerror=_fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [Path(parent, name) for name in names if not name.startswith(".") and Path(parent, name).is_file()]
        _limit(len(paths), folder)
    files = []
    for done, path in enumerate(sorted(paths)):
        progress("Reading the files", done, len(paths))
        replica = Replica(ANYWHERE, str(path))
        files.append(File(str(path.relative_to(folder.resolve())), *examine(replica), None, (replica,)))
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


def examine(replica: Replica) -> tuple[int, str]:
    """The size and checksum of one that this machine can read."""
    try:
        if not replica.is_url:
            with Path(replica.location).open("rb") as file:
                return measure(file)
        with requests.get(
            replica.location, stream=True, timeout=60, headers={"Accept-Encoding": "identity"}
        ) as response:
            response.raise_for_status()
            return measure(response.raw)  # type: ignore[arg-type]
    except OSError as error:
        raise GlidepoolError(f"cannot read {replica}: {error.strerror or error}") from error


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """With no heading, each line is one replica."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        first = next((line for line in file if line.strip()), "")
        file.seek(0)
        delimiter = max(",;\t", key=first.count)
        heading = [word.strip().strip('"').lower() for word in first.split(delimiter)]
        if not set(heading) & set(COLUMNS):
            yield from ((number, {"replica": line.strip()}) for number, line in enumerate(file, 1) if line.strip())
            return
        if "replica" not in heading:
            raise GlidepoolError(f"{path}: its heading has no column replica; the others are {', '.join(COLUMNS[1:])}")
        for word in set(heading) - set(COLUMNS):
            if meant := difflib.get_close_matches(word, set(COLUMNS) - set(heading), n=1):
                raise GlidepoolError(f"{path}: its heading has a column {word!r}; did you mean {meant[0]!r}?")
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        rows = (row for row in reader if any(cell.strip() for cell in row))
        next(rows)
        for row in rows:
            if any(row[len(heading) :]):
                raise GlidepoolError(f"{path}, line {reader.line_num}: more cells than the heading has")
            yield reader.line_num, {name: cell.strip() for name, cell in zip(heading, row, strict=False)}


def _file(row: dict[str, str], path: Path, found: dict[str, File]) -> File:
    text = row.get("replica", "")
    replica = Replica.parse(text if ":/" in text or not text else str((path.parent / text).resolve()))
    name = row.get("name") or PurePosixPath(unquote(urlsplit(text).path) if replica.is_url else replica.location).name
    known, events = found.get(name), _whole(row, "events")
    size, digest = _whole(row, "size"), row.get("sha256", "").lower()
    if size is None or not digest:
        if replica.place and not known:
            raise GlidepoolError(f"{replica} cannot be read from here, so the list must give its size and sha256")
        measured = known[1:3] if known and replica.place else examine(replica)
        if (size if size is not None else measured[0], digest or measured[1]) != measured:
            raise GlidepoolError(f"{replica} has another size or checksum than the list says")
        size, digest = measured
    if known and (size, digest) != known[1:3]:
        raise GlidepoolError(f"two different files are named {name}. Tell them apart in a column name")
    if known:
        return known._replace(
            replicas=tuple({*known.replicas, replica}), events=known.events if events is None else events
        )
    return File(name, size, digest, events, (replica,))


def _whole(row: dict[str, str], column: str) -> int | None:
    if (text := row.get(column)) and not (text.isascii() and text.isdigit()):
        raise GlidepoolError(f"{column} {text!r} is not a whole number in plain digits")
    return int(text) if text else None


def _limit(count: int, where: Path) -> None:
    if count > MOST_FILES:
        raise GlidepoolError(f"{where} has more than {MOST_FILES:,} files; make several datasets of it")


def _fail(error: OSError) -> None:
    raise GlidepoolError(f"cannot read {error.filename}: {error.strerror}")
