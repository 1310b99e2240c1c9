"""What the operator's one settings file may say."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic import model_validator as validator

from glidepool.pool import units
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.resources import Resources

SYNONYMS = {
    "queue": "partition",
    "cpus": "cores",
    "time": "walltime",
    "url": "host",
    "command": "run",
}
EVERYBODY = "everybody"  # the one VO of a pool whose settings name none


def matching(pattern: str, rule: str) -> AfterValidator:
    """Requires text to match `pattern`. `rule` completes the message "... is not"."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {rule}")
        return text

    return AfterValidator(check)


def _listed(value: object) -> object:
    """Where a list is expected, a single value will do."""
    return value if isinstance(value, list | tuple) else [value]


def _absolute(path: str) -> str:
    if not (path.startswith(("/", "~/")) or "://" in path):
        raise ValueError(f"{path!r} is not a full path")
    return str(Path(path).expanduser()) if path.startswith("~/") else path


def _file_or_database(place: str) -> str:
    if "://" in place and not re.fullmatch(r"postgres(ql)?://([^/@]*@)?[\w.-]*(:\d+)?/.+", place):
        raise ValueError(
            "should be a file, or a URL such as postgresql://glidepool@db.example.org/ledger"
        )
    if re.search(r"://[^/@]*:[^/]*@|[?&]password=", place):
        raise ValueError("others can read this URL, so put the password in ~/.pgpass")
    return place


def _long_enough(walltime: float) -> float:
    if walltime < 20:
        raise ValueError("a pilot needs at least 20 s")
    return walltime


def _weight(weight: float) -> float:
    if not 1e-6 <= weight <= 1e9:
        raise ValueError("should be a number greater than 0; a cap of 0 is the way to give nothing")
    return weight


Size = Annotated[int, BeforeValidator(units.megabytes), Field(gt=0)]
Duration = Annotated[float, BeforeValidator(units.seconds), Field(gt=0)]
Count = Annotated[int, Field(strict=True, gt=0)]
Amount = Annotated[int, Field(strict=True, ge=0)]
Weight = Annotated[float, Field(strict=True), AfterValidator(_weight)]
Price = Annotated[float, Field(strict=True, ge=0, le=1e9)]
Flag = Annotated[bool, Field(strict=True)]
Port = Annotated[int, Field(strict=True, gt=0, lt=65536)]
Line = Annotated[str, matching(r"[^\x00-\x1f]+", "one line of text")]
FullPath = Annotated[Line, AfterValidator(_absolute)]
Name = Annotated[str, matching(r"\w[\w-]{0,39}", "a name of up to 40 letters, digits, '-' and '_'")]
Host = Annotated[str, matching(r"\w[\w.-]{0,252}", "a host name or an IPv4 address")]
User = Annotated[str, matching(r"\w[\w.@-]{0,99}", "a user name")]
_MetricsAddress = Annotated[
    str, matching(r"\w[\w.-]*:([1-5]?\d{1,4}|6[0-4]\d{3})", "an address such as 127.0.0.1:9622")
]
_CacheAddress = Annotated[
    str, matching(r"(http://)?\w[\w.-]*:\d+/?", "an address such as squid:3128")
]
# Names that begin with Glidepool are ours.
_AttributeName = Annotated[
    str, matching(r"(?i:(?!glidepool))[A-Za-z]\w{0,59}", "an attribute's name")
]
T = TypeVar("T")
Several = Annotated[tuple[T, ...], BeforeValidator(_listed)]


def written(default: str) -> Any:
    """A default as the settings file would spell it."""
    return Field(default=default)


class Section(BaseModel):
    """A table of the settings file."""

    model_config = ConfigDict(frozen=True, validate_default=True, use_attribute_docstrings=True)

    @validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                meant = SYNONYMS[key] if SYNONYMS.get(key) in cls.model_fields else key
                raise ValueError(f"unknown key {key!r}; {nearest(meant, cls.model_fields)}")
        return given


class ExistingPool(Section):
    """An HTCondor pool of someone else's, to which we only add pilots."""

    collector: Annotated[str, matching(r"\w[\w.-]*(:\d+)?", "a host such as cm.example.org:9618")]
    """Its central manager, as `host` or `host:port`."""
    trust_domain: Annotated[str, matching(r"\w[\w.:-]*", "a trust domain")]
    """What `condor_config_val TRUST_DOMAIN` prints there."""


class Downtime(Section):
    """A time for which a site has announced that it is closed."""

    start: AwareDatetime
    end: AwareDatetime

    @validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.end <= self.start:
            raise ValueError("a downtime must end after it starts")
        return self


class Costs(Section):
    """What each resource counts toward fair share."""

    core: Weight = 1
    """What one core counts toward fair share, for as long as a job has it."""
    gigabyte: Price = 0.1
    """And a gigabyte of memory that a job asks for."""
    gpu: Price = 10
    """And a GPU."""
    gigabyte_staged: Price = 60
    """The core-seconds that a gigabyte counts for when a pilot fetches it for a job."""
    half_life: Duration = written("1 d")
    """After this long, past usage counts half."""

    def of(self, need: Resources) -> float:
        return need.cores * self.core + need.memory / 1024 * self.gigabyte + need.gpus * self.gpu


class PoolSettings(Section):
    """The `[pool]` table: what holds for all sites and VOs."""

    address: Host = "127.0.0.1"
    """The name or IPv4 address at which workers reach this machine. Everything listens there
    alone."""
    port: Port | None = None
    """HTCondor's one port. Unset ports are chosen once and remembered."""
    gateway_port: Port | None = None
    """Where pilots enrol and report, over HTTPS."""
    payload_port: Port | None = None
    """Where pilots fetch their payload, over HTTP so that a site's cache can keep it."""
    htcondor: FullPath | None = None
    """An HTCondor prefix, tarball or tarball's URL. Unset, HTCondor is found or fetched."""
    ledger: Annotated[FullPath, AfterValidator(_file_or_database)] | None = None
    """A file that is not on a network file system, or `postgresql://USER@HOST/DATABASE`. Unset, the
    pool's folder."""
    shared: Flag = False
    """For root: the machine's Unix accounts are the pool's users. Otherwise the pool is its owner's
    alone."""
    existing: ExistingPool | None = None
    """A table that names an HTCondor pool to feed, instead of starting one."""
    first_ban: Duration = written("5 min")
    """How long a node's first automatic ban lasts. Each one during its probation lasts four times
    as long."""
    lost_after: Annotated[Duration, Field(ge=90)] = written("15 min")
    """A pilot that is not heard from for this long is given up, and its jobs run elsewhere. At
    least 90 s."""
    starved_after: Duration = written("10 min")
    """A VO whose jobs have waited this long with no core, while it is due some, needs attention."""
    data_patience: Duration = written("10 min")
    """When none of a task's jobs has started near its data for this long, they run anywhere and
    fetch it."""
    transfers_per_source: Count = 8
    """How many files pilots fetch at a time from one server, or from this machine."""
    cvmfs: Several[Host] = ()
    """CVMFS repositories that pilots try, besides those that a node has mounted."""
    keep_failed: Duration = written("14 d")
    """How long a job that has failed stays in HTCondor's queue, and so can be retried."""
    keep_details: Annotated[Duration, Field(ge=86400)] = written("400 d")
    """How long the ledger keeps each job, attempt and pilot. Tasks' counts and core-hours are kept
    for ever."""
    metrics: _MetricsAddress | None = None
    """Where to serve `/metrics` and `/health`, as `host:port`, over HTTP and with no login. Unset,
    nowhere."""
    probe: Line = "true"
    """The shell command that a probe runs as its job."""
    default_runtime: Duration = written("1 h")
    """The time that a pilot must have left to start a job whose run time is unknown; at most half
    its life."""


class Site(Section):
    """What every kind of site has. Each adapter adds its own keys."""

    is_this_machine: ClassVar[bool] = False
    """Whether this kind's pilots run on the factory's machine, with no queue before them."""
    is_behind_ce: ClassVar[bool] = False
    """Whether this kind's pilots run under an account of the site's, whose home is nobody's own."""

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
    http_cache: _CacheAddress | None = None
    """The site's HTTP cache, as nodes reach it. Unset, the node's `$OSG_SQUID_LOCATION` or
    `$http_proxy`."""
    linger: Duration | None = None
    """How long a pilot with no job stays. Unset, it follows how long the site takes to start
    another."""
    scratch: Line | None = None
    """The folder on a node in which pilots work; it may use the node's $VARIABLES. Unset, $TMPDIR
    or /tmp."""
    min_scratch: Size = written("500 MB")
    """A node with less free scratch space fails its check."""
    python: Line | None = None
    """Python 3.9 or later on the nodes. Unset, it is looked for."""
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


class Group(Section):
    """A part of a VO, with its own share of the VO's cores."""

    share: Weight = 1
    """Weight against the VO's other groups of the same priority. Jobs in no group together have
    1."""
    priority: Annotated[int, Field(strict=True)] = 0
    """A higher one gets every core of the VO that comes free, for as long as it has jobs."""
    max_jobs: Amount | None = None
    """The most of its jobs that run at a time."""
    users: Several[User] = ()
    """In a shared pool, who may use it; all of the VO if unset."""


_NO_GROUP = Group()


class VO(Section):
    """A virtual organisation: users who share pilots, and have one share of each site."""

    share: Weight = 1
    """Weight against the other VOs."""
    max_cores: Amount | None = None
    """The most cores that it may have at all sites together."""
    users: Several[User] = ()
    """Members. Their jobs belong to this VO unless they name another; a private pool's owner may
    name any."""
    aliases: Several[Annotated[str, matching(r"\w[\w-]{0,99}", "a name")]] = ()
    """What submit files call it elsewhere: the first part of their `accounting_group`, or their
    `+ProjectName`."""
    weights: dict[User, Weight] = {}
    """Users' weights against each other, such as `{ alice = 2 }`. A user who is not named has 1."""
    groups: dict[Name, Group] = {}
    """A table for each group. A job joins one with `accounting_group = VO.GROUP`."""

    def group(self, name: str) -> Group:
        return self.groups.get(name, _NO_GROUP)

    @validator(mode="after")
    def _only_members(self) -> Self:
        in_groups = [user for group in self.groups.values() for user in group.users]
        for user in (*self.weights, *in_groups):
            if self.users and user not in self.users:
                raise ValueError(f"{user!r} is not among its users; {nearest(user, self.users)}")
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


class Settings(Section):
    """The whole settings file."""

    pool: PoolSettings = PoolSettings()
    sites: dict[Name, Site] = {}
    vos: Annotated[dict[Name, VO], AfterValidator(lambda vos: vos or {EVERYBODY: VO()})] = {}
    costs: Costs = Costs()
    checks: tuple[Check, ...] = ()

    def site(self, name: str) -> Site:
        if name not in self.sites:
            raise GlidepoolError(f"there is no site {name!r}; {nearest(name, self.sites)}")
        return self.sites[name]

    def vo_names(self) -> dict[str, str]:
        """The VO for each name by which a job may ask for it, in lower case."""
        return {
            alias.lower(): name for name, vo in self.vos.items() for alias in (name, *vo.aliases)
        }

    @validator(mode="after")
    def _names_differ(self) -> Self:
        tables = {
            "sites": list(self.sites),
            "vos": [alias for name, vo in self.vos.items() for alias in (name, *vo.aliases)],
        }
        for name, vo in self.vos.items():
            tables[f"vos.{name}.groups"] = list(vo.groups)
        for table, names in tables.items():
            if len({name.lower() for name in names}) < len(names):
                raise ValueError(
                    f"{table}: two names are the same, or differ only in letter case, "
                    "which HTCondor ignores"
                )
        return self

    @validator(mode="after")
    def _sites_agree_with_vos(self) -> Self:
        for name, site in self.sites.items():
            for vo in (*site.vos, *site.per_vo, *site.shares, *site.floors, *site.caps):
                if vo not in self.vos:
                    raise ValueError(f"sites.{name}: no VO {vo!r}; {nearest(vo, self.vos)}")
            for vo, floor in site.floors.items():
                may_use_site = not site.vos or vo in site.vos
                most = self.vos[vo].max_cores
                if not may_use_site or (most is not None and most < floor):
                    raise ValueError(
                        f"sites.{name}: {vo} cannot reach its floor, "
                        "given `vos` and its own `max_cores`"
                    )
        return self

    @validator(mode="after")
    def _not_both_shared_and_existing(self) -> Self:
        if self.pool.shared and self.pool.existing:
            raise ValueError(
                "pool: an existing pool has its own users, so it cannot also be shared"
            )
        return self

    @validator(mode="after")
    def _checks_name_sites(self) -> Self:
        for check in self.checks:
            for site in check.sites:
                if site not in self.sites:
                    raise ValueError(
                        f"check {check.name!r}: no site {site!r}; {nearest(site, self.sites)}"
                    )
        return self


def nearest(word: str, valid: Iterable[str]) -> str:
    """What a person who typed `word` may have meant."""
    if not (names := sorted(valid)):
        return "there are none yet"
    close = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    close = close or [name for name in names if word and word.lower() in name]
    return f"did you mean {close[0]!r}?" if close else f"choose from: {', '.join(names)}"
