"""Removing what the pool keeps for tasks that no longer need it."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from glidepool.pilot import fields, outbox
from glidepool.pool.task_files import store
from glidepool.pool.task_files.hook import ATTEMPT
from glidepool.pool.task_files.store import Store

SUBMITTING = 86400  # seconds for which a store that has no task yet is taken to be waiting for one
SETTLING = 600  # seconds for which an attempt's folder outlasts its last change
LAST_WORDS = 7200  # seconds for which a pilot may yet send what a stopped job printed
RECORD_KEPT = 90 * 86400  # seconds

JobsByStore = dict[str, set[str]]
"""The ids of the jobs that are in the queue, by the name of their task's store."""


def queued(condor_q: str) -> JobsByStore:
    """Ask the schedd which jobs use which store. Raises if it does not answer."""
    found: JobsByStore = {}
    query = [condor_q, "-allusers", "-constraint", "isString(GlidepoolFiles)"]
    query += ["-af:j", "GlidepoolFiles"]
    # The second query finds the tasks whose jobs the schedd has yet to make.
    for command in (query, [*query, "-factory"]):
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
        for line in done.stdout.splitlines():
            job, _, path = line.partition(" ")
            found.setdefault(Path(path).name, set()).add(job)
    return found


def sweep(user: Path, in_queue: JobsByStore, now: float) -> None:
    """Sweep one user's stores. Each task that was queued has a link there, named by its number."""
    links = {link.readlink().name: link for link in user.iterdir() if link.is_symlink()}
    folders = [path for path in user.iterdir() if not path.is_symlink()]
    for folder in folders:
        with suppress(OSError):
            _sweep_attempts(Store(str(folder)), in_queue.get(folder.name, set()), now)
            if folder.name not in in_queue:
                _sweep_ended(folder, links.get(folder.name), now)


def _sweep_attempts(task: Store, jobs: set[str], now: float) -> None:
    """Remove the attempts' folders and inboxes of the jobs that have left the queue."""
    for attempt in Path(task.running).glob("*"):
        if attempt.name not in jobs and now - attempt.stat().st_mtime > SETTLING:
            # An inbox that could not be delivered stays: its owner was told to look there.
            is_undelivered = (attempt / outbox.RECEIPT).is_dir()
            if (attempt / ATTEMPT).exists() and not is_undelivered:
                store.remove_inbox(fields.one(fields.read(attempt / ATTEMPT), "inbox"))
            shutil.rmtree(attempt)


def _sweep_ended(folder: Path, link: Path | None, now: float) -> None:
    """Empty the store of a task that is not in the queue: its inputs soon, its record later."""
    if not link:
        if now - folder.stat().st_mtime > SUBMITTING:
            shutil.rmtree(folder)
        return
    task = Store(str(folder))
    # A task with a newer link may have been queued since the queue was read.
    if now - link.lstat().st_mtime > SETTLING:
        shutil.rmtree(task.inputs, ignore_errors=True)
        shutil.rmtree(task.environments, ignore_errors=True)
    if now - Path(task.record).stat().st_mtime > RECORD_KEPT:
        shutil.rmtree(folder)
        link.unlink()


def sweep_bells(tasks: Path, in_queue: JobsByStore, now: float) -> None:
    """Remove the bells that were never rung, such as those of attempts on a pilot that died."""
    for bell in (tasks / store.BELLS).iterdir():
        with suppress(OSError, ValueError):
            task, job, _ = store.read_bell_name(str(tasks), bell.name)
            is_queued = job in in_queue.get(Path(task.path).name, ())
            if not is_queued and now - bell.lstat().st_mtime > LAST_WORDS:
                bell.unlink()
