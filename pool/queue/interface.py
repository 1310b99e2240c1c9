"""What the factory needs of the queue that its pilots serve."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from glidepool.pool.demand import Account, Demand, Shape
from glidepool.pool.jobs import Job
from glidepool.pool.places import SiteOrNode


class Queue(Protocol):
    """Our own schedd, or the schedds of an existing pool. A call that fails raises GlidepoolError."""

    shows_every_job: bool
    """Whether a pilot on which it shows no job is sure to have none."""
    shows_endings: bool
    """Whether we can see how its jobs end."""
    takes_probe_jobs: bool
    longest_rest: float
    """Seconds after which it must be read again, since a change may not show in `stamp`."""

    # ---- Reading

    def wait_until_ready(self) -> None: ...

    def stamp(self) -> object:
        """A value that is cheap to get, and changes when the queue does."""

    def read(self) -> Demand: ...

    def ended_since(self, time: float) -> list[Job]:
        """The jobs that it still holds and that have ended since then, or are being retried."""

    def needs_ticket(self, ticket: str) -> bool:
        """Whether a job may still ask for the parts or the software that the catalogue has under this key."""

    # ---- Matching

    def negotiate(self) -> None:
        """Have the negotiator start a cycle now."""

    def refresh_offers(self, job: str) -> None:
        """Have the schedd of this job make its list of jobs to offer afresh."""

    def set_due(self, account: Account, cores: float) -> None:
        """Tell the negotiator how many cores an account should have."""

    # ---- Changing jobs

    def set_estimate(self, task: int, seconds: float) -> None:
        """Raise the run time that is assumed of the task's jobs that declare none."""

    def limit_guess(self, shape: Shape, seconds: float) -> None:
        """Cap the run time that is only guessed for these waiting jobs."""

    def allow_return(self, vo: str, user: str, place: SiteOrNode) -> None:
        """Let a user's waiting jobs that failed at this place run there again."""

    def move_to_vo(self, account: Account, vo: str) -> None:
        """Give the account's waiting jobs to another VO."""

    # ---- Dead pilots

    def bar_pilots(self, tags: Iterable[str]) -> None:
        """Replace the list of pilots on which no job may start."""

    def requeue(self, tags: Sequence[str], has_result: Callable[[str], bool]) -> None:
        """Send these pilots' jobs back to wait, except those that have their result already."""

    # ---- Probes

    def submit_probe(self, tag: str, vo: str, script: str, patience: float) -> None:
        """Queue one job that only this pilot can run. It removes itself after `patience` seconds."""

    def probe_job(self, tag: str) -> Job | None: ...
