"""The factory asks for just the pilots that waiting jobs can use."""

import time

from support import until
from support.lab import site


def test_jobs_that_can_never_run_get_a_reason_and_no_pilot(lab):
    lab.up(site(walltime="2 h"))
    expected = {
        lab.submit(
            more="+MaxRuntime = 86400"
        ): "needs 1 d, and no pilot can give a job more than 113 min",
        lab.submit(more="request_cpus = 64"): "needs 64 cores, and no pilot has more than 2 cores",
        lab.submit(
            more="request_memory = 2 TB"
        ): "needs 2 TB of memory, and no pilot has more than 1 GB",
        lab.submit(more="request_disk = 1 TB"): "needs 1 TB of disk",
        lab.submit(more="request_gpus = 1"): "needs 1 GPU, and no pilot has any",
        lab.submit(more="requirements = false"): "no site meets the requirement (false)",
        lab.submit(more="should_transfer_files = NO"): "no site shares this file system",
        lab.submit(more='requirements = GlidepoolSite == "mars"'): '"mars"',
    }
    held = lab.submit(more="hold = true")
    lab.cycles()
    for task, words in expected.items():
        assert words in lab.reasons(task)[0]["reason"]
    assert "submitted on hold" in lab.pool.queue(held)[0].reason
    assert "needs 64 cores" in lab.cli("q", 2).stdout
    assert (
        "can never run: needs 9 cores"
        in lab.cli("submit", lab.submit_file(more="request_cpus = 9"), "--force").stderr
    )
    assert "1 job held" in lab.cli("status").stdout
    assert lab.rows() == []


def test_demand_is_counted_once_and_surplus_goes(lab):
    names = "abcde"
    lab.up(
        *(
            site(name, kind="gated", cores=8, memory_per_core="128 MB", max_cores=8, linger="2 s")
            for name in names
        )
    )
    task = lab.submit(lab.gated_script(), 10)
    until(lambda: len(lab.rows(state="queued")) == 2)
    lab.cycles()
    first, second = lab.rows()
    assert first["site"] != second["site"]
    pilot = lab.launch(lab.queued_at(first["site"])[0])
    lab.started(8)
    lab.cycles()
    assert [row["state"] for row in lab.rows()] == ["running", "queued"]
    lab.pool.remove(task)
    assert pilot.wait(60) == 0
    until(lambda: [row["ending"] for row in lab.rows()] == ["idle", "surplus"])
    until(lambda: not lab.queued_at(second["site"]))


def test_a_pilot_counts_for_the_jobs_that_really_fit_it(lab):
    lab.up(site(kind="gated", cores=8, memory_per_core="2 GB", gpus=1, max_cores=800))
    lab.submit(count=6, more="request_memory = 5632")
    until(lambda: len(lab.queued_at()) == 3)
    lab.submit(count=5, more="request_gpus = 1")
    until(lambda: len(lab.queued_at()) == 5)
    lab.cycles()
    assert len(lab.rows()) == 5


def test_a_pilot_with_an_hour_left_counts_for_no_long_job(lab):
    lab.up(site(kind="gated", walltime="12 h"))
    lab.submit(more="+MaxRuntime = 28800")
    (short,) = until(lab.queued_at)
    lab.launch(short, env={"PBS_WALLTIME": "3600"})
    (fresh,) = until(lambda: [launcher for launcher in lab.queued_at() if launcher != short])
    until(lambda: lab.rows()[0]["joined"])
    lab.launch(fresh)
    lab.pool.wait(timeout=60)
    assert (
        lab.tools.run("condor_history", "-af", "MachineAttrGlidepoolPilot0").stdout.strip()
        == fresh.stem
    )


def test_a_pilot_that_took_a_job_is_not_cancelled_for_looking_queued(lab):
    lab.up(site(kind="gated"))
    task = lab.submit(lab.gated_script())
    (launcher,) = until(lab.queued_at)
    lab.launch(launcher)  # the site goes on calling it queued, and now no job waits
    lab.started()
    lab.cycles(5)
    lab.release()
    lab.outputs(task)
    assert len(lab.pool.history()[0].attempts) == 1
    assert not launcher.with_suffix(".cancelled").exists()


def test_a_pilot_that_starts_as_it_is_cancelled_takes_no_job(lab):
    lab.up(site(kind="gated"))
    task = lab.submit()
    (launcher,) = until(lab.queued_at)
    lab.pool.remove(task)
    until(launcher.with_suffix(".cancelled").exists)
    lab.submit()
    assert lab.launch(launcher).wait(30) == 0
    assert "no longer needs" in launcher.with_suffix(".out").read_text()
    assert lab.states() == ["waiting"]


def test_a_pilot_that_never_enrols_is_removed_with_a_reason(lab):
    lab.up(site(kind="gated", enrol_timeout="2 s"))
    lab.submit()
    (launcher,) = until(lab.queued_at)
    launcher.with_suffix(".state").write_text("running")
    until(launcher.with_suffix(".cancelled").exists)
    assert "ran for 2 s and did not enrol" in lab.failure()["message"]


def test_a_pilot_joins_after_eight_days_in_a_queue_and_a_restart(lab, monkeypatch):
    lab.set_clock(monkeypatch, -8 * 86400)
    lab.up(site(kind="gated"))
    task = lab.submit("echo at last")
    (row,) = until(lambda: lab.rows(state="queued"))
    assert row["created"] < time.time() - 7 * 86400
    lab.stop_factory()
    lab.set_clock(monkeypatch, 0)
    lab.up()
    lab.cycles()
    (launcher,) = lab.queued_at()
    lab.stop_factory()
    lab.launch(launcher)  # it finds no gateway at first
    lab.up()
    assert lab.outputs(task) == ["at last"]
    assert len(lab.rows()) == 1


def test_one_pilot_finds_out_what_nodes_offer(lab):
    lab.up(site(cores=1, nodes=["a", "b"]))
    possible = lab.submit(
        "echo $GLIDEPOOL_NODE", more='requirements = OpSysMajorVer > 0 && Machine != "b"'
    )
    assert lab.outputs(possible) == ["a"]
    impossible = lab.submit(count=3, more='requirements = OpSysAndVer == "Plan9"')
    lab.cycles()
    assert lab.reasons(impossible)[0]["cause"] == "requirements"
    assert len(lab.rows()) == 1


def test_work_moves_when_a_queue_stands_still_and_the_surplus_goes_later(lab):
    lab.up(site("stuck", kind="gated"), site("free"))
    lab.pool.pause_site("free")
    task = lab.submit(lab.gated_script() + "; echo $GLIDEPOOL_SITE", 2)
    (launcher,) = until(lambda: lab.queued_at("stuck"))
    lab.pool.resume_site("free")
    lab.cycles()
    assert len(lab.rows()) == 1
    until(lambda: len(lab.rows()) == 2, 90)
    assert not launcher.with_suffix(".cancelled").exists()
    lab.started(2)
    until(launcher.with_suffix(".cancelled").exists)
    lab.release()
    assert lab.outputs(task) == ["free", "free"]
    assert (
        lab.site_status("stuck")["start_delay"]["everybody"]
        > 30
        > lab.site_status("free")["start_delay"]["everybody"]
    )
    lab.submit(lab.gated_script("more"), 4)
    lab.started(4, "more")
    assert len(lab.rows(site="stuck")) == 1


def test_a_job_that_was_cut_short_asks_for_a_longer_pilot(lab):
    lab.up(site("short", walltime="20 s"), site("long", walltime="1 h"))
    lab.pool.pause_site("long")
    task = lab.submit("[ $GLIDEPOOL_SITE = long ] || sleep 600; echo done")
    until(lambda: "cut short" in lab.pool.queue()[0].reason)
    until(lambda: [reason for reason in lab.reasons(task) if reason["reason"] == "long: paused"])
    lab.pool.resume_site("long")
    assert lab.outputs(task) == ["done"]
    assert [attempt.site for attempt in lab.pool.history()[0].attempts] == ["short", "long"]


def test_siblings_tell_how_long_a_job_needs(lab):
    lab.up(site(cores=3, max_cores=3), '[pool]\ndefault_runtime = "1 s"')
    lab.submit(f"[ $1 -lt 3 ] && sleep 4 || {{ {lab.gated_script()}; }}", 9)
    query = ("condor_q", "-constraint", "JobStatus == 1", "-af", "GlidepoolRuntime")
    (estimate,) = until(lambda: set(lab.tools.run(*query).stdout.split()) - {"undefined"})
    assert int(estimate) >= 4 * 1.25
