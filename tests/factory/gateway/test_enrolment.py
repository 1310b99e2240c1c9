"""Whether a new pilot may stay, and on which terms."""

from dataclasses import replace
from datetime import UTC, datetime

import jwt
import pytest

from glidepool.factory import tuning
from glidepool.factory.gateway.callers import Refused
from glidepool.factory.pilots import dispatch
from glidepool.pilot.endings import Ending, Step
from glidepool.pool.ledger.records import State
from glidepool.pool.resources import Resources

from support.snapshots import jobs


def test_a_pilot_gets_no_more_than_it_asked_for_and_times_by_its_nodes_clock(gateway, set_clock):
    pilot = gateway.send()
    assert pilot.hello()["cores"] == 4
    terms = pilot.enrol()
    usable = 3600 - tuning.margin(3600)
    assert (pilot.row.state, pilot.row.granted) == (State.RUNNING, Resources(2, 8000, 1000))
    assert (terms["deadline"], pilot.row.deadline) == (5000 + usable, set_clock.now() + usable)
    assert terms["deadline"] < terms["hard_end"] < 5000 + 3600
    claims = jwt.decode(terms["token"], options={"verify_signature": False})
    assert claims["scope"] == "condor:/ADVERTISE_STARTD"
    assert pilot.tag in claims["sub"]


def test_a_pilot_whose_answers_were_lost_may_ask_again(gateway):
    pilot = gateway.enrolled()
    before = pilot.row
    assert pilot.hello()["tag"] == pilot.tag
    assert pilot.enrol()["orders"]["order"] == "stay"
    assert pilot.row == before


def test_a_launcher_serves_only_the_first_process_that_shows_its_secret(gateway):
    pilot = gateway.send()
    with pytest.raises(Refused, match="wrong secret"):
        pilot.hello(secret="0" * 64)
    with pytest.raises(Refused):
        pilot.enrol()
    pilot.hello(node="first")
    with pytest.raises(Refused, match="used already"):
        pilot.hello(node="second", instance="1" * 32)
    assert pilot.row.node == "first"


def test_a_pilot_that_is_dismissed_before_it_enrols_is_told_to_leave(gateway):
    queued = gateway.send()
    starting = gateway.send()
    starting.hello()
    dispatch.dismiss(gateway.ledger, gateway.ledger.live(), "not needed")
    assert "leave" in queued.hello()
    assert "leave" in starting.enrol()
    assert not starting.row.granted


def test_a_pilot_on_a_banned_node_gets_no_token(gateway):
    gateway.ban("n")
    pilot = gateway.send()
    assert pilot.hello()["banned"] == "for repairs"
    assert pilot.enrol() == {"leave": "for repairs", "ending": Ending.BANNED, "step": ""}


def test_a_pilot_ends_before_its_sites_downtime(make_gateway, set_clock):
    start, end = (datetime.fromtimestamp(set_clock.now() + at, UTC) for at in (3000, 9000))
    pilot = make_gateway(downtimes=[{"start": start, "end": end}]).send()
    set_clock.advance(1000)
    pilot.hello()
    pilot.enrol()
    assert pilot.row.deadline == start.timestamp() - tuning.margin(2000)


def test_a_shared_pool_refuses_a_node_without_a_sandbox(make_gateway):
    pilot = make_gateway(shared=True).send()
    pilot.hello()
    answer = pilot.enrol(no_sandbox="no user namespaces")
    assert (answer["ending"], answer["step"]) == (Ending.CHECK, Step.SANDBOX)


def test_where_that_is_accepted_each_such_pilot_serves_one_user_in_turn(make_gateway):
    gateway = make_gateway(shared=True, accept_no_sandbox=True)
    waiting = {jobs(user="alice"): 9, jobs(user="bob"): 1, jobs(cores=8, user="too wide"): 99}
    gateway.publish(snapshot=replace(gateway.state.last.snapshot, waiting=waiting))
    for _ in range(3):
        pilot = gateway.send()
        pilot.hello()
        pilot.enrol(no_sandbox="no user namespaces")
    assert [row.only_for for row in gateway.ledger.live()] == ["alice", "bob", "alice"]
