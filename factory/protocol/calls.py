"""The calls that the factory answers, except those about datasets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NotRequired, TypedDict

from glidepool.factory.protocol.status import (
    AttemptRow,
    Closing,
    JobLoad,
    NodeRow,
    Status,
    VoShare,
    WaitReason,
)
from glidepool.factory.protocol.wire import Call, Result
from glidepool.pilot.protocol import FileRow, NodeFacts, ProcessRow, Wanted
from glidepool.pool.jobs import Attempt, Job, JobState, Overview, Past, Target


class OperatorCall(Call[Result], frozen=True):
    """A call that only the pool's operator may make."""

    is_for_operator: ClassVar[bool] = True


# ---- The pool


class Ping(Call[None], frozen=True):
    """Does the factory answer?"""


class GetStatus(Call[Status], frozen=True):
    """Sites, pilots and waiting work."""


class GetNodes(Call[list[NodeRow]], frozen=True):
    """The nodes that pilots have been on, with their bans."""


class GetShares(Call[list[VoShare]], frozen=True):
    """Each VO's target and delivered share, and its users'."""


class GetMetrics(Call[str], frozen=True):
    """The metrics, in Prometheus's text format."""


class GetLoad(Call[JobLoad], frozen=True):
    """The numbers of jobs over the last so many seconds."""

    seconds: float


class CoreHoursRow(TypedDict):
    """The keys that a report is by, the core-hours that were allocated, and what became of those."""

    site: NotRequired[str]
    vo: NotRequired[str]
    user: NotRequired[str]
    allocated: float
    useful: float
    failed: float
    lost: float
    startup: float
    idle: float
    checks: float


@dataclass(frozen=True)
class CoreHours:
    """The period, in Unix seconds, may have grown to whole hours."""

    since: float
    until: float
    rows: list[CoreHoursRow]


class GetCoreHours(Call[CoreHours], frozen=True):
    """What became of the core-hours of a period."""

    since: float
    until: float
    by: Sequence[str]


# ---- Jobs


class GetTasks(Call[Overview], frozen=True):
    """These tasks; with none, those in the queue."""

    numbers: Sequence[int]


class TasksChanged(Call[None], frozen=True):
    """A command has changed these tasks, and its user will expect to see that."""

    numbers: Sequence[int]


class GetReasons(Call[list[WaitReason]], frozen=True):
    """Why these jobs wait; with no target, all."""

    targets: Sequence[Target]


class GetEndedJobs(Call[list[Job]], frozen=True):
    """Jobs from the ledger."""

    targets: Sequence[Target]
    attempts: bool = True
    state: JobState | None = None
    most: int | None = None
    skip: int = 0


class GetEndedTasks(Call[Past], frozen=True):
    """Ended jobs summed up by task, and if wanted by the reason of their failure."""

    targets: Sequence[Target]
    most: int | None
    causes: bool


class GetAttempts(Call[list[Attempt]], frozen=True):
    """Those of one job, in any state."""

    job: str


class Verdict(TypedDict):
    """On a job that has yet to be submitted. With no VO it has no needs, and is left to the schedd to refuse."""

    vo: str
    cores: NotRequired[int]
    memory: NotRequired[int]
    disk: NotRequired[int]
    gpus: NotRequired[int]
    runtime: NotRequired[int | float | None]
    sites: list[str]
    """Those that fit it."""
    warnings: list[str]
    refusal: str
    """Why it could never run, if so."""


class JudgeJobs(Call[list[Verdict]], frozen=True):
    """Where could these jobs run? Each is its ad as condor_submit makes it, and its user."""

    ads: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Glimpse:
    """What a pilot has seen of a running job."""

    problem: str = ""
    elsewhere: bool = False
    """The job writes that stream to no file on the node."""
    data: bytes = b""
    offset: int = 0
    processes: list[ProcessRow] = field(default_factory=list)
    files: list[FileRow] = field(default_factory=list)
    upload_failure: str = ""
    """A URL to which the pilot is trying again to send a file, and the last error."""


class AskPilot(Call[Glimpse | None], frozen=True):
    """Look into a job on its node. There is no answer if it does not run."""

    job: str
    what: Wanted
    offset: int = 0


# ---- For the operator


class OpenPool(OperatorCall[None], frozen=True):
    """Read the settings again, and stop going down."""


class ClosePool(OperatorCall[None], frozen=True):
    """Send no more pilots, and dismiss those that there are."""

    how: Closing


class PauseSite(OperatorCall[None], frozen=True):
    """With `drain`, its running pilots take no more jobs either."""

    site: str
    reason: str
    drain: bool


class ResumeSite(OperatorCall[None], frozen=True):
    """Lift its pause, and forget its failures."""

    site: str


class MakeLauncher(OperatorCall[str], frozen=True):
    """A launcher to run by hand."""

    site: str
    vo: str | None
    cores: int | None


class StartProbe(OperatorCall[str], frozen=True):
    """Send a probe, and return its pilot's tag."""

    site: str
    vo: str | None
    node: str | None


@dataclass(frozen=True)
class NodeFinding:
    """One thing that a probe has found on its node."""

    topic: str
    found: str
    advice: str = ""
    """What the operator should change, if anything."""


@dataclass(frozen=True)
class ProbeProgress:
    """How far a probe has got."""

    stages: list[str]
    passed: dict[str, str]
    """The first stages, each with a remark."""
    is_over: bool
    problem: str
    """Why it got no further, if it has ended."""
    note: str = ""
    """What may be holding it up."""
    node: str | None = None
    """The one on which it has started."""
    facts: NodeFacts = field(default_factory=NodeFacts)
    findings: list[NodeFinding] = field(default_factory=list)


class GetProbe(OperatorCall[ProbeProgress], frozen=True):
    """Follow a probe."""

    site: str
    tag: str


class StopProbe(OperatorCall[None], frozen=True):
    """Dismiss a probe's pilot."""

    tag: str


class BanNodes(OperatorCall[list[str]], frozen=True):
    """Ban a node or a pattern, and return the known nodes that it covers."""

    nodes: str
    site: str | None
    user: str | None
    reason: str
    seconds: float | None


class UnbanNodes(OperatorCall[int], frozen=True):
    """Lift bans, and return how many. If `exact`, a pattern lifts only its own ban."""

    nodes: str
    site: str | None
    exact: bool


class GetAttemptsOnNode(OperatorCall[list[AttemptRow]], frozen=True):
    """Whose jobs ran on a node in a period."""

    node: str
    site: str | None
    since: float
    until: float


class RotateKey(OperatorCall[str], frozen=True):
    """Replace the key that signs tokens, and return the new one's name."""


class IssueToken(OperatorCall[str], frozen=True):
    """A token with which a user logs in from another machine."""

    user: str | None
    seconds: float


class RevokeToken(OperatorCall[None], frozen=True):
    """End a user's token."""

    user: str | None
