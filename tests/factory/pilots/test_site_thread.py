"""A site's thread, one step at a time, with a real ledger and a site in memory."""

import pytest

from glidepool.factory import tuning
from glidepool.factory.pilots import dispatch
from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.pilots.site_thread import SiteThread, SiteThreadContext
from glidepool.factory.sites.adapter import Condition, QueueFull, Request
from glidepool.pilot.endings import Ending, Step
from glidepool.pool.ledger.records import Origin, Pilot, State
from glidepool.pool.ledger.transitions import Change, Event
from glidepool.pool.resources import Resources

from support.memory_site import MemoryAdapter

TAG = "pool-1"


class SteppedSite:
    """A thread that serves the VO "ours", and is never started. One pilot is planned for it."""

    def __init__(self, ledger, clock):
        self.ledger = ledger
        self.clock = clock
        self.adapter = MemoryAdapter()
        self.contacts = Contacts()
        self.is_closing = False
        context = SiteThreadContext(
            ledger, self.contacts, lambda pilot: Request(pilot, "script"), lambda: self.is_closing
        )
        self.thread = SiteThread("site", self.adapter, lambda pilot: pilot.vo == "ours", context)
        self.plan(TAG)

    def plan(self, tag, vo="ours", **more):
        now = self.clock.now()
        self.ledger.add([Pilot(tag, "site", vo, Resources(1, 1, 1), 3600, now, **more)])

    def step(self, after=0):
        self.clock.advance(after)
        self.thread.step(self.adapter)

    def listings_in(self, seconds):
        before = self.adapter.listings
        for _ in range(seconds):
            self.step(after=1)
        return self.adapter.listings - before

    def until_listed(self):
        while not self.listings_in(1):
            pass

    def say_goodbye(self, tag):
        facts = {"ending": Ending.IDLE, "gone": self.clock.now()}
        self.thread.pilot_changed(self.ledger.apply(Change(tag, Event.GOODBYE, facts)))
        self.adapter.show(tag, Condition.ENDED)

    def enrol(self):
        self.step()
        self.adapter.show(TAG, Condition.RUNNING)
        self.ledger.apply_all([Change(TAG, Event.HELLO), Change(TAG, Event.ENROL)])

    @property
    def pilot(self):
        return next(pilot for pilot in self.ledger.history("site") if pilot.tag == TAG)


@pytest.fixture
def site(open_ledger, set_clock):
    return SteppedSite(open_ledger(), set_clock)


def test_a_planned_pilot_is_submitted_once_and_followed_to_its_end(site):
    site.plan("pool-2", vo="with an identity of its own")
    site.step()
    assert (site.pilot.state, site.pilot.site_id) == (State.QUEUED, f"id of {TAG}")
    site.adapter.show(TAG, Condition.RUNNING)
    site.step(after=60)
    assert (site.pilot.state, site.pilot.started) == (State.STARTING, site.clock.now())
    site.adapter.show(TAG, Condition.PREEMPTED)
    site.step(after=60)
    assert (site.pilot.state, site.pilot.ending) == (State.ENDED, Ending.STOPPED)
    assert site.adapter.submitted == [TAG]


def test_a_pilot_that_calls_before_its_submission_returns_keeps_its_state_and_gets_its_id(site):
    def submit(requests):
        site.ledger.apply(Change(TAG, Event.HELLO))
        yield TAG, "7"

    site.adapter.submit = submit
    site.step()
    assert (site.pilot.state, site.pilot.site_id) == (State.STARTING, "7")


def test_after_a_failed_submission_the_listing_tells_which_pilots_the_site_took(site):
    site.plan("pool-2")
    site.adapter.errors["submit"] = "timed out"
    site.step()
    site.step(after=tuning.SUBMIT_GRACE)
    (refused,) = site.ledger.recent("site")
    assert (refused.tag, refused.ending, refused.detail) == ("pool-2", Ending.REFUSED, "timed out")
    assert (site.pilot.state, site.pilot.site_id) == (State.QUEUED, f"id of {TAG}")
    assert (site.adapter.submitted, site.thread.backoff.failures) == ([TAG], 1)


def test_a_site_that_cannot_be_listed_is_closed_and_loses_no_pilot(site):
    site.adapter.errors["list"] = "no answer"
    site.step()
    site.step(after=3600)
    assert site.pilot.state is State.QUEUED
    assert site.thread.backoff.closed(site.clock.now(), coming=0) == "no answer"
    site.adapter.errors.clear()
    site.step(after=60)
    assert not site.thread.backoff.closed(site.clock.now(), coming=0)


def test_a_mended_credential_opens_the_site_at_once(site):
    site.adapter.errors = {"tend": "it has expired", "submit": "denied", "list": "denied"}
    site.step()
    site.adapter.errors.clear()
    site.step(after=2)
    assert not site.thread.backoff.closed(site.clock.now(), coming=1)


def test_a_surplus_pilot_and_an_unknown_one_of_ours_are_cancelled_once(site):
    site.step()
    site.ledger.apply(dispatch.cancel(TAG, "not needed"))
    site.adapter.show("pool-unknown", Condition.QUEUED)
    site.adapter.show("another-pools", Condition.QUEUED)
    site.step(after=2)
    site.step(after=2)
    assert site.adapter.cancelled == [TAG, "pool-unknown"]


def test_a_pilot_that_said_goodbye_gets_time_to_clean_up(site):
    site.enrol()
    site.ledger.apply(Change(TAG, Event.GOODBYE, {"ending": Ending.IDLE}))
    site.step(after=tuning.LEAVE_GRACE)
    assert site.adapter.cancelled == []
    site.step(after=60)
    assert site.adapter.cancelled == [TAG]


def test_a_pilot_that_the_site_forgets_is_lost_only_once_it_stops_calling(site):
    site.enrol()
    site.adapter.listing.clear()
    with site.contacts.waiting(TAG, lambda: None):
        site.step(after=60)
    assert site.pilot.state is State.RUNNING
    site.step(after=60)
    assert (site.pilot.ending, site.pilot.detail) == (Ending.LOST, "it left no output")


def test_a_pilot_that_never_called_is_explained_by_its_output(site):
    site.step()
    site.adapter.show(TAG, Condition.ENDED, "exit 1")
    site.adapter.outputs[TAG] = "no usable Python"
    site.step(after=60)
    assert (site.pilot.ending, site.pilot.step) == (Ending.SILENT, Step.LAUNCHER)
    assert site.pilot.detail == "exit 1\nno usable Python"


def test_a_quiet_site_is_listed_seldom_until_a_pilot_hangs_up(site):
    site.enrol()
    assert 9 <= site.listings_in(600) <= 12
    site.until_listed()
    site.thread.pilot_hung_up(TAG)
    assert site.listings_in(2) == 1


@pytest.mark.parametrize(("every", "least", "most"), [(30, 19, 20), (300, 1, 2), (5, 100, 120)])
def test_pilots_that_come_and_go_all_the_time_bring_no_listing_forward(site, every, least, most):
    site.adapter.settings = site.adapter.settings.model_copy(update={"poll_every": every})
    site.step()
    for number in range(200):
        tag = f"pool-n{number}"
        site.plan(tag)
        site.step(after=1)
        site.say_goodbye(tag)
        site.step(after=2)
    assert least <= site.adapter.listings - 1 <= most


def test_early_listings_are_rationed_but_a_probe_and_going_down_get_theirs(site):
    site.enrol()
    for _ in range(300):
        site.thread.pilot_hung_up(TAG)
        site.step(after=2)
    assert 20 < site.adapter.listings <= 30 + tuning.EARLY_CALLS

    def use_up_the_ration():
        while site.listings_in(2):
            site.thread.pilot_hung_up(TAG)

    use_up_the_ration()
    site.plan("pool-probe", origin=Origin.PROBE)
    assert site.listings_in(6) == 3
    site.say_goodbye("pool-probe")
    use_up_the_ration()
    site.until_listed()
    site.say_goodbye(TAG)
    assert site.listings_in(4) == 0
    site.is_closing = True
    site.step()
    assert site.ledger.live() == []


def test_pilots_wait_with_us_while_the_queue_is_full_and_go_as_soon_as_one_leaves(site):
    take = site.adapter.submit
    tries = []

    def take_two(requests):
        tries.append(site.clock.now())
        for request in requests:
            if sum(not seen.condition.is_over for seen in site.adapter.listing.values()) == 2:
                raise QueueFull("at most 2")
            yield from take([request])

    site.adapter.submit = take_two
    for tag in ("pool-2", "pool-3", "pool-4"):
        site.plan(tag)
    site.listings_in(300)
    assert [pilot.state for pilot in site.ledger.live()] == [State.QUEUED] * 2 + [State.PLANNED] * 2
    assert (site.thread.backoff.full, site.thread.backoff.failures) == ("at most 2", 0)
    assert len(tries) <= 10
    site.say_goodbye(TAG)
    site.adapter.show(TAG, Condition.RUNNING)  # it has yet to exit
    site.step(after=2)
    site.adapter.show(TAG, Condition.ENDED)
    site.step(after=2)
    assert site.adapter.submitted == [TAG, "pool-2", "pool-3"]
    site.ledger.apply(dispatch.cancel("pool-4", "not needed"))
    site.step(after=60)
    assert (site.thread.backoff.full, site.ledger.get("pool-4")) == ("", None)
