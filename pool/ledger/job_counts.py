"""The ledger's record of how many jobs ran and waited, by minute and by hour."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Engine, func, select

from glidepool.pool.ledger import database, schema

MINUTE, HOUR = 60, 3600
SAVED_EVERY = 10  # seconds
Counts = Mapping[tuple[str, str], int]
"""Jobs by site and VO. Those that wait have no site."""
WATCHED = "", ""
"""Counts as one job for as long as the queue is being read, so that no jobs can be told from no news."""
_LOAD = schema.load.c


class JobCountHistory:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._unsaved: Counter[tuple[int, int, str, str]] = Counter()
        self._saved = 0.0

    def add(self, counts: Counts, start: float, end: float) -> None:
        """These jobs were there for that time."""
        for step in (MINUTE, HOUR):
            for moment in range(int(start // step) * step, int(end) + 1, step):
                seconds = min(end, moment + step) - max(start, moment)
                self._unsaved.update(
                    {(step, moment, *key): jobs * seconds for key, jobs in counts.items()}
                )
        if end - self._saved > SAVED_EVERY:
            with self._engine.begin() as connection:
                database.add_to(
                    connection,
                    schema.load,
                    [(*key, amount) for key, amount in self._unsaved.items()],
                )
            self._unsaved, self._saved = Counter(), end

    def sums(self, since: int, step: int) -> Sequence[Any]:
        """The job-seconds in each `step` from `since` on, by its number, site and VO."""
        number = ((_LOAD.start - since) // step).label("number")
        rows = select(number, _LOAD.site, _LOAD.vo, func.sum(_LOAD.job_seconds))
        rows = rows.where(_LOAD.step == (MINUTE if step % HOUR else HOUR), _LOAD.start >= since)
        with self._engine.connect() as connection:
            return connection.execute(rows.group_by("number", _LOAD.site, _LOAD.vo)).all()
