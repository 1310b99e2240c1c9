"""What the ledger remembers."""

from dataclasses import dataclass
from enum import StrEnum

from glidepool.pilot.endings import Ending
from glidepool.pool.resources import Resources


class State(StrEnum):
    """Where a pilot is in its life."""

    PLANNED = "planned"  # recorded; the site has not been asked
    SUBMITTING = "submitting"  # the site was asked, and may or may not have it
    QUEUED = "queued"
    STARTING = "starting"  # it has a node, which it is checking
    RUNNING = "running"  # enrolled
    RETIRING = "retiring"  # it finishes its jobs and takes no more
    PARKED = "parked"  # it sits on a banned node, so that the site gives the next pilot another
    LEAVING = "leaving"  # of no more use, but the site may still hold it
    ENDED = "ended"


class Origin(StrEnum):
    """Why a pilot was made."""

    PLANNER = "planner"
    PROBE = "probe"  # it runs one job of our own, to test its site
    HAND = "hand"  # somebody runs its launcher


IN_QUEUE = frozenset({State.PLANNED, State.SUBMITTING, State.QUEUED})
ENROLLED = frozenset({State.RUNNING, State.RETIRING})
IN_USE = IN_QUEUE | {State.STARTING} | ENROLLED


@dataclass(frozen=True, slots=True)
class Pilot:
    """All that is known of one pilot, from when it is planned until it has ended."""

    tag: str
    site: str
    vo: str
    asked: Resources
    walltime: float
    created: float
    state: State = State.PLANNED
    since: float = 0
    """When it came into this state."""
    site_id: str | None = None
    started: float | None = None
    instance: str | None = None
    """A digest of the one process that may use its secret."""
    node: str | None = None
    granted: Resources | None = None
    deadline: float | None = None
    """When its jobs must have ended."""
    joined: float | None = None
    ending: Ending | None = None
    step: str = ""
    """The check or stage at which it failed."""
    detail: str = ""
    origin: Origin = Origin.PLANNER
    no_sandbox: str = ""
    """Why its jobs have no sandbox, if they have none."""
    only_for: str = ""
    """The one user that it serves, if it may serve only one."""
    gone: float | None = None
    """When it said that it had finished. The site may tell of its end much later."""
    counted: bool = False
    """Whether its time is in the ledger's sums."""


@dataclass(frozen=True, slots=True)
class Node:
    """A site's machine on which a pilot has run."""

    site: str
    name: str
    facts: str
    """What its last startd published about it."""
    seen: float


class BanCause(StrEnum):
    """What a ban rests on."""

    OPERATOR = "operator"
    CHECK = "check"
    PILOTS = "pilots"
    PROBE = "probe"
    JOBS = "jobs"
    SUSPICION = "suspicion"  # not yet a ban: the reruns will tell


@dataclass(frozen=True, slots=True)
class Ban:
    """A rule that keeps jobs off some nodes, for a time or until it is lifted."""

    site: str
    nodes: str
    """A name or, like `site`, a pattern with * and ?."""
    user: str
    """The one user whose jobs are kept away, or "" for all users."""
    ground: BanCause
    reason: str
    since: float
    until: float | None
    strikes: int = 0
    evidence: str = ""

    def holds(self, now: float) -> bool:
        return self.until is None or now < self.until
