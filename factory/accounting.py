"""Keeping the sums that `report` and the charts read, and answering from them."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Container

import msgspec

from glidepool.factory import tuning
from glidepool.factory.protocol.calls import CoreHours, CoreHoursRow, GetCoreHours, GetLoad
from glidepool.factory.protocol.status import JobLoad, JobSeries
from glidepool.factory.state import FactoryState
from glidepool.pool import clock
from glidepool.pool.demand import Demand
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import job_counts, pruning
from glidepool.pool.ledger.core_time import Use
from glidepool.pool.ledger.history_import import HistoryImport
from glidepool.pool.ledger.hourly_sums import HOUR, HourlySums
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.settings import nearest

KEYS = ("site", "vo", "user")
LONGEST_GAP = tuning.STUCK
POINTS = 60  # of a chart, at most


class Accounting:
    """The cycle keeps the sums, and commands' threads read them."""

    def __init__(
        self, state: FactoryState, ledger: Ledger, history: HistoryImport, sees_endings: bool
    ) -> None:
        self._state = state
        self._ledger = ledger
        self._history = history
        self._sees_endings = sees_endings
        self._hours = HourlySums(ledger.engine)
        self._load = job_counts.JobCountHistory(ledger.engine)
        self._kept_up_at = 0.0
        self.jobs: Counter[tuple[str, str]] | None = None
        """Now, by site and VO; None while the queue cannot be read. Those that wait have no site."""
        self._seen = 0.0
        self._queued: Container[int] = ()

    def observe(self, demand: Demand | None, now: float) -> None:
        """What was there at the last look is taken to have been there until this one, unless that was long ago."""
        before, since = self.jobs, max(self._seen, now - LONGEST_GAP)
        if not demand:
            self.jobs = None
            return
        jobs: Counter[tuple[str, str]] = Counter()
        for shape, count in demand.waiting.items():
            jobs["", shape.vo] += count
        for tag, running in demand.running.on.items():
            if pilot := self._ledger.get(tag):
                jobs[pilot.site, pilot.vo] += running.total()
        self.jobs, self._seen, self._queued = jobs, now, demand.tasks.keys()
        if before is not None:
            self._load.add({**before, job_counts.WATCHED: 1}, since, now)

    def keep_up(self, schedd_runs: bool) -> None:
        """Now and then, enter ended jobs in the ledger and add its rows to the sums."""
        if clock.now() - self._kept_up_at > tuning.BOOKING:
            self._kept_up_at = clock.now()
            self._history.catch_up(schedd_runs)
            self.roll_up(clock.now())

    def roll_up(self, now: float) -> None:
        """After an upgrade or a long stop there is more than one cycle has time for."""
        settings, more = self._state.settings.pool, True
        before = now - max(
            settings.keep_details, settings.keep_failed
        )  # a retry needs its task's other jobs
        knows_queue = now - self._seen < tuning.REST
        while more and clock.now() < now + tuning.ROLLING_UP:
            with self._history.lock:
                more = self._hours.roll_up(now)
                more = more or (
                    knows_queue and pruning.prune(self._ledger.engine, before, self._queued, now)
                )

    def core_hours(self, call: GetCoreHours) -> CoreHours:
        since, until, by = call.since, call.until, call.by
        if not self._sees_endings:
            raise GlidepoolError(
                "this factory feeds an existing pool, and so cannot see how its jobs end"
            )
        for key in by:
            if key not in KEYS:
                raise GlidepoolError(f"a report cannot be by {key!r}; {nearest(key, KEYS)}")
        now, keys = clock.now(), list(dict.fromkeys(by))
        if not since < min(until, now):
            begin = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(since))
            fault = (
                "ends before it begins: its end is not a part of it"
                if until <= since
                else "has not begun"
            )
            raise GlidepoolError(f"the period since {begin} {fault}")
        self._history.read_attempts()
        # Where only the sums are left, the period grows to whole hours.
        summed = now - self._state.settings.pool.keep_details + HOUR
        since = since // HOUR * HOUR if since < summed else since
        until = math.ceil(until / HOUR) * HOUR if until < summed else min(until, now)
        groups: dict[tuple[str, ...], Counter[Use]] = defaultdict(Counter)
        for key_of_row, uses in self._hours.totals(since, until, now).items():
            groups[tuple(key_of_row[KEYS.index(key)] for key in keys)].update(uses)
        rows = [
            _row(dict(zip(keys, key, strict=True)), uses) for key, uses in sorted(groups.items())
        ]
        return CoreHours(since, until, [row for row in rows if row["allocated"]])

    def load(self, call: GetLoad) -> JobLoad:
        """Mean numbers of jobs, for each step that is over, and lastly the numbers now. None where nobody looked."""
        seconds = call.seconds
        unit = job_counts.MINUTE if seconds <= 86400 else HOUR
        step = math.ceil(seconds / POINTS / unit) * unit
        count, now = math.ceil(seconds / step), clock.now()
        since = int(now // step - count) * step
        sums: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * (count + 2))
        for number, site, vo, job_seconds in self._load.sums(since, step):
            if number <= count:
                sums[site, vo][number] = job_seconds
        jobs = self.jobs
        for key, running in ({**jobs, job_counts.WATCHED: 1} if jobs is not None else {}).items():
            sums[key][-1] = running
        watched = sums.pop(job_counts.WATCHED, [0.0] * (count + 2))
        # A step from before the ledger kept that has only its jobs to show that it was watched.
        watched = [
            length or (step if any(row[n] for row in sums.values()) else 0)
            for n, length in enumerate(watched)
        ]
        rows: list[JobSeries] = [
            {
                "site": site,
                "vo": vo,
                "jobs": [round(n / w, 2) if w else None for n, w in zip(row, watched, strict=True)],
            }
            for (site, vo), row in sorted(sums.items())
        ]
        return {
            "times": [*range(since, since + count * step + 1, step), now],
            "series": rows,
            "known": list(map(bool, watched)),
        }


def _row(keys: dict[str, str], uses: Counter[Use]) -> CoreHoursRow:
    hours = {use.value: round(uses[use] / HOUR, 6) for use in Use}
    return msgspec.convert(
        {**keys, "allocated": round(sum(hours.values()), 6), **hours}, CoreHoursRow
    )
