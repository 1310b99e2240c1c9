"""Ending pilots that are kept by a job which the queue does not have there, as when the schedd died as it started one.

HTCondor would let that job hold the pilot until its lease ends.
"""

from glidepool.factory import tuning
from glidepool.factory.pilots.site_reports import Changes
from glidepool.factory.planner.snapshot import Plan, Snapshot
from glidepool.pilot.endings import Ending
from glidepool.pool.ledger.records import State
from glidepool.pool.ledger.store import Ledger

# It is retired first: between two looks at the queue it may have run short jobs.
_NEXT: dict[State, Changes] = {
    State.RUNNING: {"state": State.RETIRING, "ending": Ending.RETIRED, "detail": "the queue has had no job on it"},
    State.RETIRING: {"state": State.LEAVING},
}


class Strays:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._empty_since: dict[tuple[str, State], float] = {}

    def tend(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        """They show by staying for longer than an idle pilot would."""
        lingers = {site.name: site.linger for site in snapshot.sites}
        stays: dict[tuple[str, State], float] = {}
        for view in snapshot.pilots if snapshot.waiting is not None else ():
            if view.jobs:
                continue
            if view.state is State.RETIRING:
                stays[view.tag, view.state] = 0.0
            elif view.state is State.RUNNING and not view.kept and (p := self._ledger.get(view.tag)) and p.joined:
                patience = tuning.MATCH_PATIENCE * (view.tag in plan.wanted)
                stays[view.tag, view.state] = max(lingers.get(view.site, 0), patience)
        self._empty_since = {key: self._empty_since.get(key, now) for key in stays}
        self._ledger.update_all(
            (tag, {state}, _NEXT[state])
            for (tag, state), since in self._empty_since.items()
            if now - since > stays[tag, state] + tuning.STRAY
        )
