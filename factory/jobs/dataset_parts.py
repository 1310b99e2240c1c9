"""Seeing tasks over datasets through: moving parts whose data is lost or busy, and merging at the end."""

from collections import defaultdict
from collections.abc import Callable

import classad2

from glidepool.data import splitting
from glidepool.data.catalogue import Catalogue, Split
from glidepool.factory import tuning
from glidepool.pool import units
from glidepool.pool.condor import submit_dialects
from glidepool.pool.condor.tools import Tools
from glidepool.pool.demand import Demand, Queued
from glidepool.pool.ledger.history_import import Books

NAMED = 5  # missing files in one reason
_UNSTAGED = f"JobStatus == 5 && {submit_dialects.HELD_FOR_DATA}"


class Shepherd:
    def __init__(self, tools: Tools, catalogue: Catalogue, books: Books) -> None:
        self._tools, self._catalogue, self._books = tools, catalogue, books
        self._stood: dict[tuple[int, str], tuple[int, float]] = {}
        """By task and places: how many parts wait for those, and since when none has started."""

    def tend(self, demand: Demand, usable: Callable[[str], bool], patience: float, now: float) -> None:
        before, self._stood = self._stood, {}
        for number, task in demand.tasks.items():
            if not (split := task.ticket and self._catalogue.split(ticket=task.ticket)):
                continue
            if split.task is None:
                self._catalogue.count(split.ticket, number, {})
            waiting: dict[str, int] = defaultdict(int)
            for shape, count in task.waiting.items():
                waiting[shape.near] += count
            for near in waiting.keys() - {"", submit_dialects.AFTER_PARTS}:
                count, since = before.get((number, near), (0, now))
                since = since if count == waiting[near] else now
                if (impatient := now - since > patience) or not any(map(usable, near.split(","))):
                    which = f"JobStatus == 1 && GlidepoolNear == {classad2.quote(near)}"
                    self._aim(number, split, which, usable, impatient)
                    since = now
                self._stood[number, near] = waiting[near], since
            unstaged = task.held and self._aim(number, split, _UNSTAGED, usable, impatient=False)
            if list(waiting) == [submit_dialects.AFTER_PARTS] and not task.running and not unstaged:
                self._merge(number, split, task)

    def _aim(self, task: int, split: Split, which: str, usable: Callable[[str], bool], impatient: bool) -> bool:
        """Returns whether there were such jobs."""
        wanted = ("ProcId", "JobStatus", "GlidepoolNear", "NumHolds", "HoldReason")
        ours = f"ClusterId == {task} && ProcId < {split.parts}"
        ads = self._tools.ads(
            "condor_q",
            "-allusers",
            "-limit",
            str(tuning.PARTS_AIMED),
            "-constraint",
            f"{ours} && {which}",
            attributes=wanted,
        )
        aimed: dict[str, list[int]] = defaultdict(list)
        for ad in ads:
            part, near, problem = ad["ProcId"], ad.get("GlidepoolNear", ""), ""
            if split.purpose == "read":
                files = self._catalogue.files(split.dataset, self._catalogue.parts(split.ticket, part)[part])
                near, missing = splitting.aim(list(files.values()), usable, impatient)
                more = f" and {len(missing) - NAMED:,} more" * (len(missing) > NAMED)
                problem = f"no good copy is within reach for {', '.join(missing[:NAMED])}{more}" * bool(missing)
            elif not usable(near):
                problem = f"{near} takes no pilot"
            if ad["JobStatus"] == 5 and (split.purpose != "read" or ad.get("NumHolds", 0) % tuning.STAGING_TRIES == 0):
                problem = problem or str(ad.get("HoldReason", "")).rpartition("glidepool: ")[2]
            if problem:
                self._give_up(f"ClusterId == {task} && ProcId == {part}", problem)
            elif ad["JobStatus"] == 5 or near != ad.get("GlidepoolNear"):
                aimed[near].append(part)
        for near, parts in aimed.items():
            these = f"{ours} && member(ProcId, {{{', '.join(map(str, parts))}}})"
            self._tools.run("condor_qedit", "-constraint", these, "GlidepoolNear", classad2.quote(near), check=False)
            self._tools.run("condor_release", "-constraint", f"{these} && {_UNSTAGED}", check=False)
        return bool(ads)

    def _merge(self, number: int, split: Split, task: Queued) -> None:
        merge = (
            f"ClusterId == {number} && JobStatus == 1 && GlidepoolNear == {classad2.quote(submit_dialects.AFTER_PARTS)}"
        )
        self._books.catch_up()
        done = sum(row.succeeded for row in self._books.ledger.jobs.tasks([number]))
        # The queue may have changed since it was read: by a retry, or by a part that runs again.
        alive = f"ClusterId == {number} && ProcId < {split.parts} && (member(JobStatus, {{1, 2, 6, 7}}) || {_UNSTAGED})"
        if done == split.parts and (outdated := self._outdated(number, split)):
            self._give_up(merge, f"nothing is merged: {outdated}; submit the task again")
        elif done == split.parts:
            self._tools.run("condor_qedit", "-constraint", merge, "GlidepoolNear", '""', check=False)
        elif not self._tools.ads("condor_q", "-allusers", "-limit", "1", "-constraint", alive, attributes=["ProcId"]):
            self._books.catch_up()
            if sum(row.succeeded for row in self._books.ledger.jobs.tasks([number])) == done:
                lacking = units.count(split.parts - done, "part")
                self._give_up(merge, f"nothing is merged while {lacking} of {split.parts:,} did not succeed")

    def _outdated(self, task: int, split: Split) -> str:
        """Tells of a part that read a file before it was updated. A merge would mix old and new."""
        files = self._catalogue.with_sources(split.dataset)
        updated = {number: max(replica.updated for replica in file.replicas) for number, file in files.items()}
        for part, numbers in self._catalogue.parts(split.ticket).items() if any(updated.values()) else ():
            latest = max(numbers, key=lambda number: updated.get(number, 0))
            if updated.get(latest):
                last = self._books.ledger.jobs.attempts(f"{task}.{part}")[-1:]
                if last and last[0].arrived and last[0].arrived.timestamp() < updated[latest]:
                    return f"{files[latest].name} was updated after {task}.{part} read it"
        return ""

    def _give_up(self, which: str, why: str) -> None:
        self._tools.run("condor_qedit", "-constraint", which, "GlidepoolGivenUp", classad2.quote(why), check=False)
        self._tools.run(
            "condor_hold", "-constraint", f"{which} && JobStatus == 1", "-reason", "for want of data", check=False
        )
