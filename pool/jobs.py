"""Jobs and tasks as people see them, and reading them from the schedd's queue."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import PurePath
from typing import Any

from glidepool.pilot import outbox
from glidepool.pool.condor import attempt_records
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError, NotFound

Target = str | int
"""A task, such as 12, or one of its jobs, such as "12.3"."""
MOST_TARGETS = 2000  # of one constraint, which must fit in one argument of a program: 128 KB


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    HELD = "held"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REMOVED = "removed"


ENDED = (JobState.SUCCEEDED, JobState.FAILED, JobState.REMOVED)


@dataclass(frozen=True, slots=True)
class Attempt:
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


_WHERE = ("MachineAttrGlidepoolSite0", "MachineAttrGlidepoolNode0")
_EXIT = ("ExitCode", "ExitBySignal", "ExitSignal")
ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "GlidepoolVO", "GlidepoolUser", "Cmd", "Args", "Arguments", "QDate"),
    *("JobSuccessExitCode", "HoldReason", "RemoveReason", "VacateReason", "VacateReasonCode", *_WHERE, *_EXIT),
    *("EnteredCurrentStatus", "LastJobStatus", "Iwd", "Out", "Err", "DAGNodeName", "JobUniverse"),
    *("ChirpGlidepoolStep", "ChirpGlidepoolStepRun", "NumShadowStarts", "GlidepoolCommand", "JobBatchName"),
    *("GlidepoolGivenUp", "GlidepoolTask", "GlidepoolDag", "NumJobStarts"),
)
_STATES = {1: JobState.WAITING, 3: JobState.REMOVED, 5: JobState.HELD}
IN_QUEUE = "JobStatus != 3 && JobStatus != 4"
IS_DAGMAN = 'JobUniverse == 7 && regexp("/condor_dagman$", Cmd)'
# How HTCondor says what our own programs have told it.
_IN_OUR_WORDS = {
    r"^Error from slot\S+: | \(by user \S+\)$": "",
    r"^SHADOW_PREPARE_JOB \S+ failed \(reported status \d+\): ": "",
    rf"^.*/{outbox.RESULTS}/{outbox.MISSING}/(.*?): \(errno 13\).*$": r"it ended without making its output \1",
    rf"^.*/{outbox.RECEIPT}\b.*$": "its results could not be put in their places",
}


def parse(target: Target) -> tuple[int, int | None]:
    found = re.fullmatch(r"(\d{1,9})(?:\.(\d{1,9}))?", str(target), re.ASCII)
    if not found:
        raise GlidepoolError(f"{target!r} is not a task, such as 12, or a job, such as 12.3")
    return int(found[1]), None if found[2] is None else int(found[2])


def constraint(targets: Sequence[Target]) -> str:
    """The jobs of these tasks and these jobs; with no target, every job. Those that DAGMan submits are its task's."""
    if len(targets) > MOST_TARGETS:
        raise GlidepoolError(f"name {MOST_TARGETS:,} tasks or jobs at most")
    numbers: dict[int, list[int]] = defaultdict(list)
    tasks = []
    for task, number in map(parse, targets):
        if number is None:
            tasks.append(task)
        else:
            numbers[task].append(number)
    terms = [f"ClusterId == {task} && {_among('ProcId', its)}" for task, its in numbers.items()]
    if tasks:
        terms += [_among("ClusterId", tasks), _among("(GlidepoolTask ?: 0)", tasks)]
    return f"GlidepoolProbe is undefined && ({' || '.join(f'({term})' for term in terms) or 'true'})"


def batches(targets: Sequence[Target]) -> list[Sequence[Target]]:
    """As many as one constraint can name."""
    return [targets[start : start + MOST_TARGETS] for start in range(0, len(targets), MOST_TARGETS)] or [targets]


def _among(attribute: str, numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"{attribute} == {numbers[0]}"
    return f"member({attribute}, {{{','.join(map(str, numbers))}}})"


def in_state(state: JobState | None) -> str:
    """Of the jobs that have not ended; with no state, all."""
    codes = {JobState.WAITING: "1", JobState.RUNNING: "2, 6, 7", JobState.HELD: "5"}
    return f"member(JobStatus, {{{codes.get(state, '')}}})" if state else "true"


def unknown(target: Target) -> NotFound:
    return NotFound(f"there is no task or job {target}. See: glidepool q, glidepool history")


def queued(tools: Tools, which: str, most: int | None = None) -> list[Job]:
    return in_schedd(tools, f"({which}) && {IN_QUEUE}", most)


def queued_of(tools: Tools, targets: Sequence[Target]) -> list[Job]:
    return [job for batch in batches(targets) for job in queued(tools, constraint(batch))]


def in_schedd(tools: Tools, which: str, most: int | None = None) -> list[Job]:
    limit = ["-limit", str(most)] if most else []
    ads = tools.ads("condor_q", "-allusers", *limit, "-constraint", which, attributes=ATTRIBUTES)
    return sorted(map(from_ad, ads), key=order)


def by_id(tools: Tools, ids: Sequence[str]) -> list[Job]:
    return list(map(from_ad, tools.ads("condor_q", "-allusers", *ids, attributes=ATTRIBUTES))) if ids else []


def tally(tools: Tools, which: str) -> dict[JobState, int]:
    """How many jobs in the queue are in each state; the schedd counts, so it is quick for any number."""
    counts = dict.fromkeys((JobState.WAITING, JobState.RUNNING, JobState.HELD), 0)
    wanted = f"({which}) && {IN_QUEUE}"
    said = tools.run("condor_q", "-allusers", "-totals", "-constraint", wanted).stdout
    line = next(line for line in said.splitlines() if " jobs; " in line)
    for number, word in re.findall(r"(\d+) (idle|running|held|suspended)", line):
        counts[{"idle": JobState.WAITING, "held": JobState.HELD}.get(word, JobState.RUNNING)] += int(number)
    return counts


def order(job: Job) -> tuple[int, ...]:
    return job.task, *map(int, job.id.split("."))


def from_ad(ad: Any) -> Job:
    # Removing a job that has ended only clears it away.
    status = 4 if (ad["JobStatus"], ad.get("LastJobStatus")) == (3, 4) else ad["JobStatus"]
    state = _STATES.get(status, JobState.RUNNING)
    exit_code, reason = None, ""
    if status == 4:
        exit_code, _, reason = attempt_records.outcome({name: ad[name] for name in _EXIT if name in ad})
        state = JobState.SUCCEEDED if exit_code == ad.get("JobSuccessExitCode", 0) else JobState.FAILED
        reason = "" if state is JobState.SUCCEEDED else reason or f"exit code {exit_code}"
    elif state is JobState.WAITING:
        reason = attempt_records.outcome(ad)[2] if isinstance(ad.get("VacateReason"), str) else ""
    elif state is not JobState.RUNNING:
        reason = _text(ad, "HoldReason" if state is JobState.HELD else "RemoveReason")
        for theirs, ours in _IN_OUR_WORDS.items():
            reason = re.sub(theirs, ours, reason)
        reason = _text(ad, "GlidepoolGivenUp") * (state is JobState.HELD) or reason
    site, node = (None, None) if state is JobState.WAITING else (_text(ad, name) or None for name in _WHERE)
    command = f"{PurePath(_text(ad, 'Cmd')).name} {_text(ad, 'Arguments') or _text(ad, 'Args')}".strip()
    is_dagman = ad.get("JobUniverse") == 7 and _text(ad, "Cmd").endswith("/condor_dagman")
    # Within a sub-DAG a node's name follows that DAG's own.
    node_name = _text(ad, "GlidepoolDag") + ("" if is_dagman else _text(ad, "DAGNodeName"))
    if is_dagman:
        command = _text(ad, "JobBatchName").partition("+")[0]
    elif node_name:
        command = f"{node_name}: {command}"
    output, error = (PurePath(_text(ad, "Iwd"), _text(ad, name) or "/dev/null") for name in ("Out", "Err"))
    return Job(
        id=f"{ad['ClusterId']}.{ad['ProcId']}",
        task=ad["GlidepoolTask"] if type(ad.get("GlidepoolTask")) is int else ad["ClusterId"],
        state=state,
        vo=_text(ad, "GlidepoolVO"),
        user=_text(ad, "GlidepoolUser"),
        command=_text(ad, "GlidepoolCommand") or command,
        submitted=moment(ad.get("QDate")),
        since=moment(ad.get("EnteredCurrentStatus")),
        site=site,
        node=node,
        exit_code=exit_code if type(exit_code) is int else None,
        reason=reason,
        output=str(output).replace("/dev/null", ""),
        error=str(error).replace("/dev/null", ""),
        step=_text(ad, "ChirpGlidepoolStep").replace("\t", "\n")
        * (ad.get("ChirpGlidepoolStepRun") == ad.get("NumShadowStarts")),
        dag_node=node_name,
        starts=ad["NumJobStarts"] if type(ad.get("NumJobStarts")) is int else 0,
        is_dagman=is_dagman,
    )


def moment(seconds: object) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if isinstance(seconds, int | float) and 0 < seconds < 1e11 else None


def _text(ad: Any, name: str) -> str:
    """Users can set most attributes to anything."""
    value = ad.get(name)
    return value if isinstance(value, str) else ""
