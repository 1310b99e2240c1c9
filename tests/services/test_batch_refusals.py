"""What Slurm and Grid Engine refuse, and what becomes of the pilot."""

import os
import secrets
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from glidepool.factory import sites
from glidepool.factory.sites.adapter import Condition, NotSubmitted, Place, Request
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.resources import Resources

from support import until
from support.lab import site

SLEEP = "#!/bin/sh\nexec sleep 600\n"


@pytest.fixture(scope="session", autouse=True)
def services(request, cluster):
    """No CE is needed."""
    if "GLIDEPOOL_TEST_TREE" not in os.environ:  # the systems of `make test-versions` lack it
        request.getfixturevalue("grid_engine")


def adapter(lab, **keys):
    settings = sites.parse_settings(site(**keys), Path("test")).sites["here"]
    return sites.adapter(settings.kind)(Place(settings, lab.home, lab.home.sites, "gp-"))


def new_pilot(node=None):
    return Pilot(f"gp-{secrets.token_hex(4)}", "here", "vo", Resources(1, 64, 1), 600, 0, node=node)


def run_one(made, request):
    """Submit a pilot, see it run under the id that it was given, and cancel it."""
    ((tag, site_id),) = made.submit([request])
    pilot = replace(request.pilot, site_id=site_id)
    try:
        until(lambda: made.list([pilot])[tag].condition is Condition.RUNNING, 40)
        assert made.list([request.pilot])[tag].site_id == site_id
    finally:
        made.cancel([pilot])
    return site_id


@pytest.mark.parametrize(
    ("keys", "node", "avoid", "expected"),
    [
        ({"partition": "main"}, None, {"n1"}, "|n1"),
        ({"directives": "#SBATCH -p main  # the usual"}, "n3", set(), "n3|"),
        # Slurm refuses these at first.
        ({"directives": "--nodelist=n2"}, None, {"n2"}, "n2|"),
        ({"directives": "--exclude=n2"}, "n2", set(), "|n2"),
    ],
)
def test_slurm_gets_the_wishes_about_nodes_that_it_can_meet(
    lab, cluster, keys_for, keys, node, avoid, expected
):
    made = adapter(lab, **keys_for("slurm"), **keys)
    number = run_one(made, Request(new_pilot(node), SLEEP, frozenset(avoid)))
    shown = cluster.run("squeue", "--noheader", "--states=all", "-j", number, "--format=%n|%x")
    assert shown == expected


def test_the_only_node_that_meets_a_constraint_is_not_excluded(lab, cluster, keys_for):
    cluster.run(
        "scontrol", "update", "NodeName=n2", "AvailableFeatures=rare", "ActiveFeatures=rare"
    )
    made = adapter(lab, **keys_for("slurm"), directives="--constraint=rare")
    # The refusal leaves a record with the same name as the pilot's job.
    run_one(made, Request(new_pilot(), SLEEP, frozenset({"n2"})))


@pytest.fixture
def default_of_one_node(cluster):
    cluster.run("scontrol", "update", "PartitionName=short", "Default=YES")
    yield "n4"
    cluster.run("scontrol", "update", "PartitionName=main", "Default=YES")


def test_the_only_node_of_the_default_partition_is_not_excluded(lab, keys_for, default_of_one_node):
    lab.stand_in("sbatch", f'echo >> {lab.public}/calls; exec $REAL "$@"')
    avoid = frozenset({default_of_one_node})
    run_one(adapter(lab, **keys_for("slurm")), Request(new_pilot(), SLEEP, avoid))
    assert (lab.public / "calls").read_text() == "\n"


def test_a_banned_node_gets_no_job_though_slurm_has_no_other(lab, cluster, keys_for):
    lab.up(site(**keys_for("slurm"), partition="main", directives="--nodelist=n2", linger="1 s"))
    lab.run()
    until(lambda: lab.rows(state="ended"))
    lab.cli("node", "ban", "here/n2")
    task = lab.submit(lab.gated_script())
    second = until(lambda: [row for row in lab.rows()[1:] if row["ending"]])[0]
    assert (second["node"], second["joined"], lab.rows(ending="refused")) == ("n2", None, [])
    assert lab.reasons(task)
    assert not list(lab.public.glob("go.*"))


def test_grid_engine_is_told_to_avoid_a_node_while_it_has_another(lab, grid_engine, keys_for):
    made = adapter(lab, **keys_for("sge"))
    pilot = new_pilot()
    ((_, number),) = made.submit([Request(pilot, SLEEP, frozenset({"bad"}))])
    shown = grid_engine.run("qstat", "-j", number)
    made.cancel([pilot])
    assert "!(bad|bad.*)" in shown


def test_grid_engines_only_node_is_not_avoided(lab, keys_for):
    made = adapter(lab, **keys_for("sge"), directives="#$ -A physics")
    avoid = frozenset({socket.gethostname().partition(".")[0], "localhost"})
    run_one(made, Request(new_pilot(), SLEEP, avoid))


@pytest.mark.parametrize(
    ("kind", "keys", "words"),
    [
        ("slurm", {"directives": "--no-such-option"}, "no-such-option"),
        ("slurm", {"directives": "--mem=1T"}, "sbatch: error"),
        ("slurm", {"folder": "/no/such"}, "/no"),
        ("slurm", {"preamble": ". /no/such"}, "/no/such"),
        ("sge", {"partition": "nonsense"}, "nonsense"),
        ("sge", {"preamble": "exit"}, "preamble exited"),
    ],
)
def test_a_plain_refusal_leaves_no_pilot_in_doubt(lab, keys_for, kind, keys, words):
    requests = [Request(new_pilot(), SLEEP, frozenset({"n1"})) for _ in range(2)]
    with pytest.raises(NotSubmitted, match=words) as raised:
        list(adapter(lab, **keys_for(kind), **keys).submit(requests))
    assert not raised.value.in_doubt


def test_pilots_that_slurm_never_queued_fail_as_not_submitted_and_end(lab, keys_for):
    slurm = keys_for("slurm") | {"poll_every": "1 h"}
    lab.up(
        site("large", **slurm, directives="--mem=17000"),
        site("homeless", **slurm, folder="/no/such"),
        site("exits", **slurm, preamble="exit 3"),
    )
    for name in ("large", "homeless", "exits"):
        result = lab.json("site", "test", name, status=1)
        assert (result["failed"], "sbatch failed" in result["problem"]) == ("submitted", True)
        assert {row["state"] for row in lab.rows()} == {"ended"}


def test_once_slurm_takes_pilots_its_refusal_gives_way_to_why_they_wait(lab, cluster, keys_for):
    lab.up(site(**keys_for("slurm") | {"poll_every": "1 h"}, partition="late"))
    lab.submit()
    until(lambda: "invalid partition" in lab.attention())
    cluster.run("scontrol", "create", "PartitionName=late", "Nodes=n4", "State=DOWN")
    try:
        until(lambda: "PartitionDown" in lab.attention())
        until(lambda: "invalid partition" not in lab.attention(), 15)
        lab.cli("down")
    finally:
        cluster.run("scancel", "--partition=late")
        cluster.run("scontrol", "delete", "PartitionName=late")


def test_a_whole_node_offers_no_more_memory_than_slurm_gave(lab, keys_for):
    keys = {"partition": "whole", "whole_nodes": True, "memory_per_core": "4 GB"}
    # The pretend nodes have 16000 MB, which may be more than this machine has.
    lab.up(site(**keys_for("slurm"), **keys, cores=8, max_cores=8))
    (memory,) = lab.run("sed -n 's/^TotalMemory = //p' $_CONDOR_MACHINE_AD")
    assert int(memory) <= 16000
