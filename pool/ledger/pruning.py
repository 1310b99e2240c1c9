"""Dropping the old rows whose sums the ledger has.

Those sums, which are each task's counts and the core-seconds by the hour, are kept for ever.
"""

from collections.abc import Container

from sqlalchemy import Engine, func, select, true, tuple_

from glidepool.pool.ledger import schema
from glidepool.pool.ledger.records import State
from glidepool.pool.ledger.sums import job_counts

MINUTES_KEPT = 2 * 86400  # seconds
AT_ONCE = 20_000  # rows
TASKS_AT_ONCE = 200
_JOBS = schema.jobs.c
_ATTEMPTS = schema.attempts.c
_PILOTS = schema.pilots.c
_LOAD = schema.load.c


def prune(engine: Engine, before: float, queued: Container[int], now: float) -> bool:
    """Drop some of what ended before that time. Returns whether there is more to do."""
    tasks = _old_tasks(engine, before, queued)
    tickets = select(schema.splits.c.ticket).where(schema.splits.c.task.in_(tasks))
    is_old_minute = (_LOAD.step == job_counts.MINUTE, _LOAD.start < now - MINUTES_KEPT)
    attempt_key = (_ATTEMPTS.task, _ATTEMPTS.number, _ATTEMPTS.run)
    old_attempts = (
        select(*attempt_key)
        .where(_ATTEMPTS.end < before, _ATTEMPTS.counted == true())
        .limit(AT_ONCE)
    )
    old_pilots = (
        select(_PILOTS.tag)
        .where(_PILOTS.state == State.ENDED, _PILOTS.since < before, _PILOTS.counted == true())
        .limit(AT_ONCE)
    )
    delete_attempts = schema.attempts.delete().where(tuple_(*attempt_key).in_(old_attempts))
    delete_pilots = schema.pilots.delete().where(_PILOTS.tag.in_(old_pilots))
    with engine.begin() as connection:
        connection.execute(schema.jobs.delete().where(_JOBS.task.in_(tasks)))
        connection.execute(schema.parts.delete().where(schema.parts.c.ticket.in_(tickets)))
        connection.execute(schema.splits.delete().where(schema.splits.c.task.in_(tasks)))
        connection.execute(schema.load.delete().where(*is_old_minute))
        deleted = connection.execute(delete_attempts).rowcount
        deleted += connection.execute(delete_pilots).rowcount
    return bool(tasks) or deleted >= AT_ONCE


def _old_tasks(engine: Engine, before: float, queued: Container[int]) -> list[int]:
    """Some tasks that are not `queued`, and whose last job ended before that time.

    A task's jobs are dropped together, or not at all.
    """
    with_old_job = select(_JOBS.task).where(_JOBS.ended < before).group_by(_JOBS.task).subquery()
    task = with_old_job.c.task
    all_jobs = schema.jobs.alias().c
    last_end = select(func.max(all_jobs.ended)).where(all_jobs.task == task).scalar_subquery()
    with engine.connect() as connection:
        ended = connection.scalars(select(task).where(last_end < before))
        tasks = [number for number in ended if number not in queued]
    return tasks[:TASKS_AT_ONCE]
