"""What a job that no longer runs has printed, and where that is now."""

import os
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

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


class Stream(NamedTuple):
    """A file; or else the end of the stream, which the pool has kept."""

    path: str = ""
    kept: bytes = b""

    def tail(self, size: int) -> str:
        return (
            files.tail(Path(self.path), size)
            if self.path
            else self.kept[-size:].decode(errors="replace").strip()
        )


def find(home: Home, job: Job, stream: str) -> Stream:
    """Of its last attempt. `stream` is "output" or "error"."""
    _await_last_words(home, job)
    with stores.record_of(home, job.task, job.user) as record:
        return in_record(record, job, stream)


def in_record(record: Record | None, job: Job, stream: str) -> Stream:
    if record and (attempts := record.printed(job.id, stream)):
        return _of_attempt(job, attempts[-1])
    # HTCondor has written it by itself, so only the file's time tells whose it is.
    path = Path(getattr(job, stream) or os.devnull)
    if not path.is_file() or (
        job.submitted and path.stat().st_mtime < job.submitted.timestamp() - CLOCK_SLACK
    ):
        return Stream()
    if (
        job.state in ENDED
        and job.since
        and path.stat().st_mtime > job.since.timestamp() + CLOCK_SLACK
    ):
        raise Replaced(f"{path} has been replaced since {job.id} ended")
    return Stream(str(path))


def failed_attempts(home: Home, job: Job) -> list[str]:
    """The end of the standard error of each attempt that did not succeed; or of its output, if it has no error."""
    _await_last_words(home, job)
    with stores.record_of(home, job.task, job.user) as record:
        tails: dict[int, bytes] = {}
        for stream in ("output", "error") if record else ():
            for printed in record.printed(job.id, stream) if record else ():
                if printed.tail.strip():
                    tails[printed.run] = printed.tail
    return [tails[run].decode(errors="replace").strip() for run in sorted(tails)]


def located(home: Home, found: Iterable[Job]) -> list[Job]:
    """With the files in which their streams really are, where a name was taken."""
    jobs = []
    for (task, user), group in groupby(found, lambda job: (job.task, job.user)):
        with stores.record_of(home, task, user) as record:
            if record and (
                record.has_clashes()
                or Path(record.chosen_folder()).name not in ("", f"task-{task}")
            ):
                jobs += [_with_real_paths(record, job) for job in group]
            else:
                jobs += group
    return jobs


def _with_real_paths(record: Record, job: Job) -> Job:
    output, error = (
        [printed.path for printed in record.printed(job.id, name) if printed.path]
        for name in ("output", "error")
    )
    return replace(
        job, output=output[-1] if output else job.output, error=error[-1] if error else job.error
    )


def _of_attempt(job: Job, printed: Printed) -> Stream:
    if printed.path and stamp(printed.path) == printed.stamp:
        return Stream(printed.path)
    if printed.ending == "succeeded":
        fate = "replaced" if Path(printed.path).exists() else "moved or deleted"
        raise Replaced(f"{printed.path} has been {fate} since {job.id} wrote it")
    return Stream(kept=printed.tail)


def _await_last_words(home: Home, job: Job) -> None:
    store = (
        stores.find(home, job.task, job.user)
        if job.state in (JobState.HELD, JobState.REMOVED)
        else None
    )
    while store and job.since and time.time() < job.since.timestamp() + LAST_WORDS:
        if not Path(store.running, job.id, BELL).exists():
            return
        time.sleep(0.05)
