"""A pilot's next state, and a site's back-off."""

from dataclasses import replace

import pytest

from glidepool.factory import tuning
from glidepool.factory.pilots import site_reports
from glidepool.factory.pilots.site_backoff import SiteBackoff
from glidepool.factory.sites.adapter import Condition, Seen
from glidepool.pilot.endings import Ending
from glidepool.pool.ledger import transitions
from glidepool.pool.ledger.records import Pilot, State
from glidepool.pool.ledger.transitions import Change, Event
from glidepool.pool.resources import Resources


@pytest.mark.parametrize(
    ("state", "waited", "condition", "connected", "expected"),
    [
        (State.SUBMITTING, 0, Condition.QUEUED, False, (State.QUEUED, None)),
        (State.SUBMITTING, 1, None, False, (None, None)),
        (State.SUBMITTING, 60, None, False, (State.ENDED, Ending.REFUSED)),
        (State.QUEUED, 8 * 86400, Condition.QUEUED, False, (None, None)),
        (State.QUEUED, 60, Condition.RUNNING, False, (State.STARTING, None)),
        (State.QUEUED, 60, Condition.ERROR, False, (State.LEAVING, Ending.REFUSED)),
        (State.QUEUED, 60, Condition.ENDED, False, (State.ENDED, Ending.SILENT)),
        (State.STARTING, 899, Condition.RUNNING, False, (None, None)),
        (State.STARTING, 901, Condition.RUNNING, False, (State.LEAVING, Ending.SILENT)),
        (State.STARTING, 901, Condition.QUEUED, False, (State.QUEUED, None)),
        (State.RUNNING, 60, Condition.QUEUED, True, (None, None)),
        (State.RUNNING, 60, Condition.ERROR, True, (None, None)),
        (State.RUNNING, 60, None, True, (None, None)),
        (State.RUNNING, 60, None, False, (State.ENDED, Ending.LOST)),
        (State.LEAVING, 0, Condition.RUNNING, False, (None, None)),
        (State.LEAVING, 0, None, False, (State.ENDED, None)),
    ],
)
def test_what_a_sites_word_makes_of_a_pilot(state, waited, condition, connected, expected):
    pilot = Pilot("tag", "site", "vo", Resources(1, 1, 1), 3600, created=0, state=state, since=0)
    change = site_reports.advance(
        pilot, condition and Seen("7", condition), connected, enrol_timeout=900, now=waited
    )
    columns = transitions.columns(pilot, change, waited) if change else {}
    assert (columns.get("state"), columns.get("ending")) == expected
    assert columns.get("site_id") == (condition and "7")


def test_a_sites_word_queues_a_pilot_again_only_until_it_says_hello():
    silent = Pilot("tag", "site", "vo", Resources(1, 1, 1), 3600, 0, State.STARTING, started=5)
    called = replace(silent, instance="digest")
    waits = Seen("7", Condition.QUEUED)
    requeued = site_reports.advance(silent, waits, False, enrol_timeout=900, now=60)
    assert transitions.columns(silent, requeued, 60)["started"] is None
    assert not transitions.columns(called, requeued, 60)  # its hello came during the listing
    late = site_reports.advance(called, waits, False, enrol_timeout=900, now=901)
    assert late.event is Event.TURN_AWAY


def test_a_pilot_that_left_while_the_factory_was_down_tells_its_end_in_its_output():
    pilot = Pilot("tag", "site", "vo", Resources(1, 1, 1), 3600, created=0, started=1000)
    lost = Change("tag", Event.SITE_DROPPED, {"ending": Ending.LOST, "detail": ""})
    output = "It held its node for 90 s.\nglidepool pilot ended: idle\n"
    explained = site_reports.with_output(pilot, lost, output)
    assert explained.facts == {"ending": Ending.IDLE, "detail": "", "gone": 1090}


def test_back_off_doubles_to_a_cap_and_a_burst_counts_once():
    backoff, now, waits = SiteBackoff(), 100, []
    for _ in range(3000):
        sent = now
        for _ in range(5):
            now += 1
            backoff.fail("no", attempted=sent, now=now)
        waits.append(backoff.retry_at - backoff.failed_at)
        now += waits[-1]
    assert (waits[:3], waits[-1]) == ([2, 4, 8], tuning.MAX_BACK_OFF)
    assert not backoff.closed(now, coming=0)
    assert backoff.closed(now, coming=1)
    backoff.recover()
    assert not backoff.closed(now, coming=1)
