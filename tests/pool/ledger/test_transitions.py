"""What holds for the whole table of a pilot's transitions."""

import pytest

from glidepool.pool.ledger import transitions
from glidepool.pool.ledger.records import ENROLLED, IN_QUEUE, Pilot, State
from glidepool.pool.ledger.transitions import TRANSITIONS, Change, Event, Facts
from glidepool.pool.resources import Resources

MOVES = {move for table in TRANSITIONS.values() for move in table.items()}


def columns(state, event, facts=None, only_in=None):
    pilot = Pilot("tag", "site", "vo", Resources(1, 1, 1), 3600, created=0, state=state)
    return transitions.columns(pilot, Change("tag", event, facts or {}, only_in), now=50)


def reachable_from(state):
    found = {state}
    for _ in State:
        found |= {after for before, after in MOVES if before in found}
    return found


def test_every_event_has_its_transitions():
    assert TRANSITIONS.keys() == set(Event)


def test_a_pilot_can_reach_every_state_and_can_end_from_each():
    assert reachable_from(State.PLANNED) == set(State)
    assert all(State.ENDED in reachable_from(state) for state in State)


def test_only_its_site_sends_a_pilot_back_to_an_earlier_state():
    order = list(State)
    assert {move for move in MOVES if list(move) != sorted(move, key=order.index)} == {
        (State.SUBMITTING, State.PLANNED),
        (State.STARTING, State.QUEUED),
    }


def test_nothing_changes_a_pilot_that_has_ended():
    assert not any(columns(State.ENDED, event, {"detail": "late"}) for event in Event)


def test_only_its_sites_word_ends_a_pilot():
    ending = [event for event, table in TRANSITIONS.items() if State.ENDED in table.values()]
    assert ending == [Event.SITE_DROPPED]


def test_a_pilot_that_has_a_node_cannot_be_cancelled():
    assert {state for state in State if columns(state, Event.CANCEL)} == IN_QUEUE


@pytest.mark.parametrize("event", [Event.TURN_AWAY, Event.SITE_FAILED, Event.HELLO])
def test_an_event_of_a_pilots_start_does_not_touch_one_that_may_have_jobs(event):
    assert not any(columns(state, event, {"detail": "late"}) for state in ENROLLED)


def test_the_time_of_a_state_is_set_only_when_the_state_changes():
    facts = {"deadline": 99}
    assert columns(State.STARTING, Event.ENROL, facts) == {
        "state": State.RUNNING,
        "since": 50,
        "deadline": 99,
    }
    assert columns(State.RUNNING, Event.ENROL, facts) == facts


def test_a_change_that_was_worked_out_from_another_state_is_void():
    assert columns(State.QUEUED, Event.SITE_DROPPED, only_in=State.QUEUED)
    assert not columns(State.RUNNING, Event.SITE_DROPPED, only_in=State.QUEUED)


def test_facts_are_fields_of_a_pilot_other_than_its_state():
    assert Facts.__annotations__.keys() <= Pilot.__dataclass_fields__.keys() - {"state"}
