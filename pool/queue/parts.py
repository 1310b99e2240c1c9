"""The jobs of a task over a dataset: one for each part, and perhaps a merge after them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from classad2 import quote

from glidepool.pilot import transfer_plugin
from glidepool.pool import places
from glidepool.pool.places import SiteOrNode
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.queue.selection import JobStatus, Selection


class PartJob(NamedTuple):
    """The job of one part."""

    number: int
    near: tuple[SiteOrNode, ...]
    is_unstaged: bool
    """It is held, since its data did not come."""
    holds: int
    """How often it has been held."""
    problem: str
    """What its pilot said of its data."""


class TaskJobs:
    """One such task in the schedd. Its first `parts` jobs are the parts."""

    def __init__(self, schedd: Schedd, task: int, parts: int) -> None:
        self._schedd = schedd
        whole = selection.in_clusters([task])
        self._parts = whole & Selection(f"ProcId < {parts}")
        self._merge = whole & selection.WAITING & selection.WAITING_MERGE

    def waiting_near(self, near: Sequence[SiteOrNode], most: int) -> list[PartJob]:
        text = ",".join(map(str, near))
        return self._find(selection.WAITING & Selection(f"GlidepoolNear == {quote(text)}"), most)

    def unstaged(self, most: int) -> list[PartJob]:
        return self._find(selection.UNSTAGED, most)

    def has_live_parts(self) -> bool:
        return bool(self._find(selection.WAITING | selection.RUNNING | selection.UNSTAGED, most=1))

    def send_parts(self, numbers: Iterable[int], near: Sequence[SiteOrNode]) -> None:
        """Have these parts run at those places; with none, anywhere."""
        these = self._parts & selection.among("ProcId", numbers)
        self._schedd.edit(these, {"GlidepoolNear": quote(places.list_text(near))})
        self._schedd.release(these & selection.UNSTAGED)

    def give_up_part(self, number: int, why: str) -> None:
        self._give_up(self._parts & selection.among("ProcId", [number]), why)

    def start_merge(self) -> None:
        self._schedd.edit(self._merge, {"GlidepoolNear": quote("")})

    def give_up_merge(self, why: str) -> None:
        self._give_up(self._merge, why)

    def _give_up(self, which: Selection, why: str) -> None:
        self._schedd.edit(which, {"GlidepoolGivenUp": quote(why)})
        self._schedd.hold(which & selection.WAITING, "for want of data")

    def _find(self, which: Selection, most: int) -> list[PartJob]:
        wanted = ("ProcId", "JobStatus", "GlidepoolNear", "NumHolds", "HoldReason")
        return [
            PartJob(
                number=ad["ProcId"],
                near=places.parse_list(str(ad.get("GlidepoolNear", ""))),
                is_unstaged=ad["JobStatus"] == JobStatus.HELD,
                holds=ad.get("NumHolds", 0),
                problem=str(ad.get("HoldReason", "")).rpartition(transfer_plugin.ERROR_PREFIX)[2],
            )
            for ad in self._schedd.ads(self._parts & which, wanted, most)
        ]
