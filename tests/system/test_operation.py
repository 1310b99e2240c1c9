"""A pool that is left to itself, interrupted, or changed under its jobs."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from glidepool.factory import supervisor
from glidepool.frontend.api import Pool
from glidepool.pool import files
from glidepool.pool.condor import daemons

from support import until
from support.lab import GLIDEPOOL, site


def test_an_alias_carries_waiting_jobs_over_to_a_new_or_renamed_vo(lab):
    lab.up(site(max_cores=0))
    task = lab.submit("echo ran", 3)
    late = lab.submit("echo ran", 4, "max_idle = 1")
    lab.up(site(), "[vos.cms]\n")
    advice = 'add aliases = ["everybody"] under the [vos.NAME]'
    until(lambda: advice in lab.attention())
    assert ("add a site" in lab.attention(), "alias" in lab.pool.why(task).next) == (False, True)
    lab.up(site(), '[vos.cms]\naliases = ["everybody"]\n')
    assert lab.outputs(task) + lab.outputs(late) == ["ran"] * 7

    held = lab.submit("echo later", more="hold = true")
    busy = lab.submit(lab.gated_script())
    until(lambda: lab.pool.shares()[0]["delivered"])
    lab.release()
    lab.outputs(busy)
    lab.up(site(), '[vos.CMS2]\naliases = ["cms"]\n[vos.other]\n')
    until(lambda: lab.pool.shares()[0]["delivered"] == 1)
    lab.pool.release(held)
    assert lab.outputs(held) == ["later"]
    assert [job.vo for job in lab.pool.history(task, held)] == ["cms"] * 3 + ["CMS2"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_factory_that_dies_is_back_by_itself_each_time(lab, how):
    lab.up(site())
    for _ in range(2):
        lab.kill_factory(how)
    assert lab.run("echo fine") == ["fine"]
    assert "the factory is started again" in lab.home.factory_log.read_text()
    lab.cli("down")
    assert not lab.leftovers()


def test_a_factory_that_cannot_start_is_tried_ever_more_seldom_and_the_doctor_says_why(lab):
    lab.up(site())
    key = lab.home.keys / "gateway.key"
    good = key.read_bytes()
    key.write_text("spoiled")
    psutil.Process(lab.factory_pid()).kill()
    endings = []

    def has_ended_four_times():
        if (stamp := files.stamp(lab.home.factory_ended)) and (
            not endings or stamp[0] / 1e9 > endings[-1] + 0.5
        ):
            endings.append(stamp[0] / 1e9)
        return len(endings) == 4

    until(has_ended_four_times)
    assert endings[3] - endings[2] > 4
    assert "the factory has ended: " in lab.cli("doctor", status=1).stdout
    key.write_bytes(good)
    until(lab.factory_pid)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_after_an_interrupted_up_down_leaves_nothing(lab, how):
    lab.configure(site())
    with subprocess.Popen(
        ["env", "--default-signal", GLIDEPOOL, "up"], stderr=subprocess.DEVNULL
    ) as up:
        until(lambda: supervisor.find(lab.home))
        up.send_signal(how)
    lab.cli("down")
    assert (lab.leftovers(), daemons.master(lab.home)) == ([], None)


def test_jobs_are_told_when_an_interrupted_down_is_why_they_wait(lab):
    lab.up(site())
    first = lab.submit(lab.gated_script())
    lab.started()
    command = ["env", "--default-signal", GLIDEPOOL, "down", "--drain"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as down:
        assert "Waiting for 1 running job" in down.stderr.readline()
        down.send_signal(signal.SIGINT)
    task = lab.submit("echo ran", more="request_cpus = 2")
    assert (
        "the pool is going down, until its operator runs: glidepool up" in lab.pool.why(task).reason
    )
    lab.kill_factory()
    assert lab.cli("status").stdout.startswith("The pool is going down.")
    lab.release()
    lab.up()
    assert lab.outputs(first) + lab.outputs(task) == ["", "ran"]


def test_a_jump_of_the_clock_ends_no_pilot_and_stalls_no_site(lab, monkeypatch):
    lab.set_clock(monkeypatch, 0)
    lab.up(site(cores=1, max_cores=3))
    task = lab.submit(lab.gated_script(), 2)
    lab.started(2)
    lab.set_clock(monkeypatch, 1200)
    began = time.monotonic()
    until(
        lambda: lab.cycles(1) or time.monotonic() - began > 32
    )  # the roll is called twice a minute
    lab.set_clock(monkeypatch, 0)
    assert lab.run("echo at once") == ["at once"]
    lab.release()
    lab.outputs(task)
    assert (len(lab.rows("attempts")), [row["ending"] for row in lab.rows()[:2]]) == (
        3,
        [None, None],
    )


def test_idle_pilots_are_reminded_to_advertise_when_the_collector_has_restarted(lab):
    """Neither the pilot's own update, a minute after its last, nor the negotiator's regular cycle is waited for."""
    lab.home.make()
    (lab.home.condor / "config.d").mkdir(parents=True)
    (lab.home.condor / "config.d/slow").write_text("NEGOTIATOR_INTERVAL = 3600\n")
    lab.up(site(linger="10 min"))
    lab.run()
    joined = time.monotonic()
    lab.daemon("collector").kill()
    lab.run()
    assert time.monotonic() - joined < 45
    assert len(lab.rows()) == 1


def test_users_see_their_own_changes_to_a_large_queue_at_once(lab):
    lab.up(site(max_cores=0))
    kept, gone = lab.submit(count=6000), lab.submit(count=6000)
    until(lambda: [row.waiting for row in lab.pool.tasks().tasks] == [6000, 6000])
    lab.pool.remove(gone)
    assert [(row.task, row.waiting) for row in lab.pool.tasks().tasks] == [(kept, 6000)]
    assert sum(reason["jobs"] for reason in lab.pool.reasons()) == 6000
    lab.pool.hold(f"{kept}.0")
    new = lab.submit(count=3)
    assert [(row.task, row.waiting, row.held) for row in lab.pool.tasks().tasks] == [
        (kept, 5999, 1),
        (new, 3, 0),
    ]


def test_settings_that_go_missing_are_not_taken_for_the_defaults(lab):
    lab.up(site("mine"))
    task = lab.submit(lab.gated_script())
    lab.started()
    text = lab.home.settings.read_text()
    lab.home.settings.unlink()
    until(lambda: "glidepool.toml is missing" in lab.attention())
    assert "is missing" in lab.cli("up", status=1).stderr
    assert (lab.home.good_settings.read_text(), [row["state"] for row in lab.rows()]) == (
        text,
        ["running"],
    )
    lab.configure(text)
    until(lambda: not lab.attention())
    lab.release()
    lab.outputs(task)


def test_wait_takes_thousands_of_tasks(lab):
    lab.up(site())
    first, last = lab.submit(), lab.submit(lab.gated_script())
    targets = [first, last, f"{last}.0"] * 1000 + [f"{first}.0"] * 3000
    lab.started()
    assert [job.id for job in lab.pool.queue(*range(2, 30_000, 2))] == [f"{last}.0"]
    lab.release()
    assert lab.pool.wait(*targets, timeout=120).counts == {"succeeded": 2}
    assert len(lab.pool.history(*range(1, 40_000), *(f"{n}.7" for n in range(2000)))) == 2


def test_from_another_machine_a_site_is_tested_and_wait_outlasts_a_restart_of_the_factory(lab):
    lab.up(site())
    laptop = Pool(lab.root / "laptop")
    laptop.log_in(lab.pool.issue_token(None, 3600))
    assert laptop.test_site("here", timeout=120).failed is None
    task = lab.submit(lab.gated_script())
    tallies = []
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(laptop.wait, task, timeout=200, progress=tallies.append)
        until(lambda: tallies)
        lab.stop_factory(signal.SIGKILL)
        lab.up()
        lab.release()
        assert waiting.result().ok
