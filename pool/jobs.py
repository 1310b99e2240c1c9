"""Jobs and tasks as people see them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import NotRequired, TypedDict

from glidepool.pool.errors import GlidepoolError, NotFound

Target = str | int
"""A task, such as 12, or one of its jobs, such as "12.3"."""
MOST_TARGETS = 2000  # of one query, which must fit in one argument of a program: 128 KB
FAILING_TASKS_READ = 500


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    HELD = "held"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REMOVED = "removed"


ENDED = (JobState.SUCCEEDED, JobState.FAILED, JobState.REMOVED)


class HoldCause(StrEnum):
    """Why a job is held."""

    PERSON = "person"  # somebody held it, or submitted it on hold
    MEMORY = "memory"
    DISK = "disk"
    WALLTIME = "walltime"  # it has outlived several pilots
    INPUT = "input"  # an input has changed since it was submitted
    DATA = "data"  # the factory has given up on a part of a dataset, or on its merge
    UPLOAD = "upload"  # the pilot has given up sending an output to its URL
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Attempt:
    """One run of a job on a node."""

    site: str
    node: str
    hardware: str
    arrived: datetime | None
    """When it was given to the node, and its inputs began to travel."""
    start: datetime | None
    end: datetime | None
    exit_code: int | None
    """None if the attempt was cut short, or ended by a signal."""
    reason: str
    wall_seconds: float | None
    cpu_seconds: float | None
    peak_memory: int | None
    """Megabytes."""


@dataclass(frozen=True, slots=True)
class Job:
    """A job, in the queue or in the history."""

    id: str
    task: int
    state: JobState
    vo: str
    user: str
    command: str
    submitted: datetime | None
    since: datetime | None = None
    """When it came into its state."""
    site: str | None = None
    node: str | None = None
    exit_code: int | None = None
    reason: str = ""
    """Why it is held, failed, was removed, or is waiting again."""
    output: str = ""
    """The file of its standard output, if it has one; as is `error`."""
    error: str = ""
    step: str = ""
    """The last command that failed under glidepool-step in its last attempt, and below it the end of its output."""
    dag_node: str = ""
    attempts: tuple[Attempt, ...] | None = None
    """Only `history` looks them up."""
    starts: int = 0
    """How often its program has been started."""
    is_dagman: bool = False
    """DAGMan runs a DAG and gives its verdict, but is not counted among its jobs."""
    hold: HoldCause | None = None


@dataclass(frozen=True, slots=True)
class Summary:
    """How many of a task's jobs are in each state."""

    task: int
    vo: str
    user: str
    command: str
    waiting: int = 0
    running: int = 0
    held: int = 0
    succeeded: int = 0
    failed: int = 0
    removed: int = 0
    dag: str = ""
    """The state of its DAG as a whole, if it is one."""


class FailureCause(TypedDict):
    """Jobs that failed alike."""

    reason: str
    jobs: int
    first: str
    """The id of the first of them."""
    said: NotRequired[str]
    """The last line of that job's standard error."""


@dataclass(frozen=True)
class Overview:
    """Tasks, and how old the counts of their jobs are."""

    tasks: list[Summary]
    age: float = 0
    """Seconds since the queue was looked at."""


@dataclass(frozen=True)
class Past:
    """Ended jobs, summed up."""

    tasks: list[Summary]
    causes: list[FailureCause]
    """The commonest first."""


def parse(target: Target) -> tuple[int, int | None]:
    """The task, and the number of the job in it if one is named."""
    found = re.fullmatch(r"(\d{1,9})(?:\.(\d{1,9}))?", str(target), re.ASCII)
    if not found:
        raise GlidepoolError(f"{target!r} is not a task, such as 12, or a job, such as 12.3")
    return int(found[1]), None if found[2] is None else int(found[2])


def batches(targets: Sequence[Target]) -> list[Sequence[Target]]:
    """The targets, divided so that one query can name each batch. No target is one empty batch."""
    starts = range(0, len(targets), MOST_TARGETS)
    return [targets[start : start + MOST_TARGETS] for start in starts] or [targets]


def failing(targets: Sequence[Target], tasks: Sequence[Summary]) -> Sequence[Target]:
    """Where to look for failures: in the targets, or if there are none in the latest tasks that have some."""
    return targets or [row.task for row in tasks if row.failed][-FAILING_TASKS_READ:]


def unknown(target: Target) -> NotFound:
    return NotFound(f"there is no task or job {target}. See: glidepool q, glidepool history")


def order(job: Job) -> tuple[int, ...]:
    """A key that sorts jobs by task, and within it by id."""
    return job.task, *map(int, job.id.split("."))


def moment(seconds: object) -> datetime | None:
    if isinstance(seconds, int | float) and 0 < seconds < 1e11:
        return datetime.fromtimestamp(seconds, UTC)
    return None
