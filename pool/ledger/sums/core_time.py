"""Dividing the time for which pilots held cores into classes, so that each core-second is in one.

This module reads no clock and does no I/O.
"""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from glidepool.pilot.endings import Ending
from glidepool.pool.condor.attempt_records import Blame
from glidepool.pool.ledger.records import State

WITH_PILOT = 30  # seconds; an attempt that is cut short this near its pilot's end was lost to that


class Use(StrEnum):
    """The class of a core-second: what it was spent on."""

    USEFUL = "useful"
    FAILED = "failed"
    LOST = "lost"
    STARTUP = "startup"
    IDLE = "idle"
    CHECKS = "checks"


class Span(NamedTuple):
    """Some cores that had one use for a time. Negative `cores` take time out of that use."""

    site: str
    vo: str
    user: str
    """Empty for time in which no job ran."""
    use: Use
    cores: int
    start: float
    end: float


class PilotTimes(NamedTuple):
    """The columns of a pilot that say whose it was and when it ran. See `records.Pilot`."""

    tag: str
    site: str
    vo: str
    state: State
    since: float
    started: float | None
    walltime: float
    deadline: float | None
    gone: float | None


class PilotCores(NamedTuple):
    """All that is needed to class a pilot's own time."""

    times: PilotTimes
    cores: int
    joined: float | None
    ending: Ending | None


class AttemptTimes(NamedTuple):
    """The columns of an attempt that are needed to class its time."""

    task: int
    number: int
    run: int
    user: str
    start: float
    end: float | None
    exit_code: int | None
    blame: Blame | None
    cores: int | None


def of_pilot(pilot: PilotCores, now: float) -> Iterator[Span]:
    """Class a pilot's time as if it had run no jobs.

    All its time in the pool counts as idle here. `of_attempt` takes each job's part out of that.
    """
    times = pilot.times
    if not times.started:
        return

    def span(use: Use, start: float, stop: float) -> Span:
        return Span(times.site, times.vo, "", use, pilot.cores, start, stop)

    end = _end(times, now)
    turned_away = pilot.ending in (Ending.CHECK, Ending.BANNED)
    if pilot.joined:
        joined = min(pilot.joined, end)
        yield span(Use.STARTUP, times.started, joined)
        yield span(Use.IDLE, joined, end)
    else:
        yield span(Use.CHECKS if turned_away else Use.STARTUP, times.started, end)
    if turned_away and times.gone:
        # After it had finished, it may have sat on the node to keep the next pilot off it.
        yield span(Use.CHECKS, end, min(_held_until(times, now), _limit(times)))


def of_attempt(attempt: AttemptTimes, pilot: PilotTimes, now: float) -> Iterator[Span]:
    """Move an attempt's time from its pilot's idle time to its own class."""
    pilot_end = _end(pilot, now)
    pilot_is_over = pilot.gone or pilot.state is State.ENDED
    end = min(attempt.end or now, pilot_end)
    if attempt.exit_code is not None:
        use = Use.USEFUL if attempt.blame is Blame.NOBODY else Use.FAILED
    elif not attempt.end and not pilot_is_over:
        # An attempt that still runs counts as useful until it is known to be otherwise.
        use = Use.USEFUL
    else:
        # The attempt was cut short. Its time is lost if the site is to blame, or if it ended with
        # its pilot through no fault of the job's own.
        near_pilot_end = pilot_is_over and end > pilot_end - WITH_PILOT
        at_deadline = end >= (pilot.deadline or now) - 1
        is_own_fault = attempt.blame in (Blame.APPLICATION, Blame.DATA)
        ended_with_pilot = (near_pilot_end or at_deadline) and not is_own_fault
        use = Use.LOST if attempt.blame is Blame.SITE or ended_with_pilot else Use.FAILED
    cores = attempt.cores or 1
    yield Span(pilot.site, pilot.vo, attempt.user, use, cores, attempt.start, end)
    yield Span(pilot.site, pilot.vo, "", Use.IDLE, -cores, attempt.start, end)


def _end(pilot: PilotTimes, now: float) -> float:
    """When the pilot finished its work, or `now` if it has not."""
    return float(min(pilot.gone or _held_until(pilot, now), _limit(pilot)))


def _held_until(pilot: PilotTimes, now: float) -> float:
    """When we learnt that the site no longer held the pilot, or `now` if it still does."""
    return pilot.since if pilot.state is State.ENDED else now


def _limit(pilot: PilotTimes) -> float:
    """The end of the pilot's walltime. However late we learn of its end, it had no more."""
    return float((pilot.started or 0) + pilot.walltime)
