"""A job's software: fetched and unpacked once for a cache, and shown to the jobs that ask for it."""

from __future__ import annotations

import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

from .data_cache import Cache
from .data_replicas import Sources, Unavailable

BLOCK = 4096  # bytes that the smallest file takes
MOST_UNPACKED = 100  # times its size


def provide(
    file: dict[str, Any],
    sources: Sources,
    cache: Cache,
    scratch: Path,
    holder: str,
    sandboxed: bool,
) -> None:
    """The link becomes a read-only mount in the job's sandbox."""
    key, archive, software = f"{file['key']}-tree", scratch.parent / "bundle", scratch / "software"
    try:
        with cache.filling(key):
            if tree := cache.use(key, holder):
                sources.moved["cached"] += file["size"]
            else:
                sources.get(file, archive, near=False)
                sources.close()
                tree = cache.add(
                    key,
                    _size(archive),
                    holder,
                    lambda draft: unpack(archive, draft),
                    file["sha256"],
                )
        if tree:
            software.mkdir(exist_ok=True)
            (scratch.parent / "software").symlink_to(tree)
            if not sandboxed:
                shutil.copytree(tree, software, symlinks=True, dirs_exist_ok=True)
        else:
            unpack(archive, software)
    except tarfile.TarError as error:
        raise Unavailable(f"cannot unpack {file['name']}: {error}") from error
    finally:
        archive.unlink(missing_ok=True)


def unpack(archive: Path, folder: Path) -> None:
    """Links are made last, so nothing is written through one. Devices, owners and set-id bits are left out."""
    folder.mkdir(exist_ok=True)
    links = []
    with tarfile.open(archive) as opened:
        for member in opened:
            path = _inside(folder, member.name)
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                links.append((path, member.linkname))
            elif member.islnk():
                os.link(_inside(folder, member.linkname), path)
            elif member.isfile() and (data := opened.extractfile(member)):
                with path.open("wb") as copy:
                    shutil.copyfileobj(data, copy, 1 << 20)
                path.chmod(member.mode & 0o755 | 0o600)
                os.utime(path, (member.mtime, member.mtime))
    for path, target in links:
        path.symlink_to(target)


def _inside(folder: Path, name: str) -> Path:
    if name.startswith("/") or ".." in PurePosixPath(name).parts:
        raise tarfile.TarError(f"{name} would land outside it")
    return folder / name


def _size(archive: Path) -> int:
    most, size = max(archive.stat().st_size * MOST_UNPACKED, 1 << 30), 0
    with tarfile.open(archive) as opened:
        for member in opened:
            size += (member.size // BLOCK + 1) * BLOCK
            if size > most:
                raise tarfile.TarError(f"it unpacks to more than {MOST_UNPACKED} times its size")
    return size
