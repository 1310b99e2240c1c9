"""The pool's side of one remote call: python -m glidepool.frontend.remote.agent HOME USER.

A submission's files are put in a folder of their own, its stage, where its outputs arrive too.
A link with the task's number points to the stage, which holds:

    files/    the user's current folder, as far as the task needs it
    sent      the time of each file that the user has sent, by which results are told from those
    fetching  a mark that is made as a fetch begins, and is renamed to fetched once that is whole
"""

# Nothing may be left to import once this process is no longer root. So modules that are otherwise
# imported on first use are imported here.
import encodings.utf_8_sig  # noqa: F401
import json
import os
import pwd
import re
import shutil
import signal
import sys
import tarfile
import time
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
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
from glidepool.frontend.submission.merging import MERGED
from glidepool.frontend.submission.paths import MissingInputs
from glidepool.frontend.submission.software import BUNDLES
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.task_files import stores
from glidepool.pool.task_files.store import INBOXES

KEPT = 30 * 86400  # seconds for which a stage is kept once all of it has been fetched
KEPT_WITHOUT_TASK = 86400  # seconds, for a submission that was never completed
LONGEST_CALL = 256 << 20  # bytes, without the files


class Agent:
    """Answers a remote user's call. Making one turns this process into that user, for good."""

    def __init__(self, home: Home, user: str) -> None:
        self.home = home
        self.folder = home.staging / user
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.staging.chmod(0o755)
        account = pwd.getpwnam(user)
        if account.pw_uid != os.getuid():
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
            case Submit():  # It would not be confined to a stage.
                raise GlidepoolError("a malformed call")
            case _:
                _say(wire.encode_result(LocalBackend(self.home).ask(call)))

    def _submit(self, call: SubmitWithFiles) -> Submitted:
        """The stage is kept only for a task, or for the files that the user is yet to send."""
        self._sweep()
        stage = self.folder / _stage_name(call.stage)
        (stage / "files").mkdir(parents=True, exist_ok=True)
        os.chdir(stage / "files")
        keep = False
        try:
            _unpack()
            sent = {str(path): path.stat().st_mtime_ns for path in Path().rglob("*")}
            (stage / "sent").write_text(json.dumps(sent))
            task = submission.submit(Tools(self.home), call.given, confined=True)
            if task.task:
                keep = True
                (self.folder / str(task.task)).symlink_to(stage.name)
            return Submitted(task)
        except MissingInputs as error:
            if call.is_last:
                raise
            keep = True
            return Submitted(missing=error.paths)
        finally:
            if not keep:
                shutil.rmtree(stage)

    def _fetch(self, stage: Path, task: int) -> None:
        """Answer with the rules for placing the task's results, and then an archive of those."""
        (stage / "fetching").touch()
        sent = json.loads((stage / "sent").read_text())
        top = f"{stage}/files/"
        os.chdir(top)
        rules = ResultRules()
        makers = {}
        with stores.record_of(self.home, task) as record:
            if record:
                results = {name.path.removeprefix(top): name for name in record.results()}
                makers = {path: name.job for path, name in results.items()}
                merged = [path for path, name in results.items() if name.made == f"files/{MERGED}"]
                rules = ResultRules(
                    record.rules().kind, record.chosen_folder().removeprefix(top), merged
                )
        _say(wire.encode_result(rules))
        with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
            for path in sorted(Path().rglob("*")):
                if not _is_result(path, sent):
                    continue
                member = archive.gettarinfo(path)
                if str(path) in makers:
                    member.pax_headers = {fetching.JOB: makers[str(path)]}
                with path.open("rb") if member.isfile() else nullcontext() as file:
                    archive.addfile(member, file)
        (stage / "fetching").replace(stage / "fetched")

    def _discard(self, stage: Path, task: int) -> bool:
        """Delete the stage unless its task has jobs in the queue, and say whether it is gone."""
        if Schedd(Tools(self.home)).find(selection.named([task]), most=1):
            return False
        shutil.rmtree(stage)
        (self.folder / str(task)).unlink()
        return True

    def _sweep(self) -> None:
        """Delete this user's stages that have been kept for long enough."""
        links = [path for path in self.folder.iterdir() if path.is_symlink()]
        tasks = {link.resolve(): int(link.name) for link in links}
        stages = [path for path in self.folder.iterdir() if not path.is_symlink()]
        for stage in stages:
            age = time.time() - stage.stat().st_mtime
            if stage not in tasks and age > KEPT_WITHOUT_TASK:
                shutil.rmtree(stage)
            elif stage in tasks and _was_fetched_before(stage, time.time() - KEPT):
                self._discard(stage, tasks[stage])

    def _stage_of(self, task: int) -> Path:
        link = self.folder / str(int(task))
        if not link.exists():
            raise GlidepoolError(f"the pool keeps no files of a task {task} that you sent it")
        return link.resolve()


def _is_result(path: Path, sent: Mapping[str, int]) -> bool:
    """Whether a job has made or changed it. `sent` has the times of what the user has sent."""
    if str(path) in sent:
        has_changed = path.is_file() and sent[str(path)] != path.stat().st_mtime_ns
        if not has_changed:
            return False
    is_ours = INBOXES in path.parts or BUNDLES.name in path.parts
    return not path.is_symlink() and not is_ours


def _was_fetched_before(stage: Path, moment: float) -> bool:
    """Whether all of the stage was fetched before this moment, with nothing changed since."""
    if not (stage / "fetched").exists():
        return False
    fetched = (stage / "fetched").stat().st_mtime
    return fetched < moment and all(
        path.lstat().st_mtime <= fetched for path in (stage / "files").rglob("*")
    )


def _unpack() -> None:
    """Unpack the archive that follows the call: only files and folders, and only under here."""
    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
        for member in archive:
            path = Path(member.name)
            if path.is_absolute() or ".." in path.parts:
                raise GlidepoolError(f"{path} is not under the current folder")
            folder = path if member.isdir() else path.parent
            folder.mkdir(parents=True, exist_ok=True)
            if member.isfile() and (data := archive.extractfile(member)):
                with path.open("wb") as file:
                    shutil.copyfileobj(data, file)
                path.chmod(member.mode & 0o755 | 0o600)


def _stage_name(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{16}", text):
        raise GlidepoolError("a malformed call")
    return f"stage-{text}"


def _say(line: bytes) -> None:
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    # SIGTERM means that the user has gone. As an interruption, it undoes a submission.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        agent = Agent(Home(sys.argv[1]), sys.argv[2])
        agent.answer(wire.decode_call(sys.stdin.buffer.readline(LONGEST_CALL)))
    except (GlidepoolError, OSError) as error:
        _say(wire.encode_error(error))
