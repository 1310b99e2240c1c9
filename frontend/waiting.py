"""Whether jobs have ended, and what holds them up meanwhile."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from glidepool.frontend import records
from glidepool.pool import control, daemons, habits, jobs
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import Job, JobState, Target
from glidepool.pool.programs import ProgramError
from glidepool.pool.tools import Tools

_GIVE_UP = ". It waits until the sites change; to give it up: glidepool rm"
_ON_THEIR_WAY = ("matching", "coming", "making-room", "cap", "share", "parts")
# Spooling ends by itself, as does a hold that may be the node's fault, and so may one with a periodic_release.
_HELD_FOR_NOW = (
    "JobStatus == 5 && (HoldReasonCode =?= 16 || GlidepoolWillRelease =?= true"
    f" || ({habits.HELD_FOR_DATA})"
    ' || !member(unparse(PeriodicRelease), {"", "false"}))'
)


@dataclass(frozen=True)
class Tally:
    waiting: int
    running: int
    held: int
    notes: tuple[str, ...]
    """What keeps waiting jobs from starting, if it is more than the usual wait."""
    done: bool = False
    """Each job has ended, or is held for good."""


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


def tally(tools: Tools, targets: Sequence[Target], notes: bool) -> Tally | None:
    """None while the schedd restarts."""
    which = jobs.constraint(targets)
    try:
        counts = jobs.tally(tools, which)
        waiting, running, held = (counts[state] for state in (JobState.WAITING, JobState.RUNNING, JobState.HELD))
        done = not (waiting or running or _more_to_come(tools, which))
        return Tally(waiting, running, held, _notes(tools, targets) if notes and (waiting or held) else (), done)
    except ProgramError:
        daemons.require_running(tools.home)
        return None


def outcome(tools: Tools, targets: Sequence[Target]) -> Outcome:
    found = records.history(tools, targets, attempts=False) + jobs.queued(tools, jobs.constraint(targets))
    known = {name for job in found for name in (job.id, str(job.task), job.id.partition(".")[0])}
    if unknown := [target for target in targets if str(target) not in known]:
        raise jobs.unknown(unknown[0])
    return Outcome(sorted({job.id: job for job in found}.values(), key=jobs.order))


def _more_to_come(tools: Tools, which: str) -> bool:
    """Jobs that will be released, that a task with `max_idle` has yet to make, or that totals omit, as DAGMan."""
    alive = f"({which}) && (member(JobStatus, {{1, 2, 6, 7}}) || ({_HELD_FOR_NOW}))"
    if tools.ads("condor_q", "-allusers", "-limit", "1", "-constraint", alive, attributes=["ClusterId"]):
        return True
    unmade = f"({which}) && (JobMaterializePaused ?: 0) == 0 && (JobMaterializeNextProcId ?: 0) < TotalSubmitProcs"
    return bool(tools.ads("condor_q", "-allusers", "-factory", "-constraint", unmade, attributes=["ClusterId"]))


def _notes(tools: Tools, targets: Sequence[Target]) -> tuple[str, ...]:
    try:
        reasons = control.ask(tools.home, "reasons", targets=targets)
    except GlidepoolError as error:
        return (str(error),)
    held = jobs.queued(tools, f"{jobs.constraint(targets)} && JobStatus == 5", most=1)
    waits = (r["reason"] + _GIVE_UP * r["hopeless"] for r in reasons if r["cause"] not in _ON_THEIR_WAY)
    return (*(f"waiting: {text}" for text in waits), *(f"held: {job.reason}" for job in held))
