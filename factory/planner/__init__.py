"""The planner: from a snapshot to the pilots to send, cancel, retire and reserve. No clock and no I/O.

Each waiting job is counted once: against a running pilot with room, else whichever pilot would start soonest, queued
or new, else room that is being made for it.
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
    wide_jobs.for_wide_jobs(draft)
    if snapshot.is_complete:
        reclaim.shares(draft)
    reasons.explain_the_rest(draft)
    if snapshot.is_complete:
        _drop_surplus(draft)
    else:  # a pilot that seems unused may be for jobs that we cannot see
        draft.plan.wanted.update(pilot.tag for pilot in snapshot.pilots if pilot.state in IN_QUEUE)
    return draft.plan


def _drop_surplus(draft: Draft) -> None:
    for pilot in draft.snapshot.pilots:
        if pilot.state in IN_QUEUE and not pilot.kept and pilot.tag not in draft.plan.wanted:
            # A place in a slow queue is worth keeping through a short lull.
            linger = draft.rooms[pilot.site].site.linger if pilot.site in draft.rooms else 0
            if pilot.unwanted_for >= min(linger, pilot.age / 10):
                draft.plan.cancel.setdefault(pilot.tag, "no waiting job can use it")
