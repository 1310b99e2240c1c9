"""A pilot's legal transitions. Every change to a pilot's row is one of these events."""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, TypedDict

from glidepool.pilot.endings import Ending
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, IN_USE, Pilot, State
from glidepool.pool.resources import Resources


class Event(Enum):
    """What can happen to a pilot."""

    # The factory decides.
    SUBMIT = auto()  # its site is about to be asked for it
    CANCEL = auto()  # it is not needed after all, and has no node yet
    TURN_AWAY = auto()  # it has a node, and is not to enrol
    RETIRE = auto()  # it is to finish its jobs and take no more
    STOP = auto()  # it is to go at once, or is lost
    UNPARK = auto()
    # The site reports.
    SITE_FULL = auto()  # it takes no more for now, and will be asked again
    SITE_QUEUED = auto()
    SITE_STARTED = auto()
    SITE_REQUEUED = auto()  # it had seemed to run, has not called, and waits again
    SITE_FAILED = auto()  # it holds the pilot, and will not run it
    SITE_DROPPED = auto()  # it no longer has the pilot
    # The pilot calls.
    HELLO = auto()
    ENROL = auto()
    GOODBYE = auto()
    PARK = auto()  # a goodbye from a bad node
    # Something is learnt, and the state stays.
    JOIN = auto()  # its slot is in the collector
    NOTE = auto()


def _from(states: Iterable[State], to: State) -> dict[State, State]:
    return dict.fromkeys(states, to)


TRANSITIONS: Mapping[Event, Mapping[State, State]] = {
    Event.SUBMIT: {State.PLANNED: State.SUBMITTING},
    Event.CANCEL: _from(IN_QUEUE, to=State.LEAVING),
    Event.TURN_AWAY: {State.STARTING: State.LEAVING},
    Event.RETIRE: {State.RUNNING: State.RETIRING},
    Event.STOP: _from(ENROLLED, to=State.LEAVING),
    Event.UNPARK: {State.PARKED: State.LEAVING},
    Event.SITE_FULL: {State.SUBMITTING: State.PLANNED},
    Event.SITE_QUEUED: {State.SUBMITTING: State.QUEUED},
    Event.SITE_STARTED: _from({State.SUBMITTING, State.QUEUED}, to=State.STARTING),
    Event.SITE_REQUEUED: {State.STARTING: State.QUEUED},
    Event.SITE_FAILED: _from({State.SUBMITTING, State.QUEUED, State.STARTING}, to=State.LEAVING),
    Event.SITE_DROPPED: _from(set(State) - {State.PLANNED, State.ENDED}, to=State.ENDED),
    Event.HELLO: _from(IN_QUEUE | {State.STARTING}, to=State.STARTING),
    Event.ENROL: _from({State.STARTING, State.RUNNING}, to=State.RUNNING),
    Event.GOODBYE: _from(IN_USE, to=State.LEAVING),
    Event.PARK: _from(IN_USE, to=State.PARKED),
    Event.JOIN: {state: state for state in ENROLLED},
    Event.NOTE: {state: state for state in set(State) - {State.ENDED}},
}
"""For each event, the states in which it can happen and where it leads. In any other it changes nothing."""


class Facts(TypedDict, total=False):
    """The fields of `Pilot` that an event can set. The state is not among them."""

    since: float
    site_id: str
    started: float | None
    instance: str
    node: str
    granted: Resources
    deadline: float
    joined: float
    ending: Ending
    step: str
    detail: str
    no_sandbox: str
    only_for: str
    gone: float | None


class Change(NamedTuple):
    """An event of one pilot, and what is learnt with it."""

    tag: str
    event: Event
    facts: Facts = Facts()
    only_in: State | None = None
    """The state from which it was worked out, if it is void in any other."""


def columns(pilot: Pilot, change: Change, now: float) -> Mapping[str, Any]:
    """What the change makes of the pilot's row. Nothing if its state does not allow it."""
    state = TRANSITIONS[change.event].get(pilot.state)
    if state is None or change.only_in not in (None, pilot.state):
        return {}
    if change.event is Event.SITE_REQUEUED and pilot.instance:
        return {}  # It has said hello, which leaves the state as it is, so the site's word is old.
    if state is pilot.state:
        return change.facts
    return {"state": state, "since": now, **change.facts}
