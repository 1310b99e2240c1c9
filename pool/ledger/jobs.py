"""The ledger's record of the jobs that have ended, and of their tasks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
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

_JOBS, _TASKS, _ATTEMPTS = schema.jobs.c, schema.tasks.c, schema.attempts.c
_COPIED = [name for name in Job.__dataclass_fields__ if name in _JOBS and name != "submitted"]
_NUMBERS = 10**9  # more than a task has


class Jobs:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def store(self, seen: Sequence[Job], cursor: Cursor | None = None) -> None:
        """A job that has not ended is being retried, and so leaves the record until it has again."""
        latest = {job.id: job for job in seen}
        rows = [_row(job) for job in latest.values()]
        with self._engine.begin() as connection:
            if cursor:
                cursors.save(connection, "history", cursor)
            if not rows:
                return
            same = _JOBS.cluster == bindparam("c"), _JOBS.number == bindparam("n")
            connection.execute(
                schema.jobs.delete().where(*same),
                [{"c": r["cluster"], "n": r["number"]} for r in rows],
            )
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
        which = and_(self._named(targets), _counts(), _JOBS.state == state if state else true())
        chosen = (
            select(schema.jobs)
            .where(which)
            .order_by(_JOBS.task, _JOBS.cluster, _JOBS.number)
            .limit(most)
            .offset(skip)
        )
        with self._engine.connect() as connection:
            found = [_job(row) for row in connection.execute(chosen)]
            if not attempts:
                return found
            runs: dict[str, list[Attempt]] = defaultdict(list)
            ours = chosen.subquery().c
            its = select(schema.attempts).where(
                _ATTEMPTS.task == ours.cluster, _ATTEMPTS.number == ours.number
            )
            for row in connection.execute(its.order_by(_ATTEMPTS.run)):
                runs[f"{row.task}.{row.number}"].append(_attempt(row))
        return [replace(job, attempts=tuple(runs[job.id])) for job in found]

    def attempts(self, job: str) -> list[Attempt]:
        """Of a job in any state."""
        cluster, number = jobs.parse(job)
        with self._engine.connect() as connection:
            its = (
                select(schema.attempts)
                .filter_by(task=cluster, number=number)
                .order_by(_ATTEMPTS.run)
            )
            return list(map(_attempt, connection.execute(its)))

    def has_result(self, job: str) -> bool:
        """Whether its latest attempt has ended by itself."""
        return any(last.exit_code is not None for last in self.attempts(job)[-1:])

    def past(self, targets: Sequence[Target], most: int | None, causes: bool) -> jobs.Past:
        """The named tasks or the `most` latest, and if wanted why their jobs failed."""
        tasks = self.tasks([jobs.parse(target)[0] for target in targets] or None, most)
        failing = jobs.failing(targets, tasks)
        return jobs.Past(tasks, self.causes(failing) if failing and causes else [])

    def tasks(self, numbers: Sequence[int] | None = None, most: int | None = None) -> list[Summary]:
        """The latest, oldest first."""
        which = true() if numbers is None else _among(_TASKS.task, numbers)
        with self._engine.connect() as connection:
            rows = connection.execute(
                select(schema.tasks).where(which).order_by(_TASKS.task.desc()).limit(most)
            )
            return [Summary(**row._asdict()) for row in rows][::-1]

    def causes(self, targets: Sequence[Target]) -> list[FailureCause]:
        """Why jobs failed, the commonest first, each with the first job that did."""
        first = func.min(_JOBS.cluster * _NUMBERS + _JOBS.number)
        failed = select(_JOBS.reason, func.count(), first).where(
            self._named(targets), _counts(), _JOBS.state == JobState.FAILED
        )
        with self._engine.connect() as connection:
            rows = connection.execute(
                failed.group_by(_JOBS.reason).order_by(func.count().desc(), first)
            )
            return [
                {"reason": why, "jobs": count, "first": "{}.{}".format(*divmod(n, _NUMBERS))}
                for why, count, n in rows
            ]

    def _named(self, targets: Sequence[Target]) -> ColumnElement[bool]:
        """A number that is no task's is a cluster of a DAG. Asking for either would leave no index in order."""
        wanted = list(map(jobs.parse, targets))
        tasks = {
            row.task for row in self.tasks([task for task, number in wanted if number is None])
        }
        whole = {task for task, number in wanted if number is None}
        single = {task * _NUMBERS + number for task, number in wanted if number is not None}
        terms = [and_(_among(_JOBS.task, whole & tasks), ~_JOBS.is_dagman)] if whole & tasks else []
        if whole - tasks:
            terms.append(and_(_among(_JOBS.cluster, whole - tasks), ~_JOBS.is_dagman))
        if single:
            clusters = _among(_JOBS.cluster, {key // _NUMBERS for key in single})
            numbers = _among(_JOBS.number, {key % _NUMBERS for key in single})
            terms.append(
                and_(
                    clusters,
                    numbers,
                    _among(cast(_JOBS.cluster, BigInteger) * _NUMBERS + _JOBS.number, single),
                )
            )
        return or_(*terms) if terms else ~_JOBS.is_dagman


def _among(column: ColumnElement[Any], numbers: Iterable[int]) -> ColumnElement[bool]:
    """The numbers are written out, since a statement may have only so many parameters."""
    return column.in_(bindparam(None, sorted(numbers), expanding=True, literal_execute=True))


def _counts() -> ColumnElement[bool]:
    """When DAGMan retries a node it submits it anew. Only the last of those tells how the node ended."""
    later = schema.jobs.alias().c
    again = select(later.cluster).where(
        later.task == _JOBS.task, later.dag_node == _JOBS.dag_node, later.cluster > _JOBS.cluster
    )
    return or_(_JOBS.dag_node == "", ~again.exists())


def _sum_up(connection: Connection, task: int) -> None:
    ours = _JOBS.task == task
    connection.execute(schema.tasks.delete().filter_by(task=task))
    first = (
        select(_JOBS.vo, _JOBS.user, _JOBS.command)
        .where(ours)
        .order_by(_JOBS.cluster, _JOBS.number)
        .limit(1)
    )
    if row := connection.execute(first).first():
        counts = connection.execute(
            select(_JOBS.state, func.count())
            .where(ours, _counts(), ~_JOBS.is_dagman)
            .group_by(_JOBS.state)
        )
        totals = dict.fromkeys(map(str, ENDED), 0) | {str(state): count for state, count in counts}
        verdict = connection.scalar(
            select(_JOBS.state).where(_JOBS.cluster == task, _JOBS.number == 0, _JOBS.is_dagman)
        )
        connection.execute(
            schema.tasks.insert(),
            {"task": task, **row._asdict(), **totals, "dag": str(verdict or "")},
        )


def _row(job: Job) -> dict[str, Any]:
    cluster, number = jobs.parse(job.id)
    times = {
        name: moment and moment.timestamp()
        for name, moment in (("submitted", job.submitted), ("ended", job.since))
    }
    return {
        "cluster": cluster,
        "number": number,
        **times,
        **{name: getattr(job, name) for name in _COPIED},
    }


def _job(row: Any) -> Job:
    times: dict[str, Any] = {
        "submitted": jobs.moment(row.submitted),
        "since": jobs.moment(row.ended),
    }
    return Job(
        id=f"{row.cluster}.{row.number}", **times, **{name: getattr(row, name) for name in _COPIED}
    )


def _attempt(row: Any) -> Attempt:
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
