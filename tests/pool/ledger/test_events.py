"""What the ledger's listeners are told, in which order, and on which thread."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from glidepool.pool.ledger.events import Events
from glidepool.pool.ledger.records import Pilot, State
from glidepool.pool.ledger.transitions import Change, Event
from glidepool.pool.resources import Resources

PILOT = Pilot("a", "site", "vo", Resources(1, 1, 1), 3600, created=1, since=0)


@pytest.fixture
def events():
    events = Events()
    yield events
    events.close()


def test_changes_by_several_threads_arrive_in_the_order_in_which_they_were_stored(
    open_ledger, monkeypatch
):
    ledger = open_ledger()
    ledger.add([PILOT])
    heard = []
    ledger.events.pilots.subscribe(lambda pilot: heard.append(pilot.since))
    publish = ledger.events.pilots.publish

    def publish_some_late(pilot):
        """Another writer would overtake this one, if it could."""
        if pilot.since % 4 == 1:
            time.sleep(0.02)
        publish(pilot)

    def count_up():
        """The ledger reads this inside its transaction."""
        yield Change("a", Event.NOTE, {"since": ledger.get("a").since + 1})

    monkeypatch.setattr(ledger.events.pilots, "publish", publish_some_late)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(ledger.apply_all, [count_up() for _ in range(24)]))
    ledger.events.flush()
    assert heard == list(range(1, 25))


def test_a_change_that_is_refused_or_rolled_back_is_told_to_nobody(open_ledger):
    def failing():
        yield Change("a", Event.SUBMIT)
        raise OSError("the disk is full")

    ledger = open_ledger()
    heard = []
    ledger.events.pilots.subscribe(heard.append)
    ledger.add([PILOT])
    ledger.apply(Change("a", Event.RETIRE))
    with pytest.raises(OSError, match="full"):
        ledger.apply_all(failing())
    ledger.events.flush()
    assert heard == ledger.live() == open_ledger().live() == [PILOT]


def test_a_listener_may_write_to_the_ledger_and_flush(open_ledger):
    ledger = open_ledger()
    heard = []

    def cancel_each(pilot):
        heard.append(pilot.state)
        ledger.apply(Change(pilot.tag, Event.CANCEL))
        ledger.events.flush()

    ledger.events.pilots.subscribe(cancel_each)
    ledger.add([PILOT])
    ledger.events.flush()
    ledger.events.flush()  # The first may return before the listener's own change is told.
    assert heard == [State.PLANNED, State.LEAVING]


def test_a_listener_that_raises_is_logged_and_costs_nobody_an_event(events, caplog):
    heard = []
    events.pilots.subscribe(lambda number: heard.append(1 / number))
    events.pilots.subscribe(heard.append)
    events.pilots.publish(0, 2)
    events.close()
    assert heard == [0, 0.5, 2]
    assert "ZeroDivisionError" in caplog.text


def test_a_slow_listener_holds_up_no_writer(events):
    may_return = threading.Event()
    returned_in_time = []
    events.pilots.subscribe(lambda pilot: returned_in_time.append(may_return.wait(5)))
    events.pilots.publish(PILOT)
    may_return.set()
    events.flush()
    assert returned_in_time == [True]


def test_closing_delivers_what_was_published_and_nothing_later(events):
    heard = []
    events.pilots.subscribe(heard.append)
    events.attempts.subscribe(heard.append)
    events.pilots.publish("pilot")
    events.attempts.publish("attempts")
    events.close()
    events.pilots.publish("late")
    events.flush()
    assert heard == ["pilot", "attempts"]
