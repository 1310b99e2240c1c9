"""A job's software: fetched and unpacked once for a cache, and shown to the jobs that want it."""

from __future__ import annotations

import os
import shutil
import tarfile
from functools import partial
from pathlib import Path, PurePosixPath

from .data_cache import Cache
from .data_replicas import ReplicaReader, Unavailable
from .protocol import ListedFile

BLOCK = 4096
"""Bytes that the smallest file takes on a disk."""
MOST_EXPANSION = 100
"""A bundle may unpack to this many times its size, or to `ALWAYS_ALLOWED` bytes if that is more."""
ALWAYS_ALLOWED = 1 << 30


def provide(
    file: ListedFile,
    reader: ReplicaReader,
    cache: Cache,
    scratch: Path,
    holder: str,
    sandboxed: bool,
) -> None:
    """Give the job that works in `scratch` a bundle, as its folder `software`."""
    key = f"{file['key']}-tree"
    archive = scratch.parent / "bundle"
    software = scratch / "software"
    try:
        with cache.filling(key):
            tree = cache.use(key, holder)
            if tree:
                reader.moved.cached += file["size"]
            else:
                reader.fetch_remote(file, archive)
                reader.close()
                size = _unpacked_size(archive)
                tree = cache.add(key, size, holder, partial(unpack, archive), label=file["sha256"])
        if tree:
            software.mkdir(exist_ok=True)
            # The job's sandbox turns this link into a read-only mount. Without a sandbox, the job
            # gets a copy, so that it does not change what other jobs use.
            (scratch.parent / "software").symlink_to(tree)
            if not sandboxed:
                shutil.copytree(tree, software, symlinks=True, dirs_exist_ok=True)
        else:
            # The cache has no room.
            unpack(archive, software)
    except tarfile.TarError as error:
        raise Unavailable(f"cannot unpack {file['name']}: {error}") from error
    finally:
        archive.unlink(missing_ok=True)


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a user's archive, without its devices, owners and set-id bits.

    Symbolic links are made last, so that nothing is written through one.
    """
    folder.mkdir(exist_ok=True)
    symlinks = []
    with tarfile.open(archive) as opened:
        for member in opened:
            path = _inside(folder, member.name)
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                symlinks.append((path, member.linkname))
            elif member.islnk():
                os.link(_inside(folder, member.linkname), path)
            elif member.isfile() and (data := opened.extractfile(member)):
                with path.open("wb") as copy:
                    shutil.copyfileobj(data, copy, 1 << 20)
                path.chmod((member.mode & 0o755) | 0o600)
                os.utime(path, (member.mtime, member.mtime))
    for path, target in symlinks:
        path.symlink_to(target)


def _inside(folder: Path, name: str) -> Path:
    if name.startswith("/") or ".." in PurePosixPath(name).parts:
        raise tarfile.TarError(f"{name} would land outside it")
    return folder / name


def _unpacked_size(archive: Path) -> int:
    """The bytes of disk that an archive will take. Raises TarError if they are too many."""
    limit = max(archive.stat().st_size * MOST_EXPANSION, ALWAYS_ALLOWED)
    size = 0
    with tarfile.open(archive) as opened:
        for member in opened:
            size += (member.size // BLOCK + 1) * BLOCK
            if size > limit:
                raise tarfile.TarError(f"it unpacks to more than {MOST_EXPANSION} times its size")
    return size
