"""Gathering a user's files: links are followed, and one that leads nowhere is named."""

import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from glidepool.pool.errors import GlidepoolError


class Found(NamedTuple):
    """A file or folder that a walk has come to."""

    path: Path
    """The path by which it was reached, with no links resolved."""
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
        names = []
        if stat.S_ISDIR(about.st_mode):
            names = sorted(entry.name for entry in path.iterdir())
    except OSError as error:
        if path.is_symlink() and not path.exists():
            raise GlidepoolError(
                f"{path} is a link to {path.readlink()}, which is not there"
            ) from error
        raise GlidepoolError(f"cannot read {path}: {error.strerror}") from error
    identity = about.st_dev, about.st_ino
    if stat.S_ISREG(about.st_mode):
        yield Found(path, is_folder=False, size=about.st_size)
    # A link back to a folder that we are in leads to nothing new.
    elif stat.S_ISDIR(about.st_mode) and identity not in above:
        yield Found(path, is_folder=True, size=0)
        for name in names:
            if not skip(name):
                yield from _walk(path / name, skip, above | {identity})
