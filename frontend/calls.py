"""The calls that a command carries out itself, with its user's rights, on the pool's machine."""

from collections.abc import Sequence

from glidepool.factory.protocol.wire import Call
from glidepool.frontend.jobs.output import Inside, Output
from glidepool.frontend.jobs.waiting import Outcome, Tally
from glidepool.frontend.jobs.why import Why
from glidepool.frontend.submission import Task
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.jobs import Job, JobState, Overview, Past, Target
from glidepool.pool.queue.retrying import NewNeeds


class Submit(Call[Task], frozen=True):
    """Check a submit file's jobs, and queue them."""

    given: Source


class ListQueue(Call[list[Job]], frozen=True):
    """The jobs that have not ended."""

    targets: Sequence[Target]
    state: JobState | None
    most: int | None


class ListTasks(Call[Overview], frozen=True):
    """These tasks; with none, those in the queue."""

    numbers: Sequence[int]


class FindJob(Call[Job], frozen=True):
    """One job in any state, with its attempts."""

    job: str


class ListHistory(Call[list[Job]], frozen=True):
    """The jobs that have ended, with their attempts."""

    targets: Sequence[Target]
    state: JobState | None
    most: int | None
    skip: int


class SumUpHistory(Call[Past], frozen=True):
    """Ended jobs by task, and their failures by cause."""

    targets: Sequence[Target]
    most: int | None
    causes: bool


class CountJobs(Call[Tally | None], frozen=True):
    """Whether jobs have ended. There is no answer while the schedd restarts."""

    targets: Sequence[Target]
    with_notes: bool


class GetOutcome(Call[Outcome], frozen=True):
    """How jobs have ended."""

    targets: Sequence[Target]


class Explain(Call[Why], frozen=True):
    """Where a job or a task stands, and what to do."""

    target: Target


class ReadOutput(Call[Output], frozen=True):
    """A piece of a job's standard output or error."""

    job: str
    error: bool
    offset: int | None


class LookInside(Call[Inside], frozen=True):
    """A running job's processes and files."""

    job: str


class Hold(Call[list[str]], frozen=True):
    """Keep jobs from running. This and the next three return the jobs' ids."""

    targets: Sequence[Target]


class Release(Call[list[str]], frozen=True):
    """Let held jobs run."""

    targets: Sequence[Target]


class Remove(Call[list[str]], frozen=True):
    """Take jobs out of the queue."""

    targets: Sequence[Target]


class Retry(Call[list[str]], frozen=True):
    """Run again the jobs that failed, or that a fault has held."""

    targets: Sequence[Target]
    needs: NewNeeds
