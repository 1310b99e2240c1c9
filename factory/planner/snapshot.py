"""All that the planner may know, and all that it may say."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from glidepool.factory.causes import Reason
from glidepool.factory.planner.queue_forecast import Outlook
from glidepool.pool.condor.matching import Host
from glidepool.pool.demand import Account, Shape
from glidepool.pool.ledger.records import State
from glidepool.pool.resources import ANY_WIDTH, Resources, Width
from glidepool.pool.settings import VO, Costs


class Offer(NamedTuple):
    """One size of pilot that a site can be asked for."""

    asked: Resources
    size: Resources
    """What such a pilot is expected to get."""
    lifetime: float
    """The longest job that it can run."""
    hosts: tuple[Host, ...]
    """The slots that such a pilot may turn out to advertise."""
    lifetime_now: float = math.inf
    """The longest job that it can run before the site's next downtime."""


class VoAtSite(NamedTuple):
    """One VO's settings, history and prospects at one site."""

    closed: str = ""
    """Why the site takes no pilot of this VO now; empty if it does."""
    on_trial: bool = False
    """After a failure it is sent one pilot, and no more until that joins."""
    share: float = 1
    floor: int = 0
    cap: float = math.inf
    usage: float = 0
    """In cores, averaged over the past few half-lives."""
    outlook: Outlook = Outlook()
    own_account: bool = False
    """The site tells this VO's pilots from the others'."""
    problem: str = ""
    """If it is `closed` by a failure: that failure, without the time of the next try."""
    lag: float | None = None
    """The seconds of its due that it is owed here. None until it has run beside other VOs."""
    promised: Sequence[int] = ()
    """The cores of each pilot that others have been dismissed to make room for."""
    granted: float = 1
    """The part of the cores that its pilots asked for which they got."""
    held_up: str = ""
    """Why the site itself says that queued pilots may wait for long."""


class SiteView(NamedTuple):
    """A site as the planner sees it."""

    name: str
    offers: tuple[Offer, ...]
    """Smallest first."""
    max_cores: int
    vos: Mapping[str, VoAtSite]
    linger: float
    """How long an idle pilot stays."""
    held: Mapping[str, int] = {}
    """By VO, the cores of all its pilots that count against the caps."""
    more_pilots: int = 10_000
    """How many more pilots it may have."""
    more_queued: int = 1000
    """How many more may wait in its queue."""
    more_now: int = 1000
    """How many it may be sent in this cycle."""
    unexplored: bool = False
    """No pilot has lately told us what its nodes are like."""
    chooses_nodes: bool = False
    """It can be asked for a pilot on one node."""
    wait: float = 0
    """How long its pilots have usually taken to join the pool."""
    drain: float = 0
    """The seconds for which each core of a retired pilot is expected to be idle."""


class PilotView(NamedTuple):
    """A pilot that has not ended, as the planner sees it."""

    tag: str
    site: str
    vo: str
    state: State
    cores: int
    """As counted against the site's cap."""
    size: Resources
    free: Resources
    time_left: float
    default_runtime: float
    """What it must have left for a job of which no run time is known."""
    hosts: tuple[Host, ...]
    jobs: int = 0
    age: float = 0
    unwanted_for: float = 0
    """The seconds for which no waiting job has been counted against it."""
    reserved: Width = ANY_WIDTH
    node: str = ""
    only_for: str = ""
    """The one user whose jobs it runs, if it is so restricted."""
    kept: bool = False
    """It is not the planner's to cancel or retire."""
    is_joining: bool = False
    """It has enrolled, and its slot has yet to show in the collector."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The jobs, sites and pilots at one moment: the input of one plan."""

    waiting: Mapping[Shape, int] | None
    """None when the queue could not be read."""
    sites: Sequence[SiteView]
    pilots: Sequence[PilotView]
    """Oldest first, and without those in `full`."""
    vos: Mapping[str, VO]
    accepts: Callable[[Shape, Host], bool]
    """The table of HTCondor's verdicts, filled as it is read."""
    asks_about_node: Callable[[Shape], bool]
    shuns: Callable[[Shape, str, str], Reason | None] = lambda shape, site, node: None
    """Why these jobs may not run on this node of this site.

    With an empty node, why they may not run on any node that the site would give.
    """
    full: Iterable[PilotView] = ()
    """Running pilots with no free core. Being many, they are read only when jobs find no room."""
    running: Mapping[Shape, int] = field(default_factory=dict)
    usage: Mapping[Account, float] = field(default_factory=dict)
    costs: Costs = field(default_factory=Costs)
    is_complete: bool = True
    """False while one of several schedds does not answer."""

    def all_pilots(self) -> list[PilotView]:
        return [*self.pilots, *self.full]

    def cores_by_account(self) -> Counter[Account]:
        cores: Counter[Account] = Counter()
        for shape, count in self.running.items():
            cores[shape.account] += shape.need.cores * count
        return cores


class Send(NamedTuple):
    """A pilot to submit."""

    site: str
    vo: str
    asked: Resources
    reason: str
    reserved: Width = ANY_WIDTH
    node: str = ""
    """The node to ask the site for, if any."""


@dataclass(slots=True)
class Plan:
    """What to do with pilots, and why each waiting job waits."""

    send: list[Send] = field(default_factory=list)
    cancel: dict[str, str] = field(default_factory=dict)
    """Tags of pilots in a site's queue, each with its reason."""
    retire: dict[str, str] = field(default_factory=dict)
    reserve: dict[str, Width] = field(default_factory=dict)
    """The pilots whose reservation changes."""
    wanted: set[str] = field(default_factory=set)
    """Tags of the pilots that waiting jobs are counted against."""
    reasons: dict[Shape, dict[Reason, int]] = field(default_factory=dict)
    """How many jobs of each shape wait for each reason; those that will start first come first."""
    due: dict[Account, float] = field(default_factory=dict)
    """The cores of its VO's pilots that each account should have now."""
    site_dues: dict[str, dict[str, float]] = field(default_factory=dict)
    """By site and VO, the cores that it should have on average. Only where several compete."""
    promised: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """By site and VO, the cores of each pilot that room is being made for."""
    shorten: dict[Shape, float] = field(default_factory=dict)
    """Jobs whose estimated run time no pilot has, and the most that they can be given."""
