"""Letting a job that failed go back to the same place, when it turns out to have nowhere else to go.

The schedd keeps such a job away from the site where it failed, or from the node if its VO has only one site.
"""

from collections.abc import Mapping

from glidepool.factory import tuning
from glidepool.factory.causes import Cause
from glidepool.factory.planner.snapshot import PilotView, Plan, Snapshot
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_USE
from glidepool.pool.queue.interface import Queue


class RerunPlacement:
    """It remembers for how long each shape has waited."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._waiting_since: dict[Shape, float] = {}

    def tend(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        self._waiting_since = {shape: self._waiting_since.get(shape, now) for shape in plan.reasons}
        waited = {shape: now - since for shape, since in self._waiting_since.items()}
        for vo, user, place in {
            (s.vo, s.user, s.avoids) for s in may_return(snapshot, plan, waited)
        }:
            self._queue.allow_return(vo, user, place)


def may_return(snapshot: Snapshot, plan: Plan, waited: Mapping[Shape, float]) -> list[Shape]:
    """Jobs soon return to a site. To a node they return only if no other is in sight: it may fail every job."""
    due = []
    for shape, reasons in plan.reasons.items():
        if not shape.avoids:
            continue
        if any(reason.cause is Cause.NOWHERE_ELSE for reason in reasons):
            due.append(shape)
        elif waited.get(shape, 0) > tuning.RERUN_PATIENCE:
            others = (
                pilot
                for pilot in snapshot.all_pilots()
                if _is_another_place(pilot, shape, snapshot)
            )
            if not (shape.avoids.node and any(others)):
                due.append(shape)
    return due


def _is_another_place(pilot: PilotView, shape: Shape, snapshot: Snapshot) -> bool:
    """Whether this pilot could run the jobs, and is known not to be on the node that they avoid."""
    may_be_there = pilot.site == shape.avoids.site and pilot.node in ("", shape.avoids.node)
    return (
        pilot.vo == shape.vo
        and pilot.state in IN_USE
        and not may_be_there
        and pilot.cores >= shape.need.cores
        and not snapshot.shuns(shape, pilot.site, pilot.node)
        and any(snapshot.accepts(shape, host) for host in pilot.hosts)
    )
