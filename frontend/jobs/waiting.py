"""Whether jobs have ended, and what holds them up meanwhile."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from glidepool.factory.causes import Cause
from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import GetReasons
from glidepool.frontend.jobs import failure_causes, file_notices, lookup, streams
from glidepool.pool import jobs, units
from glidepool.pool.condor import daemons
from glidepool.pool.errors import FactoryDown, GlidepoolError
from glidepool.pool.jobs import FailureCause, Job, JobState, Target
from glidepool.pool.programs import ProgramError
from glidepool.pool.queue import progress, selection
from glidepool.pool.queue.schedd import Schedd

_GIVE_UP = ". It waits until the sites change; to give it up: glidepool rm"
_ON_THEIR_WAY = (
    Cause.MATCHING,
    Cause.COMING,
    Cause.MAKING_ROOM,
    Cause.CAP,
    Cause.SHARE,
    Cause.PARTS,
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
    dags: list[Job] = field(default_factory=list)
    """For each task that is a DAG, its DAGMan."""
    causes: list[FailureCause] = field(default_factory=list)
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


def tally(schedd: Schedd, targets: Sequence[Target], notes: bool) -> Tally | None:
    """None while the schedd restarts."""
    parts = []
    for batch in jobs.batches(targets):
        if not (part := _tally(schedd, batch, notes)):
            return None
        parts.append(part)
    return Tally(
        sum(part.waiting for part in parts),
        sum(part.running for part in parts),
        sum(part.held for part in parts),
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        all(part.done for part in parts),
    )


def _tally(schedd: Schedd, targets: Sequence[Target], notes: bool) -> Tally | None:
    which = selection.named(targets)
    try:
        alive = progress.first_alive(schedd, which)
        if not alive and not progress.has_unmade(schedd, which):
            return Tally(0, 0, 0, (), done=True)
        waiting, running, held = schedd.count(which & ~selection.DAGMAN)
        done = (
            alive is not None
            and alive.is_of_dag
            and not running
            and _are_stuck_dags(schedd, targets)
        )
        return Tally(
            waiting,
            running,
            held,
            _notes(schedd, targets) if notes and (waiting or held) else (),
            done,
        )
    except ProgramError:
        daemons.require_running(schedd.home)
        return None


def outcome(schedd: Schedd, targets: Sequence[Target]) -> Outcome:
    # The queue first: a job that leaves it meanwhile is then in the books. Job 0 of a task may be its DAGMan.
    found = schedd.queued_of(targets)
    firsts = [f"{task}.0" for task, number in map(jobs.parse, targets) if number is None]
    found += lookup.history(schedd, [*targets, *firsts], attempts=False)
    known = {name for job in found for name in (job.id, str(job.task), job.id.partition(".")[0])}
    if unknown := [target for target in targets if str(target) not in known]:
        raise jobs.unknown(unknown[0])
    found = streams.located(
        schedd.home, sorted({job.id: job for job in found}.values(), key=jobs.order)
    )
    counted = [job for job in found if not job.is_dagman]
    failed = [job for job in counted if job.state is JobState.FAILED]
    firsts_by_reason = {job.reason: job.id for job in reversed(failed)}
    by_reason: list[FailureCause] = [
        {"reason": reason, "jobs": count, "first": firsts_by_reason[reason]}
        for reason, count in Counter(job.reason for job in failed).most_common()
    ]
    return Outcome(
        counted,
        [job for job in found if job.is_dagman and not job.dag_node],
        failure_causes.refine(schedd.home, by_reason, failed[: failure_causes.SAMPLED]),
        tuple(_outcome_notes(schedd, counted)),
    )


def _outcome_notes(schedd: Schedd, ended: list[Job]) -> Iterator[str]:
    for task, user in dict.fromkeys((job.task, job.user) for job in ended):
        yield from (
            f"Task {task}: {notice.text}."
            for notice in file_notices.notices(schedd.home, task, user)
        )
    if again := [job for job in ended if job.starts > 1]:
        others = f", and {units.count(len(again) - 1, 'other')} more than once" if again[1:] else ""
        yield f"{again[0].id} ran {again[0].starts} times{others}. See: glidepool history {again[0].task}"


def _are_stuck_dags(schedd: Schedd, targets: Sequence[Target]) -> bool:
    """Whether each DAGMan only waits for nodes that are held for good, or that no site could run.

    Jobs change state between two queries. So each one must be found stuck: that none is found alive proves nothing.
    """
    which = selection.named(targets)
    nodes = progress.nodes_awaited(schedd, which)
    if nodes is None:
        return False
    stuck = schedd.count(which & ~selection.DAGMAN & ~selection.ALIVE).held
    with suppress(FactoryDown):
        stuck += sum(
            reason["jobs"]
            for reason in client.ask(schedd.home, GetReasons(targets))
            if reason["hopeless"]
        )
    return stuck >= nodes


def _notes(schedd: Schedd, targets: Sequence[Target]) -> tuple[str, ...]:
    try:
        reasons = client.ask(schedd.home, GetReasons(targets))
    except GlidepoolError as error:
        return (str(error),)
    notes = []
    for reason in reasons:
        if reason["cause"] not in _ON_THEIR_WAY:
            notes.append(f"waiting: {reason['reason']}{_GIVE_UP if reason['hopeless'] else ''}")
    for job in schedd.queued(selection.named(targets) & selection.HELD, most=1):
        notes.append(f"held: {job.reason}")
    return tuple(notes)
