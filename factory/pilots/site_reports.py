"""What becomes of a pilot, given what its site says of it. No clock and no I/O."""

import re
from typing import Any

from glidepool.factory import tuning
from glidepool.factory.sites.adapter import Condition, Seen
from glidepool.pilot.endings import Ending
from glidepool.pool import units
from glidepool.pool.ledger.records import ENROLLED, Pilot, State

Changes = dict[str, Any]
_ORDINARY = {Condition.TIMED_OUT: Ending.WALLTIME, Condition.PREEMPTED: Ending.STOPPED}


def advance(pilot: Pilot, seen: Seen | None, connected: bool, enrol_timeout: float, now: float) -> Changes:
    """`seen` is None if the site does not list the pilot; `connected` if the gateway is talking to it."""
    waited = now - pilot.since
    adopted: Changes = {"site_id": seen.site_id} if seen and not pilot.site_id else {}
    ordinary = _ORDINARY.get(seen.condition) if seen else None
    match pilot.state, Condition.ENDED if ordinary else seen and seen.condition:
        case State.PLANNED, _:
            changes: Changes = {}
        case State.LEAVING | State.PARKED, None | Condition.ENDED:
            changes = {"state": State.ENDED}
        case State.LEAVING | State.PARKED, _:
            changes = {}
        case _, None if connected or waited < tuning.SUBMIT_GRACE:
            changes = {}
        case State.SUBMITTING, None:
            changes = {"state": State.ENDED, "ending": Ending.REFUSED}
        case state, None | Condition.ENDED:
            ending = ordinary or (Ending.LOST if state in ENROLLED else Ending.SILENT)
            changes = {"state": State.ENDED, "ending": ending, "detail": seen.words if seen else ""}
        case state, Condition.ERROR if seen and state not in ENROLLED:
            changes = {"state": State.LEAVING, "ending": Ending.REFUSED, "detail": seen.words}
        case State.SUBMITTING | State.QUEUED, Condition.RUNNING:
            changes = {"state": State.STARTING, "started": now}
        case State.SUBMITTING, _:
            changes = {"state": State.QUEUED}
        case State.STARTING, _ if waited > enrol_timeout:
            detail = f"it ran for {units.duration(enrol_timeout)} and did not enrol"
            changes = {"state": State.LEAVING, "ending": Ending.SILENT, "detail": detail}
        case _:
            changes = {}
    return adopted | changes


def is_due_for_cancelling(pilot: Pilot, now: float) -> bool:
    """A pilot that knows that it is leaving gets time to clean up."""
    unaware = pilot.ending in (Ending.SURPLUS, Ending.REFUSED, Ending.SILENT)
    return pilot.state is State.LEAVING and (unaware or now - pilot.since > tuning.LEAVE_GRACE)


def read_output(ending: Ending | None, detail: str, started: float | None, output: str) -> Changes:
    """A pilot that could not say goodbye to the gateway has said it in its output."""
    said = re.search(rf"^glidepool pilot ended: ({'|'.join(Ending)})\b", output, re.MULTILINE)
    if said and ending in (Ending.LOST, Ending.SILENT):
        lived = re.search(r"^It held its node for (\d{1,9}) s\.$", output, re.MULTILINE)
        return {"ending": Ending(said[1]), "detail": "", "gone": started + int(lived[1]) if started and lived else None}
    return {"detail": "\n".join(filter(None, (detail, output[-1500:]))) or "it left no output"}


def needs_output(ending: Ending | None) -> bool:
    return ending in (Ending.SILENT, Ending.LOST)


def describe(pilot: Pilot, brief: bool = True) -> str:
    """How a pilot failed; if `brief`, in one line."""
    where = f" on {pilot.node}" if pilot.node else ""
    what = {
        Ending.CHECK: f"check {pilot.step!r} failed{where}",
        Ending.BROKEN: f"a pilot failed{where} ({pilot.step})",
        Ending.SILENT: f"a pilot{where} never joined",
        Ending.LOST: f"a pilot{where} vanished",
    }.get(pilot.ending or Ending.REFUSED, "the site refused a pilot")
    words = " ".join(pilot.detail.split()) if brief else pilot.detail
    return f"{what}: {'...' + words[-300:] if brief and len(words) > 300 else words}" if words else what
