"""What pilots ask of a schedd, as a slot would judge it, and where the gridmanager cannot go."""

import classad2
import pytest

from glidepool.factory.sites.adapter import Place, Request
from glidepool.factory.sites.gridmanager import Grid, GridSite
from glidepool.factory.sites.htcondor_ce import Ce, CeSite
from glidepool.pilot import allocation
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.resources import Resources

GB = 1 << 20  # in kilobytes


def request(gpus=0, avoid=()):
    pilot = Pilot("tag", "site", "vo", Resources(8, 16_000, 160 * 1024, gpus), 3600, created=0)
    return Request(pilot, "", frozenset(avoid))


def lines(tmp_path, request, **keys):
    site = CeSite(kind="htcondor", host="localhost", token="/token", **keys)
    return Ce(Place(site, Home(tmp_path), tmp_path, "gp-")).lines(request)


def holds(expression, job, slot):
    ad = classad2.ClassAd({**job, "Requirements": classad2.ExprTree(expression or "true")})
    return classad2.ClassAd(slot).matches(ad)


@pytest.mark.parametrize(
    ("slot", "kilobytes"),
    [
        ({"Cpus": 64, "Disk": 4000 * GB}, 160 * GB),
        ({"Cpus": 128, "Disk": 800 * GB}, 50 * GB),
        ({"Cpus": 8, "Disk": 50 * GB}, 50 * GB),
        ({"Cpus": 128, "Disk": 1 * GB}, 625 * 1024),
        ({"Cpus": 0, "Disk": 0}, 625 * 1024),
        ({}, 160 * GB),
    ],
)
def test_a_pilot_asks_for_its_disk_or_its_cores_share_of_less(tmp_path, slot, kilobytes):
    asked = lines(tmp_path, request())["request_disk"]
    assert holds(f"({asked}) == {kilobytes}", {}, slot)


@pytest.mark.parametrize(
    ("gpus", "job", "slot", "matches"),
    [
        (0, {"RoutedJob": True}, {"Gpus": 4}, False),
        (0, {"RoutedJob": True}, {"Gpus": 0}, True),
        (0, {"RoutedJob": True}, {}, True),
        (0, {"RoutedJob": True}, {"Machine": "bad"}, False),
        (0, {"RoutedJob": True, "RequestGpus": 1}, {"Gpus": 4}, True),  # its route gave it one
        (1, {"RoutedJob": True, "RequestGpus": 1}, {"Gpus": 4}, True),
        (0, {}, {"Gpus": 4}, True),
    ],
)
def test_behind_a_ce_a_pilot_with_no_gpu_stays_off_slots_with_some(
    tmp_path, gpus, job, slot, matches
):
    requirements = lines(tmp_path, request(gpus, avoid=["bad"]))["requirements"]
    assert holds(requirements, job, slot) is matches


def test_a_queue_under_its_older_name_is_sent_under_both(tmp_path):
    sent = lines(tmp_path, request(), submit={"+batch_queue": '"long"'})
    assert sent["+BatchQueue"] == sent["+batch_queue"] == '"long"'


@pytest.mark.parametrize(("job", "megabytes"), [('GlidepoolTag = "t"\n', 2048), ("", None)])
def test_a_slots_disk_limits_only_a_pilot_that_asked_for_it(tmp_path, job, megabytes):
    (tmp_path / "job").write_text(f"RequestCpus = 1\n{job}")
    (tmp_path / "slot").write_text(f"TotalDisk = {900 * GB}\nDisk = {2 * GB}\n")
    env = {"_CONDOR_JOB_AD": str(tmp_path / "job"), "_CONDOR_MACHINE_AD": str(tmp_path / "slot")}
    assert allocation.slot_disk(env) == megabytes


def grid(tmp_path, resource):
    site = GridSite(kind="grid", resource=resource, folder=str(tmp_path))
    return Grid(Place(site, Home(tmp_path), tmp_path, "gp-"))


@pytest.mark.parametrize(
    ("resource", "advice"),
    [
        ("condor localhost localhost:9619", 'kind = "htcondor"'),
        ("batch pbs me@localhost", "on this machine"),
        ("Batch  slurm localhost --rgahp-key key", "on this machine"),
        ("lsf me@localhost", "on this machine"),
    ],
)
def test_a_resource_that_the_gridmanager_cannot_reach_is_refused(tmp_path, resource, advice):
    adapter = grid(tmp_path, resource)
    assert advice in adapter.tend()
    with pytest.raises(GlidepoolError, match=advice):
        adapter.submit([request()])


@pytest.mark.parametrize("resource", ["batch pbs", "batch condor", "pbs", "ec2 http://localhost/"])
def test_other_resources_bring_no_warning(tmp_path, resource):
    assert not grid(tmp_path, resource).tend()
