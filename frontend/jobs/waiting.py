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
from glidepool.pool.queue import late_jobs, progress, selection
from glidepool.pool.queue.schedd import Schedd

_GIVE_UP = ". It waits until the sites change; to give it up: glidepool rm"
# Jobs that wait for these causes need no note: that is the usual wait.
_USUAL_WAITS = (
    Cause.MATCHING,
    Cause.COMING,
    Cause.MAKING_ROOM,
    Cause.CAP,
    Cause.SHARE,
    Cause.PARTS,
)


@dataclass(frozen=True)
class Tally:
    """How many of the jobs that somebody waits for are still in each state."""

    waiting: int
    running: int
    held: int
    notes: tuple[str, ...]
    """What keeps waiting jobs from starting, if it is more than the usual wait."""
    done: bool = False
    """Each job has ended, or is held for good."""
    gists: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    """By note, what it says without any countdown. A note is news only if this is."""


@dataclass(frozen=True)
class Outcome:
    """How the jobs that somebody has waited for have ended."""

    jobs: list[Job]
    dags: list[Job] = field(default_factory=list)
    """For each task that is a DAG, its DAGMan."""
    causes: list[FailureCause] = field(default_factory=list)
    """Why jobs failed, as in `Past`."""
    notes: tuple[str, ...] = ()
    """What became of files that are not in their places, and which jobs ran more than once."""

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
    """Count the jobs that have not ended. There is no count while the schedd restarts."""
    parts = []
    for batch in jobs.batches(targets):
        try:
            parts.append(_tally(schedd, batch, notes))
        except ProgramError:
            daemons.require_running(schedd.home)
            return None
    return Tally(
        waiting=sum(part.waiting for part in parts),
        running=sum(part.running for part in parts),
        held=sum(part.held for part in parts),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        done=all(part.done for part in parts),
        gists={note: gist for part in parts for note, gist in part.gists.items()},
    )


def _tally(schedd: Schedd, targets: Sequence[Target], with_notes: bool) -> Tally:
    which = selection.named(targets)
    alive = progress.first_alive(schedd, which)
    if not alive and not progress.makes_more(schedd, which):
        return Tally(waiting=0, running=0, held=0, notes=(), done=True)
    waiting, running, held = schedd.count(which & ~selection.DAGMAN)
    is_idle_dag = alive is not None and alive.is_of_dag and not running
    done = is_idle_dag and _are_stuck_dags(schedd, targets)
    gists = _notes(schedd, targets) if with_notes and (waiting or held) else {}
    return Tally(waiting, running, held, tuple(gists), done, gists)


def outcome(schedd: Schedd, targets: Sequence[Target]) -> Outcome:
    """The targets' jobs as they are now, and why those that failed did so."""
    found = streams.located(schedd.home, _all_jobs(schedd, targets))
    counted = [job for job in found if not job.is_dagman]
    failed = [job for job in counted if job.state is JobState.FAILED]
    first_by_reason = {job.reason: job.id for job in reversed(failed)}
    by_reason: list[FailureCause] = [
        {"reason": reason, "jobs": count, "first": first_by_reason[reason]}
        for reason, count in Counter(job.reason for job in failed).most_common()
    ]
    return Outcome(
        jobs=counted,
        dags=[job for job in found if job.is_dagman and not job.dag_node],
        causes=failure_causes.refine(schedd.home, by_reason, failed[: failure_causes.SAMPLED]),
        notes=tuple(_outcome_notes(schedd, counted)),
    )


def _all_jobs(schedd: Schedd, targets: Sequence[Target]) -> list[Job]:
    """The targets' jobs, from the queue and the history, in order. Each target must have some."""
    # They are read in the order through which a job passes, so that none slips by.
    found = late_jobs.named(schedd.tools, targets)
    found += schedd.queued_of(targets)
    # Job 0 of a task may be its DAGMan, which is listed only if it is asked for by its id.
    firsts = [f"{task}.0" for task, number in map(jobs.parse, targets) if number is None]
    found += lookup.history(schedd, [*targets, *firsts], attempts=False)
    known: set[str] = set()
    for job in found:
        cluster, _, _ = job.id.partition(".")
        known.update((job.id, str(job.task), cluster))
    for target in targets:
        if str(target) not in known:
            raise jobs.unknown(target)
    latest = {job.id: job for job in found}
    return sorted(latest.values(), key=jobs.order)


def _outcome_notes(schedd: Schedd, ended: list[Job]) -> Iterator[str]:
    for task, user in dict.fromkeys((job.task, job.user) for job in ended):
        for notice in file_notices.notices(schedd.home, task, user):
            yield f"Task {task}: {notice.text}."
    if rerun := [job for job in ended if job.starts > 1]:
        first, *others = rerun
        text = f"{first.id} ran {first.starts} times"
        if others:
            text += f", and {units.count(len(others), 'other')} more than once"
        yield f"{text}. See: glidepool history {first.task}"


def _are_stuck_dags(schedd: Schedd, targets: Sequence[Target]) -> bool:
    """Whether each DAGMan only waits for nodes that are held for good, or that no site could run.

    Jobs change state between two queries, so finding none alive proves nothing. Each awaited node
    must be found stuck.
    """
    which = selection.named(targets)
    nodes = progress.nodes_awaited(schedd, which)
    if nodes is None:
        return False
    stuck = schedd.count(which & ~selection.DAGMAN & ~selection.ALIVE).held
    with suppress(FactoryDown):
        reasons = client.ask(schedd.home, GetReasons(targets))
        stuck += sum(reason["jobs"] for reason in reasons if reason["hopeless"])
    return stuck >= nodes


def _notes(schedd: Schedd, targets: Sequence[Target]) -> dict[str, str]:
    """The unusual reasons for which jobs wait, and the reason of one that is held.

    Each note comes with its gist.
    """
    try:
        reasons = client.ask(schedd.home, GetReasons(targets))
    except GlidepoolError as error:
        return {str(error): str(error)}
    gists = {}
    for reason in reasons:
        if reason["cause"] not in _USUAL_WAITS:
            advice = _GIVE_UP if reason["hopeless"] else ""
            gists[f"waiting: {reason['reason']}{advice}"] = reason.get("gist", reason["reason"])
    for job in schedd.queued(selection.named(targets) & selection.HELD, most=1):
        gists[f"held: {job.reason}"] = job.reason
    return gists
