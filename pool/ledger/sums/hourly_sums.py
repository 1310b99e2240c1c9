"""The ledger's core-seconds by hour, site, VO and user.

Each pilot and attempt is rolled up into these sums once, and is then marked as counted.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    Table,
    and_,
    bindparam,
    case,
    false,
    func,
    or_,
    select,
)

from glidepool.pool.ledger import database, schema
from glidepool.pool.ledger.records import State
from glidepool.pool.ledger.sums import core_time
from glidepool.pool.ledger.sums.core_time import AttemptTimes, PilotCores, PilotTimes, Span, Use

HOUR = 3600
SETTLING = 300  # seconds after an end, in which HTCondor and the site may have more to say of it
AT_ONCE = 10_000  # rows of each kind
Totals = dict[tuple[str, str, str], dict[Use, float]]
"""Core-seconds by site, VO and user."""

_HOURS = schema.hours.c
_PILOTS = schema.pilots.c
_ATTEMPTS = schema.attempts.c
# This is the time at which a pilot ended, and NULL until it has.
_PILOT_ENDED = case((_PILOTS.state == State.ENDED, _PILOTS.since))
_PILOT_UNCOUNTED = _PILOTS.counted == false()
_ATTEMPT_UNCOUNTED = _ATTEMPTS.counted == false()
_PILOT_TIMES = [_PILOTS[name] for name in PilotTimes._fields]
_ATTEMPT_TIMES = [_ATTEMPTS[name] for name in AttemptTimes._fields]


class _AttemptOnPilot(NamedTuple):
    """An attempt with its pilot. If the ledger has no such pilot, each of its fields is None."""

    attempt: AttemptTimes
    pilot: PilotTimes


class HourlySums:
    """The table of core-seconds by the hour, which outlasts the pilots and attempts in it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()

    def roll_up(self, now: float) -> bool:
        """Add pilots and attempts that ended a while ago. Returns whether there is more to do."""
        settled = now - SETTLING
        pilot_settled = settled > _PILOT_ENDED
        attempt_settled = func.coalesce(_ATTEMPTS.end, _PILOT_ENDED) < settled
        with self._lock:
            with self._engine.connect() as connection:
                pilots = _pilots(connection, _PILOT_UNCOUNTED, pilot_settled, most=AT_ONCE)
                attempts = _attempts(connection, _ATTEMPT_UNCOUNTED, attempt_settled, most=AT_ONCE)
            rows = _rows_by_hour(_spans(pilots, attempts, now))
            pilot_keys = [(pilot.times.tag,) for pilot in pilots]
            attempt_keys = [(attempt.task, attempt.number, attempt.run) for attempt, _ in attempts]
            with self._engine.begin() as connection:
                database.add_to(connection, schema.hours, rows)
                _mark_counted(connection, schema.pilots, pilot_keys)
                _mark_counted(connection, schema.attempts, attempt_keys)
        return AT_ONCE in (len(pilots), len(attempts))

    def totals(self, since: float, until: float, now: float) -> Totals:
        """The core-seconds of a period.

        Its whole hours come from the sums, and from what has not been rolled up yet. The odd
        minutes at either end come from the pilots and attempts themselves.
        """
        hours_start = min(math.ceil(since / HOUR) * HOUR, until)
        # A period that reaches the present can take the current hour's sums whole.
        hours_end = until if until >= now else max(hours_start, until // HOUR * HOUR)
        keys = (_HOURS.site, _HOURS.vo, _HOURS.user)
        summed = (
            select(*keys, *(func.sum(_HOURS[use]) for use in Use))
            .where(_HOURS.start >= hours_start, _HOURS.start < hours_end)
            .group_by(*keys)
        )
        totals: Totals = defaultdict(_no_use)
        with self._lock, self._engine.connect() as connection:
            for site, vo, user, *amounts in connection.execute(summed):
                totals[site, vo, user] = dict(zip(Use, amounts, strict=True))
            pilots = _pilots(connection, _PILOT_UNCOUNTED)
            attempts = _attempts(connection, _ATTEMPT_UNCOUNTED)
            _add(totals, _spans(pilots, attempts, now), hours_start, hours_end)
            for start, end in ((since, hours_start), (hours_end, until)):
                _add(totals, _during(connection, start, end, now), start, end)
        for uses in totals.values():
            # A pilot is seen to have joined a moment after its first job may have begun. That can
            # make its idle time negative, and the excess is then taken from its start-up.
            overlap = min(0.0, uses[Use.IDLE])
            uses[Use.IDLE] -= overlap
            uses[Use.STARTUP] = max(0.0, uses[Use.STARTUP] + overlap)
        return dict(totals)


def _no_use() -> dict[Use, float]:
    return dict.fromkeys(Use, 0.0)


def _within(span: Span, start: float, end: float) -> float:
    """The core-seconds of a span that fall between `start` and `end`."""
    return span.cores * max(0.0, min(span.end, end) - max(span.start, start))


def _add(totals: Totals, spans: Iterable[Span], start: float, end: float) -> None:
    for span in spans:
        if amount := _within(span, start, end):
            totals[span.site, span.vo, span.user][span.use] += amount


def _rows_by_hour(spans: Iterable[Span]) -> list[tuple[object, ...]]:
    """Cut spans at each full hour, and sum them into rows of `schema.hours`."""
    sums: dict[tuple[int, str, str, str], dict[Use, float]] = defaultdict(_no_use)
    for span in spans:
        first_hour = int(span.start // HOUR) * HOUR
        for hour in range(first_hour, math.ceil(span.end), HOUR):
            sums[hour, span.site, span.vo, span.user][span.use] += _within(span, hour, hour + HOUR)
    return [(*key, *uses.values()) for key, uses in sums.items()]


def _during(connection: Connection, start: float, end: float, now: float) -> Iterable[Span]:
    """The spans of all pilots and attempts, counted or not, that reach into this period."""
    if start >= end:
        return ()
    pilot_lasted = or_(
        _PILOTS.state.in_(set(State) - {State.ENDED}),
        and_(_PILOTS.state == State.ENDED, _PILOTS.since > start),
    )
    attempt_lasted = or_(_ATTEMPTS.end > start, _ATTEMPTS.end.is_(None))
    pilots = _pilots(connection, _PILOTS.started < end, pilot_lasted)
    attempts = _attempts(connection, _ATTEMPTS.start < end, attempt_lasted)
    return _spans(pilots, attempts, now)


def _spans(
    pilots: Iterable[PilotCores], attempts: Iterable[_AttemptOnPilot], now: float
) -> Iterator[Span]:
    for pilot in pilots:
        yield from core_time.of_pilot(pilot, now)
    for attempt, its_pilot in attempts:
        if its_pilot.started:
            yield from core_time.of_attempt(attempt, its_pilot, now)


def _pilots(
    connection: Connection, *which: ColumnElement[bool], most: int | None = None
) -> list[PilotCores]:
    query = select(_PILOTS.asked, _PILOTS.granted, _PILOTS.joined, _PILOTS.ending, *_PILOT_TIMES)
    rows = connection.execute(query.where(*which).limit(most)).all()
    return [
        PilotCores(PilotTimes._make(times), (granted or asked).cores, joined, ending)
        for asked, granted, joined, ending, *times in rows
    ]


def _attempts(
    connection: Connection, *which: ColumnElement[bool], most: int | None = None
) -> list[_AttemptOnPilot]:
    both = schema.attempts.outerjoin(schema.pilots, _PILOTS.tag == _ATTEMPTS.pilot)
    query = select(*_ATTEMPT_TIMES, *_PILOT_TIMES).select_from(both).where(*which).limit(most)
    split = len(_ATTEMPT_TIMES)
    return [
        _AttemptOnPilot(AttemptTimes._make(row[:split]), PilotTimes._make(row[split:]))
        for row in connection.execute(query)
    ]


def _mark_counted(connection: Connection, table: Table, keys: Sequence[Sequence[object]]) -> None:
    """Mark the rows with these primary keys as being in the sums."""
    if not keys:
        return
    # SQLAlchemy lets no parameter of an update have the name of a column.
    parameters = {f"its_{column.name}": column for column in table.primary_key}
    same_key = [column == bindparam(name) for name, column in parameters.items()]
    rows = [dict(zip(parameters, key, strict=True)) for key in keys]
    connection.execute(table.update().where(*same_key).values(counted=True), rows)
