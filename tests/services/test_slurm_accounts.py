"""Slurm with an accounting database: limits, several clusters, and GPUs."""

import secrets
from dataclasses import replace
from pathlib import Path

import pytest

from glidepool.factory import sites
from glidepool.factory.sites.adapter import Place, Request
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.resources import Resources

from support import until
from support.lab import site
from support.services import slurm_accounts

SLEEP = "#!/bin/sh\nexec sleep 600\n"


@pytest.fixture(scope="module", autouse=True)
def services():
    """These tests have clusters of their own."""


@pytest.fixture(scope="module")
def clusters(grounds):
    with slurm_accounts.clusters(grounds / "accounts") as running:
        yield running


@pytest.fixture
def east(clusters):
    """A site's table, for a submit host whose default cluster is east."""
    preamble = f"export SLURM_CONF={clusters['east'].folder}/slurm.conf"
    usual = {"kind": "slurm", "user": "gp-batch", "account": "open", "preamble": preamble}
    yield lambda **keys: site(**usual | keys)
    for cluster in clusters.values():
        cluster.run("scancel", "--user=gp-batch")
        until(lambda: not jobs(cluster))  # noqa: B023


def jobs(cluster):
    return cluster.run("squeue", "--noheader", "--format=%j").split()


def adapter(lab, table):
    settings = sites.parse_settings(table, Path("test")).sites["here"]
    return sites.adapter("slurm")(Place(settings, lab.home, lab.home.sites, "gp-"))


def new_pilot(gpus=0):
    return Pilot(f"gp-{secrets.token_hex(4)}", "here", "vo", Resources(2, 1024, 1, gpus), 600, 0)


@pytest.mark.parametrize("named", ["-M west", "--clusters=east,west", "--clusters all"])
def test_a_pilot_with_no_id_is_found_and_cancelled_on_its_own_cluster(lab, clusters, east, named):
    ((bystander, number),) = adapter(lab, east()).submit([Request(new_pilot(), SLEEP)])
    west = adapter(lab, east(directives="-Mwest"))
    # Each cluster numbers its jobs by itself. West is brought up to the bystander's number.
    for _ in range(int(number)):
        clusters["west"].run("scancel", "--user=gp-batch")
        pilot = new_pilot()
        ((_, site_id),) = west.submit([Request(pilot, SLEEP, avoid=frozenset({"east1"}))])
        if site_id == f"{number};west":
            break
    slurm = adapter(lab, east(directives=named))
    seen = slurm.list([pilot])[pilot.tag]
    assert seen.site_id == f"{number};west"
    slurm.cancel([replace(pilot, site_id=seen.site_id)])
    until(lambda: not jobs(clusters["west"]))
    assert jobs(clusters["east"]) == [bystander]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "2 1024 - gpu:2"),
        ({"memory_option": "mem-per-cpu", "gpu_option": "gpus"}, "2 - 512 -"),
        ({"memory_option": "none", "gpu_option": "gpus-per-node"}, "2 - 1000 gpu:2"),
        ({"directives": "--mem-per-cpu=300 --gres=disk:5"}, "2 - 300 disk:5,gpu:2"),
        ({"directives": "--mem-per-gpu=300 --cpus-per-gpu=2 --gpus=2"}, "4 - - -"),
    ],
)
def test_slurm_grants_memory_and_gpus_however_they_are_asked_for(
    lab, clusters, east, keys, expected
):
    script = (
        "#!/bin/sh\necho $CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE ${SLURM_MEM_PER_NODE:--} "
        "${SLURM_MEM_PER_CPU:--}\nexec sleep 600\n"
    )
    request = Request(new_pilot(gpus=2), script)
    ((tag, number),) = adapter(lab, east(folder=lab.public, **keys)).submit([request])
    output = lab.public / f"{tag}.out"
    devices, *granted = until(lambda: output.exists() and output.read_text()).split()
    gres = clusters["east"].run("squeue", "--noheader", "--jobs", number, "--format=%b")
    gres = gres.replace("gres:", "").replace("gres/", "").replace("N/A", "-")
    assert (devices, [*granted, gres]) == ("0,1", expected.split())


def test_a_full_queue_is_no_failure_and_is_filled_again_as_pilots_leave(east, lab):
    table = east(account="few", cores=1, max_cores=3, poll_every="1 h", linger="1 s")
    lab.up(table, "[vos.cdf]\n[vos.d0]\n")
    lab.submit(lab.gated_script(), 2, "accounting_group = cdf")
    lab.started(2)
    task = lab.submit(more="accounting_group = d0")
    until(lambda: lab.site_status()["warnings"])
    assert "queue is full, so further pilots wait here: Slurm: AssocMaxSubmitJob" in lab.attention()
    status = lab.site_status()
    assert (status["state"], status["failures"]) == ("ready", [])
    lab.release()
    lab.outputs(task)
    assert lab.site_status()["warnings"] == []
    assert lab.rows(ending="refused") == []


def test_a_spent_allocation_is_warned_of_until_it_is_renewed(clusters, east, lab):
    lab.up(east(account="spent"))
    task = lab.submit()
    until(lambda: lab.site_status()["warnings"])
    assert "the allocation is spent (Slurm: AssocGrpCPUMinutesLimit)" in lab.attention()
    until(lambda: "the allocation is spent" in lab.pool.why(task).reason)
    tested = lab.json("site", "test", "here", "--timeout", "3 s", status=1)
    assert "the allocation is spent" in tested["problem"]
    renewal = "sacctmgr -i modify user gp-batch where account=spent set GrpTRESMins=cpu=-1"
    clusters["east"].run(*renewal.split())
    clusters["east"].run("scontrol", "update", "PartitionName=main", "State=UP")  # it schedules
    lab.outputs(task)
    until(lambda: not lab.site_status()["warnings"])
    assert len(lab.rows(origin="planner")) == 1
