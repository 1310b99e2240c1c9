"""Ending pilots that are kept by a job which the queue does not have there.

That happens when the schedd dies as it starts one. HTCondor would let the job hold the pilot until its lease ends.
"""

from glidepool.factory import tuning
from glidepool.factory.pilots import dispatch
from glidepool.factory.planner.snapshot import PilotView, Plan, Snapshot
from glidepool.pool.ledger.records import State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.transitions import Change, Event


class StuckClaims:
    """Such a pilot shows by staying, with no job, for longer than an idle pilot would."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._empty_since: dict[tuple[str, State], float] = {}

    def tend(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        before, self._empty_since = self._empty_since, {}
        if snapshot.waiting is None:
            return
        lingers = {site.name: site.linger for site in snapshot.sites}
        changes = []
        for pilot in filter(self._is_empty, snapshot.pilots):
            key = pilot.tag, pilot.state
            since = self._empty_since[key] = before.get(key, now)
            if pilot.state is State.RETIRING:
                if now - since > tuning.STRAY:
                    changes.append(Change(pilot.tag, Event.STOP, only_in=State.RETIRING))
                continue
            patience = tuning.MATCH_PATIENCE if pilot.tag in plan.wanted else 0
            if now - since > max(lingers.get(pilot.site, 0), patience) + tuning.STRAY:
                # It is only retired at first: between two looks at the queue it may have run short jobs.
                changes.append(dispatch.retire(pilot.tag, "the queue has had no job on it"))
        self._ledger.apply_all(changes)

    def _is_empty(self, pilot: PilotView) -> bool:
        """Whether it has no job, and so should leave by itself."""
        if pilot.jobs:
            return False
        if pilot.state is State.RUNNING and not pilot.kept:
            row = self._ledger.get(pilot.tag)
            return bool(row and row.joined)
        return pilot.state is State.RETIRING
