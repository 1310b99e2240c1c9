"""What the factory asks of every kind of site.

Another package adds a kind by naming a subclass of `Adapter` in the entry-point group `glidepool.sites`.
"""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from glidepool.pool.home import Home
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.settings import Site


class Condition(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    ENDED = "ended"
    ERROR = "error"  # the site holds it and will not run it


@dataclass(frozen=True)
class Seen:
    site_id: str
    condition: Condition
    words: str = ""
    """The site's own, where they explain something."""


@dataclass(frozen=True)
class Request:
    pilot: Pilot
    launcher: str
    """The `sh` script to run. It holds a secret: keep it out of arguments and of files that others can read."""
    avoid: frozenset[str] = frozenset()
    """Nodes that the pilot should not be given, where the site lets us say so."""


class Adapter(ABC):
    """Every verb works in bulk, has a time-out, and raises GlidepoolError when the outcome is unknown."""

    Settings: ClassVar[type[Site]] = Site
    poll: ClassVar[tuple[float, float]] = (2, 60)
    """The shortest and the longest time between two listings, in seconds."""

    def __init__(self, name: str, settings: Site, home: Home) -> None:
        self.name = name
        self.settings = settings
        self.home = home
        self.folder = home.sites / name

    @abstractmethod
    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        """Yield each pilot's tag and the site's id for it, as soon as the site has taken it."""

    @abstractmethod
    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        """By tag, those that the site still knows. A pilot that has no site id is looked for by its tag."""

    @abstractmethod
    def cancel(self, pilots: Sequence[Pilot]) -> None:
        """Remove pilots, queued or running."""

    @abstractmethod
    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        """Remove what ended pilots left at the site, and return the output of those whose tag is in `outputs`."""


class Removed(Adapter):
    """Stands for a site that has left the settings while some of its pilots were still in the ledger."""

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        return iter(())

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        return {}

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        """Out of reach; the gateway sends them away when they call."""

    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        return {}
