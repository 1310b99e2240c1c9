"""What a job that no longer runs has printed, and where that is now."""

import os
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from glidepool.pilot.outbox import BELL
from glidepool.pool import files
from glidepool.pool.errors import Replaced
from glidepool.pool.home import Home
from glidepool.pool.jobs import ENDED, Job, JobState
from glidepool.pool.task_files import stores
from glidepool.pool.task_files.record import Printed, Record
from glidepool.pool.task_files.store import stamp

LAST_WORDS = 8  # seconds for which the output of a job that has just been stopped is waited for
CLOCK_SLACK = 2  # seconds; the queue's times are whole ones

StreamName = Literal["output", "error"]


class Stream(NamedTuple):
    """A job's output or error: either a file, or else its end, which the pool has kept."""

    path: str = ""
    kept: bytes = b""

    def tail(self, size: int) -> str:
        if self.path:
            return files.tail(Path(self.path), size)
        return self.kept[-size:].decode(errors="replace").strip()


def find(home: Home, job: Job, stream: StreamName) -> Stream:
    """The stream of the job's last attempt."""
    _await_last_words(home, job)
    with stores.record_of(home, job.task, job.user) as record:
        return in_record(record, job, stream)


def in_record(record: Record | None, job: Job, stream: StreamName) -> Stream:
    """As `find`, for a caller that has opened the task's record already."""
    if record and (attempts := record.printed(job.id, stream)):
        return _of_attempt(job, attempts[-1])
    # HTCondor has written it by itself, so only the file's time tells whose it is.
    name = job.output if stream == "output" else job.error
    path = Path(name or os.devnull)
    if not path.is_file():
        return Stream()
    written = path.stat().st_mtime
    if job.submitted and written < job.submitted.timestamp() - CLOCK_SLACK:
        return Stream()
    if job.state in ENDED and job.since and written > job.since.timestamp() + CLOCK_SLACK:
        raise Replaced(f"{path} has been replaced since {job.id} ended")
    return Stream(str(path))


def failed_attempts(home: Home, job: Job) -> list[str]:
    """For each attempt that did not succeed, the end of its error, or else of its output."""
    _await_last_words(home, job)
    with stores.record_of(home, job.task, job.user) as record:
        if not record:
            return []
        # The error comes second, so that it replaces the output of the same attempt.
        both = [*record.printed(job.id, "output"), *record.printed(job.id, "error")]
    tails = {printed.run: printed.tail for printed in both if printed.tail.strip()}
    return [tails[run].decode(errors="replace").strip() for run in sorted(tails)]


def located(home: Home, found: Iterable[Job]) -> list[Job]:
    """The jobs, with the files in which their streams really are if a name was taken."""
    jobs: list[Job] = []
    for (task, user), group in groupby(found, lambda job: (job.task, job.user)):
        with stores.record_of(home, task, user) as record:
            if record and _has_other_names(record, task):
                jobs += [_with_real_paths(record, job) for job in group]
            else:
                jobs += group
    return jobs


def printable(line: str) -> str:
    """A line of a job's, with a space for each character that could upset a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in line)


def _has_other_names(record: Record, task: int) -> bool:
    """Whether any result, or the task's own folder, could not have the name that it wanted."""
    return record.has_clashes() or Path(record.chosen_folder()).name not in ("", f"task-{task}")


def _with_real_paths(record: Record, job: Job) -> Job:
    def last_path(stream: StreamName, default: str) -> str:
        paths = [printed.path for printed in record.printed(job.id, stream) if printed.path]
        return paths[-1] if paths else default

    return replace(job, output=last_path("output", job.output), error=last_path("error", job.error))


def _of_attempt(job: Job, printed: Printed) -> Stream:
    if printed.path and stamp(printed.path) == printed.stamp:
        return Stream(printed.path)
    if printed.ending == "succeeded":
        fate = "replaced" if Path(printed.path).exists() else "moved or deleted"
        raise Replaced(f"{printed.path} has been {fate} since {job.id} wrote it")
    return Stream(kept=printed.tail)


def _await_last_words(home: Home, job: Job) -> None:
    """Wait a little for the output of a job that has just been stopped to come back."""
    if job.state not in (JobState.HELD, JobState.REMOVED):
        return
    store = stores.find(home, job.task, job.user)
    if not store or not job.since:
        return
    deadline = job.since.timestamp() + LAST_WORDS
    while time.time() < deadline:
        if not Path(store.running, job.id, BELL).exists():
            return
        time.sleep(0.05)
