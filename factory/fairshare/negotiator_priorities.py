"""Steering the negotiator, so that it divides a VO's pilots as the planner's dues say.

It serves the best factor first, and lets anyone round up. So an account that stays short of its due is given a better
factor than the due alone would earn it.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from glidepool.factory import tuning
from glidepool.factory.planner.job_order import Load
from glidepool.factory.planner.snapshot import Snapshot
from glidepool.pool.condor import priorities
from glidepool.pool.demand import Account
from glidepool.pool.ledger.records import ENROLLED
from glidepool.pool.queue.interface import Queue


@dataclass
class PriorityState:
    drift: float = 0
    """Doublings that make up for what it has lately had too little or too much."""
    short_for: float = 0
    """Seconds without a break, each weighted by the part of its due that it lacked."""
    told: float = 1e-9

    def aim(self, due: float, running: int, seconds: float) -> float:
        lack = max(-1, (due - running) / max(due, 1))
        self.drift = min(
            max(self.drift + lack * seconds / tuning.DRIFT_TIME, -tuning.MOST_DRIFT),
            tuning.MOST_DRIFT,
        )
        self.short_for = self.short_for + lack * seconds if due - running > 0.99 else 0
        urgency = min(
            max(0, self.short_for - tuning.URGENT_AFTER) / tuning.URGENCY_TIME, tuning.MOST_URGENCY
        )
        return max(due * math.exp2(lack / 8 + self.drift + urgency), priorities.LEAST)


class NegotiatorPriorities:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._courses: dict[Account, PriorityState] = {}
        self._steered = 0.0

    def steer(self, snapshot: Snapshot, dues: Mapping[Account, float], now: float) -> None:
        seconds, self._steered = min(now - self._steered, tuning.REST), now
        self._courses = (
            {account: self._courses.get(account) or PriorityState() for account in dues}
            if contended(snapshot)
            else {}
        )
        running = snapshot.cores_by_account()
        aims = {a: course.aim(dues[a], running[a], seconds) for a, course in self._courses.items()}
        # The negotiator divides the whole pool. So that one VO's part is not taken for another's, each sums to its own.
        wholes, sums = Counter[str](), dict.fromkeys(snapshot.vos, 0.0)
        for pilot in snapshot.all_pilots() if aims else ():
            wholes[pilot.vo] += pilot.size.cores * (pilot.state in ENROLLED)
        for account, aim in aims.items():
            sums[account.vo] += aim
        aims = {
            account: aim * max(wholes[account.vo], 1) / sums[account.vo]
            for account, aim in aims.items()
        }
        errors = {
            account: abs(math.log(aim / self._courses[account].told))
            for account, aim in aims.items()
        }
        for account in sorted(errors, key=lambda account: -errors[account])[
            : tuning.FACTORS_PER_CYCLE
        ]:
            if errors[account] > tuning.FACTOR_NOISE:
                self._queue.set_due(account, aims[account])
                self._courses[account].told = aims[account]


def changing_hands(
    snapshot: Snapshot, dues: Mapping[Account, float], jobs_on: Mapping[str, Load]
) -> set[str]:
    """The pilots that should offer each core again after one job, so that accounts below their due can get it.

    Each offer idles a core for a moment, and the negotiator rounds badly when many come free at once. So only as many
    pilots are chosen as hold the excess. All are while an account has no core, so that it gets the first to come free.
    """
    running, waiting = (
        snapshot.cores_by_account(),
        {shape.account for shape in snapshot.waiting or {}},
    )
    short = {
        a
        for a in waiting & dues.keys()
        if dues[a] - running[a] > min(tuning.WHOLE_PILOT, dues[a] / 2)
    }
    excess = {
        a: running[a] - due for a, due in dues.items() if running[a] - due > 1 - tuning.WHOLE_PILOT
    }
    chosen: set[str] = set()
    for vo in {account.vo for account in short} & {account.vo for account in excess}:
        tags = [pilot.tag for pilot in snapshot.all_pilots() if pilot.vo == vo]
        if any(account.vo == vo and not running[account] for account in short):
            chosen.update(tags)
            continue
        for tag in tags:
            for shape, count in jobs_on.get(tag, {}).items():
                if count and excess.get(shape.account, 0) > 0:
                    excess[shape.account] -= shape.need.cores * count
                    chosen.add(tag)
    return chosen


def contended(snapshot: Snapshot) -> set[str]:
    """The VOs in which one account waits for cores that another has, or waits for too."""
    waiting = {shape.account for shape in snapshot.waiting or {}}
    accounts = Counter(
        account.vo for account in waiting | {shape.account for shape in snapshot.running}
    )
    return {account.vo for account in waiting if accounts[account.vo] > 1}
