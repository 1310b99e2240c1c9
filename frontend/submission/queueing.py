"""The step in which jobs enter the queue: it leaves either a whole task, or nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from glidepool.frontend.submission.from_command import quoted
from glidepool.frontend.submission.judging import JudgedJobs
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.programs import ProgramError
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.task_files import stores
from glidepool.pool.task_files.record import TaskKind
from glidepool.pool.task_files.store import Store


@dataclass(frozen=True)
class Task:
    """What a submission has queued, or what a dry run would."""

    task: int
    """0 after a dry run."""
    jobs: int
    warnings: tuple[str, ...] = ()
    kinds: list[JudgedJobs] = field(default_factory=list)
    """Its jobs by what they need, with the sites that fit. Empty while the factory is down."""
    commands: list[str] = field(default_factory=list)
    """Of its first few jobs."""
    inputs: list[str] = field(default_factory=list)
    """After a dry run: the files and folders that would travel."""
    folder: str = ""
    """Where the results of `run` arrive, from the current folder."""


@contextmanager
def new_store(tools: Tools, kind: TaskKind, start: str, owns_folder: bool) -> Iterator[Store]:
    """Make a store for a task's files. The caller queues the jobs inside this context.

    If that is interrupted, the schedd may have taken them already, so they are removed.
    """
    store = stores.create(tools.home, kind, start, owns_folder)
    try:
        yield store
    except GlidepoolError:
        _withdraw(tools, store)
        raise
    except BaseException as interruption:
        task = _withdraw(tools, store)
        if task:
            interruption.add_note(f"Task {task} had just been queued, and is removed.")
        else:
            interruption.add_note("Nothing is queued.")
        raise


def naming(store: Store) -> str:
    """The line of submit language by which jobs know their store."""
    return f"MY.GlidepoolFiles={quoted(store.path)}"


def _withdraw(tools: Tools, store: Store) -> int | None:
    """Remove the task that uses this store, and return its number; or discard an unused store.

    If the schedd does not tell whether there is such a task, the store stays.
    """
    schedd = Schedd(tools)
    try:
        found = schedd.find(selection.with_store(Path(store.path).name), most=1)
    except ProgramError:
        return None
    if not found:
        stores.discard(store)
        return None
    schedd.remove(selection.in_clusters([found[0].task]), "its submission was interrupted")
    return found[0].task
