"""The calls with which files travel between a user's machine and the pool."""

from dataclasses import dataclass, field

from glidepool.factory.protocol.wire import Call
from glidepool.frontend.submission import Task
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.task_files.record import TaskKind


@dataclass(frozen=True)
class Submitted:
    """The task; or else the files that its jobs read, and that have yet to be sent."""

    task: Task | None = None
    missing: list[str] = field(default_factory=list)


class SubmitWithFiles(Call[Submitted], frozen=True):
    """Submit from a stage, after adding to it the files of the archive that follows this call."""

    given: Source
    stage: str
    is_last: bool
    """Whether files that are still missing are an error."""


@dataclass(frozen=True)
class ResultRules:
    """How a task's results are to be put in place."""

    kind: TaskKind = TaskKind.SUBMIT
    folder: str = ""
    """The task's own folder, as it is named on the pool."""
    may_replace: list[str] = field(default_factory=list)
    """The files of `run` that may replace the user's."""


class FetchResults(Call[ResultRules], frozen=True):
    """Ask for a task's results. An archive of them follows the answer."""

    task: int


class DiscardResults(Call[None], frozen=True):
    """Free the space that a task's files take on the pool."""

    task: int
