"""What the factory learns of a site from its own pilots."""

import math
import random

from pytest import approx

from glidepool.factory.planner.queue_forecast import Forecaster


def test_pilots_that_were_cancelled_keep_a_slow_site_from_looking_quick():
    draw = random.Random(1)
    forecaster = Forecaster([], 0)
    queued = []
    running = 0
    for now in range(0, 200_000, 20):
        waits = [wait for since, wait in queued if since + wait <= now]
        queued = [
            (since, wait) for since, wait in queued if since + wait > now and now - since < 300
        ]
        next_wait = draw.expovariate(1 / 3000)
        if now % 100 == 0:
            queued.append((now, next_wait))
        running += len(waits)
        outlook = forecaster.observe(now, [since for since, _ in queued], waits, running)
    assert outlook.delay == approx(3000, rel=0.5)  # of those that started, the mean is 150


def test_a_queue_that_stands_still_tells_the_capacity_until_a_pilot_passes_it():
    forecaster = Forecaster([5] * 20, 0)
    assert forecaster.observe(10, [0, 0], [], 16).capacity == math.inf
    capped = forecaster.observe(600, [0, 0], [], 16)
    assert (capped.capacity, capped.delay, capped.stall) == (16, 5, 600)
    replaced = forecaster.observe(610, [0], [610], 16)
    assert (replaced.capacity, replaced.delay) == (16, 5)
    assert forecaster.observe(620, [], [620], 24).capacity == math.inf


def test_one_unlucky_pilot_does_not_prove_that_a_site_has_shrunk():
    def capacities(seconds, queued, ran_before):
        forecaster = Forecaster([60, 180] * 10, 0)
        forecaster.observe(0, [], [], ran_before)
        outlook = forecaster.observe(seconds, [0] * queued, [], 1)
        return outlook.capacity, outlook.proven_capacity

    assert capacities(500, queued=1, ran_before=2) == (1, math.inf)
    assert capacities(1500, queued=1, ran_before=2) == (1, 1)
    assert capacities(500, queued=3, ran_before=2) == (1, 1)
    assert capacities(500, queued=1, ran_before=1) == (1, 1)


def test_old_knowledge_is_stale_and_one_pilot_outweighs_it():
    forecaster = Forecaster([30, *[9000] * 19], 0)
    assert not forecaster.observe(60, [], [], 0).stale
    assert forecaster.observe(7200, [], [], 0).stale
    assert forecaster.observe(7210, [7200], [], 0).delay > 8000
    assert forecaster.observe(7240, [], [35], 1).delay < 1000
