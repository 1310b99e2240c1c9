"""The ledger's record of every attempt."""

from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, Connection, Engine, bindparam, or_, select

from glidepool.pool.condor.attempt_records import AttemptRecord, Blame
from glidepool.pool.condor.history_file import Cursor
from glidepool.pool.ledger import cursors, schema

_TABLE = schema.attempts
_COLUMN = _TABLE.c
_NAMES = _COLUMN.keys()
# HTCondor may record the end of an attempt this many seconds before we see its pilot go.
_SEEN_EARLIER = 60
_NODES_AT_ONCE = 900  # A statement may have only 999 variables before SQLite 3.32.

# These statements run for every attempt, and so are built once. SQLAlchemy lets no parameter of an
# update have the name of a column.
_OF_JOB = (_COLUMN.task == bindparam("its_task"), _COLUMN.number == bindparam("its_number"))
_EARLIER = (*_OF_JOB, _COLUMN.run < bindparam("its_run"))
_ITSELF = (*_OF_JOB, _COLUMN.run == bindparam("its_run"))
_SELECT = (
    select(_COLUMN.blame, _COLUMN.end, _COLUMN.reason, _COLUMN.counted)
    .where(*_ITSELF)
    .with_for_update()
)
_DELETE = _TABLE.delete().where(*_ITSELF)
# An attempt that a new shadow has resumed is still one attempt, so its earlier row goes.
_DELETE_RESUMED = _TABLE.delete().where(
    *_EARLIER, _COLUMN.pilot == bindparam("its_pilot"), _COLUMN.start == bindparam("its_start")
)
# A shadow that is killed records no end, so its attempt is ended when the job's next one starts.
_END_EARLIER = (
    _TABLE.update()
    .where(*_EARLIER, _COLUMN.end.is_(None))
    .values(end=bindparam("its_start"), blame=Blame.SITE, reason="HTCondor lost touch with it")
)


class Attempts:
    """The table of attempts, with a row for each time that a job has started on a node."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def store(self, attempts: Sequence[AttemptRecord], cursor: Cursor) -> None:
        """Store HTCondor's records of attempts, and how far its file has been read."""
        latest = {(attempt.task, attempt.number, attempt.run): attempt for attempt in attempts}
        rows = []
        with self._engine.begin() as connection:
            # The write comes first: SQLite may refuse a transaction that turns from reading to writing.
            cursors.save(connection, "epoch_history", cursor)
            for attempt in latest.values():
                row = _take_over_row(connection, attempt)
                if attempt.began:
                    rows.append(row)
            if rows:
                connection.execute(_TABLE.insert(), rows)
            for attempt in latest.values():
                if attempt.run > 1:
                    _settle_earlier(connection, attempt)

    def close(self, pilot: str, end: float, blame: Blame, reason: str) -> None:
        """End the attempts that were still running on a pilot which is gone."""
        on_pilot = _TABLE.update().where(_COLUMN.pilot == pilot)
        # HTCondor may have seen the same end first, and taken it for an ordinary one.
        cut_short = on_pilot.where(
            _COLUMN.exit_code.is_(None),
            _COLUMN.blame == Blame.NOBODY,
            _COLUMN.end > end - _SEEN_EARLIER,
        )
        running = on_pilot.where(_COLUMN.end.is_(None))
        with self._engine.begin() as connection:
            connection.execute(cut_short, {"blame": blame})
            connection.execute(running, {"end": end, "blame": blame, "reason": reason})

    def blame(self, jobs: Iterable[str], site: str, node: str | None, blame: Blame) -> None:
        """Blame another for these jobs' failures at a site or node, which were not their own."""
        failed_there = _TABLE.update().where(_COLUMN.site == site, _COLUMN.blame != Blame.NOBODY)
        if node:
            failed_there = failed_there.where(_COLUMN.node == node)
        with self._engine.begin() as connection:
            for job in jobs:
                task, number = map(int, job.split("."))
                of_job = failed_there.filter_by(task=task, number=number)
                connection.execute(of_job, {"blame": blame})

    def latest(self, count: int) -> list[AttemptRecord]:
        """The attempts that ended last, oldest first."""
        return self._last([_COLUMN.end.is_not(None)], _COLUMN.end, count)

    def on(
        self, site: str | None, nodes: Iterable[str], since: float, until: float, count: int
    ) -> list[AttemptRecord]:
        """The last attempts that ran on these nodes at some time in that period, oldest first."""
        conditions = [_COLUMN.start <= until, or_(_COLUMN.end.is_(None), _COLUMN.end >= since)]
        if site:
            conditions.append(_COLUMN.site == site)
        names = sorted(set(nodes))
        found = []
        for first in range(0, len(names), _NODES_AT_ONCE):
            on_these = _COLUMN.node.in_(names[first : first + _NODES_AT_ONCE])
            found += self._last([on_these, *conditions], _COLUMN.start, count)
        return sorted(found, key=lambda attempt: attempt.start)[-count:]

    def _last(
        self, conditions: list[ColumnElement[bool]], time: ColumnElement[float], count: int
    ) -> list[AttemptRecord]:
        """The last `count` attempts by `time` that meet the conditions, oldest first."""
        query = select(_TABLE).where(*conditions).order_by(time.desc()).limit(count)
        with self._engine.connect() as connection:
            newest_first = [AttemptRecord(*row) for row in connection.execute(query)]
        return newest_first[::-1]


def _take_over_row(connection: Connection, attempt: AttemptRecord) -> dict[str, object]:
    """Delete the attempt's row if it has one, and return the row that is to take its place.

    What we know beyond HTCondor's record is carried over: whether the attempt is in the hourly
    sums, and that its node or site was at fault.
    """
    old = connection.execute(_SELECT, _key(attempt)).first()
    if old:
        connection.execute(_DELETE, _key(attempt))
    row = {name: getattr(attempt, name) for name in _NAMES}
    row["counted"] = bool(old and old.counted)
    if old and old.blame in (Blame.NODE, Blame.SITE) and attempt.exit_code != 0:
        row["blame"] = old.blame
        if not attempt.end:
            row["end"] = old.end
            row["reason"] = old.reason
    return row


def _settle_earlier(connection: Connection, attempt: AttemptRecord) -> None:
    """Correct the rows of a job's earlier attempts, now that this one has started."""
    parameters = _key(attempt) | {"its_start": attempt.start}
    if attempt.resumed:
        connection.execute(_DELETE_RESUMED, parameters | {"its_pilot": attempt.pilot})
    connection.execute(_END_EARLIER, parameters)


def _key(attempt: AttemptRecord) -> dict[str, object]:
    return {"its_task": attempt.task, "its_number": attempt.number, "its_run": attempt.run}
