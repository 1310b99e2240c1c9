"""Noticing when a VO gets none of its due, or a site's pilots come and go for nothing.

No clock and no I/O.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping

from glidepool.factory import tuning
from glidepool.factory.planner.snapshot import Plan, Snapshot
from glidepool.factory.protocol.status import Starved
from glidepool.pool.condor.attempt_records import AttemptRecord
from glidepool.pool.ledger.records import Origin, Pilot, State


class Stalls:
    """Watches for starved VOs and for sites whose pilots finish no job.

    `sees_endings` says whether we can see how jobs end. If not, a job that runs counts as one
    that finishes.
    """

    def __init__(self, sees_endings: bool = True) -> None:
        self.starved: Mapping[str, Starved] = {}
        self._sees_endings = sees_endings
        self._lock = threading.Lock()
        self._fruitless: Counter[str] = Counter()
        self._coreless_since: dict[str, float] = {}
        self._wanting: set[str] = set()
        """The VOs with waiting jobs that have some hope of running."""

    def fruitless(self) -> dict[str, int]:
        """By site, the pilots that came and went while jobs waited, since a job last finished."""
        with self._lock:
            return dict(self._fruitless)

    def observe(self, snapshot: Snapshot, plan: Plan, patience: float, now: float) -> None:
        if snapshot.waiting is None:
            return
        self._wanting = {
            shape.vo
            for shape, reasons in plan.reasons.items()
            if any(not reason.cause.is_hopeless for reason in reasons)
        }
        if not self._wanting:
            self._jobs_finished(self.fruitless())
        if not self._sees_endings:
            self._jobs_finished({pilot.site for pilot in snapshot.all_pilots() if pilot.jobs})
        coreless = self._wanting - {shape.vo for shape in snapshot.running}
        self._coreless_since = {vo: self._coreless_since.get(vo, now) for vo in coreless}
        starved = {}
        for vo, since in self._coreless_since.items():
            waited = now - since
            if waited > patience and waited > _between_turns(snapshot, plan, vo):
                due = sum(dues.get(vo, 0) for dues in plan.site_dues.values())
                starved[vo] = Starved(seconds=waited, due=due)
        self.starved = starved

    def attempts_read(self, attempts: Iterable[AttemptRecord]) -> None:
        self._jobs_finished({attempt.site for attempt in attempts if attempt.exit_code is not None})

    def pilot_changed(self, pilot: Pilot) -> None:
        came_and_went = pilot.state is State.ENDED and pilot.joined
        if came_and_went and pilot.origin is Origin.PLANNER and pilot.vo in self._wanting:
            with self._lock:
                self._fruitless[pilot.site] += 1

    def _jobs_finished(self, sites: Iterable[str]) -> None:
        with self._lock:
            for site in sites:
                self._fruitless.pop(site, None)


def _between_turns(snapshot: Snapshot, plan: Plan, vo: str) -> float:
    """The longest that the VO should wait for a turn at a shared site; endless if it has none."""
    waits = [float("inf")]
    for site in snapshot.sites:
        dues = plan.site_dues.get(site.name, {})
        if vo not in dues:
            continue
        # A negative lag means that the VO's last turn ran long and is not yet paid for, so that
        # site sets no limit.
        lag = site.vos[vo].lag
        if lag is None:
            waits.append(0)
        elif lag >= 0:
            waits.append(4 * tuning.lead(len(dues), site.wait + site.drain))
    return min(waits)
