"""What becomes of a pilot, given what its site says of it. No clock and no I/O."""

from glidepool.factory import tuning
from glidepool.factory.sites.adapter import Condition, Seen
from glidepool.pilot import protocol
from glidepool.pilot.endings import Ending, Step
from glidepool.pool import units
from glidepool.pool.ledger.records import ENROLLED, Pilot, State
from glidepool.pool.ledger.transitions import Change, Event, Facts

OUTPUT_KEPT = 1500  # letters, from the end
BRIEF = 300  # letters of a failure's details
_ORDINARY = {Condition.TIMED_OUT: Ending.WALLTIME, Condition.PREEMPTED: Ending.STOPPED}
_UNEXPLAINED = (Ending.SILENT, Ending.LOST)


def advance(
    pilot: Pilot, seen: Seen | None, connected: bool, enrol_timeout: float, now: float
) -> Change | None:
    """`seen` is None if the site does not list the pilot; `connected` if the gateway is talking to it."""
    if pilot.state is State.PLANNED:
        event, facts = Event.NOTE, Facts()
    elif pilot.state in (State.LEAVING, State.PARKED):
        is_gone = not seen or seen.condition.is_over
        event, facts = Event.SITE_DROPPED if is_gone else Event.NOTE, Facts()
    elif seen:
        event, facts = _listed(pilot, seen, enrol_timeout, now)
    else:
        event, facts = _unlisted(pilot, connected, now)
    if seen and not pilot.site_id:
        facts["site_id"] = seen.site_id
    if event is Event.NOTE and not facts:
        return None
    return Change(pilot.tag, event, facts, only_in=pilot.state)


def _listed(pilot: Pilot, seen: Seen, enrol_timeout: float, now: float) -> tuple[Event, Facts]:
    if seen.condition.is_over:
        ending = _ORDINARY.get(seen.condition) or _without_goodbye(pilot)
        return Event.SITE_DROPPED, {"ending": ending, "detail": seen.words}
    if seen.condition is Condition.ERROR and pilot.state not in ENROLLED:
        return Event.SITE_FAILED, {"ending": Ending.REFUSED, "detail": seen.words}
    if seen.condition is Condition.RUNNING and pilot.state in (State.SUBMITTING, State.QUEUED):
        return Event.SITE_STARTED, {"started": now}
    if pilot.state is State.SUBMITTING:
        return Event.SITE_QUEUED, {}
    if seen.condition is Condition.QUEUED and pilot.state is State.STARTING and not pilot.instance:
        return Event.SITE_REQUEUED, {"started": None}
    if pilot.state is State.STARTING and now - pilot.since > enrol_timeout:
        detail = f"it ran for {units.duration(enrol_timeout)} and did not enrol"
        return Event.TURN_AWAY, {"ending": Ending.SILENT, "detail": detail}
    return Event.NOTE, {}


def _unlisted(pilot: Pilot, connected: bool, now: float) -> tuple[Event, Facts]:
    if connected or now - pilot.since < tuning.SUBMIT_GRACE:
        return Event.NOTE, {}
    if pilot.state is State.SUBMITTING:
        return Event.SITE_DROPPED, {"ending": Ending.REFUSED}
    return Event.SITE_DROPPED, {"ending": _without_goodbye(pilot), "detail": ""}


def _without_goodbye(pilot: Pilot) -> Ending:
    return Ending.LOST if pilot.state in ENROLLED else Ending.SILENT


def is_due_for_cancelling(pilot: Pilot, now: float) -> bool:
    """A pilot that knows that it is leaving gets time to clean up."""
    is_unaware = pilot.ending in (Ending.SURPLUS, Ending.REFUSED, Ending.SILENT)
    return pilot.state is State.LEAVING and (is_unaware or now - pilot.since > tuning.LEAVE_GRACE)


def needs_output(pilot: Pilot, dropped: Change) -> bool:
    """Whether only the pilot's output can tell why it has gone."""
    return dropped.facts.get("ending", pilot.ending) in _UNEXPLAINED


def with_output(pilot: Pilot, dropped: Change, output: str) -> Change:
    """A pilot that could not say goodbye to the gateway has said it in its output."""
    facts = dropped.facts.copy()
    ending, lived = protocol.read_last_lines(output)
    if ending in list(Ending):
        facts["ending"] = Ending(ending)
        facts["detail"] = ""
        facts["gone"] = pilot.started + lived if pilot.started and lived is not None else None
    else:
        words = [facts.get("detail", pilot.detail), output[-OUTPUT_KEPT:]]
        facts["detail"] = "\n".join(filter(None, words)) or "it left no output"
        if output and not pilot.instance:
            facts["step"] = Step.LAUNCHER
    return dropped._replace(facts=facts)


def has_failed(pilot: Pilot) -> bool:
    return pilot.ending is not None and (pilot.ending.is_failure or pilot.ending is Ending.LOST)


def describe(pilot: Pilot, brief: bool = True) -> str:
    """How a pilot failed; if `brief`, in one line."""
    where = f" on {pilot.node}" if pilot.node else ""
    what = {
        Ending.CHECK: f"check {pilot.step!r} failed{where}",
        Ending.BROKEN: f"a pilot failed{where} ({pilot.step})",
        Ending.SILENT: f"a pilot{where} never joined",
        Ending.LOST: f"a pilot{where} vanished",
    }.get(pilot.ending or Ending.REFUSED, "the site refused a pilot")
    words = pilot.detail
    if brief:
        words = " ".join(words.split())
        if len(words) > BRIEF:
            words = "..." + words[-BRIEF:]
    return f"{what}: {words}" if words else what
