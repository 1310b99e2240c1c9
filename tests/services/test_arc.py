"""What an ARC CE says of a job, against what the job does."""

import time
from contextlib import contextmanager

import pytest

from support import until
from support.lab import site, write

ENROL_TIMEOUT = 20


@pytest.fixture(scope="module", autouse=True)
def services(arc_ce):
    """No other service is needed."""


@contextmanager
def full(cluster, partition):
    """Another's job has the partition's one node."""
    options = ["--parsable", f"--partition={partition}", "--exclusive", "--output=/dev/null"]
    job = cluster.run("sbatch", *options, "--wrap=sleep 600")
    try:
        until(lambda: cluster.run("squeue", "-h", "-j", job, "-o", "%T") == "RUNNING")
        yield
    finally:
        cluster.run("scancel", job)


def test_a_pilot_waits_out_a_full_partition_and_then_joins(
    lab, keys_for, cluster, arc_ce, authority
):
    keys = {"partition": "short", "walltime": "9 min", "enrol_timeout": f"{ENROL_TIMEOUT} s"}
    lab.up(site(**keys_for("arc with token"), **keys, max_cores=2))

    def still_waits_after(moment):
        (row,) = lab.rows()
        assert (row["state"], row["started"]) == ("queued", None)
        return time.time() > moment

    with full(cluster, "short"):
        with arc_ce.between_rounds():
            task = lab.submit("echo at last")
            (sent,) = until(lambda: [row for row in lab.rows() if row["site_id"]])
            arc_ce.drop_first_state(sent["site_id"])
            until(lambda: arc_ce.state(sent["site_id"], authority) == "RUNNING")
            timed_out = time.time() + ENROL_TIMEOUT
            until(lambda: still_waits_after(timed_out))
        until(lambda: arc_ce.state(sent["site_id"], authority) == "QUEUING")
        assert still_waits_after(timed_out)
    assert lab.outputs(task) == ["at last"]
    (row,) = lab.rows()
    assert row["joined"] > row["started"] > timed_out


def test_a_pilot_that_runs_and_never_calls_is_removed(lab, keys_for, cluster):
    write(lab.public, {"python": "#!/bin/sh\nexec sleep 600\n"})
    keys = {"python": lab.public / "python", "enrol_timeout": "2 s"}
    lab.up(site(**keys_for("arc with token"), **keys))
    task = lab.submit()
    assert "ran for 2 s and did not enrol" in lab.failure()["message"]
    lab.pool.remove(task)
    until(lambda: not cluster.run("squeue", "--noheader", "--user=gp-arc"))


def test_a_ce_that_hands_every_job_a_proxy_runs_pilots_that_delegate_none(lab, keys_for, arc_ce):
    lab.up(site(**keys_for("arc with token")))
    with arc_ce.by_default("ENV/PROXY"):
        # It also points X509_CERT_DIR into the session's folder, which the sandbox hides.
        script = 'echo "${X509_USER_PROXY:-none}" $(ls "$X509_CERT_DIR" | grep pem)'
        assert lab.run(script) == ["none ca.pem"]
    (row,) = lab.rows()
    assert (arc_ce.sessions / row["site_id"] / "user.proxy").read_text() == ""
