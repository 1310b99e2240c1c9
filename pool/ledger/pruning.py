"""Dropping old rows whose sums the ledger has: a task's counts, and core-seconds by the hour, are kept for ever."""

from collections.abc import Container

from sqlalchemy import Engine, func, select, true, tuple_

from glidepool.pool.ledger import job_counts, schema
from glidepool.pool.ledger.records import State

MINUTES_KEPT = 2 * 86400  # seconds
AT_ONCE = 20_000  # rows
_JOBS, _ATTEMPTS, _PILOTS, _LOAD = schema.jobs.c, schema.attempts.c, schema.pilots.c, schema.load.c


def prune(engine: Engine, before: float, queued: Container[int], now: float) -> bool:
    """A task's jobs go together, once the last is that old and none is `queued`. Returns whether more is to do."""
    later = schema.jobs.alias().c
    oldest = select(_JOBS.task).where(_JOBS.ended < before).group_by(_JOBS.task).subquery()
    last = select(func.max(later.ended)).where(later.task == oldest.c.task).scalar_subquery()
    with engine.connect() as connection:
        tasks = [
            task
            for task in connection.scalars(select(oldest.c.task).where(last < before))
            if task not in queued
        ][:200]
    key = _ATTEMPTS.task, _ATTEMPTS.number, _ATTEMPTS.run
    attempts = (
        select(*key).where(_ATTEMPTS.end < before, _ATTEMPTS.counted == true()).limit(AT_ONCE)
    )
    pilots = select(_PILOTS.tag).where(
        _PILOTS.state == State.ENDED, _PILOTS.since < before, _PILOTS.counted == true()
    )
    tickets = select(schema.splits.c.ticket).where(schema.splits.c.task.in_(tasks))
    with engine.begin() as connection:
        connection.execute(schema.jobs.delete().where(_JOBS.task.in_(tasks)))
        connection.execute(schema.parts.delete().where(schema.parts.c.ticket.in_(tickets)))
        connection.execute(schema.splits.delete().where(schema.splits.c.task.in_(tasks)))
        connection.execute(
            schema.load.delete().where(
                _LOAD.step == job_counts.MINUTE, _LOAD.start < now - MINUTES_KEPT
            )
        )
        gone = connection.execute(
            schema.attempts.delete().where(tuple_(*key).in_(attempts))
        ).rowcount
        gone += connection.execute(
            schema.pilots.delete().where(_PILOTS.tag.in_(pilots.limit(AT_ONCE)))
        ).rowcount
    return bool(tasks) or gone >= AT_ONCE
