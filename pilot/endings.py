"""How a pilot can end. The pilot and the factory share these names."""

from __future__ import annotations

from enum import Enum


class Ending(str, Enum):
    """Why a pilot ended."""

    IDLE = "idle"  # no job came
    RETIRED = "retired"  # it was told to leave
    PROBED = "probed"  # it was sent to test its site, and all went well
    WALLTIME = "walltime"  # its time at the site ran out
    STOPPED = "stopped"  # the site signalled it, as for pre-emption
    SURPLUS = "surplus"  # it was cancelled before it started
    BANNED = "banned"  # it landed on a banned node
    CHECK = "check"  # its node failed a check
    BROKEN = "broken"  # it failed for another reason, and said which
    SILENT = "silent"  # it ended, or ran too long, without joining
    LOST = "lost"  # it joined, and then vanished
    REFUSED = "refused"  # the site would not take or run it

    @property
    def is_failure(self) -> bool:
        return self in (Ending.CHECK, Ending.BROKEN, Ending.SILENT, Ending.REFUSED)


class Step:
    """The stages at which a pilot can fail, and that the factory tells apart.

    Any other step is the name of a check.
    """

    LAUNCHER = "launcher"  # it ran and printed something, but never called the gateway
    SCRATCH = "scratch"
    ARCHITECTURE = "architecture"
    PAYLOAD = "payload"
    PILOT = "pilot"  # a fault in its own program
    SANDBOX = "sandbox"
    ENROLMENT = "enrolment"
    STARTD = "startd"
    JOINING = "joining"
    JOB = "job"  # a probe's test job


class Ended(Exception):
    """Ends a pilot, from wherever it is. `step` names the check or stage that failed."""

    def __init__(self, ending: Ending, detail: str = "", step: str = "") -> None:
        super().__init__(detail)
        self.ending = ending
        self.detail = detail
        self.step = step
