"""Tasks' files: a folder for each one that comes from the form, and the rules for what may be downloaded."""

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
from typing import Any, BinaryIO

from aiohttp.web import FileField

from glidepool.frontend.api import GlidepoolError, Job, Pool, Task
from glidepool.pool.errors import Replaced
from glidepool.pool.security import unix_accounts

NOTES = ".glidepool.json"
TYPED = "typed.sub"  # the submit file that was typed into the form


class Folders:
    def __init__(self, pool: Pool, root: Path) -> None:
        self._pool, self._root = pool, root
        self._is_shared = pool.status()["shared"] and not pool.is_remote
        self._fetched: dict[int, int] = {}
        self._here = threading.Lock()  # a process has one current folder

    def submit(self, uploads: Sequence[FileField], submit: Callable[[], Task]) -> Task:
        """`submit` runs in a new folder that holds the uploads. A link named for the task then leads to it."""
        (self._root / ".folders").mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(
            tempfile.mkdtemp(dir=self._root / ".folders", prefix=time.strftime("%Y-%m-%d-%H%M-"))
        )
        try:
            for upload in uploads:
                _save(upload, folder)
            own = [*folder.iterdir(), folder / TYPED]
            with self._here, chdir(folder):
                task = submit()
        except BaseException:
            shutil.rmtree(folder)
            raise
        sent = {file.name: file.stat().st_mtime_ns for file in own if file.exists()}
        (folder / NOTES).write_text(json.dumps({"sent": sent, "warnings": task.warnings}))
        (self._root / str(task.task)).unlink(missing_ok=True)
        (self._root / str(task.task)).symlink_to(folder.relative_to(self._root))
        return task

    def warnings(self, task: int) -> list[str]:
        return list(self._notes(task).get("warnings", ()))

    def fetch(self, task: int, ended: int) -> None:
        """From a pool on another machine, whenever the number of its jobs that have `ended` changes."""
        if self._pool.is_remote and self._notes(task) and self._fetched.get(task, 0) != ended:
            self._pool.fetch(task, self._root / str(task))
            self._fetched[task] = ended

    def results(self, task: int, most: int) -> list[tuple[str, int]]:
        """Names and sizes of the files that its jobs have made, if it came from the form."""
        return [(name, path.stat().st_size) for name, path in islice(self._results(task), most)]

    def open(self, task: int, name: str) -> BinaryIO:
        folder = (self._root / str(task)).resolve()
        if not (
            self._notes(task)
            and (folder / name).is_relative_to(folder)
            and _is_plain(folder / name)
        ):
            raise GlidepoolError(f"task {task} has no such file")
        return (folder / name).open("rb")

    def archive(self, task: int) -> BinaryIO:
        """For a task that did not come from the form, its jobs' output and error."""
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
        with zipfile.ZipFile(
            file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            for name, path in self._results(task):
                archive.write(path, name.encode(errors="replace").decode())
            for job in [] if self._notes(task) else self._pool.history(task):
                for error, name in enumerate((f"{job.id}.out", f"{job.id}.err")):
                    with suppress(GlidepoolError):
                        self._add_stream(archive, job, bool(error), name)
            if not archive.namelist():
                raise GlidepoolError(f"task {task} has no results that you can download")
        file.seek(0)
        return file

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
        self.require_own_stream(job, error)
        file = tempfile.TemporaryFile()  # noqa: SIM115 - whoever reads it closes it
        file.writelines(piece.data for piece in self._pool.logs(job.id, error))
        file.seek(0)
        return file

    def require_own_stream(self, job: Job, error: bool) -> None:
        """A submit file can name any file as its output. Only a job that has run has written one."""
        if not self.is_mine(job.user):
            raise GlidepoolError(f"{job.id} belongs to {job.user}")
        is_link = not self._pool.is_remote and Path(job.error if error else job.output).is_symlink()
        if is_link or not (job.starts or job.site):
            raise GlidepoolError(f"{job.id} has written no such file")

    def is_mine(self, user: str) -> bool:
        """In a shared pool root could read any user's, and be led by it to any file."""
        return not self._is_shared or user == unix_accounts.person()

    def _notes(self, task: int) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads((self._root / str(task) / NOTES).read_text()))
        return {}

    def _results(self, task: int) -> Iterator[tuple[str, Path]]:
        if not (notes := self._notes(task)):
            return
        folder = (self._root / str(task)).resolve()
        for parent, below, names in os.walk(folder):
            below[:] = sorted(name for name in below if not name.startswith(".glidepool"))
            for path in (
                Path(parent, name) for name in sorted(names, key=lambda name: (len(name), name))
            ):
                name = str(path.relative_to(folder))
                if (
                    name != NOTES
                    and _is_plain(path)
                    and notes.get("sent", {}).get(name) != path.stat().st_mtime_ns
                ):
                    yield name, path


def _is_plain(path: Path) -> bool:
    """A file, reached through no link and no ".."."""
    return path.is_file() and path.resolve() == path


def _save(upload: FileField, folder: Path) -> None:
    """A browser does not say which files are programs."""
    path = folder / Path(upload.filename).name
    if path.exists() or path.name == NOTES:
        raise GlidepoolError(f"cannot take a file named {upload.filename!r}, or two of one name")
    with path.open("wb") as file:
        file.write(start := upload.file.read(8))
        shutil.copyfileobj(upload.file, file)
    if start.removeprefix(b"\xef\xbb\xbf").startswith((b"#!", b"\x7fELF")):
        path.chmod(0o755)
