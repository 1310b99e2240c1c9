"""Getting jobs matched that have a pilot waiting for them, where HTCondor would take its time."""

from glidepool.factory import tuning
from glidepool.factory.causes import Cause
from glidepool.factory.planner.snapshot import Plan
from glidepool.pool.demand import Demand
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.queue.interface import Queue


class Rematch:
    """Prompts the negotiator and the schedd, and no more often than is of use."""

    def __init__(self, queue: Queue, ledger: Ledger) -> None:
        self._queue = queue
        self._ledger = ledger
        self._negotiated_at = 0.0
        self._unmatched_since: float | None = None

    def prompt_negotiator(self, plan: Plan, now: float) -> None:
        """A pilot's arrival starts no negotiation by itself."""
        wanted = filter(None, map(self._ledger.get, plan.wanted))
        joined = [pilot.joined for pilot in wanted if pilot.joined]
        if joined and (
            max(joined) > self._negotiated_at or now - self._negotiated_at > tuning.NUDGE_GAP
        ):
            self._negotiated_at = now
            self._queue.negotiate()

    def prompt_schedd(self, plan: Plan, demand: Demand, now: float) -> None:
        """A job whose claim has failed can be missing from the schedd's list of those to offer, for 20 minutes."""
        causes = {reason.cause for reasons in plan.reasons.values() for reason in reasons}
        if Cause.MATCHING not in causes:
            self._unmatched_since = None
        elif self._unmatched_since is None:
            self._unmatched_since = now
        elif now - self._unmatched_since > tuning.UNMATCHED:
            self._unmatched_since = now
            if task := next((task for task in demand.tasks.values() if task.waiting), None):
                self._queue.refresh_offers(task.first)
