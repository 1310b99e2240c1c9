"""Following one of HTCondor's history files across its rotations, record by record."""

import re
import time
import zlib
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

CHUNK = 16 << 20  # bytes read at a time
_BANNER = re.compile(rb"^\*\*\* .*\n", re.MULTILINE)


class Cursor(NamedTuple):
    """How far a history has been read."""

    mark: int = 0
    """Which file: a digest of its first record. Rotation renames files, and inodes are reused."""
    offset: int = 0


def read(path: Path, cursor: Cursor) -> tuple[list[bytes], Cursor]:
    """Some of the whole records after `cursor`, and the place after them."""
    unfinished = _back_to(cursor, path)
    for name in filter(Path.exists, reversed(unfinished)):
        with name.open("rb") as file:
            mark = _mark(file)
            # If the history has been rotated since we listed its files, we would skip one.
            if name == path and mark != cursor.mark and _rotated_since(path, unfinished):
                return read(path, cursor)
            offset = file.seek(cursor.offset if mark == cursor.mark else 0)
            data = file.read(CHUNK)
        # A banner follows each record, so whatever comes after the last is not whole yet.
        *records, rest = _BANNER.split(data)
        if records:
            return records, Cursor(mark, offset + len(data) - len(rest))
    return [], cursor


def _back_to(cursor: Cursor, path: Path) -> list[Path]:
    """The history's files, newest first, back to the cursor's. All, if that one has gone."""
    found = []
    for name in [path, *sorted(path.parent.glob(f"{path.name}.*"), reverse=True)]:
        found.append(name)
        if name.exists():
            with name.open("rb") as file:
                if _mark(file) == cursor.mark:
                    break
    return found


def rotate(path: Path, kept: int) -> None:
    """Begin a new file, and keep so many older ones, named as HTCondor's tools expect.

    This returns once a writer that had already opened the old file has had time to finish. That
    also takes long enough for the next rotation to get another name.
    """
    path.rename(f"{path}.{time.strftime('%Y%m%dT%H%M%S')}")
    for old in sorted(path.parent.glob(f"{path.name}.*"))[:-kept]:
        old.unlink()
    time.sleep(1)


def parse(record: bytes, wanted: re.Pattern[bytes]) -> Any:
    """The ClassAd of those lines that match: a whole record would take ten times as long."""
    # The library is slow to import, and most commands read no record.
    from glidepool.pool.condor.classads import classad2

    lines = b"\n".join(wanted.findall(record)).decode(errors="replace")
    return next(classad2.parseAds(lines, classad2.Parser.Old), {})


def lines_of(*attributes: str) -> re.Pattern[bytes]:
    """What `parse` needs to pick out these attributes, each of which may be a pattern."""
    return re.compile(rf"^(?:{'|'.join(attributes)}) = .*$".encode(), re.MULTILINE)


def _rotated_since(path: Path, seen: list[Path]) -> bool:
    return max(path.parent.glob(f"{path.name}.*"), default=path) not in seen


def _mark(file: BinaryIO) -> int:
    """A digest of the first record, which is never a new cursor's 0; or -1 if none is whole."""
    digest = 0
    for line in file:
        digest = zlib.crc32(line, digest)
        if line.startswith(b"*** ") and line.endswith(b"\n"):
            return digest + 1
    return -1
