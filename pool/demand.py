"""The queue as the factory needs it: jobs grouped by shape, and what runs on each pilot."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from glidepool.pool.jobs import Summary
from glidepool.pool.places import NO_PLACE, SiteOrNode
from glidepool.pool.resources import Resources

AFTER_PARTS = SiteOrNode("-")
"""What a merge is near until all of its task's parts have succeeded. No site has that name."""


class Account(NamedTuple):
    """Whose share a job is charged to."""

    vo: str
    group: str
    user: str

    def __str__(self) -> str:
        """The name by which the negotiator knows it."""
        return ".".join(self)


class Shape(NamedTuple):
    """Jobs that any pilot treats alike."""

    vo: str
    user: str
    need: Resources
    runtime: float | None
    """Seconds that a pilot must have left for them, if anything is known."""
    ad: str
    """The jobs' requirements and all that those refer to. Only `pool.condor.matching` reads it."""
    avoids: SiteOrNode = NO_PLACE
    """Where they have just failed."""
    group: str = ""
    declared: float | None = None
    """The run time that they state themselves."""
    near: tuple[SiteOrNode, ...] = ()
    """Where their data is. If there are such places, they run nowhere else."""

    @property
    def account(self) -> Account:
        return Account(self.vo, self.group, self.user)

    @property
    def awaits_parts(self) -> bool:
        return self.near == (AFTER_PARTS,)


@dataclass
class QueuedTask:
    """What the queue holds of one task."""

    vo: str
    user: str
    first: str
    """The id of its first job there."""
    waiting: Counter[Shape] = field(default_factory=Counter)
    running: int = 0
    held: int = 0
    unmade: int = 0
    """Jobs that the schedd has yet to make, beyond those that are counted as waiting."""
    ticket: str = ""
    """The key of its parts in the catalogue, if it is over a dataset."""
    dag: str = ""
    """The state of its DAGMan, if it has one."""
    first_waiting: int = 1 << 40
    """The lowest number of a job that waits."""
    clusters: set[int] = field(default_factory=set)
    """HTCondor's clusters. Only a DAG has several."""


def summaries(
    queued: Mapping[int, QueuedTask], ended: Iterable[Summary], commands: Mapping[int, str]
) -> list[Summary]:
    """The tasks in order, with the queue's counts beside those of their jobs that have ended."""
    rows = {row.task: row for row in ended}
    for number, task in queued.items():
        row = rows.get(number) or Summary(number, task.vo, task.user, commands.get(number, ""))
        rows[number] = replace(
            row,
            vo=task.vo,
            user=task.user,
            dag=task.dag,
            waiting=task.waiting.total() + task.unmade,
            running=task.running,
            held=task.held,
        )
    return [rows[number] for number in sorted(rows)]


class RunningJobs:
    """The jobs that run on pilots, summed as they are added."""

    def __init__(self) -> None:
        self.on: dict[str, Counter[Shape]] = {}
        """By the tag of the pilot."""
        self.cores: dict[str, int] = {}
        """The cores in use, by the tag of the pilot."""
        self.total: Counter[Shape] = Counter()

    def add(self, tag: str, shape: Shape, count: int) -> None:
        """With a negative count, jobs have ended."""
        if tag not in self.on:
            self.on[tag] = Counter()
        _change(self.on[tag], shape, count)
        _change(self.total, shape, count)
        self.cores[tag] = self.cores.get(tag, 0) + shape.need.cores * count
        if not self.on[tag]:
            del self.on[tag], self.cores[tag]


@dataclass(frozen=True)
class Demand:
    """One reading of the queue."""

    waiting: Counter[Shape] = field(default_factory=Counter)
    running: RunningJobs = field(default_factory=RunningJobs)
    held: int = 0
    problem: str = ""
    """Why some of it is not fresh."""
    tasks: dict[int, QueuedTask] = field(default_factory=dict)

    def size(self) -> int:
        return self.waiting.total() + self.running.total.total() + self.held


def _change(counts: Counter[Shape], shape: Shape, by: int) -> None:
    if count := counts.get(shape, 0) + by:
        counts[shape] = count
    else:
        counts.pop(shape, None)
