"""Getting jobs matched that have a pilot waiting for them, where HTCondor would take its time."""

from glidepool.factory import tuning
from glidepool.factory.planner.snapshot import Cause, Plan
from glidepool.pool.condor import slots
from glidepool.pool.condor.tools import Tools
from glidepool.pool.demand import Demand
from glidepool.pool.ledger.store import Ledger


class Nudges:
    def __init__(self, tools: Tools, ledger: Ledger) -> None:
        self._tools, self._ledger = tools, ledger
        self._negotiated = 0.0
        self._unmatched_since: float | None = None

    def negotiator(self, plan: Plan, now: float) -> None:
        """A pilot's arrival starts no negotiation by itself."""
        joined = [p.joined for tag in plan.wanted if (p := self._ledger.get(tag)) and p.joined]
        if joined and (max(joined) > self._negotiated or now - self._negotiated > tuning.NUDGE_GAP):
            self._negotiated = now
            slots.negotiate(self._tools)

    def schedd(self, plan: Plan, queue: Demand, now: float) -> None:
        """A job whose claim has failed can be missing from the schedd's list of those to offer, for 20 minutes.

        Setting any job's priority, even to what it is, has that list made again.
        """
        if not any(reason.cause is Cause.MATCHING for reasons in plan.reasons.values() for reason in reasons):
            self._unmatched_since = None
        elif self._unmatched_since is None:
            self._unmatched_since = now
        elif now - self._unmatched_since > tuning.UNMATCHED:
            self._unmatched_since = now
            for task in [task for task in queue.tasks.values() if task.waiting][:1]:
                self._tools.run("condor_prio", "+0", task.first, check=False)
