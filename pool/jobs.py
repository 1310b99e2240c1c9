"""Jobs as people see them, read from the schedd's queue and history."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import PurePath
from typing import Any

from glidepool.pool import epochs
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.tools import Tools

Ad = dict[str, Any]


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    HELD = "held"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REMOVED = "removed"


@dataclass(frozen=True, slots=True)
class Attempt:
    site: str | None
    node: str | None
    start: datetime | None
    end: datetime | None
    exit_code: int | None
    """None if the attempt was cut short, or ended by a signal."""
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    task: int
    state: JobState
    vo: str
    user: str
    command: str
    submitted: datetime | None
    site: str | None = None
    node: str | None = None
    exit_code: int | None = None
    reason: str = ""
    """Why it is held, failed, was removed, or is waiting again."""
    attempts: tuple[Attempt, ...] | None = None
    """Only `history` looks them up."""


_WHERE = ("MachineAttrGlidepoolSite0", "MachineAttrGlidepoolNode0")
_EXIT = ("ExitCode", "ExitBySignal", "ExitSignal")
_JOB = (
    *("ClusterId", "ProcId", "JobStatus", "GlidepoolVO", "GlidepoolUser", "Cmd", "Args", "Arguments", "QDate"),
    *("JobSuccessExitCode", "HoldReason", "RemoveReason", "VacateReason", "VacateReasonCode", *_WHERE, *_EXIT),
)
_ATTEMPT = (
    *("ClusterId", "ProcId", "NumShadowStarts", "JobCurrentStartDate", "ShadowBday", "EpochAdType"),
    *("EpochWriteDate", "VacateReason", "VacateReasonCode", *_WHERE, *_EXIT),
)
_STATES = {1: JobState.WAITING, 3: JobState.REMOVED, 5: JobState.HELD}
_IN_QUEUE = "JobStatus != 3 && JobStatus != 4"


def constraint(targets: Sequence[str | int]) -> str:
    """The jobs of these tasks ("12") and these jobs ("12.3"); with no target, every job."""
    terms = []
    for target in targets:
        found = re.fullmatch(r"(\d{1,9})(?:\.(\d{1,9}))?", str(target), re.ASCII)
        if not found:
            raise GlidepoolError(f"{target!r} is not a task, such as 12, or a job, such as 12.3")
        task, index = int(found[1]), found[2] and int(found[2])
        # The jobs that DAGMan submits belong to its task.
        whole = f"ClusterId == {task} || DAGManJobId =?= {task}"
        terms.append(f"({whole if index is None else f'ClusterId == {task} && ProcId == {index}'})")
    return f"GlidepoolProbe is undefined && ({' || '.join(terms) or 'true'})"


def queued(tools: Tools, which: str) -> list[Job]:
    return _in_schedd(tools, f"({which}) && {_IN_QUEUE}")


def ended(tools: Tools, which: str, attempts: bool = True, schedd_runs: bool = True) -> list[Job]:
    """A job that has ended stays in the schedd for a moment, or longer if it asks to, and then is history."""
    lingering = _in_schedd(tools, f"({which}) && !({_IN_QUEUE})") if schedd_runs else []
    history = tools.ads("condor_history", "-constraint", which, attributes=_JOB)
    found = {job.id: job for job in (*lingering, *map(_job, history))}
    if attempts and found:
        runs = _attempts(tools, which)
        found = {job_id: replace(job, attempts=runs.get(job_id, ())) for job_id, job in found.items()}
    return sorted(found.values(), key=_order)


def tally(tools: Tools, which: str) -> dict[JobState, int]:
    """How many jobs in the queue are in each state; the schedd counts, so it is quick for any number."""
    counts = dict.fromkeys((JobState.WAITING, JobState.RUNNING, JobState.HELD), 0)
    wanted = f"({which}) && {_IN_QUEUE}"
    said = tools.run("condor_q", "-allusers", "-totals", "-constraint", wanted).stdout
    line = next(line for line in said.splitlines() if " jobs; " in line)
    for number, word in re.findall(r"(\d+) (idle|running|held|suspended)", line):
        counts[{"idle": JobState.WAITING, "held": JobState.HELD}.get(word, JobState.RUNNING)] += int(number)
    return counts


def _in_schedd(tools: Tools, which: str) -> list[Job]:
    return sorted(map(_job, tools.ads("condor_q", "-allusers", "-constraint", which, attributes=_JOB)), key=_order)


def _order(job: Job) -> tuple[int, int]:
    return job.task, int(job.id.partition(".")[2])


def _job(ad: Ad) -> Job:
    state = _STATES.get(ad["JobStatus"], JobState.RUNNING)
    exit_code, reason = None, ""
    if ad["JobStatus"] == 4:
        exit_code, _, reason = epochs.outcome({name: ad[name] for name in _EXIT if name in ad})
        state = JobState.SUCCEEDED if exit_code == ad.get("JobSuccessExitCode", 0) else JobState.FAILED
        reason = "" if state is JobState.SUCCEEDED else reason or f"exit code {exit_code}"
    elif state is JobState.WAITING:
        reason = epochs.outcome(ad)[2] if "VacateReason" in ad else ""
    elif state is not JobState.RUNNING:
        reason = ad.get("HoldReason" if state is JobState.HELD else "RemoveReason") or ""
    site, node = (None, None) if state is JobState.WAITING else (ad.get(name) for name in _WHERE)
    command = f"{PurePath(ad.get('Cmd', '')).name} {ad.get('Arguments') or ad.get('Args') or ''}".strip()
    return Job(
        id=f"{ad['ClusterId']}.{ad['ProcId']}",
        task=ad["ClusterId"],
        state=state,
        vo=ad.get("GlidepoolVO", ""),
        user=ad.get("GlidepoolUser", ""),
        command=command,
        submitted=_time(ad.get("QDate")),
        site=site,
        node=node,
        exit_code=exit_code,
        reason=reason,
    )


def _attempts(tools: Tools, which: str) -> dict[str, tuple[Attempt, ...]]:
    """HTCondor writes one ad as an attempt begins and, unless its shadow is killed, one as it ends."""
    runs: dict[str, dict[int, Attempt]] = defaultdict(dict)
    ads = tools.ads("condor_history", "-epochs", "-type", "SPAWN,EPOCH", "-constraint", which, attributes=_ATTEMPT)
    for ad in sorted(ads, key=lambda ad: (ad.get("EpochAdType") == "EPOCH", ad.get("EpochWriteDate", 0))):
        began, end = ad.get("JobCurrentStartDate") or ad.get("ShadowBday"), ad.get("EpochWriteDate")
        if ad.get("EpochAdType") != "EPOCH":
            end, exit_code, reason = None, None, "its pilot was lost"
        else:
            exit_code, _, reason = epochs.outcome(ad)
        site, node = (ad.get(name) for name in _WHERE)
        attempt = Attempt(site, node, _time(began), _time(end), exit_code, reason)
        found, run = runs[f"{ad['ClusterId']}.{ad['ProcId']}"], ad.get("NumShadowStarts", 0)
        found[run] = attempt
        if ad.get("VacateReasonCode") in epochs.NEVER_BEGAN:
            del found[run]
    return {job_id: tuple(found[number] for number in sorted(found)) for job_id, found in runs.items()}


def _time(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
