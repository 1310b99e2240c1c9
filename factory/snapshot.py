"""All that the planner may know, and all that it may say."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from glidepool.pool.demand import Shape
from glidepool.pool.ledger.records import State
from glidepool.pool.matching import Host
from glidepool.pool.resources import Resources


@dataclass(frozen=True, slots=True)
class Offer:
    """One size of pilot that a site can be asked for."""

    asked: Resources
    size: Resources
    """What such a pilot is expected to get."""
    lifetime: float
    """The longest job that it can run."""
    hosts: tuple[Host, ...]
    """What it may turn out to be."""
    lifetime_now: float = math.inf
    """The longest job that it can run before the site's next downtime."""


@dataclass(frozen=True, slots=True)
class Access:
    """How a site stands for one VO."""

    closed: str = ""
    """Why it takes no pilot now."""
    on_trial: bool = False
    """After a failure it is sent one pilot, and no more until that joins."""


@dataclass(frozen=True, slots=True)
class SiteView:
    name: str
    offers: tuple[Offer, ...]
    max_cores: int
    vos: Mapping[str, Access]
    linger: float
    max_new: int = 1000
    """Pilots that it may be asked for in this cycle."""
    unexplored: bool = False
    """No pilot has lately told us what its nodes are like."""


@dataclass(frozen=True, slots=True)
class PilotView:
    tag: str
    site: str
    vo: str
    state: State
    cores: int
    """As counted against the site's cap."""
    free: Resources
    time_left: float
    default_runtime: float
    """What it must have left for a job that declares no run time."""
    hosts: tuple[Host, ...]
    jobs: int = 0
    age: float = 0
    unwanted_for: float = 0
    node: str = ""
    only_for: str = ""
    kept: bool = False
    """It is not the planner's to cancel or retire."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    waiting: Mapping[Shape, int] | None
    """None when the queue could not be read."""
    sites: Sequence[SiteView]
    pilots: Sequence[PilotView]
    """Oldest first."""
    shares: Mapping[str, float]
    accepts: Callable[[Shape, Host], bool]
    """The table of HTCondor's verdicts, filled as it is read."""
    asks_about_node: Callable[[Shape], bool]
    shuns: Callable[[Shape, str, str], "Reason | None"] = lambda shape, site, node: None
    """Why these jobs may not run on this node of this site; with no node, on any that the site would give."""


class Cause(StrEnum):
    """Why jobs wait."""

    MATCHING = "matching"  # a pilot has room for them
    COMING = "coming"
    SCOUTING = "scouting"
    CAP = "cap"
    SITE_CLOSED = "site-closed"
    BANNED = "banned"
    NOWHERE_ELSE = "nowhere-else"  # than where they have just failed
    NO_SITE = "no-site"
    TOO_LARGE = "too-large"
    TOO_LONG = "too-long"
    REQUIREMENTS = "requirements"

    @property
    def is_hopeless(self) -> bool:
        return self in (Cause.NO_SITE, Cause.TOO_LARGE, Cause.TOO_LONG, Cause.REQUIREMENTS)


@dataclass(frozen=True, slots=True)
class Reason:
    cause: Cause
    text: str


@dataclass(frozen=True, slots=True)
class Send:
    site: str
    vo: str
    asked: Resources
    reason: str


@dataclass(slots=True)
class Plan:
    send: list[Send] = field(default_factory=list)
    cancel: dict[str, str] = field(default_factory=dict)
    """Tags of pilots in a site's queue, each with its reason."""
    retire: dict[str, str] = field(default_factory=dict)
    wanted: set[str] = field(default_factory=set)
    """Tags of the pilots that waiting jobs are counted against."""
    reasons: dict[Shape, Reason] = field(default_factory=dict)
