"""A submit file goes in, pilots come up, results come back."""

import http.server
import json
import subprocess
import threading
from datetime import datetime

import pytest

from glidepool.frontend.api import GlidepoolError
from glidepool.frontend.jobs import waiting

from support import until
from support.lab import GLIDEPOOL, shared_pool, site

TWO_VOS = '[vos.cdf]\nusers = ["alice"]\n[vos.D0]\nusers = ["bob"]\n'


def test_files_travel_and_the_commands_tell_the_story(lab):
    lab.cli("up")
    for number in range(6):
        (lab.work / f"in.{number}").write_text(f"{number * 7}\n")
    file = lab.submit_file(
        'echo $(($(cat in.$1) + 1)) > result.$1; echo "$GLIDEPOOL_SITE $PWD"',
        6,
        "transfer_input_files = in.$(Process)",
    )
    told = lab.json("submit", file, "--wait")
    assert (told["task"], told["jobs"], told["succeeded"]) == (1, 6, 6)
    assert [(lab.work / f"result.{n}").read_text() for n in range(6)] == [
        f"{n * 7 + 1}\n" for n in range(6)
    ]
    assert (lab.work / "out.1.0").read_text().startswith(f"here {lab.scratch}/")

    assert lab.json("q") == []
    assert [(s["name"], s["queued"], s["running"]) for s in lab.json("status")["sites"]] == [
        ("here", 0, 1)
    ]
    assert "6" in lab.cli("history").stdout.splitlines()[1].split()
    lab.cli("down")
    assert not lab.leftovers()
    jobs = lab.json("history", 1)
    assert [(j["id"], j["state"], j["exit_code"], j["vo"]) for j in jobs] == [
        (f"1.{n}", "succeeded", 0, "everybody") for n in range(6)
    ]
    (attempt,) = jobs[0]["attempts"]
    assert (attempt["site"], attempt["exit_code"]) == ("here", 0)
    assert datetime.fromisoformat(attempt["start"]) <= datetime.fromisoformat(attempt["end"])


@shared_pool(site())
def test_wait_fails_unless_every_job_succeeded(lab):
    one, two = lab.next_tasks(2)
    failing = lab.submit_file("case $1 in 0) exit 0;; 1) exit 3;; 2) kill -9 $$;; esac", 3)
    said = lab.cli("submit", failing, "--wait", status=1).stdout
    assert "1 succeeded, 2 failed" in said
    assert f"{one}.1 failed: exit code 3" in said
    assert f"{one}.2 failed: killed by signal 9" in said

    said = lab.cli(
        "submit", lab.submit_file(more="transfer_output_files = never-made"), "--wait", status=1
    ).stdout
    assert f"{two}.0 held" in said
    assert "never-made" in said
    assert lab.json("rm", two) == {"removed": [f"{two}.0"]}
    assert lab.json("wait", two, status=1)["removed"] == 1

    lab.cli(
        "submit", lab.submit_file("exit 7", more="success_exit_code = 7\nmax_retries = 1"), "--wait"
    )
    assert "no task or job 9999" in lab.cli("wait", 9999, status=1).stderr


@shared_pool(site())
def test_each_attempt_keeps_its_own_outcome(lab):
    (one,) = lab.next_tasks(1)
    script = f"[ -e {lab.public}/tried ] && exit 0; touch {lab.public}/tried; exit 5"
    lab.run(script, more="max_retries = 2")
    assert [attempt.exit_code for attempt in lab.pool.history(one)[0].attempts] == [5, 0]


def test_stock_tools_work_and_pilots_come_for_their_jobs(lab):
    lab.up(site())
    lab.cli("exec", "--", "condor_submit", lab.submit_file(lab.gated_script() + "; echo stock", 2))
    lab.started(2)
    assert lab.cli("exec", "--", "condor_q", "-af", "JobStatus").stdout.split() == ["2", "2"]
    assert "slot1@" in lab.cli("exec", "condor_status").stdout
    lab.release()
    assert lab.outputs(1) == ["stock", "stock"]


def test_a_job_runs_only_on_a_pilot_of_its_vo(lab):
    lab.up(site(), TWO_VOS)
    script = "sed -n 's/^GlidepoolVO = //p' $_CONDOR_MACHINE_AD"
    by_user = lab.submit(script, 3, "accounting_group_user = alice")
    by_group = lab.submit(
        script, 3, "accounting_group = d0.calibration\naccounting_group_user = carol"
    )
    assert lab.outputs(by_user) + lab.outputs(by_group) == ['"cdf"'] * 3 + ['"D0"'] * 3
    assert {(job.vo, job.user) for job in lab.pool.history()} == {("cdf", "alice"), ("D0", "carol")}


def test_a_bad_submission_is_refused_by_its_cause_and_queues_nothing(lab):
    lab.up(site(), TWO_VOS)
    (lab.work / "results").write_text("of last week")
    for more, cause in {
        "": "names no VO. Set accounting_group to one of: cdf, D0",
        "accounting_group = atlas": "no VO atlas",
        'accounting_group = cdf\n+MaxRuntime = "2 h"': "number of seconds",
        "accounting_group = cdf\n+GlidepoolRerun = 0": "must be true or false",
        "accounting_group = cdf\nrequirements = (": "Parse error",
        "accounting_group = cdf\nexecutable = missing.sh": "missing.sh",
        "accounting_group = cdf\ntransfer_input_files = absent.dat": "absent.dat",
    }.items():
        with pytest.raises(GlidepoolError, match=cause):
            lab.submit(more=f"output = results\n{more}")
    assert "No such file" in lab.cli("submit", "nothing.sub", status=1).stderr
    assert (lab.pool.queue(), (lab.work / "results").read_text()) == ([], "of last week")


@shared_pool(site())
def test_a_file_saved_on_windows_gives_the_clean_files_jobs(lab):
    file = lab.submit_file("echo job $1", 2)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert lab.outputs(lab.pool.submit(file).task) == ["job 0", "job 1"]


@shared_pool(site())
def test_a_pilot_fetches_an_input_from_its_url(lab):
    (lab.work / "remote.txt").write_text("from afar")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/remote.txt"
            assert lab.run("cat remote.txt", more=f"transfer_input_files = {url}") == ["from afar"]
        finally:
            server.shutdown()


@shared_pool(site())
def test_wait_covers_jobs_that_are_made_late(lab):
    task = lab.pool.submit(lab.submit_file("echo $1", 7, "max_materialize = 2"))
    assert task.jobs == 7
    assert lab.outputs(task.task) == list("0123456")


@shared_pool(site())
def test_rm_stops_a_running_job(lab):
    task = lab.submit(lab.gated_script(), 2)
    lab.started(2)
    lab.cli("rm", f"{task}.0")
    until(lambda: [job.state for job in lab.pool.history(task)] == ["removed"])
    assert [job["id"] for job in lab.json("q")] == [f"{task}.1"]
    assert "is not a task" in lab.cli("rm", "true || 1", status=1).stderr


def test_a_pipe_that_closes_early_is_quiet(lab):
    lab.up(site())
    lab.submit(count=2000, more="hold = true")
    done = subprocess.run(f"{GLIDEPOOL} q 1 | head -1", shell=True, capture_output=True, text=True)
    assert (done.stdout.split()[0], done.stderr) == ("JOB", "")
    assert len(json.loads(lab.cli("q", "--json").stdout)) == 2000


def test_wait_leaves_the_schedd_alone_while_the_queue_does_not_change(lab, monkeypatch):
    lab.up(site(max_cores=0))
    task = lab.submit()
    lab.cycles()
    asked, looks = [], []
    tally = waiting.tally
    monkeypatch.setattr(waiting, "tally", lambda *about: asked.append(about) or tally(*about))

    def remove_at_the_tenth_look(count):
        looks.append(count)
        if len(looks) == 10:
            lab.pool.remove(task)

    assert lab.pool.wait(task, progress=remove_at_the_tenth_look).counts == {"removed": 1}
    assert len(asked) < 8
