"""Letting a job that failed go back to the same place, when it turns out to have nowhere else to go.

The schedd keeps such a job away from the site where it failed, or from the node if its VO has only one site.
"""

from collections.abc import Mapping

import classad2

from glidepool.factory import tuning
from glidepool.factory.planner.snapshot import Cause, Plan, Snapshot
from glidepool.pool.condor.tools import Tools
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import IN_USE


def to_relent(snapshot: Snapshot, plan: Plan, waited: Mapping[Shape, float]) -> list[Shape]:
    """A site is soon given up on. A node is only when no other is in sight: it may be one that fails every job."""
    due = []
    for shape, reasons in plan.reasons.items():
        if not shape.avoids:
            continue
        site, _, node = shape.avoids.partition("/")
        others = (
            pilot
            for pilot in snapshot.all_pilots()
            if pilot.vo == shape.vo and pilot.state in IN_USE and (pilot.site != site or pilot.node not in ("", node))
            if pilot.cores >= shape.need.cores and not snapshot.shuns(shape, pilot.site, pilot.node)
            if any(snapshot.accepts(shape, host) for host in pilot.hosts)
        )
        patience_is_over = waited.get(shape, 0) > tuning.RERUN_PATIENCE and not (node and any(others))
        if any(reason.cause is Cause.NOWHERE_ELSE for reason in reasons) or patience_is_over:
            due.append(shape)
    return due


class Reruns:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._waiting_since: dict[Shape, float] = {}

    def tend(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        self._waiting_since = {shape: self._waiting_since.get(shape, now) for shape in plan.reasons}
        due = to_relent(snapshot, plan, {shape: now - since for shape, since in self._waiting_since.items()})
        for vo, user, avoids in {(shape.vo, shape.user, shape.avoids) for shape in due}:
            values = {"GlidepoolVO": vo, "GlidepoolUser": user, "GlidepoolAvoid": avoids}
            which = " && ".join(["JobStatus == 1", *(f"{k} =?= {classad2.quote(v)}" for k, v in values.items())])
            attribute = "GlidepoolMayReturnToNode" if "/" in avoids else "GlidepoolMayReturnToSite"
            self._tools.run("condor_qedit", "-constraint", which, attribute, classad2.quote(avoids), check=False)
