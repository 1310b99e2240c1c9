"""The gateway on loopback, called with the launcher's own client by pilots of several releases."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from glidepool.factory.gateway.server import GatewayServer
from glidepool.factory.http_loop import HttpLoop
from glidepool.factory.pilots import dispatch
from glidepool.pilot import bootstrap, protocol
from glidepool.pilot.endings import Ending
from glidepool.pool.ledger.records import State

from support import until

THIS_RELEASE = {"protocol": protocol.VERSION}
FIRST_RELEASE = {}  # It sent no number.
NODE = {"cores": 1, "memory": 1, "disk": 1, "gpus": 0, "now": 0, "end": 3600}
OFFER = {**NODE, "warning": "", "no_sandbox": ""}


@pytest.fixture
def call(gateway):
    """Makes calls as the one pilot in the ledger, which has said hello."""
    http = HttpLoop()
    setup = gateway.setup
    GatewayServer(
        setup,
        http,
        gateway.ledger,
        gateway.enrolment,
        gateway.orders,
        gateway.inspection,
        Mock(),
        gateway.payload,
        gateway.contacts,
        lambda tag: None,
    ).start()
    tag = gateway.send().tag
    ticket = {
        "address": setup.identity.address,
        "port": setup.identity.gateway_port,
        "certificate": setup.keys.certificate.read_text(),
        "tag": tag,
        "secret": setup.keys.secret(tag),
        "patience": 0,
    }
    client = bootstrap.Gateway(ticket)
    client.call("hello", {"node": "n"}, patience=0)
    yield lambda verb, body: client.call(verb, body, patience=0, timeout=10)
    http.close_all()
    http.loop.call_soon_threadsafe(http.loop.stop)


def test_a_pilot_of_an_earlier_protocol_does_not_enrol_and_that_is_no_failure(gateway, call):
    answer = call("enrol", OFFER | FIRST_RELEASE)
    assert "earlier release" in answer["leave"]
    assert not Ending(answer["ending"]).is_failure
    assert not gateway.ledger.live()[0].granted


def test_a_running_pilot_of_an_earlier_protocol_finishes_its_jobs_and_retires(gateway, call):
    orders = call("enrol", OFFER | THIS_RELEASE)["orders"]
    assert call("orders", orders | FIRST_RELEASE)["order"] == "retire"
    assert gateway.ledger.live()[0].state is State.RETIRING


def test_a_pilot_of_a_later_protocol_is_refused(call):
    with pytest.raises(ConnectionError, match=r"403.*later release"):
        call("enrol", OFFER | {"protocol": protocol.VERSION + 1})


def test_a_question_for_orders_is_answered_only_when_they_change(gateway, call):
    orders = call("enrol", OFFER | THIS_RELEASE)["orders"]
    (pilot,) = gateway.ledger.live()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(call, "orders", orders | THIS_RELEASE)
        until(lambda: gateway.contacts.is_connected(pilot.tag), timeout=5)
        gateway.ledger.apply(dispatch.retire(pilot.tag, "not needed"))
        assert answer.result()["order"] == "retire"
