"""The ledger's core-seconds by hour, site, VO and user. Pilots and attempts are rolled up into them, each once."""

import math
import threading
from collections import defaultdict, namedtuple
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    and_,
    bindparam,
    case,
    false,
    func,
    or_,
    select,
)

from glidepool.pool.ledger import core_time, database, schema
from glidepool.pool.ledger.core_time import Span, Use
from glidepool.pool.ledger.records import State

HOUR = 3600
SETTLING = 300  # seconds after an end, in which HTCondor and the site may have more to say of it
AT_ONCE = 10_000  # rows of each kind
Totals = dict[tuple[str, str, str], dict[Use, float]]
"""Core-seconds by site, VO and user."""

_HOURS, _PILOTS, _ATTEMPTS = schema.hours.c, schema.pilots.c, schema.attempts.c
_PILOT_ENDED = case((_PILOTS.state == State.ENDED, _PILOTS.since))
_Pilot = namedtuple("_Pilot", "tag site vo state since started walltime deadline gone")
_Attempt = namedtuple("_Attempt", "task number run user start end exit_code blame cores")


class HourlySums:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()

    def roll_up(self, now: float) -> bool:
        """Returns whether there is more to do."""
        settled = now - SETTLING
        with self._lock:
            with self._engine.connect() as connection:
                pilots = _pilots(
                    connection, _PILOTS.counted == false(), settled > _PILOT_ENDED, most=AT_ONCE
                )
                ended = func.coalesce(_ATTEMPTS.end, _PILOT_ENDED) < settled
                attempts = _attempts(connection, _ATTEMPTS.counted == false(), ended, most=AT_ONCE)
            sums: dict[tuple[int, str, str, str], dict[Use, float]] = defaultdict(_nothing)
            for span in _spans(pilots, attempts, now):
                for hour in range(int(span.start // HOUR) * HOUR, math.ceil(span.end), HOUR):
                    sums[hour, span.site, span.vo, span.user][span.use] += _within(
                        span, hour, hour + HOUR
                    )
            with self._engine.begin() as connection:
                database.add_to(
                    connection, schema.hours, [(*key, *uses.values()) for key, uses in sums.items()]
                )
                _mark(connection, schema.pilots, [(pilot.tag,) for pilot in pilots])
                _mark(connection, schema.attempts, [attempt[:3] for attempt, _ in attempts])
        return AT_ONCE in (len(pilots), len(attempts))

    def totals(self, since: float, until: float, now: float) -> Totals:
        """Whole hours come from the sums, and the odd minutes at either end from pilots and attempts themselves."""
        first = min(math.ceil(since / HOUR) * HOUR, until)
        last = until if until >= now else max(first, until // HOUR * HOUR)
        totals: Totals = defaultdict(_nothing)
        keys = _HOURS.site, _HOURS.vo, _HOURS.user
        whole = select(*keys, *(func.sum(_HOURS[use]) for use in Use)).where(
            _HOURS.start >= first, _HOURS.start < last
        )
        with self._lock, self._engine.connect() as connection:
            for site, vo, user, *amounts in connection.execute(whole.group_by(*keys)):
                totals[site, vo, user] = dict(zip(Use, amounts, strict=True))
            fresh = (
                _pilots(connection, _PILOTS.counted == false()),
                _attempts(connection, _ATTEMPTS.counted == false()),
            )
            parts: list[tuple[Iterable[Span], float, float]] = [(_spans(*fresh, now), first, last)]
            parts += [
                (_during(connection, *edge, now), *edge) for edge in ((since, first), (last, until))
            ]
            for spans, start, end in parts:
                for span in spans:
                    if amount := _within(span, start, end):
                        totals[span.site, span.vo, span.user][span.use] += amount
        for uses in totals.values():
            # A pilot is seen to have joined a moment after its first job may have begun.
            overlap = min(0.0, uses[Use.IDLE])
            uses[Use.IDLE], uses[Use.STARTUP] = (
                uses[Use.IDLE] - overlap,
                max(0.0, uses[Use.STARTUP] + overlap),
            )
        return dict(totals)


def _nothing() -> dict[Use, float]:
    return dict.fromkeys(Use, 0.0)


def _within(span: Span, start: float, end: float) -> float:
    return span.cores * max(0.0, min(span.end, end) - max(span.start, start))


def _during(connection: Connection, start: float, end: float, now: float) -> Iterable[Span]:
    if start >= end:
        return ()
    lasted = or_(
        _PILOTS.state.in_(set(State) - {State.ENDED}),
        and_(_PILOTS.state == State.ENDED, _PILOTS.since > start),
    )
    pilots = _pilots(connection, _PILOTS.started < end, lasted)
    attempts = _attempts(
        connection, _ATTEMPTS.start < end, or_(_ATTEMPTS.end > start, _ATTEMPTS.end.is_(None))
    )
    return _spans(pilots, attempts, now)


def _spans(pilots: Iterable[Any], attempts: Iterable[Any], now: float) -> Iterator[Span]:
    for pilot in pilots:
        yield from core_time.of_pilot(pilot, now)
    for attempt, pilot in attempts:
        if pilot.started:
            yield from core_time.of_attempt(attempt, pilot, now)


def _pilots(
    connection: Connection, *which: ColumnElement[bool], most: int | None = None
) -> Sequence[Any]:
    columns = (_PILOTS[name] for name in (*_Pilot._fields, "asked", "granted", "joined", "ending"))
    return connection.execute(select(*columns).where(*which).limit(most)).all()


def _attempts(
    connection: Connection, *which: ColumnElement[bool], most: int | None = None
) -> Sequence[Any]:
    """Each with its pilot."""
    both = schema.attempts.outerjoin(schema.pilots, _PILOTS.tag == _ATTEMPTS.pilot)
    mine, its = (
        [_ATTEMPTS[name] for name in _Attempt._fields],
        [_PILOTS[name] for name in _Pilot._fields],
    )
    rows = connection.execute(select(*mine, *its).select_from(both).where(*which).limit(most))
    return [(_Attempt._make(row[: len(mine)]), _Pilot._make(row[len(mine) :])) for row in rows]


def _mark(connection: Connection, table: Any, keys: Sequence[Sequence[Any]]) -> None:
    same = and_(
        *(column == bindparam(f"k{number}") for number, column in enumerate(table.primary_key))
    )
    if rows := [{f"k{number}": value for number, value in enumerate(key)} for key in keys]:
        connection.execute(table.update().where(same).values(counted=True), rows)
