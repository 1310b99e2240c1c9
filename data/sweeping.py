"""Dropping the catalogue's rows that no name, task or queued job needs any more."""

from collections.abc import Callable

from sqlalchemy import Engine, select

from glidepool.pool.ledger import schema

SWEEP_EVERY = 3600  # seconds
LONGEST_ADDING = 7 * 86400  # seconds for which a dataset may have no name yet
_SETS = schema.datasets.c
_SPLITS = schema.splits.c


class Sweeper:
    """Drops the splits that never got a task, and the nameless datasets that no split uses.

    A split that belongs to a task goes with that task's jobs, when the ledger is pruned.
    """

    def __init__(self, engine: Engine, is_queued: Callable[[str], bool]) -> None:
        """`is_queued` tells whether any job in the queue has this ticket."""
        self._engine = engine
        self._is_queued = is_queued
        self._unused: set[str] = set()
        """The tickets that the last sweep found unused."""
        self._swept_at = 0.0

    def sweep_if_due(self, now: float) -> None:
        if now - self._swept_at > SWEEP_EVERY:
            self._swept_at = now
            self.sweep(now)

    def sweep(self, now: float) -> None:
        """Drop what is unused.

        A split goes only when two sweeps in a row find it unused, because the first may come in
        the midst of a submission.
        """
        with self._engine.connect() as connection:
            taskless = connection.scalars(
                select(_SPLITS.ticket).where(_SPLITS.task.is_(None))
            ).all()
        unused = {ticket for ticket in taskless if not self._is_queued(ticket)}
        nameless = select(_SETS.id).where(
            _SETS.name.is_(None),
            _SETS.created < now - LONGEST_ADDING,
            _SETS.id.not_in(select(_SPLITS.dataset)),
        )
        with self._engine.begin() as connection:
            for ticket in unused & self._unused:
                connection.execute(schema.parts.delete().filter_by(ticket=ticket))
                connection.execute(schema.splits.delete().filter_by(ticket=ticket))
            connection.execute(schema.files.delete().where(schema.files.c.dataset.in_(nameless)))
            connection.execute(schema.datasets.delete().where(_SETS.id.in_(nameless)))
        self._unused = unused
