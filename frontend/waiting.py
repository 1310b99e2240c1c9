"""Waiting for jobs to end, and saying meanwhile what holds them up."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from glidepool.pool import control, daemons, jobs
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import Job, JobState
from glidepool.pool.programs import ProgramError
from glidepool.pool.tools import Tools

NOTE_EVERY = 2  # seconds
_GIVE_UP = ". It waits until the sites change; to give it up: glidepool rm"
_ON_THEIR_WAY = ("matching", "coming", "making-room", "cap", "share")
# Spooling ends by itself, as does a hold that may be the node's fault, and so may one with a periodic_release.
_HELD_FOR_NOW = (
    "JobStatus == 5 && (HoldReasonCode =?= 16 || GlidepoolWillRelease =?= true"
    ' || !member(unparse(PeriodicRelease), {"", "false"}))'
)


@dataclass(frozen=True)
class Tally:
    waiting: int
    running: int
    held: int
    notes: tuple[str, ...]
    """What keeps waiting jobs from starting, if it is more than the usual wait."""


@dataclass(frozen=True)
class Outcome:
    jobs: list[Job]

    @property
    def ok(self) -> bool:
        """Whether every job succeeded."""
        return all(job.state is JobState.SUCCEEDED for job in self.jobs)

    @property
    def counts(self) -> Counter[JobState]:
        return Counter(job.state for job in self.jobs)


def wait(
    tools: Tools, targets: Sequence[str | int], timeout: float | None, progress: Callable[[Tally], None]
) -> Outcome:
    targets = targets or sorted({job.task for job in jobs.queued(tools, jobs.constraint([]))})
    if not targets:
        return Outcome([])
    which, began = jobs.constraint(targets), time.monotonic()
    notes: tuple[str, ...] = ()
    noted = began - NOTE_EVERY / 2
    while True:
        asked = time.monotonic()
        try:
            counts = jobs.tally(tools, which)
            if not (counts[JobState.WAITING] or counts[JobState.RUNNING] or _more_to_come(tools, which)):
                break
            if asked - noted > NOTE_EVERY:
                notes, noted = (
                    _notes(tools, which) if counts[JobState.WAITING] or counts[JobState.HELD] else (),
                    asked,
                )
            progress(Tally(counts[JobState.WAITING], counts[JobState.RUNNING], counts[JobState.HELD], notes))
        except ProgramError:
            daemons.require_running(tools.home)  # if it is, the schedd is restarting
        now = time.monotonic()
        if timeout is not None and now - began > timeout:
            raise GlidepoolError(f"still not done after {timeout:g} s; the jobs stay in the queue")
        time.sleep(min(max(0.25, (now - began) / 60, (now - asked) * 10), 5))
    found = jobs.queued(tools, which) + jobs.ended(tools, which, attempts=False)
    known = {name for job in found for name in (job.id, str(job.task))}
    if unknown := [str(target) for target in targets if str(target) not in known]:
        raise GlidepoolError(f"there is no task or job {unknown[0]}. See: glidepool q, glidepool history")
    return Outcome(list({job.id: job for job in found}.values()))


def _more_to_come(tools: Tools, which: str) -> bool:
    """Jobs that will be released, that a task with `max_idle` has yet to make, or that totals omit, as DAGMan."""
    alive = f"({which}) && (member(JobStatus, {{1, 2, 6, 7}}) || ({_HELD_FOR_NOW}))"
    if tools.ads("condor_q", "-allusers", "-limit", "1", "-constraint", alive, attributes=["ClusterId"]):
        return True
    unmade = f"({which}) && (JobMaterializePaused ?: 0) == 0 && (JobMaterializeNextProcId ?: 0) < TotalSubmitProcs"
    return bool(tools.ads("condor_q", "-allusers", "-factory", "-constraint", unmade, attributes=["ClusterId"]))


def _notes(tools: Tools, which: str) -> tuple[str, ...]:
    try:
        reasons = control.ask(tools.home, "reasons", which=which)
    except GlidepoolError as error:
        return (str(error),)
    held = tools.ads(
        "condor_q", "-allusers", "-limit", "1", "-constraint", f"({which}) && JobStatus == 5", attributes=["HoldReason"]
    )
    waits = (
        reason["reason"] + _GIVE_UP * reason["hopeless"] for reason in reasons if reason["cause"] not in _ON_THEIR_WAY
    )
    return (*(f"waiting: {text}" for text in waits), *(f"held: {ad.get('HoldReason')}" for ad in held))
