"""Putting a task's results on the user's own machine, by the same rules as on the pool's."""

import os
import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path, PurePath

from glidepool.frontend.remote.transfers import ResultRules
from glidepool.pool.home import Home
from glidepool.pool.task_files import placing
from glidepool.pool.task_files.placing import MadeFile, Placer
from glidepool.pool.task_files.record import Record, TaskKind
from glidepool.pool.task_files.store import Store, stamp

JOB = "GLIDEPOOL.job"  # a header of each file in the archive: the job that made it


def open_record(home: Home, pool: str, task: int, kind: TaskKind, to: Path) -> Record:
    """The record of what has been fetched of this task into the folder `to` so far."""
    start = os.path.realpath(to)
    name = f"{pool}-{task}-{zlib.crc32(os.fsencode(start)):08x}"
    store = Store(str(home.path / "fetched" / name))
    Path(store.path).mkdir(parents=True, exist_ok=True)
    is_new = not Path(store.record).exists()
    record = Record(store)
    if is_new:
        record.create(kind, start, owns_folder=kind is TaskKind.RUN)
        record.number(task)
    return record


def unpack(archive: tarfile.TarFile, record: Record, about: ResultRules) -> list[str]:
    """Put the archive's files in place, and return the names that they have here."""
    rules = record.rules()
    names = []
    Path(rules.start).mkdir(parents=True, exist_ok=True)
    with record.transaction():
        run = record.last_run() + 1
    with tempfile.TemporaryDirectory(prefix=".glidepool-", dir=rules.start) as drafts:
        for member in archive:
            if member.name.startswith("/") or ".." in PurePath(member.name).parts:
                continue
            first, _, rest = member.name.partition("/")
            is_in_own_folder = first == about.folder
            with record.transaction():
                # The task's own folder may have another name on this machine.
                folder = record.folder() if is_in_own_folder else rules.start
            wanted = f"{folder}/{rest if is_in_own_folder else member.name}"
            if member.isdir():
                if not os.path.lexists(wanted):
                    Path(wanted).mkdir(parents=True)
                continue
            if not (member.isfile() and (data := archive.extractfile(member))):
                continue
            draft = Path(drafts, "file")
            with draft.open("wb") as file:
                shutil.copyfileobj(data, file)
            draft.chmod(member.mode & 0o755 | 0o600)
            may_replace = not is_in_own_folder and (
                rules.kind is not TaskKind.RUN or member.name in about.may_replace
            )
            result = MadeFile(member.name, wanted, member.name, may_replace)
            job = member.pax_headers.get(JOB, f"{rules.task}.0")
            names.append(_place(record, job, run, result, draft))
    return [os.path.relpath(name, rules.start) for name in names]


def _place(record: Record, job: str, run: int, result: MadeFile, draft: Path) -> str:
    """Move the draft to where the rules put this result, and return that path."""
    with record.transaction():
        name = Placer(record, job, run).name(result)
    placing.move(str(draft), name.path)
    record.give(name._replace(stamp=stamp(name.path)))
    return name.path
