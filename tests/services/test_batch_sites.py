"""Slurm and Grid Engine, set up as sites set them up."""

import os
import time
import tomllib
from pathlib import Path

import pytest

from glidepool.factory import sites
from glidepool.factory.sites.adapter import Place, QueueFull, Request
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.resources import Resources

from support import until
from support.lab import site
from support.services import sge

SLEEP = "#!/bin/sh\nexec sleep 600\n"


def adapter(lab, **keys):
    settings = sites.parse_settings(site(**keys), Path("test")).sites["here"]
    return sites.adapter(settings.kind)(Place(settings, lab.home, lab.home.sites, "gp-"))


def pilot(tag, cores=1, gpus=0):
    return Pilot(f"gp-{tag}", "here", "vo", Resources(cores, 512, 1, gpus), 600, 0)


def test_at_the_default_pace_pilots_follow_each_other_with_no_call_to_squeue(lab, keys_for):
    calls = lab.public / "calls"
    # A pilot may ask about its own job, with --jobs.
    lab.stand_in("squeue", f'case $* in *--user=*) echo >> {calls}; esac; exec $REAL "$@"')
    began = time.monotonic()
    lab.up(site(**keys_for("slurm"), poll_every=None, max_cores=2, linger="1 s"))
    for number in (1, 2, 3):
        lab.run()
        until(lambda: sum(bool(row["gone"]) for row in lab.rows()) == number)  # noqa: B023
    assert 1 <= len(calls.read_text()) <= 1 + (time.monotonic() - began) / 30


def test_no_command_or_successor_waits_for_the_next_listing(lab, cluster, keys_for):
    keys = keys_for("slurm") | {"poll_every": "1 h", "max_cores": 2, "linger": "1 s"}
    bare = keys | {"max_cores": 0, "python": "/no/python", "environment": {"PATH": "/no/tools"}}
    lab.up(site(**keys), site("bare", **bare))
    lab.run()
    until(lambda: lab.rows(state="leaving"))
    lab.run()
    assert lab.rows()[0]["state"] == "leaving"
    assert "Python" in lab.json("site", "test", "bare", "--timeout", 100, status=1)["problem"]
    lab.cli("down")
    assert {row["state"] for row in lab.rows()} == {"ended"}


def test_init_proposes_whole_nodes_where_slurm_gives_no_less(lab, cluster):
    said = lab.cli("init")
    assert "Only whole nodes are given in: whole." in said.stdout + said.stderr
    proposed = lab.home.settings.read_text().partition("# [sites.whole]\n")[2].partition("\n\n")[0]
    assert tomllib.loads(proposed.replace("# ", "")) == {
        **{"kind": "slurm", "partition": "whole", "whole_nodes": True, "cores": 8},
        **{"memory_per_core": "2000 MB", "walltime": "1440 min", "max_cores": 24},
    }


def test_a_whole_node_is_used_and_counted_in_full(lab, cluster, keys_for):
    keys = {"partition": "whole", "whole_nodes": True, "memory_per_core": "128 MB"}
    lab.up(site(**keys_for("slurm"), **keys, cores=2, max_cores=12))
    script, small = lab.gated_script(), "request_memory = 128"
    first = lab.submit(script, 1, small)
    lab.started(1)
    more = lab.submit(script, 9, small)
    lab.started(8)
    lab.cycles()
    (row,) = lab.rows()  # a second node would pass max_cores
    assert (lab.site_status()["cores"], lab.site_status()["warnings"]) == (8, [])
    assert "mem=16000M" in cluster.run("scontrol", "show", "job", row["site_id"])
    lab.release()
    lab.outputs(first)
    lab.outputs(more)


def test_a_whole_node_that_was_not_asked_for_is_counted_and_warned_of(lab, keys_for):
    lab.up(site(**keys_for("slurm"), partition="whole", cores=1, max_cores=8))
    lab.run()
    assert "set whole_nodes = true and cores = 8" in lab.attention()
    lab.submit(lab.gated_script(), 20)
    lab.started()
    lab.cycles()
    assert (len(lab.rows()), lab.site_status()["cores"]) == (1, 8)


def test_a_pilot_waits_out_a_partitions_node_limit(lab, cluster, keys_for):
    lab.up(site(**keys_for("slurm"), partition="changing"))
    task = lab.submit()
    until(lambda: "(Slurm: PartitionDown)" in str(lab.site_status()["warnings"]))
    cluster.run("scontrol", "update", "PartitionName=changing", "MinNodes=2", "State=UP")
    until(lambda: "(Slurm: PartitionNodeLimit)" in str(lab.site_status()["warnings"]))
    cluster.run("scontrol", "update", "PartitionName=changing", "MinNodes=1")
    lab.outputs(task)
    assert len(lab.rows()) == 1


@pytest.mark.parametrize("kind", ["slurm over ssh", "sge"])
def test_a_preamble_finds_the_batch_system_and_its_chatter_is_ignored(
    lab, keys_for, monkeypatch, kind
):
    profile = lab.public / "profile"
    needed = {name: os.environ[name] for name in os.environ if name.startswith("SGE_")}
    profile.write_text(
        "set -u; cd /usr; echo 4711; echo '9|RUNNING|gp-ghost|None'; printf '<job_info'\n"
        + "".join(f"export {name}={value}\n" for name, value in needed.items())
        + "PATH=/usr/bin:/bin; false\n"
    )
    for name in needed:
        monkeypatch.delenv(name)
    bare = adapter(lab, **keys_for(kind), preamble="PATH=/nowhere")
    ready = adapter(lab, **keys_for(kind), preamble=["PATH=/nowhere", f". {profile}"])
    try:
        with pytest.raises(GlidepoolError, match="not found"):
            bare.list([])
        ((tag, site_id),) = ready.submit([Request(pilot("module"), "#!/bin/sh\nsleep 20\n")])
        listing = ready.list([])
        assert (listing[tag].site_id, "gp-ghost" in listing) == (site_id, False)
    finally:
        ready.close()


@pytest.fixture
def empty_grid_engine(grid_engine):
    sge.delete_jobs(grid_engine)
    yield grid_engine
    sge.delete_jobs(grid_engine)


@pytest.mark.parametrize(("consumable", "cores"), [("YES", 4), ("YES", 3), ("JOB", 4)])
def test_grid_engine_charges_a_pilot_its_gpus_once(
    lab, empty_grid_engine, keys_for, consumable, cores
):
    name = f"gpu{consumable}{cores}".lower()
    empty_grid_engine.add_consumable(name, consumable, 4)
    made = adapter(lab, **keys_for("sge"), gpu_resource=name)
    list(made.submit([Request(pilot(f"gpu{n}", cores, gpus=2), SLEEP) for n in range(3)]))
    until(lambda: sum(seen.condition == "running" for seen in made.list([]).values()) == 2, 30)
    left = empty_grid_engine.run("qstat", "-F", name).partition(f"{name}=")[2].split()[0]
    assert float(left) < 0.001


def test_grid_engines_limit_on_jobs_is_a_full_queue(lab, empty_grid_engine, keys_for):
    submitted = adapter(lab, **keys_for("sge")).submit([Request(pilot(n), SLEEP) for n in "ab"])
    with empty_grid_engine.configured(max_u_jobs=1):
        assert next(submitted)[0] == "gp-a"
        with pytest.raises(QueueFull, match="1 jobs"):
            next(submitted)
