"""The clock by which durations are measured."""

import time

import pytest

from glidepool.pool import clock


@pytest.fixture
def machine(monkeypatch):
    """Its `ticks`, and the `error` by which its clock has been set."""
    state = {"ticks": 0, "error": 0}
    monkeypatch.setattr(clock, "_ticks", lambda: state["ticks"])
    monkeypatch.setattr(time, "time", lambda: 1_000_000 + state["ticks"] + state["error"])
    return state


@pytest.mark.parametrize("jump", [1200, -1200])
def test_it_rides_out_a_jump_and_follows_one_that_lasts(machine, jump):
    steady = clock.SteadyClock()
    machine.update(ticks=20, error=jump)
    assert 15 <= steady.now() - 1_000_000 <= 25
    machine.update(ticks=60, error=0)
    assert steady.now() == time.time()
    machine.update(ticks=60 + 4 * 1200, error=jump)
    assert steady.now() == time.time()
