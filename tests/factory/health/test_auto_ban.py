"""Which attempts count against a node."""

import time

import pytest

from glidepool.factory.health.auto_ban import Health
from glidepool.pool.condor.attempt_records import AttemptRecord, Blame
from glidepool.pool.condor.history_file import Cursor
from glidepool.pool.home import Home
from glidepool.pool.ledger.history_import import HistoryImport
from glidepool.pool.ledger.records import Ban, BanCause
from glidepool.pool.settings import Settings


@pytest.mark.parametrize(("apart", "bans"), [(0, 0), (2, 1)])
def test_jobs_that_go_down_together_count_once_and_one_after_another_each(
    open_ledger, tmp_path, apart, bans
):
    def attempt(number, node, start, exit_code, blame):
        return AttemptRecord(
            1,
            number,
            1,
            "vo",
            "alice",
            "site",
            node,
            "pilot",
            start,
            start + 1,
            exit_code,
            blame,
            "",
        )

    ledger, now = open_ledger(), time.time()
    attempts = [attempt(number, "fine", now - 60, 0, Blame.NOBODY) for number in range(50)]
    attempts += [
        attempt(50 + number, "dies", now - 30 + apart * number, None, Blame.NODE)
        for number in range(8)
    ]
    ledger.attempts.store(attempts, Cursor())
    health = Health(
        Home(tmp_path), Settings(), HistoryImport(Home(tmp_path), ledger), None, lambda: None
    )
    health.start()
    health.stop()
    assert len(health.barriers.on("site", "dies")) == bans


def test_a_ban_on_a_whole_site_leaves_the_operators_ban_on_one_of_its_nodes(open_ledger, tmp_path):
    def attempt(number, run, site, exit_code, blame):
        start = now - 100 + number / 10 + run
        return AttemptRecord(
            1,
            number,
            run,
            "vo",
            "alice",
            site,
            f"n{number % 4}",
            "p",
            start,
            start + 1,
            exit_code,
            blame,
            "",
        )

    ledger, now = open_ledger(), time.time()
    ledger.bans.put(Ban("A", "n9", "alice", BanCause.OPERATOR, "by hand", now, None))
    attempts = [attempt(number, 1, "B", 0, Blame.NOBODY) for number in range(100)]
    attempts += [attempt(number, 1, "A", 1, Blame.APPLICATION) for number in range(100, 112)]
    attempts += [attempt(number, 2, "B", 0, Blame.NOBODY) for number in range(100, 112)]
    ledger.attempts.store(attempts, Cursor())
    health = Health(
        Home(tmp_path), Settings(), HistoryImport(Home(tmp_path), ledger), None, lambda: None
    )
    health.start()
    health.stop()
    assert {(ban.nodes, ban.ground) for ban in ledger.bans.all} == {
        ("*", BanCause.JOBS),
        ("n9", BanCause.OPERATOR),
    }
