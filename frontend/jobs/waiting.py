"""Whether jobs have ended, and what holds them up meanwhile."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from glidepool.factory.protocol import client
from glidepool.frontend.jobs import failure_causes, file_notices, lookup, streams
from glidepool.pool import jobs, units
from glidepool.pool.condor import daemons, submit_dialects
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import Job, JobState, Target
from glidepool.pool.programs import ProgramError

_GIVE_UP = ". It waits until the sites change; to give it up: glidepool rm"
_ON_THEIR_WAY = ("matching", "coming", "making-room", "cap", "share", "parts")
# Spooling ends by itself, as does a hold that may be the node's fault, and so may one with a periodic_release.
_HELD_FOR_NOW = (
    "JobStatus == 5 && (HoldReasonCode =?= 16 || GlidepoolWillRelease =?= true"
    f" || ({submit_dialects.HELD_FOR_DATA})"
    ' || !member(unparse(PeriodicRelease), {"", "false"}))'
)
_ALIVE = f"member(JobStatus, {{1, 2, 6, 7}}) || ({_HELD_FOR_NOW})"
_AT_WORK = ("DAG_NodesReady", "DAG_NodesPrerun", "DAG_NodesPostrun")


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
    dags: list[Job] = field(default_factory=list)
    """For each task that is a DAG, its DAGMan."""
    causes: list[dict[str, Any]] = field(default_factory=list)
    """Why jobs failed, as in `Past`."""
    notes: tuple[str, ...] = ()
    """What became of files that are not where they were bound, and which jobs ran more than once."""

    @property
    def ok(self) -> bool:
        """Whether every job succeeded. Of a DAG, DAGMan's verdict counts."""
        in_dags = {dag.task for dag in self.dags}
        judged = [*self.dags, *(job for job in self.jobs if job.task not in in_dags)]
        return all(job.state is JobState.SUCCEEDED for job in judged)

    @property
    def counts(self) -> Counter[JobState]:
        return Counter(job.state for job in self.jobs)


def tally(tools: Tools, targets: Sequence[Target], notes: bool) -> Tally | None:
    """None while the schedd restarts."""
    parts = []
    for batch in jobs.batches(targets):
        if not (part := _tally(tools, batch, notes)):
            return None
        parts.append(part)
    return Tally(
        sum(part.waiting for part in parts),
        sum(part.running for part in parts),
        sum(part.held for part in parts),
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        all(part.done for part in parts),
    )


def _tally(tools: Tools, targets: Sequence[Target], notes: bool) -> Tally | None:
    which = jobs.constraint(targets)
    try:
        alive = _first_alive(tools, which)
        if not alive and not _has_unmade(tools, which):
            return Tally(0, 0, 0, (), done=True)
        counts = jobs.tally(tools, f"({which}) && !({jobs.IS_DAGMAN})")
        waiting, running, held = (counts[state] for state in (JobState.WAITING, JobState.RUNNING, JobState.HELD))
        in_dag = alive is not None and (alive["JobUniverse"] == 7 or "DAGManJobId" in alive)
        done = in_dag and not running and _are_stuck_dags(tools, targets)
        return Tally(waiting, running, held, _notes(tools, targets) if notes and (waiting or held) else (), done)
    except ProgramError:
        daemons.require_running(tools.home)
        return None


def outcome(tools: Tools, targets: Sequence[Target]) -> Outcome:
    # The queue first: a job that leaves it meanwhile is then in the books. Job 0 of a task may be its DAGMan.
    found = jobs.queued_of(tools, targets)
    firsts = [f"{task}.0" for task, number in map(jobs.parse, targets) if number is None]
    found += lookup.history(tools, [*targets, *firsts], attempts=False)
    known = {name for job in found for name in (job.id, str(job.task), job.id.partition(".")[0])}
    if unknown := [target for target in targets if str(target) not in known]:
        raise jobs.unknown(unknown[0])
    found = streams.located(tools.home, sorted({job.id: job for job in found}.values(), key=jobs.order))
    counted = [job for job in found if not job.is_dagman]
    failed = [job for job in counted if job.state is JobState.FAILED]
    firsts_by_reason = {job.reason: job.id for job in reversed(failed)}
    by_reason = [
        {"reason": reason, "jobs": count, "first": firsts_by_reason[reason]}
        for reason, count in Counter(job.reason for job in failed).most_common()
    ]
    return Outcome(
        counted,
        [job for job in found if job.is_dagman and not job.dag_node],
        failure_causes.refine(tools.home, by_reason, failed[: failure_causes.SAMPLED]),
        tuple(_outcome_notes(tools, counted)),
    )


def _outcome_notes(tools: Tools, ended: list[Job]) -> Iterator[str]:
    for task, user in dict.fromkeys((job.task, job.user) for job in ended):
        yield from (f"Task {task}: {notice.text}." for notice in file_notices.notices(tools.home, task, user))
    if again := [job for job in ended if job.starts > 1]:
        others = f", and {units.count(len(again) - 1, 'other')} more than once" if again[1:] else ""
        yield f"{again[0].id} ran {again[0].starts} times{others}. See: glidepool history {again[0].task}"


def _first_alive(tools: Tools, which: str) -> dict[str, Any] | None:
    """A job that runs or is yet to, if there is one."""
    alive = f"({which}) && ({_ALIVE})"
    wanted = ("JobUniverse", "DAGManJobId")
    found = tools.ads("condor_q", "-allusers", "-limit", "1", "-constraint", alive, attributes=wanted)
    return found[0] if found else None


def _has_unmade(tools: Tools, which: str) -> bool:
    """Jobs that a task with `max_idle` has yet to make."""
    unmade = f"({which}) && (JobMaterializePaused ?: 0) == 0 && (JobMaterializeNextProcId ?: 0) < TotalSubmitProcs"
    return bool(tools.ads("condor_q", "-allusers", "-factory", "-constraint", unmade, attributes=["ClusterId"]))


def _are_stuck_dags(tools: Tools, targets: Sequence[Target]) -> bool:
    """Whether each DAGMan only waits for nodes that are held for good, or that no site could run.

    Jobs change state between two queries. So each one must be found stuck: that none is found alive proves nothing.
    """
    which = f"{jobs.constraint(targets)} && {jobs.IN_QUEUE}"
    wanted = ("ClusterId", "DAGManJobId", "JobUniverse", "QDate", "DAG_AdUpdateTime", "DAG_NodesQueued", *_AT_WORK)
    ads = tools.ads("condor_q", "-allusers", "-constraint", which, attributes=wanted)
    for dagman in (ad for ad in ads if ad["JobUniverse"] == 7):
        nodes = {ad["ClusterId"]: ad["QDate"] for ad in ads if ad.get("DAGManJobId") == dagman["ClusterId"]}
        is_up_to_date = nodes and dagman.get("DAG_AdUpdateTime", 0) > max(nodes.values())
        if not is_up_to_date or dagman.get("DAG_NodesQueued") != len(nodes) or any(map(dagman.get, _AT_WORK)):
            return False
    stuck = jobs.tally(tools, f"{which} && !({jobs.IS_DAGMAN}) && !({_ALIVE})")[JobState.HELD]
    with suppress(client.FactoryDown):
        stuck += sum(r["jobs"] for r in client.ask(tools.home, "reasons", targets=targets) if r["hopeless"])
    return stuck >= sum(ad["JobUniverse"] != 7 for ad in ads)


def _notes(tools: Tools, targets: Sequence[Target]) -> tuple[str, ...]:
    try:
        reasons = client.ask(tools.home, "reasons", targets=targets)
    except GlidepoolError as error:
        return (str(error),)
    held = jobs.queued(tools, f"{jobs.constraint(targets)} && JobStatus == 5", most=1)
    waits = (r["reason"] + _GIVE_UP * r["hopeless"] for r in reasons if r["cause"] not in _ON_THEIR_WAY)
    return (*(f"waiting: {text}" for text in waits), *(f"held: {job.reason}" for job in held))
