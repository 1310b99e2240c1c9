"""The statistical test, and the terms of bans."""

import random
from itertools import count
from math import comb

import pytest

from glidepool.factory.health import ban_terms
from glidepool.factory.health.failure_statistics import (
    WINDOW,
    JobResult,
    Judgement,
    NodeOrSite,
    TrackRecord,
    fisher,
)
from glidepool.pool.ledger.records import BanCause

HOLE = NodeOrSite("a", "hole")
GOOD = NodeOrSite("a", "good")
FAR = NodeOrSite("b", "far")
numbers = count()


def run(record, *results, times=1):
    """Jobs that each have these results in turn."""
    for _ in range(times):
        job = f"1.{next(numbers)}"
        for place, ok in results:
            record.add(JobResult(job, 1, place, ok))


def findings(record, **options):
    return {place: verdict.finding for place, verdict in record.judge(**options).items()}


def test_fisher_is_the_hypergeometric_tail():
    assert fisher(4, 3, 50) == pytest.approx(comb(7, 4) / comb(57, 4))


def test_a_run_suspends_and_reruns_that_succeed_convict():
    record = TrackRecord()
    run(record, (HOLE, False), times=5)
    assert findings(record) == {}, "nothing has succeeded anywhere yet"
    run(record, (GOOD, True), times=200)
    assert findings(record) == {HOLE: Judgement.SUSPECT}
    run(record, (HOLE, False), (GOOD, True), times=3)
    assert findings(record) == {HOLE: Judgement.GUILTY}
    record.pardon(HOLE)
    assert findings(record) == {}


def test_a_stretch_of_bad_inputs_on_one_node_clears_it_when_they_fail_elsewhere_too():
    record = TrackRecord()
    run(record, (GOOD, True), times=500)
    run(record, (HOLE, False), (GOOD, False), times=40)
    assert findings(record) == {}


def test_a_spell_in_which_jobs_fail_on_every_node_convicts_none():
    record = TrackRecord()
    run(record, (GOOD, True), times=1500)
    for _ in range(8):
        run(record, (HOLE, False), (FAR, True))
        run(record, (GOOD, False), (FAR, True))
        run(record, (FAR, False), (GOOD, True))
    assert Judgement.GUILTY not in findings(record).values()


def test_probation_needs_less_and_a_site_stands_for_its_nodes():
    record = TrackRecord()
    run(record, (HOLE, False), (FAR, True), times=3)
    run(record, (FAR, True), times=10)
    assert findings(record) == {HOLE: Judgement.SUSPECT}
    assert findings(record, on_probation=frozenset([HOLE])) == {HOLE: Judgement.GUILTY}
    run(record, (GOOD, False), (FAR, True), times=6)
    assert findings(record) == {NodeOrSite("a", "*"): Judgement.GUILTY}


@pytest.mark.parametrize("flakiness", [0.02, 0.3])
def test_jobs_that_fail_at_random_convict_no_node(flakiness):
    dice = random.Random(1)
    record = TrackRecord()
    places = [NodeOrSite("a", str(node)) for node in range(8)]
    for _ in range(3 * WINDOW):
        first, second = dice.sample(places, 2)
        if dice.random() > flakiness:
            run(record, (first, True))
        else:
            run(record, (first, False), (second, True))
        assert Judgement.GUILTY not in findings(record).values()


def test_terms_grow_during_probation_and_start_afresh_after_it():
    ban = None
    now = 0
    terms = []
    for pause in (0, 1, 1, 1, 1, 1, 1, 30 * 86400):
        now += pause
        ban = ban_terms.sentence(ban, "a", "n", "", BanCause.CHECK, "why", 300, now)
        terms.append(ban.until - now)
        now = ban.until
    assert terms == [300, 1200, 4800, 19200, 76800, 86400, 86400, 300]
