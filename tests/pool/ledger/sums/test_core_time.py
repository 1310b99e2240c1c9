"""Core-seconds by class, on a real ledger."""

import random
from collections import Counter

import pytest

from glidepool.pilot.endings import Ending
from glidepool.pool.condor.attempt_records import AttemptRecord, Blame
from glidepool.pool.condor.history_file import Cursor
from glidepool.pool.jobs import Job, JobState, moment
from glidepool.pool.ledger import pruning
from glidepool.pool.ledger.records import Pilot, State
from glidepool.pool.ledger.sums.hourly_sums import HOUR, HourlySums
from glidepool.pool.ledger.sums.job_counts import JobCountHistory
from glidepool.pool.resources import Resources

T = 1000 * HOUR


def pilot(tag, started, joined, end, ending=Ending.IDLE, cores=2, **more):
    times = {
        "created": T,
        "started": T + started,
        "joined": joined and T + joined,
        "since": T + (end or 0),
    }
    state = {"state": State.ENDED, "ending": ending} if end else {"state": State.RUNNING}
    return Pilot(tag, "site", "vo", Resources(cores, 1, 1), 100 * HOUR, **times, **state, **more)


def attempt(number, tag, start, end, exit_code=0, blame=Blame.NOBODY, user="alice"):
    return AttemptRecord(
        1,
        number,
        1,
        "vo",
        user,
        "site",
        "n",
        tag,
        T + start,
        end and T + end,
        exit_code,
        blame,
        "",
        cores=1,
    )


def used(ledger, since, until, now):
    total = Counter()
    for uses in HourlySums(ledger.engine).totals(T + since, T + until, T + now).values():
        total.update(uses)
    return {use.value: round(amount, 3) for use, amount in total.items() if round(amount, 3)}


def test_each_core_second_is_in_one_class(open_ledger):
    ledger = open_ledger()
    ledger.add(
        [
            pilot("works", 0, 10, 1000, Ending.LOST),
            pilot("sick", 0, None, 300, Ending.CHECK, gone=T + 5),
            pilot("silent", 0, None, 40, Ending.SILENT),
            pilot("told-late", 0, 10, 9000, gone=T + 110),
            Pilot("queued", "site", "vo", Resources(8, 1, 1), HOUR, T),
        ]
    )
    attempts = [
        attempt(0, "works", 10, 110),
        attempt(1, "works", 10, 60, 3, Blame.APPLICATION),
        attempt(2, "works", 110, 130, None),  # removed
        attempt(3, "works", 700, 3400, None, Blame.SITE),  # HTCondor waited out its lease
    ]
    ledger.attempts.store(attempts, Cursor())
    idle = 2 * 990 - 100 - 70 - 300 + 2 * 100
    right = {
        "useful": 100,
        "failed": 70,
        "lost": 300,
        "startup": 20 + 80 + 20,
        "idle": idle,
        "checks": 600,
    }
    assert used(ledger, 0, 9999, now=9999) == right
    HourlySums(ledger.engine).roll_up(T + 9999)
    ledger.attempts.store(attempts, Cursor())
    HourlySums(ledger.engine).roll_up(T + 9999)
    assert used(ledger, 0, 9999, now=9999) == right
    assert used(ledger, 20, 30, now=9999)["useful"] == 10


def test_a_job_that_still_runs_counts_as_useful_and_for_its_user(open_ledger):
    ledger = open_ledger()
    ledger.add([pilot("a", 0, 10, None)])
    ledger.attempts.store([attempt(0, "a", 10, None, None, None)], Cursor())
    HourlySums(ledger.engine).roll_up(T + 2 * HOUR)
    totals = HourlySums(ledger.engine).totals(T, T + 9010, T + 9010)
    assert (totals["site", "vo", "alice"]["useful"], totals["site", "vo", ""]["idle"]) == (
        9000,
        9000,
    )


@pytest.mark.parametrize("seed", range(3))
def test_any_period_has_the_same_hours_before_and_after_rolling_up(open_ledger, seed):
    dice, ledger, lives, attempts = random.Random(seed), open_ledger(), [], []
    for tag in map(str, range(20)):
        start = dice.uniform(0, 5 * HOUR)
        lives.append((start, end := start + dice.uniform(100, 4 * HOUR)))
        ledger.add([pilot(tag, start, start + 20, end)])
        cuts = sorted(dice.uniform(start + 20, end) for _ in range(6))
        attempts += [
            attempt(len(attempts) + n, tag, *cuts[2 * n : 2 * n + 2], dice.choice([0, None]))
            for n in range(3)
        ]
    ledger.attempts.store(attempts, Cursor())
    periods = [sorted(dice.uniform(0, 10 * HOUR) for _ in "ab") for _ in range(10)] + [
        (HOUR + 5, HOUR + 50)
    ]
    before = [used(ledger, *period, now=10 * HOUR) for period in periods]
    for (since, until), uses in zip(periods, before, strict=True):
        held = sum(2 * max(0, min(end, until) - max(start, since)) for start, end in lives)
        assert sum(uses.values()) == pytest.approx(held, abs=0.01)
    for now in (4 * HOUR, 10 * HOUR):
        HourlySums(ledger.engine).roll_up(T + now)
        assert [used(ledger, *period, now=10 * HOUR) for period in periods] == [
            pytest.approx(b, abs=0.01) for b in before
        ]


def test_old_rows_go_and_their_sums_stay(open_ledger):
    ledger = open_ledger()
    ledger.add([pilot("old", 0, 10, 100)])
    ledger.attempts.store([attempt(0, "old", 10, 60)], Cursor())
    ends = {"1.0": 60, "2.0": 60, "2.1": 9 * HOUR, "3.0": 60}
    ledger.jobs.store(
        [
            Job(id, int(id[0]), JobState.SUCCEEDED, "vo", "u", "c", None, moment(T + end))
            for id, end in ends.items()
        ]
    )
    before, tasks = used(ledger, 0, HOUR, now=10 * HOUR), ledger.jobs.tasks()
    pruning.prune(ledger.engine, T + HOUR, {3}, T + 10 * HOUR)
    assert ledger.attempts.latest(9), "not yet in the sums"
    HourlySums(ledger.engine).roll_up(T + 10 * HOUR)
    pruning.prune(ledger.engine, T + HOUR, {3}, T + 10 * HOUR)
    assert (ledger.attempts.latest(9), open_ledger().recent("site")) == ([], [])
    assert [job.id for job in ledger.jobs.find([], attempts=False)] == ["2.0", "2.1", "3.0"]
    assert (used(ledger, 0, HOUR, now=10 * HOUR), ledger.jobs.tasks()) == (before, tasks)


def test_jobs_over_time_are_summed_by_step(open_ledger):
    load = JobCountHistory(open_ledger().engine)
    load.add({("site", "vo"): 4}, T + 30, T + 90)
    load.add({("site", "vo"): 2}, T + 90, T + 120)
    assert sorted(load.sums(T, 60))[:2] == [(0, "site", "vo", 120), (1, "site", "vo", 180)]
    assert load.sums(T, HOUR) == [(0, "site", "vo", 300)]
