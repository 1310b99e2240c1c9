"""A folder for each task that comes from the form, and the rules for what may be downloaded."""

import codecs
import json
import os
import shutil
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypedDict, cast

from aiohttp.web import FileField

from glidepool.frontend.api import GlidepoolError, Job, Pool, Task
from glidepool.pool.errors import Replaced
from glidepool.pool.security import unix_accounts

NOTES = ".glidepool.json"
TYPED = "typed.sub"  # the submit file that was typed into the form


class ResultFile(NamedTuple):
    """A file that a task's jobs have made."""

    name: str
    """Its path under the task's folder."""
    size: int


class _Notes(TypedDict, total=False):
    """What is kept in the file NOTES. Only a task that came from the form has one."""

    sent: dict[str, int]
    """When each file that came with the form was last changed, in nanoseconds."""
    warnings: Sequence[str]


class TaskFolders:
    """The folders of the form's tasks, under `root`, and the files that may be read from tasks."""

    def __init__(self, pool: Pool, root: Path) -> None:
        self._pool = pool
        self._root = root
        self._is_shared = pool.status()["shared"] and not pool.is_remote
        self._ended_at_fetch: dict[int, int] = {}  # jobs, by task
        self._chdir_lock = threading.Lock()  # All threads share one current folder.

    def submit(self, uploads: Sequence[FileField], submit: Callable[[], Task]) -> Task:
        """Call `submit` in a new folder that holds the uploads.

        The task's number is known only afterwards, so a link with that name leads to the folder.
        """
        parent = self._root / ".folders"
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=parent, prefix=time.strftime("%Y-%m-%d-%H%M-")))
        try:
            for upload in uploads:
                _save(upload, folder)
            inputs = [*folder.iterdir(), folder / TYPED]
            with self._chdir_lock, chdir(folder):
                task = submit()
        except BaseException:
            shutil.rmtree(folder)
            raise
        sent = {file.name: file.stat().st_mtime_ns for file in inputs if file.exists()}
        notes = _Notes(sent=sent, warnings=task.warnings)
        (folder / NOTES).write_text(json.dumps(notes))
        link = self._link(task.task)
        link.unlink(missing_ok=True)
        link.symlink_to(folder.relative_to(self._root))
        return task

    def warnings(self, task: int) -> list[str]:
        """The warnings that its submission from the form gave."""
        return list(self._notes(task).get("warnings", ()))

    def fetch(self, task: int, ended: int) -> None:
        """Get its outputs from a pool on another machine, if the count of `ended` jobs is new."""
        if not (self._pool.is_remote and self._notes(task)):
            return
        if self._ended_at_fetch.get(task, 0) != ended:
            self._pool.fetch(task, self._link(task))
            self._ended_at_fetch[task] = ended

    def results(self, task: int, most: int) -> list[ResultFile]:
        """The first files that its jobs have made, if it came from the form."""
        found = islice(self._results(task), most)
        return [ResultFile(name, path.stat().st_size) for name, path in found]

    def open(self, task: int, name: str) -> BinaryIO:
        """Open a file in the folder of a task from the form. No name can lead out of it."""
        folder = self._link(task).resolve()
        path = folder / name
        if not (self._notes(task) and path.is_relative_to(folder) and _is_plain(path)):
            raise GlidepoolError(f"task {task} has no such file")
        return path.open("rb")

    def archive(self, task: int) -> BinaryIO:
        """A zip file of its results, or of its jobs' output and error if it is not the form's."""
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
        with zipfile.ZipFile(
            file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            for name, path in self._results(task):
                archive.write(path, name.encode(errors="replace").decode())
            if not self._notes(task):
                for job in self._pool.history(task):
                    self._add_streams(archive, job)
            if not archive.namelist():
                raise GlidepoolError(f"task {task} has no results that you can download")
        file.seek(0)
        return file

    def _add_streams(self, archive: zipfile.ZipFile, job: Job) -> None:
        """Add a job's output and error, leaving out one that may not be read."""
        with suppress(GlidepoolError):
            self._add_stream(archive, job, error=False, name=f"{job.id}.out")
        with suppress(GlidepoolError):
            self._add_stream(archive, job, error=True, name=f"{job.id}.err")

    def _add_stream(self, archive: zipfile.ZipFile, job: Job, error: bool, name: str) -> None:
        try:
            with (
                self.stream(job, error) as stream,
                archive.open(name, "w", force_zip64=True) as member,
            ):
                shutil.copyfileobj(stream, member)
        except Replaced as replaced:
            archive.writestr(f"{name}.replaced.txt", f"{replaced}\n".encode(errors="replace"))

    def stream(self, job: Job, error: bool) -> BinaryIO:
        """A copy of a job's standard output or error."""
        self.require_own_stream(job, error)
        file = tempfile.TemporaryFile()  # noqa: SIM115 - whoever reads it closes it
        file.writelines(piece.data for piece in self._pool.logs(job.id, error))
        file.seek(0)
        return file

    def require_own_stream(self, job: Job, error: bool) -> None:
        """Raise unless the file of that stream is one that a job of ours has written.

        A submit file can name any file as its output. Only a job that has run has written one.
        """
        if not self.is_mine(job.user):
            raise GlidepoolError(f"{job.id} belongs to {job.user}")
        path = Path(job.error if error else job.output)
        is_link = not self._pool.is_remote and path.is_symlink()
        has_run = bool(job.starts or job.site)
        if is_link or not has_run:
            raise GlidepoolError(f"{job.id} has written no such file")

    def is_mine(self, user: str) -> bool:
        """Whether the dashboard may show the output of this user's jobs.

        In a shared pool root could read any user's output, and be led by it to any file.
        """
        return not self._is_shared or user == unix_accounts.person()

    def _link(self, task: int) -> Path:
        return self._root / str(task)

    def _notes(self, task: int) -> _Notes:
        with suppress(OSError, ValueError):
            text = (self._link(task) / NOTES).read_text()
            return cast(_Notes, dict(json.loads(text)))
        return {}

    def _results(self, task: int) -> Iterator[tuple[str, Path]]:
        """The name and path of each file that did not come with the form, or has changed since."""
        notes = self._notes(task)
        if not notes:
            return
        sent = notes.get("sent", {})
        folder = self._link(task).resolve()
        for path in _walk(folder):
            name = str(path.relative_to(folder))
            if name != NOTES and _is_plain(path) and sent.get(name) != path.stat().st_mtime_ns:
                yield name, path


def _walk(folder: Path) -> Iterator[Path]:
    """The files under a folder, except those in glidepool's own hidden folders."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".glidepool"))
        # Short names go first, so that 2.out is before 10.out.
        for name in sorted(names, key=lambda name: (len(name), name)):
            yield Path(parent, name)


def _is_plain(path: Path) -> bool:
    """Whether it is a file, and is reached through no link and no ".."."""
    return path.is_file() and path.resolve() == path


def _save(upload: FileField, folder: Path) -> None:
    path = folder / Path(upload.filename).name
    if path.exists() or path.name == NOTES:
        raise GlidepoolError(f"cannot take a file named {upload.filename!r}, or two of one name")
    with path.open("wb") as file:
        start = upload.file.read(8)
        file.write(start)
        shutil.copyfileobj(upload.file, file)
    # A browser does not say which files are programs, so we tell by their first bytes.
    if start.removeprefix(codecs.BOM_UTF8).startswith((b"#!", b"\x7fELF")):
        path.chmod(0o755)
