"""Why jobs wait: what the planner finds, and commands tell."""

from enum import StrEnum
from typing import NamedTuple


class Cause(StrEnum):
    """Why jobs wait."""

    MATCHING = "matching"  # a pilot has room for them
    COMING = "coming"
    MAKING_ROOM = "making-room"  # pilots are being emptied for them
    PARTS = "parts"  # a merge waits for those
    SCOUTING = "scouting"
    CAP = "cap"
    SHARE = "share"
    LIMIT = "limit"  # on their group's running jobs
    SITE_CLOSED = "site-closed"
    BANNED = "banned"
    NOWHERE_ELSE = "nowhere-else"  # than where they have just failed
    NO_VO = "no-vo"
    NO_SITE = "no-site"
    TOO_LARGE = "too-large"
    TOO_LONG = "too-long"
    REQUIREMENTS = "requirements"

    @property
    def is_hopeless(self) -> bool:
        return self in (
            Cause.NO_VO,
            Cause.NO_SITE,
            Cause.TOO_LARGE,
            Cause.TOO_LONG,
            Cause.REQUIREMENTS,
        )


class Reason(NamedTuple):
    """A cause, and the words for it in this case."""

    cause: Cause
    text: str
    gist: str = ""
    """The text without its countdown, if it may have one."""
