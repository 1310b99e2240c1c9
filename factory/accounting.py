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
from glidepool.pool.ledger import pruning
from glidepool.pool.ledger.history_import import HistoryImport
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.sums import job_counts
from glidepool.pool.ledger.sums.core_time import Use
from glidepool.pool.ledger.sums.hourly_sums import HOUR, HourlySums
from glidepool.pool.settings import nearest

KEYS = ("site", "vo", "user")
LONGEST_GAP = tuning.STUCK
POINTS = 60  # of a chart, at most


class Accounting:
    """The history of core-hours and job counts. The cycle adds to it, and commands read it."""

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
        """The jobs now, by site and VO, or None while the queue cannot be read.

        Those that wait have no site.
        """
        self._observed_at = 0.0
        self._queued: Container[int] = ()

    def observe(self, demand: Demand | None, now: float) -> None:
        """Note the jobs that wait and run now.

        Those of the last observation are taken to have been there until this one, but for no
        longer than LONGEST_GAP.
        """
        before = self.jobs
        since = max(self._observed_at, now - LONGEST_GAP)
        if not demand:
            self.jobs = None
            return
        jobs: Counter[tuple[str, str]] = Counter()
        for shape, count in demand.waiting.items():
            jobs["", shape.vo] += count
        for tag, running in demand.running.on.items():
            if pilot := self._ledger.get(tag):
                jobs[pilot.site, pilot.vo] += running.total()
        self.jobs = jobs
        self._observed_at = now
        self._queued = demand.tasks.keys()
        if before is not None:
            self._load.add({**before, job_counts.WATCHED: 1}, since, now)

    def keep_up(self, schedd_runs: bool) -> None:
        """Now and then, enter ended jobs in the ledger and add its rows to the sums."""
        if clock.now() - self._kept_up_at > tuning.BOOKING:
            self._kept_up_at = clock.now()
            self._history.catch_up(schedd_runs)
            self.roll_up(clock.now())

    def roll_up(self, now: float) -> None:
        """Add the ledger's rows to the hourly sums, and then prune the old ones.

        It stops after a while, because an upgrade or a long stop leaves more work than one cycle
        has time for.
        """
        settings = self._state.settings.pool
        # A failed job may be retried, and that needs its task's other jobs too.
        prune_before = now - max(settings.keep_details, settings.keep_failed)
        knows_queue = now - self._observed_at < tuning.REST
        has_more = True
        while has_more and clock.now() < now + tuning.ROLLING_UP:
            with self._history.lock:
                has_more = self._hours.roll_up(now)
                if not has_more and knows_queue:
                    has_more = pruning.prune(self._ledger.engine, prune_before, self._queued, now)

    def core_hours(self, call: GetCoreHours) -> CoreHours:
        if not self._sees_endings:
            raise GlidepoolError(
                "this factory feeds an existing pool, and so cannot see how its jobs end"
            )
        for key in call.by:
            if key not in KEYS:
                raise GlidepoolError(f"a report cannot be by {key!r}; {nearest(key, KEYS)}")
        now = clock.now()
        _check_period(call.since, call.until, now)
        self._history.read_attempts()
        # Where only the sums are left, the period grows to whole hours.
        details_begin = now - self._state.settings.pool.keep_details + HOUR
        since = call.since
        if since < details_begin:
            since = since // HOUR * HOUR
        if call.until < details_begin:
            until: float = math.ceil(call.until / HOUR) * HOUR
        else:
            until = min(call.until, now)
        keys = list(dict.fromkeys(call.by))
        groups: dict[tuple[str, ...], Counter[Use]] = defaultdict(Counter)
        for site_vo_user, uses in self._hours.totals(since, until, now).items():
            named = dict(zip(KEYS, site_vo_user, strict=True))
            groups[tuple(named[key] for key in keys)].update(uses)
        rows = [
            _row(dict(zip(keys, group, strict=True)), uses)
            for group, uses in sorted(groups.items())
        ]
        return CoreHours(since, until, [row for row in rows if row["allocated"]])

    def load(self, call: GetLoad) -> JobLoad:
        """The mean numbers of jobs in each step of time, and lastly the numbers now.

        A mean is None for a step in which the queue was not read.
        """
        unit = job_counts.MINUTE if call.seconds <= 86400 else HOUR
        step = math.ceil(call.seconds / POINTS / unit) * unit
        count = math.ceil(call.seconds / step)
        now = clock.now()
        since = int(now // step - count) * step
        # A row has the job-seconds of the steps that are over and of the one under way, and then
        # the present, which counts as a step of one second.
        points = count + 2
        sums: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * points)
        for number, site, vo, job_seconds in self._load.sums(since, step):
            if number <= count:
                sums[site, vo][number] = job_seconds
        jobs = self.jobs
        if jobs is not None:
            for key, present in {**jobs, job_counts.WATCHED: 1}.items():
                sums[key][-1] = present
        watched = sums.pop(job_counts.WATCHED, [0.0] * points)
        # Older ledgers do not record the time watched. There, a step with jobs was watched whole.
        for number, seconds in enumerate(watched):
            if not seconds and any(row[number] for row in sums.values()):
                watched[number] = step
        series = [
            JobSeries(site=site, vo=vo, jobs=_means(row, watched))
            for (site, vo), row in sorted(sums.items())
        ]
        return {
            "times": [*range(since, since + count * step + 1, step), now],
            "series": series,
            "known": [bool(seconds) for seconds in watched],
        }


def _check_period(since: float, until: float, now: float) -> None:
    if since < min(until, now):
        return
    begin = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(since))
    if until <= since:
        raise GlidepoolError(
            f"the period since {begin} ends before it begins: its end is not a part of it"
        )
    raise GlidepoolError(f"the period since {begin} has not begun")


def _means(job_seconds: list[float], watched: list[float]) -> list[float | None]:
    return [
        round(total / seconds, 2) if seconds else None
        for total, seconds in zip(job_seconds, watched, strict=True)
    ]


def _row(keys: dict[str, str], uses: Counter[Use]) -> CoreHoursRow:
    hours = {use.value: round(uses[use] / HOUR, 6) for use in Use}
    allocated = round(sum(hours.values()), 6)
    return msgspec.convert({**keys, "allocated": allocated, **hours}, CoreHoursRow)
