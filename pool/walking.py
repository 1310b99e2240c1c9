"""Gathering a user's files: links are followed, and one that leads nowhere is named."""

import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from glidepool.pool.errors import GlidepoolError


class Found(NamedTuple):
    path: Path
    """As it was reached, through any links."""
    is_folder: bool
    size: int


def walk(top: Path, skip: Callable[[str], bool] = lambda name: False) -> Iterator[Found]:
    """`top` and all below it, in order, but for names to `skip`, pipes, sockets and devices."""
    return _walk(top, skip, frozenset())


def _walk(
    path: Path, skip: Callable[[str], bool], above: frozenset[tuple[int, int]]
) -> Iterator[Found]:
    try:
        about = path.stat()
        names = (
            sorted(entry.name for entry in path.iterdir()) if stat.S_ISDIR(about.st_mode) else []
        )
    except OSError as error:
        if path.is_symlink() and not path.exists():
            raise GlidepoolError(
                f"{path} is a link to {path.readlink()}, which is not there"
            ) from error
        raise GlidepoolError(f"cannot read {path}: {error.strerror}") from error
    identity = about.st_dev, about.st_ino
    if stat.S_ISREG(about.st_mode):
        yield Found(path, False, about.st_size)
    elif stat.S_ISDIR(about.st_mode) and identity not in above:  # a link back up holds nothing new
        yield Found(path, True, 0)
        for name in names:
            if not skip(name):
                yield from _walk(path / name, skip, above | {identity})
