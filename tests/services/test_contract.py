"""What every kind of site must do, on the real service."""

import secrets
import time
from dataclasses import replace
from pathlib import Path

import pytest

from glidepool.factory import sites
from glidepool.factory.sites.adapter import Condition, Place, Request
from glidepool.pool.condor import runtime
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.resources import Resources

from support import until
from support.lab import site

KINDS = [
    "local",
    "slurm",
    "slurm over ssh",
    "sge",
    "arc with token",
    "arc with proxy",
    "htcondor",
    "grid",
]


@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_submits_lists_cancels_and_collects(lab, keys_for, kind):
    settings = sites.parse_settings(site(**keys_for(kind)), Path("test")).sites["here"]
    lab.home.make()
    runtime.install(lab.home.runtime, None, lambda *_: None)
    prefix = f"gp{secrets.token_hex(3)}-"
    adapter = sites.adapter(settings.kind)(
        Place(settings, lab.home, lab.home.sites / "here", prefix)
    )
    scripts = {
        f"{prefix}01": "echo \"its last '\\$words'\" >&2\nexit 1\n# END_OF_PILOT\n",
        f"{prefix}02": f"touch {lab.public}/running\nexec sleep 600\n# END_OF_PILOT\n",
    }
    unknown = [
        Pilot(tag, "here", "vo", Resources(2, 1024, 100), 600, time.time(), since=time.time())
        for tag in scripts
    ]
    avoid = frozenset({"n1", "a-node-that-has-gone"})
    try:
        ids = dict(
            adapter.submit(
                [Request(pilot, f"#!/bin/sh\n{scripts[pilot.tag]}", avoid) for pilot in unknown]
            )
        )
        failing, running = pilots = [replace(pilot, site_id=ids[pilot.tag]) for pilot in unknown]
        assert len(set(ids.values())) == 2

        def condition(pilot):
            seen = adapter.list(pilots).get(pilot.tag)
            return seen.condition if seen else Condition.ENDED

        until((lab.public / "running").exists)
        until(lambda: condition(running) is Condition.RUNNING, 90)
        assert adapter.list(unknown)[running.tag].site_id == running.site_id, (
            "found by its tag alone"
        )
        until(lambda: condition(failing).is_over, 90)
        adapter.cancel([running])
        until(lambda: condition(running).is_over, 90)
        outputs = adapter.collect(pilots, {failing.tag})
        assert outputs.keys() == {failing.tag}
        assert "its last '$words'" in outputs[failing.tag]
        until(lambda: not adapter.collect(pilots, {failing.tag}).get(failing.tag))
    finally:
        adapter.close()


@pytest.mark.parametrize("kind", KINDS[1:])
def test_users_jobs_run_there_and_site_test_passes(lab, keys_for, kind):
    lab.up(site(**keys_for(kind), linger="1 s", scratch=lab.scratch))
    task = lab.submit("echo $GLIDEPOOL_SITE $(($1 * $1)) $(id -u)", 4)
    assert lab.json("site", "test", "here", "--timeout", 120)["passed"] == [
        *("submitted", "started", "payload", "checks", "joined", "job ran")
    ]
    outputs = [output.split() for output in lab.outputs(task)]
    assert [words[:2] for words in outputs] == [["here", str(n * n)] for n in range(4)]
    assert "0" not in {uid for _, _, uid in outputs}
    assert len(lab.pool.history()) == 4, "the probe's job is not the user's"
    assert lab.site_status()["failures"] == []
    assert {row["no_sandbox"] for row in lab.rows()} == {""}


def test_one_task_spreads_over_three_kinds_of_site(lab, keys_for):
    kinds = {"batch": "slurm", "arc": "arc with token", "ce": "htcondor"}
    lab.up(
        *(
            site(name, **keys_for(kind), cores=4, scratch=lab.scratch)
            for name, kind in kinds.items()
        )
    )
    for number in range(200):
        (lab.work / f"in.{number}").write_text(f"{number * 3}\n")
    script = lab.gated_script() + "; echo $(($(cat in.$1) + 1))"
    task = lab.submit(script, 200, "transfer_input_files = in.$(Process)")
    lab.started(12)
    lab.release()
    assert lab.outputs(task, timeout=200) == [str(number * 3 + 1) for number in range(200)]
    assert {job.site for job in lab.pool.history()} == kinds.keys()
