"""Dividing the time for which pilots held cores into classes, so that each core-second is in one. No clock, no I/O."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from glidepool.pilot.endings import Ending
from glidepool.pool.condor.attempt_records import Blame
from glidepool.pool.ledger.records import State

WITH_PILOT = 30  # seconds; an attempt that is cut short this near its pilot's end was lost to that


class Use(StrEnum):
    USEFUL = "useful"
    FAILED = "failed"
    LOST = "lost"
    STARTUP = "startup"
    IDLE = "idle"
    CHECKS = "checks"


class Span(NamedTuple):
    site: str
    vo: str
    user: str
    """Nobody, for time in which no job ran."""
    use: Use
    cores: int
    start: float
    end: float


def of_pilot(pilot: Any, now: float) -> Iterator[Span]:
    """All its time in the pool counts as idle here. Its attempts take their part out of that."""
    if not pilot.started:
        return
    cores, end = (pilot.granted or pilot.asked).cores, _end(pilot, now)
    turned_away = pilot.ending in (Ending.CHECK, Ending.BANNED)
    if pilot.joined:
        joined = min(pilot.joined, end)
        uses = [(Use.STARTUP, pilot.started, joined), (Use.IDLE, joined, end)]
    else:
        uses = [(Use.CHECKS if turned_away else Use.STARTUP, pilot.started, end)]
    if turned_away and pilot.gone:  # it may have sat on the node, to keep the next pilot off it
        uses.append(
            (
                Use.CHECKS,
                end,
                min(pilot.since if pilot.state is State.ENDED else now, _limit(pilot)),
            )
        )
    yield from (
        Span(pilot.site, pilot.vo, "", use, cores, start, stop) for use, start, stop in uses
    )


def of_attempt(attempt: Any, pilot: Any, now: float) -> Iterator[Span]:
    """One that still runs counts as useful until it is known to be otherwise."""
    over = _end(pilot, now)
    is_over = pilot.gone or pilot.state is State.ENDED
    end = min(attempt.end or now, over)
    if attempt.exit_code is not None:
        use = Use.USEFUL if attempt.blame is Blame.NOBODY else Use.FAILED
    elif not (attempt.end or is_over):
        use = Use.USEFUL
    else:
        with_pilot = (is_over and end > over - WITH_PILOT) or end >= (pilot.deadline or now) - 1
        is_lost = attempt.blame is Blame.SITE or (
            with_pilot and attempt.blame not in (Blame.APPLICATION, Blame.DATA)
        )
        use = Use.LOST if is_lost else Use.FAILED
    cores = attempt.cores or 1
    yield Span(pilot.site, pilot.vo, attempt.user, use, cores, attempt.start, end)
    yield Span(pilot.site, pilot.vo, "", Use.IDLE, -cores, attempt.start, end)


def _end(pilot: Any, now: float) -> float:
    return float(
        min(pilot.gone or (pilot.since if pilot.state is State.ENDED else now), _limit(pilot))
    )


def _limit(pilot: Any) -> float:
    """However late we learn of its end, the site gave it no more than this."""
    return float((pilot.started or 0) + pilot.walltime)
