"""Parts of the pool die, and no job is lost. tests/services/test_crashes.py has those that need a real site."""

import shutil
import signal

import pytest

from glidepool.frontend.api import Pool
from glidepool.pool import backup

from support import until
from support.lab import kill, site, write


def attempts(lab, task):
    return [[attempt.exit_code for attempt in job.attempts] for job in lab.pool.history(task)]


def ended_untold(lab):
    """A task whose job has ended. By HTCondor's own switch for tests, its shadow waits before it tells the schedd."""
    delay = lab.home.condor / "config.d/delay"
    delay.write_text("SHADOW_TEST_JOB_CLEANUP_RETRY = true\nSHADOW_JOB_CLEANUP_RETRY_DELAY = 20\n")
    task = lab.submit("echo $1")
    until(lambda: lab.rows("attempts", exit_code=0))
    delay.unlink()
    return task


@pytest.mark.parametrize("name", ["collector", "schedd"])
def test_jobs_reconnect_after_a_daemon_is_killed(lab, name):
    lab.up(site(max_cores=2))
    task = lab.submit(lab.gated_script() + "; echo $1", 3)
    lab.started(2)
    until(lambda: len(lab.rows("attempts")) == 2)
    killed = lab.daemon(name)
    killed.kill()
    until(lambda: lab.daemon(name) not in (None, killed))
    until(lambda: not lab.pool.status()["problems"])
    lab.release()
    assert lab.outputs(task, timeout=200) == ["0", "1", "2"]
    assert (len(list(lab.public.glob("go.*"))), attempts(lab, task)) == (3, [[0]] * 3)
    assert (lab.bans(), lab.site_status()["failures"]) == ({}, [])


def test_an_ending_that_the_schedd_never_learnt_is_no_success_and_no_nodes_fault(lab):
    lab.up(site(max_cores=2))
    task = ended_untold(lab)
    (schedd := lab.daemon("schedd")).kill()
    until(lambda: lab.daemon("schedd") not in (None, schedd) and not lab.pool.status()["problems"])
    assert lab.outputs(task) == ["0"]
    assert attempts(lab, task) == [[None, 0]]
    lost = lab.rows("attempts")[0]
    assert (lost["blame"], lost["reason"]) == ("ordinary", "it ended while the schedd was down")


def test_a_job_that_has_delivered_is_not_run_again_for_its_pilots_death(lab):
    lab.up(site(max_cores=2))
    task = ended_untold(lab)
    kill(lab.processes_of(lab.rows()[0]["tag"]))
    until(lambda: "the jobs of dead pilots go back" in lab.home.factory_log.read_text())
    assert (lab.outputs(task), attempts(lab, task)) == (["0"], [[0]])


def test_a_job_whose_claim_fails_is_offered_again(lab):
    lab.up(site(cores=1, max_cores=1, linger="5 min"))
    lab.run()
    until(lambda: lab.slot()["Cpus"] == 1)
    (startd,) = (
        p
        for p in lab.processes_of(lab.rows()[0]["tag"])
        if any("condor_startd" in w for w in p.cmdline())
    )
    startd.suspend()
    try:
        task = lab.submit("echo ran")
        until(
            lambda: (
                lab.tools.run("condor_q", str(task), "-af", "FirstJobMatchDate")
                .stdout.strip()
                .isdigit()
            )
        )
        # So the schedd makes its list of jobs to offer while this one is matched, and leaves it out.
        log = lab.home.condor / "log/SchedLog"
        before = log.read_text().count("Rebuilt prioritized")
        lab.tools.run("condor_prio", "+0", str(task))
        until(lambda: log.read_text().count("Rebuilt prioritized") > before)
    finally:
        startd.kill()
    assert lab.outputs(task) == ["ran"]


def test_nothing_is_sent_or_cancelled_while_the_queue_cannot_be_read(lab):
    lab.up(site(kind="gated", cores=1))
    task = lab.submit("echo ran", 2)
    until(lambda: len(lab.rows(state="queued")) == 2)
    before, tool = lab.rows(), lab.home.runtime / "bin/condor_q"
    tool.rename(tool.with_suffix(".away"))
    try:
        until(lambda: "HTCondor" in str(lab.pool.status()["problems"]))
        lab.cycles(5)
        assert lab.rows() == before
    finally:
        tool.with_suffix(".away").rename(tool)
    lab.launch(lab.queued_at()[0])
    assert (lab.outputs(task), len(lab.rows())) == (["ran"] * 2, 2)


def test_a_busy_pilot_gives_its_node_back_when_the_pool_has_vanished(lab):
    lab.up(site(linger="3 s"))
    lab.submit(lab.gated_script(), more="job_lease_duration = 20")
    lab.started()
    lab.stop_factory(signal.SIGKILL)
    master = lab.daemon("master")
    kill([master, *master.children(recursive=True)])
    until(lambda: not lab.leftovers(), 120)


def test_a_backup_of_a_running_pool_brings_back_its_queue_books_and_keys(lab):
    lab.up(site())
    lab.run("echo before")
    lab.pool.ban("bad")
    held = lab.submit("echo after", more="hold = true")
    key = (lab.home.keys / "gateway.crt").read_text()
    lab.cli("backup", "saved.tgz")
    assert (lab.work / "saved.tgz").stat().st_mode & 0o777 == 0o600
    forgotten = lab.submit(more="hold = true")
    assert "is not empty" in lab.cli("restore", "saved.tgz", status=1).stderr
    lab.pool.down()
    shutil.rmtree(lab.home.path)
    (lab.work / "cut.tgz").write_bytes((lab.work / "saved.tgz").read_bytes()[:-100])
    assert "not a whole backup" in lab.cli("restore", "cut.tgz", status=1).stderr
    lab.cli("restore", "saved.tgz")
    lab.up()
    lab.pool.release(held)
    assert lab.outputs(held) == ["after"]
    assert lab.submit() > forgotten + 900  # so its files are not overwritten
    assert (attempts(lab, 1), list(lab.bans()), (lab.home.keys / "gateway.crt").read_text()) == (
        [[0]],
        ["bad"],
        key,
    )


def test_a_backup_brings_a_queued_tasks_inputs_to_a_pool_in_another_folder(lab):
    lab.up(site())
    write(lab.work, {"in": "sent"})
    held = lab.submit("cat in; echo $1 > result", 2, "transfer_input_files = in\nhold = true")
    lab.cli("backup", "saved.tgz")
    lab.pool.down()
    shutil.rmtree(lab.home.path)
    write(lab.work, {"in": "edited"})
    lab.pool = Pool(lab.root / "another")
    lab.home = lab.pool.home
    backup.restore(lab.home, lab.work / "saved.tgz")
    lab.up()
    lab.pool.release(held)
    assert lab.outputs(held) == ["sent", "sent"]
    assert sorted(path.read_text() for path in lab.work.rglob("result")) == ["0\n", "1\n"]


def test_the_broker_soon_has_each_starter_on_disk_so_that_it_can_be_reached_after_a_crash(lab):
    lab.up(site(cores=1, max_cores=1))
    lab.submit(lab.gated_script())
    lab.started()
    (records,) = lab.home.spool.glob("*.ccb_reconnect")
    until(lambda: len(records.read_text().splitlines()) == 2, 8)  # the startd's and the starter's
