"""A slot's START accepts exactly the jobs that the planner counts against its pilot."""

import random
from collections import Counter

import pytest

from glidepool.factory.health.ban_terms import ActiveBans
from glidepool.factory.planner.draft import Draft
from glidepool.factory.planner.snapshot import PilotView, Snapshot
from glidepool.factory.snapshots.inputs import Inputs
from glidepool.factory.snapshots.shunning import Shunning
from glidepool.pool.condor import config, matching
from glidepool.pool.condor.classads import classad2
from glidepool.pool.condor.slots import Slot
from glidepool.pool.ledger.records import Ban, BanCause, State
from glidepool.pool.queue import demand_ads
from glidepool.pool.resources import ANY_WIDTH, Resources, Width
from glidepool.pool.settings import Settings

NOW = 1_800_000_000
SIZE = Resources(8, 16384, 100_000)
USERS = ("alice", "bob", "al")
SECONDS = (599, 600, 601, 1200, 3600)
SETTINGS = Settings()


def slot(time_left=3600, default_runtime=600, only_for=""):
    return Slot("p", "site", "n1", "vo", SIZE, NOW + time_left, default_runtime, only_for=only_for)


@pytest.fixture
def verdicts(job_ad, slot_ad):
    """Whether the startd would start a job, and whether the planner expects it to."""

    def judge(job, slot, reserved=ANY_WIDTH, bans=()):
        active = ActiveBans(bans, NOW)
        orders = config.orders(active.users(slot.site, slot.node), reserved, changing_hands=False)
        startd = slot_ad(slot, orders)
        start = repr(startd.lookup("START")).replace("time()", str(NOW))
        ad = job_ad(**{"GlidepoolVO": "vo", "GlidepoolUser": "alice", "RequestCpus": 1, **job})
        starts = classad2.ExprTree(start).eval(startd, ad) is True
        return starts, planner_expects(demand_ads.shape(ad), slot, reserved, active)

    return judge


def planner_expects(shape, slot, reserved, bans):
    shuns = Shunning(Inputs(NOW, SETTINGS, None, usage=None, sites=None, bans=bans)).why
    draft = Draft(Snapshot({}, [], [], {}, matching.accepts, matching.asks_about_node, shuns))
    pilot = PilotView(
        tag=slot.tag,
        site=slot.site,
        vo=slot.vo,
        state=State.RUNNING,
        cores=SIZE.cores,
        size=SIZE,
        free=SIZE,
        time_left=slot.deadline - NOW,
        default_runtime=slot.default_runtime,
        hosts=(matching.Host(slot.site, SIZE),),
        node=slot.node,
        only_for=slot.only_for,
    )
    # The planner offers a pilot only the jobs of its own VO.
    return shape.vo == pilot.vo and draft.suits(shape, pilot) and reserved.admits(shape.need)


def random_job(rng):
    job = {
        "GlidepoolVO": rng.choice(["vo"] * 9 + ["other"]),
        "GlidepoolUser": rng.choice(USERS),
        "RequestCpus": rng.choice([1, 2, 4]),
        "RequestMemory": rng.choice([127, 2047, 2048, 2049, 6144, 6145]),
    }
    for name in ("MaxRuntime", "GlidepoolEstimate", "GlidepoolLongest"):
        job[name] = rng.choice([None, rng.choice(SECONDS)])
    if rng.random() < 0.2:
        job["NumVacatesByReason"] = classad2.ClassAd({"StartdPreemptExpression": 1})
        job["LastRemoteWallClockTime"] = rng.choice([300, 600])
    return job


def random_ban(rng):
    """A ban for one user. One for everybody is not START's business: the pilot is retired."""
    site = rng.choice(["site", "s*", "other"])
    nodes = rng.choice(["n1", "n2", "n?", "*"])
    until = rng.choice([None, NOW, NOW + 1])
    return Ban(site, nodes, rng.choice(USERS), BanCause.OPERATOR, "", NOW - 60, until)


def test_the_planner_and_the_startd_agree_on_random_jobs_and_pilots(verdicts):
    seen = Counter()
    for seed in range(600):
        rng = random.Random(seed)
        job = random_job(rng)
        pilot = slot(rng.choice(SECONDS), rng.choice(SECONDS), rng.choice(["", "", "", *USERS]))
        reserved = rng.choice([ANY_WIDTH, Width(2, 2048), Width(4, 6144)])
        bans = [random_ban(rng) for _ in range(rng.randrange(4))]
        starts, expected = verdicts(job, pilot, reserved, bans)
        assert starts == expected, (seed, job, pilot, reserved, bans)
        seen[starts] += 1
    assert min(seen[True], seen[False]) > 60


def test_they_agree_on_users_whose_names_differ_only_in_case(verdicts):
    job = {"GlidepoolUser": "Alice", "RequestMemory": 128}
    assert verdicts(job, slot(only_for="alice")) == (False, False)


def test_they_agree_on_a_reservation_that_is_no_multiple_of_the_memory_step(verdicts):
    starts, expected = verdicts({"RequestMemory": 2000}, slot(), Width(2, 2000))
    assert starts == expected
