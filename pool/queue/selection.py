"""Saying which jobs of the queue are meant, in terms that combine with &, | and ~."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from glidepool.pool import jobs
from glidepool.pool.condor import hold_codes
from glidepool.pool.demand import AFTER_PARTS
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import JobState, Target


class JobStatus(IntEnum):
    """HTCondor's JobStatus."""

    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7


class Universe(IntEnum):
    """HTCondor's JobUniverse. Pilots run only vanilla jobs; DAGMan runs in the scheduler's."""

    VANILLA = 5
    SCHEDULER = 7


@dataclass(frozen=True)
class Selection:
    """Some jobs of the queue. Only this package makes one from text, or reads its text."""

    constraint: str

    def __and__(self, other: "Selection") -> "Selection":
        return Selection(f"({self.constraint}) && ({other.constraint})")

    def __or__(self, other: "Selection") -> "Selection":
        return Selection(f"({self.constraint}) || ({other.constraint})")

    def __invert__(self) -> "Selection":
        return Selection(f"!({self.constraint})")


def among(attribute: str, numbers: Iterable[int]) -> Selection:
    listed = [str(int(number)) for number in numbers]
    if len(listed) == 1:
        return Selection(f"{attribute} == {listed[0]}")
    return Selection(f"member({attribute}, {{{','.join(listed)}}})")


def _with_status(*statuses: JobStatus) -> Selection:
    return among("JobStatus", statuses)


ALL = Selection("true")
NONE = Selection("false")
TASK_ITSELF = Selection("ProcId is undefined")
"""The ad that a task's jobs have in common. An action on it reaches those that are yet to be made."""
USERS_JOBS = Selection("GlidepoolProbe is undefined")
WAITING = _with_status(JobStatus.IDLE)
RUNNING = _with_status(JobStatus.RUNNING, JobStatus.TRANSFERRING_OUTPUT, JobStatus.SUSPENDED)
HELD = _with_status(JobStatus.HELD)
REMOVED = _with_status(JobStatus.REMOVED)
COMPLETED = _with_status(JobStatus.COMPLETED)
NOT_ENDED = ~_with_status(JobStatus.REMOVED, JobStatus.COMPLETED)
FAILED = COMPLETED & Selection("GlidepoolFailed =?= true")
SENDING_OUTPUT = RUNNING & Selection("TransferringOutput =?= true")
DAGMAN = Selection(f'JobUniverse == {Universe.SCHEDULER} && regexp("/condor_dagman$", Cmd)')
WAITING_MERGE = Selection(f'GlidepoolNear =?= "{AFTER_PARTS}"')
"""The merge of a task over a dataset, until its parts have succeeded."""

UNSTAGED = HELD & Selection(hold_codes.HELD_FOR_DATA)
"""Parts that did not get their data, and that the factory has yet to send elsewhere or give up on."""
_MEANT_HOLD = among(
    "HoldReasonCode", (hold_codes.BY_PERSON, hold_codes.AT_SUBMISSION, hold_codes.SPOOLING)
)
HELD_BY_FAULT = HELD & (~_MEANT_HOLD | Selection("isString(GlidepoolGivenUp)"))
HELD_FOR_NOW = HELD & (
    Selection(f"HoldReasonCode =?= {hold_codes.SPOOLING}")
    | Selection("GlidepoolWillRelease =?= true")
    | Selection(hold_codes.HELD_FOR_DATA)
    | Selection('!member(unparse(PeriodicRelease), {"", "false"})')
)
"""Holds that may end by themselves: for spooling, for a node's fault, for data, or by the job's own rule."""
ALIVE = WAITING | RUNNING | HELD_FOR_NOW
"""Jobs that run, or will with nobody's help."""


def in_state(state: JobState | None) -> Selection:
    """Of the jobs that have not ended; with no state, all."""
    if state is None:
        return ALL
    return {JobState.WAITING: WAITING, JobState.RUNNING: RUNNING, JobState.HELD: HELD}.get(
        state, NONE
    )


def named(targets: Sequence[Target]) -> Selection:
    """These jobs, and those of these tasks; with no target, every job. A DAG's nodes are its task's."""
    if len(targets) > jobs.MOST_TARGETS:
        raise GlidepoolError(f"name {jobs.MOST_TARGETS:,} tasks or jobs at most")
    tasks = []
    numbers_in: dict[int, list[int]] = defaultdict(list)
    for task, number in map(jobs.parse, targets):
        if number is None:
            tasks.append(task)
        else:
            numbers_in[task].append(number)
    terms = [in_clusters([task]) & among("ProcId", numbers) for task, numbers in numbers_in.items()]
    if tasks:
        terms += [in_clusters(tasks), among("(GlidepoolTask ?: 0)", tasks)]
    if not terms:
        return USERS_JOBS
    return USERS_JOBS & Selection(" || ".join(f"({term.constraint})" for term in terms))


def in_clusters(clusters: Iterable[int]) -> Selection:
    return among("ClusterId", clusters)


def with_store(name: str) -> Selection:
    """The jobs whose files are kept in the store of this name, which is a word of our own making."""
    return Selection(f"regexp({json.dumps(f'/{name}$')}, GlidepoolFiles)")
