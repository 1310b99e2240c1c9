"""The pool's side of one remote call: python -m glidepool.frontend.remote.agent HOME USER.

A submission's files are put in a folder of their own, its stage, where its outputs arrive too.
"""

import encodings.utf_8_sig  # noqa: F401 - nothing may be left to import once this is no longer root
import json
import os
import pwd
import re
import shutil
import signal
import sys
import tarfile
import time
from contextlib import nullcontext
from pathlib import Path, PurePath
from typing import Any

import glidepool.data.changes  # noqa: F401
from glidepool.factory.protocol import wire
from glidepool.factory.protocol.wire import Call
from glidepool.frontend import submission
from glidepool.frontend.calls import Submit
from glidepool.frontend.local_backend import LocalBackend
from glidepool.frontend.remote import fetching
from glidepool.frontend.remote.transfers import (
    DiscardResults,
    FetchResults,
    ResultRules,
    Submitted,
    SubmitWithFiles,
)
from glidepool.frontend.submission.datasets import BUNDLES, MERGED
from glidepool.frontend.submission.paths import MissingInputs
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.task_files import stores
from glidepool.pool.task_files.store import INBOXES

KEPT = 30 * 86400  # seconds for which a stage is kept once all of it has been fetched
LONGEST_CALL = 256 << 20  # bytes, without the files


class Agent:
    def __init__(self, home: Home, user: str) -> None:
        self.home, self.folder = home, home.staging / user
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.staging.chmod(0o755)
        if (account := pwd.getpwnam(user)).pw_uid != os.getuid():
            os.chown(self.folder, account.pw_uid, account.pw_gid, follow_symlinks=False)
            os.initgroups(user, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
        # With getenv = true, the factory's own environment would go to the jobs.
        os.environ.clear()
        os.environ.update(PATH=os.defpath, HOME=account.pw_dir, USER=user)
        os.chdir(self.folder)

    def answer(self, call: Call[Any]) -> None:
        match call:
            case SubmitWithFiles():
                _say(wire.encode_result(self._submit(call)))
            case FetchResults():
                self._fetch(self._stage_of(call.task), call.task)
            case DiscardResults():
                if not self._discard(self._stage_of(call.task), call.task):
                    raise GlidepoolError(
                        "its outputs are fetched, but stay on the pool: it has jobs there still"
                    )
                _say(wire.encode_result(None))
            case Submit():  # it would not be confined to a stage
                raise GlidepoolError("a malformed call")
            case _:
                _say(wire.encode_result(LocalBackend(self.home).ask(call)))

    def _submit(self, call: SubmitWithFiles) -> Submitted:
        self._sweep()
        given = call.given
        stage = self.folder / _word(call.stage)
        (stage / "files").mkdir(parents=True, exist_ok=True)
        os.chdir(stage / "files")
        keep = False
        try:
            _unpack()
            (stage / "sent").write_text(
                json.dumps({str(path): path.stat().st_mtime_ns for path in Path().rglob("*")})
            )
            task = submission.submit(Tools(self.home), given, confined=True)
            if keep := bool(task.task):
                (self.folder / str(task.task)).symlink_to(stage.name)
            return Submitted(task)
        except MissingInputs as error:
            if not (keep := not call.is_last):
                raise
            return Submitted(missing=error.paths)
        finally:
            if not keep:
                shutil.rmtree(stage)

    def _fetch(self, stage: Path, task: int) -> None:
        (stage / "fetching").touch()
        sent, top = json.loads((stage / "sent").read_text()), f"{stage}/files/"
        os.chdir(top)
        about = ResultRules()
        makers = {}
        with stores.record_of(self.home, task) as record:
            if record:
                results = {name.path.removeprefix(top): name for name in record.results()}
                makers = {path: name.job for path, name in results.items()}
                merged = [path for path, name in results.items() if name.made == f"files/{MERGED}"]
                about = ResultRules(
                    record.rules().kind, record.chosen_folder().removeprefix(top), merged
                )
        _say(wire.encode_result(about))
        with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
            for path in sorted(Path().rglob("*")):
                is_new = str(path) not in sent or (
                    path.is_file() and sent[str(path)] != path.stat().st_mtime_ns
                )
                if (
                    is_new
                    and not path.is_symlink()
                    and not {INBOXES, BUNDLES.name} & set(path.parts)
                ):
                    member = archive.gettarinfo(path)
                    member.pax_headers = (
                        {fetching.JOB: makers[str(path)]} if str(path) in makers else {}
                    )
                    with path.open("rb") if member.isfile() else nullcontext() as file:
                        archive.addfile(member, file)
        (stage / "fetching").replace(stage / "fetched")

    def _discard(self, stage: Path, task: int) -> bool:
        if Schedd(Tools(self.home)).find(selection.named([task]), most=1):
            return False
        shutil.rmtree(stage)
        (self.folder / str(task)).unlink()
        return True

    def _sweep(self) -> None:
        tasks = {
            link.resolve(): int(link.name) for link in self.folder.iterdir() if link.is_symlink()
        }
        for stage in [path for path in self.folder.iterdir() if not path.is_symlink()]:
            age = time.time() - stage.stat().st_mtime
            if stage not in tasks and age > 86400:
                shutil.rmtree(stage)
            elif stage in tasks and _was_fetched_before(stage, time.time() - KEPT):
                self._discard(stage, tasks[stage])

    def _stage_of(self, task: int) -> Path:
        link = self.folder / str(int(task))
        if not link.exists():
            raise GlidepoolError(f"the pool keeps no files of a task {task} that you sent it")
        return link.resolve()


def _was_fetched_before(stage: Path, moment: float) -> bool:
    """All of it, with nothing changed since."""
    fetched = (stage / "fetched").stat().st_mtime if (stage / "fetched").exists() else moment
    return fetched < moment and all(
        path.lstat().st_mtime <= fetched for path in (stage / "files").rglob("*")
    )


def _unpack() -> None:
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
        for member in archive:
            path = Path(member.name)
            if path.is_absolute() or ".." in PurePath(path).parts:
                raise GlidepoolError(f"{path} is not under the current folder")
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.isfile() and (data := archive.extractfile(member)):
                with path.open("wb") as file:
                    shutil.copyfileobj(data, file)
                path.chmod(member.mode & 0o755 | 0o600)


def _word(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{16}", text):
        raise GlidepoolError("a malformed call")
    return f"stage-{text}"


def _say(line: bytes) -> None:
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # its user has gone, so a submission is undone
    try:
        agent = Agent(Home(sys.argv[1]), sys.argv[2])
        agent.answer(wire.decode_call(sys.stdin.buffer.readline(LONGEST_CALL)))
    except (GlidepoolError, OSError) as error:
        _say(wire.encode_error(error))
