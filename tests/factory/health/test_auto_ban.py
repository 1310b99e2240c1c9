"""Which attempts count against a node."""

import time
from functools import partial

import pytest

from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.state import FactoryState
from glidepool.pilot.endings import Ending
from glidepool.pool.condor.attempt_records import AttemptRecord, Blame
from glidepool.pool.condor.history_file import Cursor
from glidepool.pool.home import Home
from glidepool.pool.ledger.history_import import HistoryImport
from glidepool.pool.ledger.records import Ban, BanCause, Pilot
from glidepool.pool.ledger.transitions import Change, Event
from glidepool.pool.resources import Resources
from glidepool.pool.settings import Settings


def attempt(number, *, run=1, site, node, start, exit_code, blame):
    """One of alice's, which lasts a second."""
    end = start + 1
    return AttemptRecord(
        1, number, run, "vo", "alice", site, node, "pilot", start, end, exit_code, blame, ""
    )


def judged(ledger, folder, attempts):
    """The health of a factory that starts with these attempts in its ledger."""
    ledger.attempts.store(attempts, Cursor())
    history = HistoryImport(Home(folder), ledger, ended_since=lambda since: [])
    health = NodeHealth(FactoryState(Settings()), ledger, history, sites=None, contacts=Contacts())
    health.start()
    health.stop()
    return health


@pytest.mark.parametrize(("apart", "bans"), [(0, 0), (2, 1)])
def test_jobs_that_go_down_together_count_once_and_one_after_another_each(
    open_ledger, tmp_path, apart, bans
):
    now = time.time()
    succeeds = partial(attempt, site="site", node="fine", exit_code=0, blame=Blame.NOBODY)
    goes_down = partial(attempt, site="site", node="dies", exit_code=None, blame=Blame.NODE)
    attempts = [succeeds(number, start=now - 60) for number in range(50)]
    attempts += [goes_down(50 + number, start=now - 30 + apart * number) for number in range(8)]
    health = judged(open_ledger(), tmp_path, attempts)
    assert len(health.bans.on("site", "dies")) == bans


def test_a_ban_on_a_whole_site_leaves_the_operators_ban_on_one_of_its_nodes(open_ledger, tmp_path):
    def ended(number, run, site, exit_code, blame):
        start = now - 100 + number / 10 + run
        node = f"n{number % 4}"
        return attempt(
            number, run=run, site=site, node=node, start=start, exit_code=exit_code, blame=blame
        )

    ledger = open_ledger()
    now = time.time()
    ledger.bans.put(Ban("A", "n9", "alice", BanCause.OPERATOR, "by hand", now, None))
    attempts = [ended(number, 1, "B", 0, Blame.NOBODY) for number in range(100)]
    attempts += [ended(number, 1, "A", 1, Blame.APPLICATION) for number in range(100, 112)]
    attempts += [ended(number, 2, "B", 0, Blame.NOBODY) for number in range(100, 112)]
    judged(ledger, tmp_path, attempts)
    assert {(ban.nodes, ban.ground) for ban in ledger.bans.all} == {
        ("*", BanCause.JOBS),
        ("n9", BanCause.OPERATOR),
    }


def test_an_attempt_whose_start_is_read_after_its_pilot_was_lost_is_the_nodes_fault(
    open_ledger, tmp_path
):
    ledger = open_ledger()
    now = time.time()
    size = Resources(1, 1, 1)
    ledger.add([Pilot("pilot", "site", "vo", size, 3600, now - 9)])
    ledger.apply(Change("pilot", Event.HELLO, {"node": "killer"}))
    ledger.apply(Change("pilot", Event.ENROL, {"granted": size}))
    ledger.apply(Change("pilot", Event.SITE_DROPPED, {"ending": Ending.LOST}))
    health = judged(ledger, tmp_path, [])
    began = AttemptRecord(
        1, 0, 1, "vo", "alice", "site", "killer", "pilot", now - 1, *[None] * 3, ""
    )
    ledger.attempts.store([began], Cursor())
    health.attempts_read([began])
    assert [(one.blame, one.reason) for one in ledger.attempts.latest(9)] == [
        (Blame.NODE, "its pilot was lost")
    ]
