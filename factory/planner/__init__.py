"""The planner: from a snapshot to the pilots to send, cancel, retire and reserve.

Each waiting job is counted once: against a running pilot with room, else against whichever pilot
would start soonest, queued or new, else against room that is being made for it.

Nothing in this package reads a clock or does I/O.
"""

from glidepool.factory.planner import placement, reasons, reclaim, wide_jobs
from glidepool.factory.planner.draft import Draft
from glidepool.factory.planner.snapshot import Plan, Snapshot
from glidepool.pool.ledger.records import IN_QUEUE


def plan(snapshot: Snapshot) -> Plan:
    if snapshot.waiting is None:
        return Plan(wanted={pilot.tag for pilot in snapshot.pilots})
    draft = Draft(snapshot)
    placement.use_started_pilots(draft)
    placement.use_queues(draft)
    wide_jobs.reserve_pilots(draft)
    if snapshot.is_complete:
        reclaim.enforce_caps_and_shares(draft)
    reasons.explain_the_rest(draft)
    if snapshot.is_complete:
        _cancel_surplus(draft)
    else:
        # A pilot that seems unused may be for jobs that we cannot see.
        draft.plan.wanted.update(pilot.tag for pilot in snapshot.pilots if pilot.state in IN_QUEUE)
    return draft.plan


def _cancel_surplus(draft: Draft) -> None:
    """Cancel the queued pilots that no job has wanted for a while."""
    for pilot in draft.snapshot.pilots:
        if pilot.state in IN_QUEUE and not pilot.kept and pilot.tag not in draft.plan.wanted:
            # A place in a slow queue is worth keeping through a short lull.
            capacity = draft.capacities.get(pilot.site)
            linger = capacity.site.linger if capacity else 0
            if pilot.unwanted_for >= min(linger, pilot.age / 10):
                draft.plan.cancel.setdefault(pilot.tag, "no waiting job can use it")
