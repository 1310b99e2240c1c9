"""Marking pilots as joined. A stand-in plays the collector, since no test can start so many."""

import time
from types import SimpleNamespace

from glidepool.factory.pilots.liveness import RollCall
from glidepool.pool.condor import slots
from glidepool.pool.home import Home
from glidepool.pool.ledger.records import Pilot, State
from glidepool.pool.resources import Resources


def test_of_many_pilots_that_join_at_once_none_waits_for_the_next_roll_call(
    open_ledger, tmp_path, monkeypatch
):
    ledger, now = open_ledger(), time.time()
    tags = [f"pool-{number}" for number in range(1200)]
    ledger.add(
        Pilot(tag, "s", "vo", Resources(1, 1, 1), 60, now, State.RUNNING, now, node="n")
        for tag in tags
    )
    monkeypatch.setattr(slots, "joined", lambda tools: dict.fromkeys(tags, now))
    monkeypatch.setattr(slots, "facts", lambda tools, asked, published: dict.fromkeys(asked, "{}"))
    roll_call = RollCall(
        SimpleNamespace(home=Home(tmp_path), identity=SimpleNamespace(name="pool")), ledger, {}
    )
    for _ in range(3):
        roll_call.call((), lost_after=900)
    assert all(pilot.joined for pilot in ledger.live())
