"""The keys that every kind of site has, and the checks that its nodes must pass."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, AwareDatetime, Field
from pydantic import model_validator as validator

from glidepool.pool.settings.section import Section
from glidepool.pool.settings.values import (
    HOST_PATTERN,
    Amount,
    Count,
    Duration,
    Flag,
    Line,
    Name,
    Several,
    Size,
    Weight,
    matching,
    written,
)

_CacheAddress = Annotated[
    str, matching(rf"(http://)?{HOST_PATTERN}:\d+/?", "an address such as squid:3128")
]
# Names that begin with Glidepool are ours.
_AttributeName = Annotated[
    str, matching(r"(?i:(?!glidepool))[A-Za-z]\w{0,59}", "an attribute's name")
]


def _long_enough(walltime: float) -> float:
    if walltime < 20:
        raise ValueError("a pilot needs at least 20 s")
    return walltime


class Downtime(Section):
    """A time for which a site has announced that it is closed."""

    start: AwareDatetime
    end: AwareDatetime

    @validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.end <= self.start:
            raise ValueError("a downtime must end after it starts")
        return self


class Site(Section):
    """What every kind of site has. Each adapter adds its own keys."""

    is_this_machine: ClassVar[bool] = False
    """Whether this kind's pilots run on the factory's machine, with no queue before them."""
    is_behind_ce: ClassVar[bool] = False
    """Whether this kind's pilots run under an account of the site's, whose home is nobody's own."""
    may_grant_more: ClassVar[bool] = False
    """Whether this kind may give a pilot more cores than it asked for, and tells it so."""

    kind: str
    """How pilots get there."""
    cores: Annotated[Several[Count], Field(min_length=1)] = (1,)
    """Cores per pilot. A list lets the planner choose."""
    memory_per_core: Size = written("2 GB")
    """Memory that a pilot asks for, per core."""
    disk_per_core: Size = written("20 GB")
    """Scratch space that a pilot offers at most, per core."""
    gpus: Amount = 0
    """GPUs per pilot."""
    walltime: Annotated[Duration, AfterValidator(_long_enough)] = written("12 h")
    """How long a pilot may run."""
    max_cores: Amount = 100
    """Cores of all this site's pilots together, queued ones included."""
    max_pilots: Count = 10_000
    """Pilots at the site, queued ones included."""
    max_queued: Count = 100
    """Pilots that wait in the site's queue."""
    pilots_per_minute: Annotated[Count, Field(le=500)] = 120
    """The most that are submitted in any minute, whatever the factory believes of the site."""
    vos: Several[Name] = ()
    """The VOs that may use the site; all of them if unset."""
    shares: dict[Name, Weight] = {}
    """VOs' shares of this site, such as `{ cdf = 3 }`. A VO that is not named has its usual
    `share`."""
    floors: dict[Name, Amount] = {}
    """By VO, cores that it gets here before shares count, if it has the jobs."""
    caps: dict[Name, Amount] = {}
    """By VO, the most cores that it may have here, even if others stay unused."""
    per_vo: dict[Name, Any] = {}
    """A table for each VO that has an identity of its own at the site, with the keys that its kind
    marks with *."""
    downtimes: tuple[Downtime, ...] = ()
    """Such as `[{ start = 2027-03-01T08:00:00Z, end = 2027-03-01T18:00:00Z }]`. Pilots end before
    one starts."""
    timeout: Duration = written("2 min")
    """How long one call to the site may take."""
    poll_every: Duration = written("30 s")
    """How often the queue of a site other than `local` is listed; half as often while nothing
    happens. Pilots themselves tell of their starts and ends. A failure, a cancellation or a probe
    may bring up to ten earlier listings."""
    http_cache: _CacheAddress | None = None
    """The site's HTTP cache, as nodes reach it. Unset, the node's `$OSG_SQUID_LOCATION` or
    `$http_proxy`."""
    linger: Duration | None = None
    """How long a pilot with no job stays. Unset, it follows how long the site takes to start
    another."""
    scratch: Line | None = None
    """The folder on a node in which pilots work; it may use the node's $VARIABLES. Unset, the
    batch system's, or /tmp or /var/tmp; one in memory is the last resort."""
    min_scratch: Size = written("500 MB")
    """A node with less free scratch space fails its check."""
    python: Line | None = None
    """Python 3.9 or later on the nodes. Unset, it is looked for. A node without it fetches the
    pool's."""
    environment: dict[Annotated[str, matching(r"[A-Za-z_]\w*", "a variable's name")], Line] = {}
    """Variables for the pilot, its checks and its jobs."""
    storage: Line | None = None
    """A folder that all its nodes see, for copies of datasets. This and the next two may use the
    node's $VARIABLES."""
    node_disk: Line | None = None
    """A folder on each node's own disk, for copies of datasets."""
    cache: Line | None = None
    """A folder, on each node or shared, for a cache that outlives pilots. Unset, each pilot keeps
    its own."""
    cache_size: Size = written("10 GB")
    """The most that one VO keeps in it."""
    cache_eviction: Literal["lru", "fifo", "random"] = "lru"
    """What goes first: `lru` the least recently used, `fifo` the oldest, or `random`."""
    apptainer: Line | None = None
    """The program on its nodes. Unset, it is looked for."""
    shared_filesystem: Flag = False
    """Whether its nodes see this machine's files. A submit file's jobs then work in place, unless
    it says otherwise."""
    sandbox: Flag = True
    """Whether to put jobs in a sandbox where a node allows it."""
    visible: Several[Line] = ()
    """Paths that jobs may see although the sandbox would hide them, such as `"$HOME/software"`."""
    accept_no_sandbox: Flag = False
    """In a shared pool: use nodes that allow no sandbox. Each pilot there serves one user only."""
    probe_every: Duration | None = None
    """How often a pilot and a job of our own are sent to test the site. Unset, never."""
    enrol_timeout: Duration = written("15 min")
    """A pilot that runs this long without joining the pool is removed."""

    @property
    def takes_whole_nodes(self) -> bool:
        """Whether each pilot is meant to have a node to itself, however large."""
        return False

    def for_vo(self, vo: str) -> Self:
        """The site with that VO's own identity in place."""
        own = self.per_vo.get(vo)
        if not own:
            return self
        return self.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})

    def identities(self) -> list[Self]:
        """The site as each identity sees it. With no list of VOs, those under `per_vo` stand for
        all."""
        return [self.for_vo(vo) for vo in self.vos or self.per_vo] or [self]

    def next_downtime(self, now: float) -> Downtime | None:
        """The downtime that is on, else the next."""
        coming = (downtime for downtime in self.downtimes if downtime.end.timestamp() > now)
        return min(coming, key=lambda downtime: downtime.start, default=None)

    @validator(mode="after")
    def _a_pilot_fits(self) -> Self:
        if 0 < self.max_cores < max(self.cores):
            raise ValueError(
                f"a pilot of {max(self.cores)} cores is more than max_cores = {self.max_cores}"
            )
        if 0 < self.max_cores < sum(self.floors.values()):
            raise ValueError(f"the floors add up to more than max_cores = {self.max_cores}")
        for vo, cap in self.caps.items():
            if cap < self.floors.get(vo, 0):
                raise ValueError(f"{vo}'s cap is below its floor")
            if 0 < cap < min(self.cores):
                raise ValueError(f"{vo}'s cap is less than one pilot of {min(self.cores)} cores")
        return self


class Check(Section):
    """A test of the operator's that a node must pass before it runs jobs."""

    name: Annotated[Line, Field(max_length=60)]
    """What the operator sees when it fails."""
    run: Annotated[str, Field(min_length=1)]
    """A shell command, run on the node before any job. It passes by exiting with 0."""
    timeout: Duration = written("60 s")
    """A check that takes longer fails."""
    every: Duration = written("15 min")
    """How often it runs again during a pilot's life."""
    publishes: Several[_AttributeName] = ()
    """Attributes that it prints as `Name = value`, and that jobs may then require."""
    sites: Several[Name] = ()
    """The sites where it runs; all of them if unset."""
