"""What the factory tells of the pool. These dictionaries are what `--json` prints, so their keys stay.

Times are ISO 8601 text in UTC. Counts of jobs and of busy cores are None while the queue cannot be read.
"""

from enum import StrEnum
from typing import Literal, NotRequired, TypedDict

from glidepool.factory.causes import Cause
from glidepool.pool.condor.attempt_records import Blame
from glidepool.pool.ledger.records import BanCause, State

Closing = Literal["", "drain", "now"]
"""How the pool is going down, if it is."""
SiteState = Literal["ready", "paused", "failing", "banned", "removed"]
"""Only a site that is "ready" can be expected to start a job."""
NodeState = Literal["ok", "probation", "failing", "suspect", "banned"]


class Component(StrEnum):
    """A part of the pool that can have a problem."""

    HTCONDOR = "HTCondor"
    FACTORY = "factory"
    SETTINGS = "settings"


class Starved(TypedDict):
    """A VO that has had jobs waiting and no core for longer than taking turns explains."""

    seconds: float
    due: float
    """Cores, at all sites together."""


class BanRow(TypedDict):
    """A ban or a suspension that is in force."""

    site: str
    nodes: str
    user: str
    ground: BanCause
    reason: str
    evidence: str
    until: str | None


class FailureRow(TypedDict):
    """The latest failure of one kind on one node."""

    node: str | None
    check: str | None
    output: str
    message: str
    time: str
    pilots: int


class ProbeRow(TypedDict):
    """A probe that has ended."""

    time: str
    passed: bool


class SiteStatus(TypedDict):
    """One site. Its mappings are by VO."""

    name: str
    kind: str
    state: SiteState
    vos: list[str]
    paused: bool
    shut: bool
    """Paused, or in a downtime."""
    wanted: int | None
    queued: int
    starting: int
    running: int
    cores: int
    busy_cores: int | None
    max_cores: int
    chooses_nodes: bool
    closed: dict[str, str]
    """Why it takes no pilot now."""
    backed_off: dict[str, str]
    """The failure for which it is closed, where that is the cause."""
    start_delay: dict[str, float]
    capacity: dict[str, int]
    unreachable: bool
    credentials: dict[str, str]
    """When each ends."""
    bans: int
    fruitless: int
    """The pilots that have come and gone since a job finished there."""
    probes: list[ProbeRow]
    warnings: list[str]
    credential_warnings: list[str]
    """Those of the warnings that are about a credential."""
    failures: list[FailureRow]


class PilotRow(TypedDict):
    """A pilot that has not ended."""

    tag: str
    site: str
    vo: str
    state: State
    node: str | None
    site_id: str | None
    created: str
    cores: int
    jobs: int | None


class WaitReason(TypedDict):
    """Why so many jobs wait."""

    cause: Cause
    reason: str
    jobs: int
    hopeless: bool
    gist: NotRequired[str]
    """Only if the reason has a countdown: the same without it."""


class WaitingGroup(WaitReason):
    """Jobs of one user that wait for one reason."""

    vo: str
    user: str


class Status(TypedDict):
    """The pool as of the factory's last cycle."""

    pid: int
    name: str
    shared: bool
    feeds: bool
    """Whether it only feeds an existing pool."""
    operator: bool
    """Whether whoever asks is its operator."""
    vos: list[str]
    disk_free: int
    """Megabytes."""
    observed: str | None
    age: float
    """Seconds since then."""
    queue_known: bool
    held: int | None
    held_tasks: list[int]
    payloads_served: float
    bans: int
    barred: list[BanRow]
    starved: dict[str, Starved]
    closing: Closing
    problems: list[str]
    failing_parts: list[Component]
    """For each of the problems, the part that has it."""
    sites: list[SiteStatus]
    pilots: list[PilotRow]
    waiting: list[WaitingGroup]


class FailedCheck(TypedDict):
    """A check that a node has failed, and not passed since."""

    name: str
    output: str


class NodeRow(TypedDict):
    """A node, or a pattern that is banned. `reason` and the next three are of its gravest ban."""

    name: str
    site: str
    known: bool
    hardware: str
    checked: str | None
    failed_check: FailedCheck | None
    banned: bool
    state: NodeState
    users: list[str]
    """Those for whom it is banned, unless it is for everybody."""
    reason: str
    evidence: str
    pattern: str
    until: str | None
    bans: list[BanRow]


class AttemptRow(TypedDict):
    """One attempt on a node."""

    job: str
    user: str
    vo: str
    site: str
    node: str
    exit_code: int | None
    blame: Blame | None
    reason: str
    start: str | None
    end: str | None


class ShareFigures(TypedDict):
    """`target` and `delivered` are parts of 1: for a VO of the pool, and for a user of their VO."""

    target: float
    delivered: float
    cores: int | None
    waiting: int | None


class UserShare(ShareFigures):
    """One account in a VO."""

    user: str
    group: str


class VoShare(ShareFigures):
    """One VO."""

    vo: str
    share: int | float
    users: list[UserShare]


class JobSeries(TypedDict):
    """The mean number of a VO's jobs at each time. Those that wait have no site."""

    site: str
    vo: str
    jobs: list[float | None]


class JobLoad(TypedDict):
    """Jobs over time. `known` says for each of the `times`, in Unix seconds, whether the queue was being read."""

    times: list[int | float]
    series: list[JobSeries]
    known: list[bool]
