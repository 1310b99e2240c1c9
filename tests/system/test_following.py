"""Why, the books, retries, and looking into jobs."""

import csv
import io
import os
import random
import subprocess
from collections import Counter

import pytest

from glidepool.frontend.api import GlidepoolError, Pool

from support import until
from support.lab import GLIDEPOOL, shared_pool, site


def answers(lab, target, words):
    return until(lambda: (why := lab.pool.why(target)) and words in why.reason and why)


def test_why_tells_of_every_kind_of_wait(lab):
    vos = "[vos.a.groups.few]\nmax_jobs = 0\n[vos.b]\n[vos.c]\nmax_cores = 0\n"
    lab.up(
        site("slow", kind="gated", cores=1, max_cores=1, vos=["a"]),
        site("here", cores=1, max_cores=1, vos=["b", "c"]),
        vos,
    )
    queued = lab.submit(count=3, more="accounting_group = a")
    assert (
        answers(
            lab, f"{queued}.0", "pilots are on their way to slow, and should start in about"
        ).next
        == "Nothing to do."
    )
    answers(lab, f"{queued}.2", "has as many pilots as its settings allow: slow")
    assert [(f.cause, f.jobs) for f in lab.pool.why(queued).findings] == [("cap", 2), ("coming", 1)]
    answers(lab, lab.submit(more="accounting_group = a.few"), "the group a.few may run 0 jobs")
    answers(lab, lab.submit(more="accounting_group = c"), "c has reached its cap of 0 cores")
    never = lab.submit(more="accounting_group = a\nrequirements = TARGET.Cpus == 77")
    assert (
        f"glidepool rm {never}"
        in answers(lab, never, "no site meets the requirement (TARGET.Cpus == 77)").next
    )
    lab.pool.pause_site("slow", "new disks")
    answers(lab, f"{queued}.0", "slow: paused: new disks")

    first = lab.submit(lab.gated_script(), 2, "accounting_group = b\naccounting_group_user = alice")
    answers(lab, f"{first}.0", "has been running on here/")
    behind = lab.submit(more="accounting_group = b\naccounting_group_user = bob")
    assert "glidepool share" in answers(lab, behind, "others have jobs too: bob's share").next
    assert lab.json("hold", behind) == {"held": [f"{behind}.0"]}
    assert f"glidepool release {behind}" in answers(lab, behind, "is held: by glidepool hold").next
    assert f"glidepool why {behind}" in lab.cli("q").stdout
    lab.cli("release", behind)
    lab.cli("rm", never)
    answers(lab, f"{never}.0", "was removed")
    assert "no task or job 99" in lab.cli("why", 99, status=1).stderr
    lab.stop_factory()
    assert "the factory is not running" in lab.json("why", queued)["reason"]
    assert str(queued) in lab.cli("q").stdout
    lab.up()


def test_a_job_over_its_memory_is_held_before_it_hurts_and_retried_with_more(lab):
    lab.up(site(cores=2, memory_per_core="1 GB"))
    neighbour = lab.submit(lab.gated_script() + "; echo unhurt")
    hungry = 'x=$(head -c 200000000 /dev/zero | tr "\\0" x); sleep 3; echo fed'
    task = lab.submit(hungry, more="request_memory = 100 MB")
    why = answers(lab, f"{task}.0", "MB of memory, and asked for 128 MB")
    assert "could then never run" in lab.cli("retry", task, "--memory", "2TB", status=1).stderr
    lab.cli(*why.next.partition("glidepool ")[2].split())
    assert lab.outputs(task) + lab.run(hungry) == ["fed", "fed"]
    held, fed = lab.pool.history(task)[0].attempts
    assert (held.exit_code, fed.exit_code, fed.peak_memory > 150, fed.cpu_seconds is not None) == (
        None,
        0,
        True,
        True,
    )
    assert ("cores" in fed.hardware, held.peak_memory > 128) == (True, True)
    lab.release()
    assert lab.outputs(neighbour) == ["unhurt"]


def test_why_tells_where_a_job_failed_and_what_it_said(lab):
    lab.up(site())
    plain = lab.submit("echo first >&2; echo 'no such histogram' >&2; exit 3", 3)
    stepped = lab.submit(
        """glidepool-step true; glidepool-step sh -c 'printf "%s\\n" "bad \\"é\\\\ input"; exit 4' || exit 9"""
    )
    lab.pool.wait(plain, stepped, timeout=90)
    said = lab.cli("why", plain).stdout
    assert "1.0, like 2 others, failed on here/" in said
    assert "| no such histogram\n  Mend the cause, then: glidepool retry 1" in said
    (finding,) = lab.pool.why(f"{stepped}.0").findings
    assert ("exit code 9, after sh -c" in finding.reason, "(exit code 4)" in finding.reason) == (
        True,
        True,
    )
    assert finding.output == 'bad "é\\ input'
    assert "1.0 and 2 more failed: exit code 3" in lab.cli("history").stdout
    lab.cli("rm", plain)
    assert "submit it again" in lab.cli("retry", plain, status=1).stderr
    lab.cli("down")
    assert [job.state for job in lab.pool.history()] == ["failed"] * 4


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.large)])
def test_the_history_of_many_jobs_shows_just_the_failures_and_retry_reruns_just_those(lab, count):
    lab.configure(site(cores=16, max_cores=16, memory_per_core="256 MB"))
    (lab.home.condor / "config.d").mkdir(parents=True)
    (lab.home.condor / "config.d/small").write_text(f"MAX_HISTORY_LOG = {count}000\n")
    lab.up()
    bad = sorted(random.Random(1).sample(range(count), count // 20))
    script = f"echo $1 >> {lab.public}/ran; case $1 in {'|'.join(map(str, bad))}) [ -e {lab.public}/mended ];; esac"
    task = lab.submit(script, count)

    def ran():
        return (lab.public / "ran").read_text().split() if (lab.public / "ran").exists() else []

    until(lambda: len(ran()) > count // 10, 400)
    lab.stop_factory()
    until(lambda: len(ran()) > count // 2, 900)
    lab.up()
    assert lab.pool.wait(task, timeout=900).counts == {
        "succeeded": count - len(bad),
        "failed": len(bad),
    }
    assert (
        len(list(lab.home.spool.glob("history.*")))
        > 1
        < len(list(lab.home.spool.glob("epoch_history.*")))
    )
    jobs = lab.pool.history(task)
    assert [job.id for job in jobs if job.state == "failed"] == [f"{task}.{n}" for n in bad]
    assert (len(lab.rows("jobs")), len(lab.rows("attempts")), len(ran())) == (count, count, count)

    lab.release("mended")
    assert lab.json("retry", task) == {"retried": [f"{task}.{n}" for n in bad]}
    assert lab.pool.wait(task, timeout=300).counts == {"succeeded": count}
    assert sorted(map(int, ran()[count:])) == bad
    codes = {
        job.id: [attempt.exit_code for attempt in job.attempts] for job in lab.pool.history(task)
    }
    assert codes == {f"{task}.{n}": [1, 0] if n in bad else [0] for n in range(count)}
    rows = list(csv.DictReader(io.StringIO(lab.cli("history", task, "--csv").stdout)))
    assert Counter(row["attempt"] for row in rows) == {"1": count, "2": len(bad)}
    assert all(row["submitted"] <= row["arrived"] <= row["start"] <= row["end"] for row in rows)
    assert lab.json("retry", task) == {"retried": []}


def test_a_running_jobs_output_files_and_processes_can_be_seen(lab):
    lab.up(site())
    script = (
        f"echo one; echo oops >&2; mkdir d; echo 12345 > d/part; {lab.gated_script()}; echo two"
    )
    job = f"{lab.submit(script)}.0"
    following = subprocess.Popen([GLIDEPOOL, "logs", "-f", job], stdout=subprocess.PIPE, text=True)
    watching = subprocess.Popen([GLIDEPOOL, "watch"], stdout=subprocess.PIPE, text=True)
    assert following.stdout.readline() == "one\n"
    assert lab.cli("logs", "-e", job).stdout == "oops\n"
    seen = lab.json("inspect", job)
    assert {"name": "d/part", "size": 6} in seen["files"]
    assert "job1.sh 0" in seen["processes"][0]["command"]
    lab.release()
    assert (following.communicate(timeout=60)[0], following.returncode) == ("two\n", 0)
    assert (
        watching.communicate(timeout=60)[0].strip().endswith("task 1: 1 succeeded"),
        watching.returncode,
    ) == (True, 0)
    assert lab.cli("logs", job).stdout == "one\ntwo\n"
    assert "not running" in lab.cli("inspect", job, status=1).stderr


@shared_pool(site())
def test_run_needs_no_file_and_its_words_stay_text(lab):
    _, two, three, four = lab.next_tasks(4)
    words = [
        "a b",
        "it's",
        '"q"',
        "$(Process)",
        "$$(Name)",
        "$HOME",
        "",
        "é,;#",
        "back\\slash",
        "\\",
        "=1+1",
        'a\\"b',
    ]
    assert lab.cli("run", "--wait", "--", "printf", "[%s]", *words).stdout == "".join(
        f"[{word}]" for word in words
    )
    (lab.work / "data").mkdir()
    for name in ("x y", "z"):
        (lab.work / f"data/{name}.txt").write_text(f"{name}\n")
    (lab.work / "list").write_bytes(b"\xef\xbb\xbfx y\r\n\r\nz\r\n")
    (lab.work / "shout").write_text('#!/bin/sh\ntr a-z A-Z < "$1"\n')
    (lab.work / "shout").chmod(0o755)
    lab.cli("run", "--each-line", "list", "--wait", "--", "./shout", "data/{}.txt")
    assert [path.read_text() for path in sorted(lab.work.glob(f"task-{two}/*.out"))] == [
        "X Y\n",
        "Z\n",
    ]
    lab.cli("run", "--range", "5-7", "--memory", "200MB", "--wait", "--", "echo")
    assert [path.read_text() for path in sorted(lab.work.glob(f"task-{three}/*.out"))] == [
        "5\n",
        "6\n",
        "7\n",
    ]
    assert "No such file" in lab.cli("run", "--wait", "--", "@SUM(1)", status=1).stderr
    (row,) = csv.DictReader(io.StringIO(lab.cli("history", four, "--csv").stdout))
    assert (row["command"][0], "@SUM(1)" in row["command"]) == ("'", True), (
        "a spreadsheet takes it for text"
    )
    assert "--force" in lab.cli("run", "--cores", "99", "--", "true", status=1).stderr


@shared_pool(site())
def test_from_another_machine_with_a_token_alone(lab):
    laptop = Pool(lab.root / "laptop")
    laptop.log_in(lab.cli("token").stdout)
    (lab.work / "in").mkdir()
    for number in range(2):
        (lab.work / f"in/{number}").write_text(f"{number}\n")
    (lab.work / "private").touch()
    more = "transfer_input_files = in/$(Process)\nlog = logs/log"
    task = laptop.submit(
        lab.submit_file(f"cat $1 > result.$1; [ $1 = 0 -o -e {lab.public}/go ]", 2, more).name
    ).task
    assert not list(lab.home.staging.rglob("private"))
    assert laptop.wait(task, timeout=90).counts == {"succeeded": 1, "failed": 1}
    assert "exit code 1" in laptop.why(task).reason
    lab.release()
    laptop.retry(task)
    assert laptop.wait(task, timeout=90).ok
    assert not list(lab.work.glob("result.*"))
    assert {"result.0", "result.1", "logs/log"} < set(laptop.fetch(task))
    assert (lab.work / "result.1").read_text() == "1\n"
    env = os.environ | {"GLIDEPOOL_HOME": str(laptop.home.path)}
    assert (
        subprocess.check_output([GLIDEPOOL, "run", "--wait", "--", "cat", "in/1"], env=env)
        == b"1\n"
    )
    with pytest.raises(GlidepoolError, match="from the current folder down"):
        laptop.submit(lab.submit_file(more="transfer_input_files = /etc/hostname").name)
    with pytest.raises(GlidepoolError, match="cannot find absent"):
        laptop.submit(lab.submit_file(more="transfer_input_files = absent").name)
    lab.cli("token", "--revoke")
    with pytest.raises(GlidepoolError, match="revoked"):
        laptop.queue()
