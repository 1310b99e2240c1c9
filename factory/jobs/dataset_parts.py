"""Seeing tasks over datasets through: moving parts whose data is lost or busy, and merging at the end."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from glidepool.data import splitting
from glidepool.data.catalogue import Catalogue, Split
from glidepool.factory import tuning
from glidepool.pool import places, units
from glidepool.pool.demand import AFTER_PARTS, Demand, QueuedTask
from glidepool.pool.ledger.jobs import Jobs
from glidepool.pool.places import SiteOrNode
from glidepool.pool.queue.parts import PartJob, TaskJobs
from glidepool.pool.queue.schedd import Schedd

NAMED = 5  # missing files in one reason
Near = tuple[SiteOrNode, ...]


class _Backlog(NamedTuple):
    """The parts of a task that wait for the same places."""

    parts: int
    since: float
    """When one last started."""


class _Task(NamedTuple):
    """A task over a dataset, as the catalogue and the schedd have it."""

    number: int
    split: Split
    jobs: TaskJobs


class DatasetParts:
    """`is_usable` says whether a pilot could go to a place. `catch_up` brings `ended` up to date."""

    def __init__(
        self,
        schedd: Schedd,
        catalogue: Catalogue,
        ended: Jobs,
        catch_up: Callable[[], None],
        is_usable: Callable[[SiteOrNode], bool],
    ) -> None:
        self._schedd = schedd
        self._catalogue = catalogue
        self._ended = ended
        self._catch_up = catch_up
        self._is_usable = is_usable
        self._backlogs: dict[int, dict[Near, _Backlog]] = {}

    def tend(self, demand: Demand, patience: float, now: float) -> None:
        """Parts that have waited for their places for `patience` seconds may fetch their files instead."""
        self._backlogs = {
            number: known for number, known in self._backlogs.items() if number in demand.tasks
        }
        for number, queued in demand.tasks.items():
            if queued.ticket and (split := self._catalogue.split(ticket=queued.ticket)):
                task = _Task(number, split, TaskJobs(self._schedd, number, split.parts))
                self._tend_task(task, queued, patience, now)

    def _tend_task(self, task: _Task, queued: QueuedTask, patience: float, now: float) -> None:
        if task.split.task is None:
            self._catalogue.count(task.split.ticket, task.number, {})
        waiting: Counter[Near] = Counter()
        for shape, count in queued.waiting.items():
            waiting[shape.near] += count
        self._move_waiting(task, waiting, patience, now)
        unstaged = task.jobs.unstaged(tuning.PARTS_AIMED) if queued.held else []
        self._aim(task, unstaged, is_impatient=False)
        if list(waiting) == [(AFTER_PARTS,)] and not queued.running and not unstaged:
            self._merge(task)

    def _move_waiting(
        self, task: _Task, waiting: Counter[Near], patience: float, now: float
    ) -> None:
        before = self._backlogs.get(task.number, {})
        backlogs = self._backlogs[task.number] = {}
        for near in waiting.keys() - {(), (AFTER_PARTS,)}:
            backlog = before.get(near)
            since = backlog.since if backlog and backlog.parts == waiting[near] else now
            is_impatient = now - since > patience
            if is_impatient or not any(map(self._is_usable, near)):
                self._aim(task, task.jobs.waiting_near(near, tuning.PARTS_AIMED), is_impatient)
                since = now
            backlogs[near] = _Backlog(waiting[near], since)

    def _aim(self, task: _Task, parts: Sequence[PartJob], is_impatient: bool) -> None:
        """Send each part to where it can run now, or give it up."""
        moves: dict[Near, list[int]] = defaultdict(list)
        for part in parts:
            near, problem = self._place_for(task.split, part, is_impatient)
            has_tries_left = task.split.purpose == "read" and part.holds % tuning.STAGING_TRIES != 0
            if part.is_unstaged and not has_tries_left:
                problem = problem or part.problem
            if problem:
                task.jobs.give_up_part(part.number, problem)
            elif part.is_unstaged or near != part.near:
                moves[near].append(part.number)
        for near, numbers in moves.items():
            task.jobs.send_parts(numbers, near)

    def _place_for(self, split: Split, part: PartJob, is_impatient: bool) -> tuple[Near, str]:
        """Where the part should run, and why it cannot if so."""
        if split.purpose != "read":  # it copies to one place, or verifies there
            is_reachable = any(map(self._is_usable, part.near))
            return (
                part.near,
                "" if is_reachable else f"{places.list_text(part.near)} takes no pilot",
            )
        numbers = self._catalogue.parts(split.ticket, part.number)[part.number]
        files = self._catalogue.files(split.dataset, numbers)
        near, missing = splitting.aim(list(files.values()), self._is_usable, is_impatient)
        if not missing:
            return near, ""
        more = f" and {len(missing) - NAMED:,} more" if len(missing) > NAMED else ""
        return near, f"no good copy is within reach for {', '.join(missing[:NAMED])}{more}"

    def _merge(self, task: _Task) -> None:
        parts = task.split.parts
        succeeded = self._succeeded(task)
        if succeeded == parts:
            if outdated := self._outdated(task):
                task.jobs.give_up_merge(f"nothing is merged: {outdated}; submit the task again")
            else:
                task.jobs.start_merge()
        # The queue may have changed since it was read: by a retry, or by a part that runs again.
        elif not task.jobs.has_live_parts() and self._succeeded(task) == succeeded:
            lacking = units.count(parts - succeeded, "part")
            task.jobs.give_up_merge(
                f"nothing is merged while {lacking} of {parts:,} did not succeed"
            )

    def _succeeded(self, task: _Task) -> int:
        self._catch_up()
        return sum(row.succeeded for row in self._ended.tasks([task.number]))

    def _outdated(self, task: _Task) -> str:
        """Tell of a part that read a file before it was updated, if one did. A merge would mix old and new."""
        files = self._catalogue.with_sources(task.split.dataset)
        updated = {
            number: max(replica.updated for replica in file.replicas)
            for number, file in files.items()
        }
        if not any(updated.values()):
            return ""
        for part, numbers in self._catalogue.parts(task.split.ticket).items():
            latest = max(numbers, key=lambda number: updated.get(number, 0))
            if not updated.get(latest):
                continue
            job = f"{task.number}.{part}"
            for last in self._ended.attempts(job)[-1:]:
                if last.arrived and last.arrived.timestamp() < updated[latest]:
                    return f"{files[latest].name} was updated after {job} read it"
        return ""
