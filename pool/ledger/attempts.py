"""The ledger's record of every attempt."""

from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, Engine, bindparam, or_, select

from glidepool.pool.condor.attempt_records import AttemptRecord, Blame
from glidepool.pool.condor.history_file import Cursor
from glidepool.pool.ledger import cursors, schema

_TABLE = schema.attempts
_COLUMN = _TABLE.c
_NAMES = _COLUMN.keys()
_KEY = (
    _COLUMN.task == bindparam("t"),
    _COLUMN.number == bindparam("n"),
    _COLUMN.run == bindparam("r"),
)
_FORGET = (
    _TABLE.delete()
    .where(*_KEY)
    .returning(_COLUMN.blame, _COLUMN.end, _COLUMN.reason, _COLUMN.counted)
)
_EARLIER = *_KEY[:2], _COLUMN.run < bindparam("r")
_SAME = _TABLE.delete().where(
    *_EARLIER, _COLUMN.pilot == bindparam("p"), _COLUMN.start == bindparam("s")
)
# A shadow that is killed records no end.
_OVER = _TABLE.update().where(*_EARLIER, _COLUMN.end.is_(None))
_OVER = _OVER.values(end=bindparam("s"), blame=Blame.SITE, reason="HTCondor lost touch with it")


class Attempts:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def store(self, attempts: Sequence[AttemptRecord], cursor: Cursor) -> None:
        """What is known of one beyond HTCondor's record, that its node was at fault, is kept."""
        latest = {(attempt.task, attempt.number, attempt.run): attempt for attempt in attempts}
        rows = []
        with self._engine.begin() as connection:
            cursors.save(connection, "epoch_history", cursor)
            for (task, number, run), attempt in latest.items():
                old = connection.execute(_FORGET, {"t": task, "n": number, "r": run}).first()
                row = {name: getattr(attempt, name) for name in _NAMES} | {
                    "counted": bool(old and old.counted)
                }
                if old and old.blame in (Blame.NODE, Blame.SITE) and attempt.exit_code != 0:
                    row |= {"blame": old.blame} | (
                        {} if attempt.end else {"end": old.end, "reason": old.reason}
                    )
                rows += [row] * attempt.began
            if rows:
                connection.execute(_TABLE.insert(), rows)
            for a in (attempt for attempt in latest.values() if attempt.run > 1):
                later = {"t": a.task, "n": a.number, "r": a.run, "s": a.start}
                if a.resumed:
                    connection.execute(_SAME, later | {"p": a.pilot})
                connection.execute(_OVER, later)

    def close(self, pilot: str, end: float, blame: Blame, reason: str) -> None:
        """End those that were still running on a pilot which is gone."""
        its = _TABLE.update().where(_COLUMN.pilot == pilot)
        # HTCondor may have seen the same end first, and taken it for an ordinary one.
        cut_short = (
            _COLUMN.exit_code.is_(None),
            _COLUMN.blame == Blame.NOBODY,
            _COLUMN.end > end - 60,
        )
        with self._engine.begin() as connection:
            connection.execute(its.where(*cut_short), {"blame": blame})
            connection.execute(
                its.where(_COLUMN.end.is_(None)), {"end": end, "blame": blame, "reason": reason}
            )

    def blame(self, jobs: Iterable[str], site: str, node: str | None, blame: Blame) -> None:
        """These jobs' failures there have turned out not to be their own."""
        there = [
            _COLUMN.site == site,
            *[_COLUMN.node == node] * bool(node),
            _COLUMN.blame != Blame.NOBODY,
        ]
        with self._engine.begin() as connection:
            for job in jobs:
                task, number = map(int, job.split("."))
                connection.execute(
                    _TABLE.update().filter_by(task=task, number=number).where(*there),
                    {"blame": blame},
                )

    def latest(self, count: int) -> list[AttemptRecord]:
        """Those that ended last, oldest first."""
        return self._find([_COLUMN.end.is_not(None)], _COLUMN.end.desc(), count)[::-1]

    def on(
        self, site: str | None, nodes: Iterable[str], since: float, until: float, count: int
    ) -> list[AttemptRecord]:
        """Those that ran on these nodes at some time in that period."""
        then = [_COLUMN.start <= until, or_(_COLUMN.end.is_(None), _COLUMN.end >= since)]
        there = [_COLUMN.node.in_(nodes), *[_COLUMN.site == site] * bool(site)]
        return self._find([*there, *then], _COLUMN.start.desc(), count)[::-1]

    def _find(
        self, conditions: list[ColumnElement[bool]], order: ColumnElement[float], count: int
    ) -> list[AttemptRecord]:
        with self._engine.connect() as connection:
            rows = connection.execute(
                select(_TABLE).where(*conditions).order_by(order).limit(count)
            )
            return [AttemptRecord(*row) for row in rows]
