"""Keeping a task's inputs as they are at its submission."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from glidepool.pilot import fields
from glidepool.pool import walking
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.task_files.store import INBOXES, Store, stamp

# An input of more bytes than this is not copied, and its jobs are held if it changes.
SMALL = 64 << 20
# A task's copies take at most this many bytes, and at most a tenth of the pool's free space.
MOST_COPIED = 1 << 30


def keep(
    store: Store, edition: int, starts: Iterable[str], paths: Iterable[str]
) -> dict[str, list[str]]:
    """Copy the inputs into the store, the smallest first, and link to those that do not fit.

    `starts` are the jobs' folders, and `paths` what they read. Returns the files of each path.
    """
    copies = store.copies(edition)
    stamps = store.stamps(edition)
    folders = set(starts)
    files: dict[str, walking.Found] = {}
    below: dict[str, list[str]] = {}
    for path in paths:
        below[path] = []
        for found in walking.walk(Path(path), skip=lambda name: name == INBOXES):
            name = os.path.normpath(found.path)
            if found.is_folder:
                folders.add(name)
            else:
                files[name] = found
                below[path].append(str(found.path))
    room = min(MOST_COPIED, shutil.disk_usage(store.path).free // 10)
    try:
        for folder in folders | set(map(os.path.dirname, files)):
            os.makedirs(copies + folder, exist_ok=True)
        for name in sorted(files, key=lambda name: files[name].size):
            file = files[name]
            if file.size <= min(SMALL, room):
                shutil.copy(file.path, copies + name)
                room -= file.size
            else:
                os.symlink(file.path, copies + name)
                os.makedirs(os.path.dirname(stamps + name), exist_ok=True)
                fields.write(stamps + name, {"stamp": [stamp(file.path)]})
    except OSError as error:
        raise GlidepoolError(
            f"cannot keep a copy of the inputs: {error.filename}: {error.strerror}"
        ) from error
    return below


def keep_environments(store: Store, environments: Iterable[str]) -> None:
    """Store each job's variables, for a pool in whose queue other users could read them.

    They are given in HTCondor's newer syntax. Each different set is written to `data` once, and
    `index` has its start and length for each job in turn. `Store.environment` reads them.
    """
    Path(store.environments).mkdir()
    places: dict[str, bytes] = {}
    with (
        Path(store.environments, "index").open("wb") as index,
        Path(store.environments, "data").open("wb") as data,
    ):
        for text in environments:
            if text not in places:
                start = data.tell()
                length = data.write(fields.dump({"variable": _assignments(text)}))
                places[text] = start.to_bytes(8) + length.to_bytes(8)
            index.write(places[text])


def _assignments(text: str) -> list[str]:
    """Split HTCondor's syntax for variables into texts such as NAME=value.

    Spaces part them, except between single quotes, where two quotes stand for one.
    """
    words = re.findall(r"(?:'(?:[^']|'')*'|[^\s'])+", text)
    return [
        re.sub(r"'((?:[^']|'')*)'", lambda quoted: quoted[1].replace("''", "'"), word)
        for word in words
    ]
