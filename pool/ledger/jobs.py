"""The ledger's record of the jobs that have ended, and of their tasks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Engine,
    and_,
    bindparam,
    cast,
    func,
    or_,
    select,
    true,
)

from glidepool.pool import jobs
from glidepool.pool.condor.history_file import Cursor
from glidepool.pool.jobs import ENDED, Attempt, FailureCause, Job, JobState, Summary, Target
from glidepool.pool.ledger import cursors, schema
from glidepool.pool.ledger.database import among

_JOBS = schema.jobs.c
_TASKS = schema.tasks.c
_ATTEMPTS = schema.attempts.c
# These fields of a `Job` are stored as they are, in columns of the same names.
_COPIED = [name for name in Job.__dataclass_fields__ if name in _JOBS and name != "submitted"]
# No task has this many jobs, so `cluster * _NUMBERS + number` is a job's id as one integer.
_NUMBERS = 10**9


class Jobs:
    """The table of jobs that have ended, and the table with each task's counts of them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def store(self, seen: Sequence[Job], cursor: Cursor | None = None) -> None:
        """Store these jobs, and how far HTCondor's history has been read if they come from there.

        A job that has not ended is being retried, and so leaves the table until it ends again.
        """
        latest = {job.id: job for job in seen}
        rows = [_row(job) for job in latest.values()]
        with self._engine.begin() as connection:
            if cursor:
                cursors.save(connection, "history", cursor)
            if not rows:
                return
            delete = schema.jobs.delete().where(
                _JOBS.cluster == bindparam("its_cluster"), _JOBS.number == bindparam("its_number")
            )
            keys = [{"its_cluster": row["cluster"], "its_number": row["number"]} for row in rows]
            connection.execute(delete, keys)
            if ended := [row for row in rows if row["state"] in ENDED]:
                connection.execute(schema.jobs.insert(), ended)
            for task in {job.task for job in latest.values()}:
                _sum_up(connection, task)

    def find(
        self,
        targets: Sequence[Target],
        attempts: bool,
        state: JobState | None = None,
        most: int | None = None,
        skip: int = 0,
    ) -> list[Job]:
        """The jobs that `targets` name, or all, in order and if wanted with their `attempts`."""
        chosen = select(schema.jobs).where(self._named(targets), _is_last_try())
        if state:
            chosen = chosen.where(_JOBS.state == state)
        chosen = chosen.order_by(_JOBS.task, _JOBS.cluster, _JOBS.number).limit(most).offset(skip)
        with self._engine.connect() as connection:
            found = [_job(row) for row in connection.execute(chosen)]
            if not attempts:
                return found
            ours = chosen.subquery().c
            their_attempts = (
                select(schema.attempts)
                .where(_ATTEMPTS.task == ours.cluster, _ATTEMPTS.number == ours.number)
                .order_by(_ATTEMPTS.run)
            )
            by_job: dict[str, list[Attempt]] = defaultdict(list)
            for row in connection.execute(their_attempts):
                by_job[f"{row.task}.{row.number}"].append(_attempt(row))
        return [replace(job, attempts=tuple(by_job[job.id])) for job in found]

    def attempts(self, job: str) -> list[Attempt]:
        """The attempts of a job, which need not have ended."""
        cluster, number = jobs.parse(job)
        query = select(schema.attempts).filter_by(task=cluster, number=number)
        with self._engine.connect() as connection:
            return list(map(_attempt, connection.execute(query.order_by(_ATTEMPTS.run))))

    def has_result(self, job: str) -> bool:
        """Whether a job's latest attempt has ended by itself."""
        attempts = self.attempts(job)
        return bool(attempts) and attempts[-1].exit_code is not None

    def past(self, targets: Sequence[Target], most: int | None, causes: bool) -> jobs.Past:
        """The named tasks or the `most` latest, and if wanted why their jobs failed."""
        numbers = [task for task, _ in map(jobs.parse, targets)]
        tasks = self.tasks(numbers or None, most)
        failing = jobs.failing(targets, tasks)
        return jobs.Past(tasks, self.causes(failing) if failing and causes else [])

    def tasks(self, numbers: Sequence[int] | None = None, most: int | None = None) -> list[Summary]:
        """The `most` latest of these tasks, or of all, oldest first."""
        which = true() if numbers is None else among(_TASKS.task, numbers)
        query = select(schema.tasks).where(which).order_by(_TASKS.task.desc()).limit(most)
        with self._engine.connect() as connection:
            newest_first = [Summary(**row._asdict()) for row in connection.execute(query)]
        return newest_first[::-1]

    def causes(self, targets: Sequence[Target]) -> list[FailureCause]:
        """Why jobs failed, the commonest first, each with the first job that did."""
        first = func.min(_JOBS.cluster * _NUMBERS + _JOBS.number)
        query = (
            select(_JOBS.reason, func.count(), first)
            .where(self._named(targets), _is_last_try(), _JOBS.state == JobState.FAILED)
            .group_by(_JOBS.reason)
            .order_by(func.count().desc(), first)
        )
        causes = []
        with self._engine.connect() as connection:
            for reason, count, first_id in connection.execute(query):
                cluster, number = divmod(first_id, _NUMBERS)
                causes.append(FailureCause(reason=reason, jobs=count, first=f"{cluster}.{number}"))
        return causes

    def _named(self, targets: Sequence[Target]) -> ColumnElement[bool]:
        """The condition for the jobs that `targets` name, or for all if there are none.

        DAGMan's own job is included only if it is named by its whole id.
        """
        parsed = list(map(jobs.parse, targets))
        whole = {task for task, number in parsed if number is None}
        single = {task * _NUMBERS + number for task, number in parsed if number is not None}
        # A number that is no task's is a cluster of a DAG. We look up which it is, since a query
        # that asked for either could use no index for its order.
        tasks = {summary.task for summary in self.tasks(list(whole))}
        clusters = whole - tasks
        terms = []
        if tasks:
            terms.append(and_(among(_JOBS.task, tasks), ~_JOBS.is_dagman))
        if clusters:
            terms.append(and_(among(_JOBS.cluster, clusters), ~_JOBS.is_dagman))
        if single:
            terms.append(_has_id(single))
        return or_(*terms) if terms else ~_JOBS.is_dagman


def _has_id(ids: set[int]) -> ColumnElement[bool]:
    """The condition for the jobs with these ids, each given as one integer."""
    # Only the last term is exact. The first two let the database use its index.
    return and_(
        among(_JOBS.cluster, {job // _NUMBERS for job in ids}),
        among(_JOBS.number, {job % _NUMBERS for job in ids}),
        among(cast(_JOBS.cluster, BigInteger) * _NUMBERS + _JOBS.number, ids),
    )


def _is_last_try() -> ColumnElement[bool]:
    """The condition that leaves out the jobs of DAG nodes that have been retried since.

    When DAGMan retries a node it submits it anew. Only the last of those tells how the node ended.
    """
    later = schema.jobs.alias().c
    again = select(later.cluster).where(
        later.task == _JOBS.task, later.dag_node == _JOBS.dag_node, later.cluster > _JOBS.cluster
    )
    return or_(_JOBS.dag_node == "", ~again.exists())


def _sum_up(connection: Connection, task: int) -> None:
    """Make a task's row anew from its jobs. A task with no jobs that have ended gets none."""
    of_task = _JOBS.task == task
    connection.execute(schema.tasks.delete().filter_by(task=task))
    first_job = connection.execute(
        select(_JOBS.vo, _JOBS.user, _JOBS.command)
        .where(of_task)
        .order_by(_JOBS.cluster, _JOBS.number)
        .limit(1)
    ).first()
    if not first_job:
        return
    counts = connection.execute(
        select(_JOBS.state, func.count())
        .where(of_task, _is_last_try(), ~_JOBS.is_dagman)
        .group_by(_JOBS.state)
    )
    totals = dict.fromkeys(map(str, ENDED), 0) | {str(state): count for state, count in counts}
    dagman_state = connection.scalar(
        select(_JOBS.state).where(_JOBS.cluster == task, _JOBS.number == 0, _JOBS.is_dagman)
    )
    row = {"task": task, **first_job._asdict(), **totals, "dag": str(dagman_state or "")}
    connection.execute(schema.tasks.insert(), row)


def _row(job: Job) -> dict[str, object]:
    cluster, number = jobs.parse(job.id)
    return {
        "cluster": cluster,
        "number": number,
        "submitted": job.submitted.timestamp() if job.submitted else None,
        "ended": job.since.timestamp() if job.since else None,
        **{name: getattr(job, name) for name in _COPIED},
    }


def _job(row: Any) -> Job:
    return Job(
        id=f"{row.cluster}.{row.number}",
        submitted=jobs.moment(row.submitted),
        since=jobs.moment(row.ended),
        **{name: getattr(row, name) for name in _COPIED},
    )


def _attempt(row: Any) -> Attempt:
    # The job arrives on the node at `start`, and its program begins once its inputs are there.
    began = max(row.executing or 0, row.start)
    return Attempt(
        site=row.site,
        node=row.node,
        hardware=row.hardware or "",
        arrived=jobs.moment(row.start),
        start=jobs.moment(began),
        end=jobs.moment(row.end and max(row.end, began)),
        exit_code=row.exit_code,
        reason=row.reason if row.end else "its pilot was lost",
        wall_seconds=row.end and round(max(0, row.end - began), 1),
        cpu_seconds=row.cpu,
        peak_memory=row.memory,
    )
