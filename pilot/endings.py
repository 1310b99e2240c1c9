"""The ways in which a pilot ends. The pilot and the factory share these names."""

from __future__ import annotations

from enum import Enum


class Ending(str, Enum):
    IDLE = "idle"  # no job came
    RETIRED = "retired"  # told to leave
    PROBED = "probed"  # it was sent to test its site, and all went well
    WALLTIME = "walltime"
    STOPPED = "stopped"  # the site signalled it, as for pre-emption
    SURPLUS = "surplus"  # cancelled before it started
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
    """The stages at which a pilot can fail, and that the factory tells apart. Any other step is a check's name."""

    LAUNCHER = "launcher"  # it ran and printed something, and never called
    SCRATCH = "scratch"
    ARCHITECTURE = "architecture"
    PAYLOAD = "payload"
    PILOT = "pilot"  # a fault in its own program
    SANDBOX = "sandbox"
    ENROLMENT = "enrolment"
    STARTD = "startd"
    JOINING = "joining"
    JOB = "job"  # of a probe


class Ended(Exception):
    """Ends a pilot, from wherever it is. `step` names the check or stage that failed."""

    def __init__(self, ending: Ending, detail: str = "", step: str = "") -> None:
        super().__init__(detail)
        self.ending, self.detail, self.step = ending, detail, step
