"""What the factory asks of every kind of site.

Another package adds a kind by naming a subclass of `Adapter` in the entry-point group
`glidepool.sites`.
"""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import ClassVar

from glidepool.factory.sites.credentials import Credential
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.settings import Site


class Condition(StrEnum):
    """A pilot's state at its site, in the terms that all kinds of site share."""

    QUEUED = "queued"
    RUNNING = "running"
    ENDED = "ended"
    TIMED_OUT = "timed out"  # ended by the site, as it may, through nobody's fault
    PREEMPTED = "pre-empted"
    ERROR = "error"  # the site holds it and will not run it

    @property
    def is_over(self) -> bool:
        return self in (Condition.ENDED, Condition.TIMED_OUT, Condition.PREEMPTED)


@dataclass(frozen=True)
class Seen:
    """What a site's listing says of one pilot."""

    site_id: str
    condition: Condition
    words: str = ""
    """The site's own words, where they explain something."""
    warning: str = ""
    """Why it may wait for long, if the operator should know. It is the same for all such pilots."""


class QueueFull(GlidepoolError):
    """The site takes no more pilots for now, and has none of those that `submit` did not yield."""


class NotSubmitted(GlidepoolError):
    """Submitting failed. Of the pilots that were not yielded, the site can have only those `in_doubt`."""

    def __init__(self, words: str, in_doubt: Iterable[str] = ()) -> None:
        super().__init__(words)
        self.in_doubt = frozenset(in_doubt)


@dataclass(frozen=True)
class Request:
    """One pilot to submit."""

    pilot: Pilot
    launcher: str
    """The `sh` script to run.

    It holds a secret, so keep it out of arguments and of files that others can read.
    """
    avoid: frozenset[str] = frozenset()
    """Nodes that the pilot should not be given, where the site lets us say so."""


@dataclass(frozen=True)
class Place:
    """A site, as one identity uses it."""

    settings: Site
    home: Home
    folder: Path
    """The adapter's own folder, inside the pool's. It need not exist."""
    prefix: str
    """How the tags of this pool's pilots begin."""


class Adapter(ABC):
    """Submits, lists and removes pilots at one site, as one identity.

    Every verb works in bulk, has a time-out, and raises GlidepoolError when the outcome is unknown.
    """

    Settings: ClassVar[type[Site]] = Site
    poll: ClassVar[tuple[float, float]] = (2, 60)
    """The shortest and the longest time between two listings, in seconds.

    The setting `poll_every` lengthens them, unless the site `is_free_to_ask`.
    """

    is_free_to_ask: ClassVar[bool] = False
    """Whether a listing burdens no machine but this one."""

    excludes_nodes: ClassVar[bool] = False
    """Whether the site honours `Request.avoid`, and sends a pilot that has a `node` there."""

    credential: Credential | None = None

    def __init__(self, place: Place) -> None:
        self.settings = place.settings
        self.home = place.home
        self.folder = place.folder
        self.prefix = place.prefix

    def nodes(self) -> tuple[str, ...] | None:
        """All of the site's nodes, if they are known without asking it."""
        return None

    def secrets(self) -> Sequence[str]:
        """Paths on this machine that no job may see, should a node share its file system."""
        return [str(self.credential.path)] if self.credential else ()

    def tend(self) -> str:
        """Renew credentials; it is called every few seconds.

        Returns a warning if there is one, and raises if they are of no use.
        """
        return self.credential.tend() if self.credential else ""

    def close(self) -> None:  # noqa: B027 - most adapters have nothing to close
        """End any process that the adapter keeps. Its pilots stay."""

    @abstractmethod
    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        """Yield each pilot's tag and the site's id for it, as soon as the site has taken it."""

    @abstractmethod
    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        """By tag, the pilots that the site still knows. One with no site id is found by its tag."""

    @abstractmethod
    def cancel(self, pilots: Sequence[Pilot]) -> None:
        """Remove pilots, queued or running."""

    @abstractmethod
    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        """Remove what ended pilots left at the site.

        Returns, by tag, the output of those whose tag is in `outputs`.
        """
