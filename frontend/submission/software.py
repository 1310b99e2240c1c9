"""Packing a task's software as one archive, and telling the factory of it."""

import os
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from glidepool.data.files import ANYWHERE, File, Replica, measure
from glidepool.factory.protocol import client, dataset_calls
from glidepool.frontend.submission.paths import MissingInputs
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.errors import NotQueued
from glidepool.pool.home import Home
from glidepool.pool.task_files.store import INBOXES

BUNDLES = Path(".glidepool-software")  # the archives, under the current folder
INPUT = "$(glidepool_software)"  # the input by which a job asks its pilot for the software


class Bundle(NamedTuple):
    """The submit language that defines `INPUT`, and any warnings from packing the software."""

    lines: list[str]
    warnings: list[str]


def register(path: Path, given: Source, home: Home) -> Bundle:
    """Make a folder or a tar archive a dataset of one file. A dry run only checks the path."""
    if not path.exists():
        raise MissingInputs(given.name, [str(path)])
    if not path.is_dir() and not tarfile.is_tarfile(path):
        raise NotQueued(given.name, f"the software {path} is neither a folder nor a tar archive")
    if given.dry_run:
        return Bundle(["glidepool_software = glidepool://0/0/software"], [])
    warnings: list[str] = []
    archive = _pack(path, warnings) if path.is_dir() else path
    with archive.open("rb") as file:
        size, digest = measure(file)
    key = client.ask(home, dataset_calls.BeginDataset(name=None, vo=None))
    replica = Replica(ANYWHERE, str(archive.resolve()))
    only_file = File("the software", size, digest, None, (replica,))
    client.ask(home, dataset_calls.AddFiles(key, first=0, files=[only_file]))
    ticket = client.ask(home, dataset_calls.FinishBundle(key))
    lines = [
        f"glidepool_software = glidepool://{ticket}/0/software",
        f'MY.GlidepoolWarmKey = "{digest[:12]}"',
    ]
    return Bundle(lines, warnings)


def _pack(folder: Path, warnings: list[str]) -> Path:
    """Archive the folder as it is now, so that later edits do not change the task.

    The same content always gives the same archive. Links to nothing are added to `warnings`.
    """
    top = folder.resolve()

    def add(archive: tarfile.TarFile, path: Path, name: str, ancestors: tuple[Path, ...]) -> None:
        """A link that stays inside the folder stays a link, and one that leaves it is followed.

        A link to one of its own `ancestors` stays a link too, since following it would never end.
        """
        real = Path(os.path.realpath(path))
        member = archive.gettarinfo(real if real.exists() else path, name)
        if not real.exists():
            warnings.append(f"{folder / name} is a link to {path.readlink()}, which is not there")
        elif path.is_symlink() and (real.is_relative_to(top) or real in ancestors):
            member = archive.gettarinfo(path, name)
            if real.is_relative_to(top):
                member.linkname = os.path.relpath(real, (top / name).parent)
        if not member:  # An archive cannot hold a socket.
            return
        _make_reproducible(member)
        if member.isfile():
            with real.open("rb") as file:
                archive.addfile(member, file)
            return
        archive.addfile(member)
        if member.isdir():
            for entry in sorted(real.iterdir()):
                if entry.name not in (BUNDLES.name, INBOXES):
                    add(archive, entry, f"{name}/{entry.name}", (*ancestors, real))

    BUNDLES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUNDLES) as scratch:
        draft = Path(scratch, "bundle")
        with tarfile.open(draft, "w") as archive:
            add(archive, top, ".", ())
        with draft.open("rb") as file:
            _, digest = measure(file)
        return draft.replace(BUNDLES / f"{digest[:16]}.tar")


def _make_reproducible(member: tarfile.TarInfo) -> None:
    """Forget the owner, and the time of all but files."""
    member.uid = 0
    member.gid = 0
    member.uname = ""
    member.gname = ""
    member.mtime = int(member.mtime) if member.isfile() else 0
