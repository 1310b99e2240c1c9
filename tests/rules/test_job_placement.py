"""A job's requirements allow exactly the places at which the planner expects it to run."""

import random
from collections import Counter

import pytest

from glidepool.factory.health.ban_terms import ActiveBans
from glidepool.factory.planner.draft import is_near
from glidepool.factory.snapshots.inputs import Inputs
from glidepool.factory.snapshots.shunning import Shunning
from glidepool.pool import places
from glidepool.pool.condor import hold_codes
from glidepool.pool.condor.classads import classad2
from glidepool.pool.condor.slots import Slot
from glidepool.pool.demand import AFTER_PARTS
from glidepool.pool.places import NO_PLACE, SiteOrNode
from glidepool.pool.queue import demand_ads
from glidepool.pool.resources import Resources
from glidepool.pool.settings import Settings

# Some names begin with others, and one node has the name of a site.
SITES = [SiteOrNode("a"), SiteOrNode("ab")]
NODES = [SiteOrNode(site.site, node) for site in SITES for node in ("n1", "n10", "a")]


@pytest.fixture(scope="module")
def slots(slot_ad):
    size = Resources(1, 2048, 1000)
    return {node: slot_ad(Slot("p", node.site, node.node, "vo", size, 0, 0)) for node in NODES}


def allowed_by(rule, job, slots):
    expression = classad2.ExprTree(rule)
    return {node for node, slot in slots.items() if expression.eval(job, slot) is True}


def start(job, node, first_avoid):
    """Change the ad as the schedd does when it starts the job on a pilot."""
    for name, value in {"Place": node, "FirstAvoid": first_avoid}.items():
        attribute = f"MachineAttrGlidepool{name}"
        if f"{attribute}0" in job:
            job[f"{attribute}1"] = job[f"{attribute}0"]
        job[f"{attribute}0"] = str(value)
    job["MATCH_EXP_GlidepoolFormer"] = job.eval("GlidepoolToKeep")


def live_through_attempts(job, rng):
    """Give the job a random past, and return the place that it should now keep away from."""
    avoided = NO_PLACE
    for _ in range(rng.randrange(5)):
        node = rng.choice(NODES)
        first_avoid = rng.choice([SiteOrNode(node.site), node, NO_PLACE])
        start(job, node, first_avoid)
        ending = rng.choice(["failed", "held", "cut short"])
        if ending == "failed":
            job["ExitCode"] = 1
            job["NumJobCompletions"] = job.get("NumJobCompletions", 0) + 1
        elif ending == "held":
            job["LastHoldReasonCode"] = rng.choice(hold_codes.AT_NODE)
            job["NumHolds"] = job.get("NumHolds", 0) + 1
        if ending != "cut short":
            avoided = first_avoid
    return avoided


def test_a_job_keeps_away_from_where_it_last_failed_and_the_planner_knows_it(job_ad, slots):
    inputs = Inputs(0, Settings(), None, usage=None, sites=None, bans=ActiveBans([], 0))
    shunning = Shunning(inputs)
    seen = Counter()
    for seed in range(400):
        rng = random.Random(seed)
        job = job_ad()
        avoided = live_through_attempts(job, rng)
        assert job.eval("GlidepoolAvoid") == str(avoided), (seed, job)
        if rng.random() < 0.5:  # the factory has let it back
            job["GlidepoolMayReturnToSite"] = str(rng.choice(SITES))
            job["GlidepoolMayReturnToNode"] = str(rng.choice(NODES))
        allowed = allowed_by("GlidepoolElsewhere", job, slots)
        assert allowed_by("GlidepoolPlaced", job, slots) == allowed, seed
        shape = demand_ads.shape(job)
        expected = {node for node in NODES if not shunning.why(shape, node.site, node.node)}
        assert allowed == expected, (seed, shape.avoids)
        seen[len(allowed)] += 1
    assert set(seen) == {3, 5, 6}, "a site, a node and nothing should each have been avoided"


def test_a_job_runs_only_near_its_data_and_the_planner_knows_it(job_ad, slots):
    for seed in range(300):
        rng = random.Random(seed)
        near = places.list_text(rng.sample([*SITES, *NODES, AFTER_PARTS], rng.randrange(4)))
        job = job_ad(GlidepoolNear=near or rng.choice(["", None]))
        allowed = allowed_by("GlidepoolHere", job, slots)
        assert allowed_by("GlidepoolPlaced", job, slots) == allowed, near
        shape = demand_ads.shape(job)
        assert allowed == {node for node in NODES if is_near(shape, node.site, node.node)}, near
