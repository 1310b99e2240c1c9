"""One site's pilots, counted as they change, so that a cycle need not go through them all."""

import statistics
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from glidepool.factory import tuning
from glidepool.factory.planner import site_terms
from glidepool.factory.planner.queue_forecast import Forecaster, Outlook
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, Pilot, State
from glidepool.pool.resources import Resources

ENDED_RECALLED = 500  # pilots
_ON_A_NODE = ENROLLED | {State.STARTING}
_COMING = IN_QUEUE | {State.STARTING}


class Grant(NamedTuple):
    """What the site gave one pilot. Grants sort by when their pilots were sent."""

    created: float
    tag: str
    started: float
    size: Resources
    life: float
    """Seconds from its start to its deadline."""


class _Join(NamedTuple):
    """When a pilot joined the pool, and how long after it was sent."""

    time: float
    tag: str
    wait: float


class SiteCensus:
    """Of the pilots that we sent there. Those that were started by hand say nothing of the site."""

    def __init__(self) -> None:
        self.live: dict[str, Pilot] = {}
        """Oldest first, as are those in the site's queue."""
        self.queued: dict[str, Pilot] = {}
        self.held: dict[str, int] = defaultdict(int)
        """By VO, the cores that its live pilots count for."""
        self.left: dict[str, Pilot] = {}
        """The live pilots that have said goodbye."""
        self.coming: dict[str, int] = defaultdict(int)
        """By VO, the pilots that have yet to enrol."""
        self._running: dict[str, int] = defaultdict(int)
        self._asked_by_enrolled: dict[str, int] = defaultdict(int)
        self._granted: dict[str, int] = defaultdict(int)
        self._ended: deque[Pilot] = deque(maxlen=ENDED_RECALLED)
        self._sent_at: list[float] = []
        self._just_started: dict[str, Pilot] = {}
        self._grants: dict[tuple[Resources, float], list[Grant]] = {}
        self._forecasters: dict[str, Forecaster] = {}
        self._joins: list[_Join] = []
        """Of the pilots that joined last, in that order."""

    def update(self, pilot: Pilot) -> None:
        """Take in a pilot's row as it is now."""
        before = self.live.get(pilot.tag)
        if before:
            self._count(before, -1)
        else:
            self._sent_at.append(pilot.created)
        if pilot.state is State.ENDED:
            self.live.pop(pilot.tag, None)
            self._ended.append(pilot)
        else:
            self.live[pilot.tag] = pilot
            self._count(pilot, 1)
        if pilot.state in IN_QUEUE:
            self.queued[pilot.tag] = pilot
        else:
            self.queued.pop(pilot.tag, None)
        if site_terms.has_left(pilot):
            self.left[pilot.tag] = pilot
        else:
            self.left.pop(pilot.tag, None)
        if before and before.started and not pilot.started:  # its site has queued it again
            self._just_started.pop(pilot.tag, None)
            self.queued = {tag: other for tag, other in self.live.items() if tag in self.queued}
        if pilot.started and (not before or not before.started or pilot.tag in self._just_started):
            self._just_started[pilot.tag] = pilot
        if pilot.joined and (not before or before.joined != pilot.joined):
            join = _Join(pilot.joined, pilot.tag, pilot.joined - pilot.created)
            others = [other for other in self._joins if other.tag != pilot.tag]
            self._joins = sorted([*others, join])[-tuning.STARTS_RECALLED :]
        if not before or (before.granted, before.deadline) != (pilot.granted, pilot.deadline):
            self._note_grant(pilot)

    def sent_in_last_minute(self, now: float) -> int:
        self._sent_at = [created for created in self._sent_at if now - created < 60]
        return len(self._sent_at)

    def usual_wait(self) -> float:
        """The median time from sending to joining, of the pilots that joined last."""
        return statistics.median([join.wait for join in self._joins] or [0])

    def part_granted(self, vo: str) -> float:
        """The part of the cores that the VO's pilots asked for which they got; if it has none, of all pilots'."""
        if asked := self._asked_by_enrolled.get(vo):
            return self._granted[vo] / asked
        asked = sum(self._asked_by_enrolled.values())
        return sum(self._granted.values()) / asked if asked else 1

    def grants(self, asked: Resources, walltime: float) -> list[Grant]:
        """What the last few pilots got that asked for this."""
        return self._grants.get((asked, walltime), [])

    def outlooks(self, own_accounts: Mapping[str, object], now: float) -> dict[str, Outlook]:
        """For each VO that has its own account at the site, and under "" for the rest. Call it once in a cycle."""

        def account_of(vo: str) -> str:
            return vo if vo in own_accounts else ""

        started = sorted(self._just_started.values(), key=_ended_first)
        self._just_started = {}
        outlooks = {}
        for account in ("", *own_accounts):
            waits = [_wait(pilot) for pilot in started if account_of(pilot.vo) == account]
            if account not in self._forecasters:
                earlier = [
                    pilot for pilot in self._all_started() if account_of(pilot.vo) == account
                ]
                earlier.sort(key=lambda pilot: (pilot.started, pilot.created))
                self._forecasters[account] = Forecaster(map(_wait, earlier), now)
                waits = []
            queued = [
                pilot.created for pilot in self.queued.values() if account_of(pilot.vo) == account
            ]
            running = sum(cores for vo, cores in self._running.items() if account_of(vo) == account)
            outlooks[account] = self._forecasters[account].observe(now, queued, waits, running)
        return outlooks

    def _all_started(self) -> Iterator[Pilot]:
        return (pilot for pilot in chain(self._ended, self.live.values()) if pilot.started)

    def _count(self, pilot: Pilot, times: int) -> None:
        cores = site_terms.held_cores(pilot) * times
        self.held[pilot.vo] += cores
        if pilot.state in _COMING:
            self.coming[pilot.vo] += times
        if pilot.state in _ON_A_NODE:
            self._running[pilot.vo] += cores
        if pilot.granted:
            self._asked_by_enrolled[pilot.vo] += cores
            self._granted[pilot.vo] += max(1, pilot.granted.cores) * times

    def _note_grant(self, pilot: Pilot) -> None:
        if not (pilot.granted and pilot.deadline and pilot.started):
            return
        request = pilot.asked, pilot.walltime
        if request not in self._grants:  # before a downtime each pilot asks for another walltime
            self._grants = {
                other: grants
                for other, grants in self._grants.items()
                if any(pilot.started - grant.started < tuning.MEMORY for grant in grants)
            }
        grant = Grant(
            pilot.created, pilot.tag, pilot.started, pilot.granted, pilot.deadline - pilot.started
        )
        others = [other for other in self.grants(*request) if other.tag != pilot.tag]
        self._grants[request] = sorted([*others, grant])[-tuning.SHORTFALLS :]


def _wait(pilot: Pilot) -> float:
    return (pilot.started or 0) - pilot.created


def _ended_first(pilot: Pilot) -> tuple[bool, float, str]:
    return pilot.state is not State.ENDED, pilot.created, pilot.tag
