"""Following one of HTCondor's history files across its rotations, record by record."""

import re
import time
import zlib
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

CHUNK = 16 << 20  # bytes read at a time
_BANNER = re.compile(rb"^\*\*\* .*\n", re.MULTILINE)


class Cursor(NamedTuple):
    mark: int = 0
    """A digest of a file's first record. Its name changes when it is rotated, and its inode may be used again."""
    offset: int = 0


def read(path: Path, cursor: Cursor) -> tuple[list[bytes], Cursor]:
    """Some of the whole records after `cursor`, and the place after them."""
    newer: list[Path] = []
    for name in [path, *sorted(path.parent.glob(f"{path.name}.*"), reverse=True)]:
        newer.append(name)
        if name.exists():
            with name.open("rb") as file:
                if _mark(file) == cursor.mark:
                    break
    for name in filter(Path.exists, reversed(newer)):
        with name.open("rb") as file:
            mark = _mark(file)
            if name == path and mark != cursor.mark and _rotated_since(path, newer):
                return read(path, cursor)
            offset = file.seek(cursor.offset if mark == cursor.mark else 0)
            data = file.read(CHUNK)
        *records, rest = _BANNER.split(data)
        if records:
            return records, Cursor(mark, offset + len(data) - len(rest))
    return [], cursor


def rotate(path: Path, kept: int) -> None:
    """Begin a new file, and keep so many older ones, named as HTCondor's tools expect.

    This returns once a writer that had already opened the old file has had time to finish. It also takes long enough
    for the next name to be another.
    """
    path.rename(f"{path}.{time.strftime('%Y%m%dT%H%M%S')}")
    for old in sorted(path.parent.glob(f"{path.name}.*"))[:-kept]:
        old.unlink()
    time.sleep(1)


def parse(record: bytes, wanted: re.Pattern[bytes]) -> Any:
    """The ClassAd of those lines that match: a whole record would take ten times as long."""
    from glidepool.pool.condor.classads import (
        classad2,  # slow to import, and most commands read no record
    )

    lines = b"\n".join(wanted.findall(record)).decode(errors="replace")
    return next(classad2.parseAds(lines, classad2.Parser.Old), {})


def lines_of(*attributes: str) -> re.Pattern[bytes]:
    return re.compile(rf"^(?:{'|'.join(attributes)}) = .*$".encode(), re.MULTILINE)


def _rotated_since(path: Path, seen: list[Path]) -> bool:
    return max(path.parent.glob(f"{path.name}.*"), default=path) not in seen


def _mark(file: BinaryIO) -> int:
    digest = 0
    for line in file:
        digest = zlib.crc32(line, digest)
        if line.startswith(b"*** ") and line.endswith(b"\n"):
            return digest + 1
    return -1
