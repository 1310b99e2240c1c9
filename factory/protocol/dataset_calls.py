"""The calls about datasets. A dataset goes by its `name`, or by its `key` while it has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from glidepool.data.files import File, Replica, ReplicaChange, Suspect
from glidepool.data.splitting import SplitBy
from glidepool.factory.protocol.wire import Call
from glidepool.pool.places import SiteOrNode


class BeginDataset(Call[str], frozen=True):
    """Make an empty dataset, and return its key. With no name it is for a bundle of software."""

    name: str | None
    vo: str | None


class AddFiles(Call[None], frozen=True):
    """Add files, numbered from `first`."""

    key: str
    first: int
    files: Sequence[File]


class FinishDataset(Call[None], frozen=True):
    """Give it its name. With none it is given up."""

    key: str
    name: str | None


class FinishBundle(Call[str], frozen=True):
    """Return the ticket by which jobs ask for this software."""

    key: str


class ForgetDataset(Call[None], frozen=True):
    """Take its name away. Tasks over it carry on."""

    name: str


class DatasetRow(TypedDict):
    """A dataset, summed up."""

    name: str
    vo: str
    files: int
    bytes: int
    events: int
    bad: int
    """Replicas."""
    places: dict[str, int]
    """How many of its files each place has."""


class ListDatasets(Call[list[DatasetRow]], frozen=True):
    """Those that the caller can see."""


class ReplicaRow(TypedDict):
    """A replica as people write it, and what is wrong with it."""

    replica: str
    problem: str


class DatasetFileRow(TypedDict):
    """One file of a dataset."""

    name: str
    size: int
    sha256: str
    events: int | None
    replicas: list[ReplicaRow]


class ListFiles(Call[list[DatasetFileRow]], frozen=True):
    """A dataset's files, in order."""

    name: str


class NoteReplica(Call[None], frozen=True):
    """A replica of the file with this number has been found good or bad."""

    name: str
    number: int
    replica: Replica


class ListSuspects(Call[list[Suspect]], frozen=True):
    """The replicas that may have changed since they were measured: paths that have, and URLs."""

    name: str
    bad_too: bool = False


class UpdateFiles(Call[None], frozen=True):
    """Take in what has changed."""

    name: str
    changes: Sequence[ReplicaChange]


class GetDatasetName(Call[str | None], frozen=True):
    """The name of the dataset that a task reads, unless it is forgotten."""

    ticket: str


class PartPlan(NamedTuple):
    """What one job is to do."""

    names: list[str]
    """Of its files."""
    near: tuple[SiteOrNode, ...]


@dataclass(frozen=True)
class TaskPlan:
    """A dataset, divided among the jobs of a task."""

    ticket: str
    """By which those jobs ask for their parts."""
    key: str
    """The dataset's."""
    vo: str
    largest: int
    """The bytes of the largest part."""
    parts: list[PartPlan]


class SplitDataset(Call[TaskPlan], frozen=True):
    """Divide it for reading, with up to `most` files, bytes or events in a part."""

    name: str
    by: SplitBy
    most: int
    dry_run: bool
    replaces: str = ""
    """The path of a file that the task's merge would replace."""


class PlanCopies(Call[TaskPlan], frozen=True):
    """Divide the copying of it to these sites' storage, and to the nodes of those."""

    name: str
    sites: Sequence[str]
    nodes: Sequence[str]
    copies: int


class PlanVerification(Call[TaskPlan], frozen=True):
    """Divide the checking of its replicas at sites and on nodes."""

    name: str


class FileProgress(TypedDict):
    """What a task has done with one file."""

    name: str
    job: str
    state: Literal["processed", "failed", "left"]


class DatasetProgress(TypedDict):
    """A task's files, and the bytes that were "local", "cached" and "fetched"."""

    bytes: dict[str, int]
    files: list[FileProgress]


class GetDatasetProgress(Call[DatasetProgress], frozen=True):
    """How far a task over a dataset has got, file by file."""

    task: int
