"""Steering the negotiator, so that it divides a VO's pilots as the planner's dues say.

The negotiator serves the account with the best priority factor first, and lets any account round
its share up. So an account that stays short of its due is given a better factor than the due alone
would earn it.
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
    """The controller for one account's priority factor."""

    drift: float = 0
    """Doublings that make up for what it has lately had too little or too much."""
    short_for: float = 0
    """Seconds without a break, each weighted by the part of its due that it lacked."""
    told: float = 1e-9
    """The number of cores that the negotiator was last told to give it."""

    def aim(self, due: float, running: int, seconds: float) -> float:
        """Advance by `seconds`, and return the number of cores to ask the negotiator for.

        That is the due with three corrections, each in doublings: one for the present lack, the
        drift for the past, and the urgency for a lack that has lasted too long.
        """
        lack = max(-1, (due - running) / max(due, 1))
        drift = self.drift + lack * seconds / tuning.DRIFT_TIME
        self.drift = min(max(drift, -tuning.MOST_DRIFT), tuning.MOST_DRIFT)
        if due - running > 0.99:  # it lacks a whole core
            self.short_for += lack * seconds
        else:
            self.short_for = 0
        overdue = max(0, self.short_for - tuning.URGENT_AFTER)
        urgency = min(overdue / tuning.URGENCY_TIME, tuning.MOST_URGENCY)
        return max(due * math.exp2(lack / 8 + self.drift + urgency), priorities.LEAST)


class NegotiatorPriorities:
    """Keeps the accounts' priority factors in step with their dues, while they contend."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._states: dict[Account, PriorityState] = {}
        self._steered_at = 0.0

    def steer(self, snapshot: Snapshot, dues: Mapping[Account, float], now: float) -> None:
        """Correct the factors that are furthest from what they should be, a few in each cycle."""
        seconds = min(now - self._steered_at, tuning.REST)
        self._steered_at = now
        if contended(snapshot):
            self._states = {
                account: self._states.get(account) or PriorityState() for account in dues
            }
        else:
            self._states = {}
        running = snapshot.cores_by_account()
        aims = {
            account: state.aim(dues[account], running[account], seconds)
            for account, state in self._states.items()
        }
        if not aims:
            return
        aims = _scaled_to_vos(aims, snapshot)
        errors = {
            account: abs(math.log(aim / self._states[account].told))
            for account, aim in aims.items()
        }
        worst_first = sorted(errors, key=lambda account: -errors[account])
        for account in worst_first[: tuning.FACTORS_PER_CYCLE]:
            if errors[account] > tuning.FACTOR_NOISE:
                self._queue.set_due(account, aims[account])
                self._states[account].told = aims[account]


def _scaled_to_vos(aims: Mapping[Account, float], snapshot: Snapshot) -> dict[Account, float]:
    """Scale the aims of each VO's accounts so that they add up to the cores of its pilots.

    The negotiator divides the whole pool, and would otherwise take one VO's part for another's.
    """
    cores: Counter[str] = Counter()
    for pilot in snapshot.all_pilots():
        if pilot.state in ENROLLED:
            cores[pilot.vo] += pilot.size.cores
    sums = dict.fromkeys(snapshot.vos, 0.0)
    for account, aim in aims.items():
        sums[account.vo] += aim
    return {
        account: aim * max(cores[account.vo], 1) / sums[account.vo] for account, aim in aims.items()
    }


def changing_hands(
    snapshot: Snapshot, dues: Mapping[Account, float], jobs_on: Mapping[str, Load]
) -> set[str]:
    """The pilots that should offer each core again after one job, for accounts below their due.

    Each offer idles a core for a moment, and the negotiator rounds badly when many come free at
    once. So we choose only as many pilots as hold the excess. While an account has no core at all
    we choose every pilot, so that it gets the first core to come free.
    """
    running = snapshot.cores_by_account()
    waiting = {shape.account for shape in snapshot.waiting or {}}
    short = {
        account
        for account in waiting & dues.keys()
        if dues[account] - running[account] > min(tuning.WHOLE_PILOT, dues[account] / 2)
    }
    excess = {
        account: running[account] - due
        for account, due in dues.items()
        if running[account] - due > 1 - tuning.WHOLE_PILOT
    }
    unbalanced_vos = {account.vo for account in short} & {account.vo for account in excess}
    chosen: set[str] = set()
    for vo in unbalanced_vos:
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
    running = {shape.account for shape in snapshot.running}
    active_accounts = Counter(account.vo for account in waiting | running)
    return {account.vo for account in waiting if active_accounts[account.vo] > 1}
