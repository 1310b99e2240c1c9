"""The ledger's record of how many jobs ran and waited, by minute and by hour."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Engine, func, select

from glidepool.pool.ledger import database, schema

MINUTE = 60
HOUR = 3600
SAVED_EVERY = 10  # seconds
Counts = Mapping[tuple[str, str], int]
"""Jobs by site and VO. Those that wait have no site."""
WATCHED = ("", "")
"""A site and VO that counts as one job for as long as the queue is being read.

By that a time with no jobs can be told from a time in which nobody looked.
"""
_LOAD = schema.load.c


class JobSeconds(NamedTuple):
    """The job-seconds of one site and VO, in one step of time."""

    number: int
    """Which step it is, counted from 0."""
    site: str
    vo: str
    job_seconds: float


class JobCountHistory:
    """The table of job-seconds. What is added is gathered in memory, and saved now and then."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # The key is that of `schema.load`: the step, its start, the site and the VO.
        self._unsaved: Counter[tuple[int, int, str, str]] = Counter()
        self._saved = 0.0

    def add(self, counts: Counts, start: float, end: float) -> None:
        """Record that these jobs were there from `start` to `end`."""
        for step in (MINUTE, HOUR):
            for moment in range(int(start // step) * step, int(end) + 1, step):
                seconds = min(end, moment + step) - max(start, moment)
                self._unsaved.update(
                    {(step, moment, *key): jobs * seconds for key, jobs in counts.items()}
                )
        if end - self._saved > SAVED_EVERY:
            rows = [(*key, amount) for key, amount in self._unsaved.items()]
            with self._engine.begin() as connection:
                database.add_to(connection, schema.load, rows)
            self._unsaved = Counter()
            self._saved = end

    def sums(self, since: int, step: int) -> list[JobSeconds]:
        """The job-seconds in each `step` from `since` on."""
        stored_step = MINUTE if step % HOUR else HOUR
        number = ((_LOAD.start - since) // step).label("number")
        query = (
            select(number, _LOAD.site, _LOAD.vo, func.sum(_LOAD.job_seconds))
            .where(_LOAD.step == stored_step, _LOAD.start >= since)
            .group_by("number", _LOAD.site, _LOAD.vo)
        )
        with self._engine.connect() as connection:
            return [JobSeconds._make(row) for row in connection.execute(query)]
