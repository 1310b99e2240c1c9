"""Tasks over datasets, caches, bundles of software, and outputs bound for a server."""

import hashlib
import http.server
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from glidepool.frontend.api import Needs, Over

from support import until
from support.lab import kill, shared_pool, site
from support.web import serving

EXAMPLE = Path(__file__).parents[2] / "config/histogram"


def copies(lab, name):
    return {file["name"]: file["replicas"] for file in lab.pool.data.files(name)}


@pytest.fixture
def example(lab):
    """The worked example has run, as task 2."""
    shutil.copytree(EXAMPLE, lab.work, dirs_exist_ok=True)
    lab.up((EXAMPLE / "glidepool.toml").read_text().replace("/tmp/", f"{lab.public}/"))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["./example.sh"], env=env, capture_output=True, text=True, timeout=300)
    assert done.stdout.endswith("The same as a serial run.\n"), done.stdout + done.stderr
    return lab


def test_the_example_reads_its_files_where_they_lie_and_survives_the_loss_of_some(example):
    lab = example
    progress, serial = (
        lab.json("data", "show", "--task", 2),
        (lab.work / "histogram.txt").read_text(),
    )
    assert [file["state"] for file in progress["files"]] == ["processed"] * 200
    assert progress["bytes"]["local"] >= 0.9 * sum(progress["bytes"].values()) > 0
    assert sorted(lab.pool.data.all()[0]["places"]) == [f"farm/n{n}" for n in range(1, 5)]
    shutil.rmtree(lab.work / "events")

    def path(name, node):
        return Path(
            next(
                r["replica"] for r in copies(lab, "events")[name] if f"/{node}:" in r["replica"]
            ).partition(":")[2]
        )

    def spoil(name, node):
        kept = path(name, node).read_bytes()
        path(name, node).chmod(0o644)
        path(name, node).write_bytes(b"1 61\n" + kept[5:])
        return kept

    # The node that dies may come under suspicion, and `data verify` would then wait five minutes to read from it.
    lab.up('[pool]\nfirst_ban = "3 s"\n', lab.home.settings.read_text())
    # One node dies with its disk, mid-task. On another, a file is corrupt; its twin's node takes no job yet.
    spoil("150.txt", "n4")
    assert path("150.txt", "n3").exists()
    lab.pool.ban("n3")
    gate = f'case $GLIDEPOOL_NODE in n2) {lab.gated_script().replace("$1", "x")};; esac; ./histogram.sh "$@"'
    over = Over("events", files_per_job=25, merge="./add.sh", merge_output="again.txt")
    task = lab.pool.run(["sh", "-c", gate, "sh"], inputs=["histogram.sh"], over=over).task
    lab.started()
    until(lambda: [r for r in copies(lab, "events")["150.txt"] if "checksum" in r["problem"]])
    (held,) = until(lambda: [job for job in lab.pool.queue(task) if "no good copy" in job.reason])
    assert "150.txt" in held.reason
    lab.pool.unban("n3")
    shutil.rmtree(lab.public / "glidepool-example-disks/n2")
    for pilot in lab.rows(node="n2", state="running"):
        dying = psutil.Process(int(pilot["site_id"]))
        kill([dying, *dying.children(recursive=True)])  # some end by themselves meanwhile
    lab.release()
    assert not lab.pool.wait(task, timeout=200).ok
    assert held.id in lab.pool.retry(task)
    assert lab.pool.wait(task, timeout=200).ok
    assert (lab.work / "again.txt").read_text() == serial

    # Now the one copy that is left of a file goes too.
    kept = spoil("000.txt", "n1")
    words = (
        "run",
        "--dataset",
        "events",
        "--files-per-job",
        50,
        "--merge",
        "./add.sh",
        "--output",
        "last.txt",
    )
    said = lab.cli(*words, "--wait", "--", "./histogram.sh", status=1).stdout
    assert ("no good copy is within reach for 000.txt" in said, "nothing is merged" in said) == (
        True,
        True,
    )
    assert not (lab.work / "last.txt").exists()
    task = lab.pool.tasks().tasks[-1].task
    left = [file for file in lab.pool.data.progress(task)["files"] if file["state"] != "processed"]
    assert "000.txt" in [file["name"] for file in left]
    assert len({file["job"] for file in left}) == 1
    path("000.txt", "n1").write_bytes(kept)
    assert "150.txt" in lab.cli("data", "verify", "events", status=1).stdout
    assert len(lab.pool.retry(task)) == 2
    assert lab.pool.wait(task, timeout=120).ok
    assert (lab.work / "last.txt").read_text() == serial


@shared_pool(site())
def test_a_folder_becomes_one_file_in_a_fixed_order_and_a_failed_part_is_retried_alone(lab):
    (one,) = lab.next_tasks(1)
    (lab.work / "run 7/sub").mkdir(parents=True)
    names = [*(f"f{n:02}" for n in range(22)), "sub/é b"]
    for name in names:
        (lab.work / "run 7" / name).write_text(f"{name}\n")
    lab.cli("data", "add", "run7", "run 7")
    assert "already" in lab.cli("data", "add", "run7", "run 7", status=1).stderr
    script = f'[ "$1" != data/f04 -o -e {lab.public}/go ] && cat "$@"'
    words = (
        "run",
        "--dataset",
        "run7",
        "--files-per-job",
        2,
        "--merge",
        "cat",
        "--output",
        "all.txt",
        "--wait",
    )
    lab.cli(*words, "--", "sh", "-c", script, "sh", status=1)
    files = lab.pool.data.progress(one)["files"]
    assert [file["name"] for file in files if file["state"] == "failed"] == ["f04", "f05"]
    assert not (lab.work / "all.txt").exists()
    lab.release()
    lab.cli("data", "rm", "run7")
    assert lab.pool.retry(one) == [f"{one}.2", f"{one}.12"]
    assert lab.pool.wait(one, timeout=90).ok
    assert (lab.work / "all.txt").read_text() == "".join(f"{name}\n" for name in names)
    assert (lab.pool.data.all(), len(list((lab.work / "run 7").iterdir()))) == ([], 23)


@shared_pool(site())
def test_a_merge_may_be_a_pipeline_and_one_that_fails_leaves_the_old_file(lab):
    (lab.work / "in").mkdir()
    for name in "ab":
        (lab.work / "in" / name).write_text(f"{name}\n")
    lab.cli("data", "add", "in", "in")

    def merge(command, status):
        return lab.cli(
            "run",
            "--dataset",
            "in",
            "--merge",
            command,
            "--output",
            "out/é x",
            "--wait",
            "cat",
            status=status,
        )

    assert "say where the outputs go" in merge("cat | sort -r", 1).stderr
    assert "cannot find ./absent" in merge("./absent", 1).stderr
    merge('cat "$@" | sort -r', 0)
    merge('cat "$@"; false', 1)
    assert (lab.work / "out/é x").read_text() == "b\na\n"
    assert "1: cat data/b" in lab.cli("run", "--dataset", "in", "--dry-run", "cat").stdout


def test_files_from_a_server_are_fetched_once_and_one_at_a_time_if_so_set(lab):
    asked, busy = [], []

    class Server(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            busy.append(self)
            asked.append((self.path, len(busy)))
            time.sleep(0.2)
            busy.remove(self)
            super().do_GET()

    lab.up(site(cores=2, cache=f"{lab.public}/cache"), "[pool]\ntransfers_per_source = 1\n")
    with serving(Server) as url:
        rows = ["\ufeffReplica;size;sha256;events"]
        for number in range(12):
            (lab.work / f"f{number:02}").write_text(text := f"{number}\n")
            rows.append(
                f"{url}/f{number:02};{len(text)};{hashlib.sha256(text.encode()).hexdigest()};{10 + number % 2}"
            )
        (lab.work / "list.csv").write_text("\r\n".join(rows))
        lab.pool.data.add("remote", "list.csv")
        for output in ("first", "second"):
            task = lab.pool.run(
                ["cat"], over=Over("remote", events_per_job=21, merge="cat", merge_output=output)
            )
            assert (task.jobs, lab.pool.wait(task.task, timeout=120).ok) == (7, True)
            assert (lab.work / output).read_text().split() == list(map(str, range(12)))
    assert sorted(asked) == [(f"/f{number:02}", 1) for number in range(12)]
    assert lab.pool.data.progress(2)["bytes"] == {"local": 0, "cached": 26, "fetched": 0}


def test_the_next_parts_file_is_fetched_while_a_job_runs(lab):
    class Server(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            (lab.public / f"asked.{self.path[1:]}").touch()
            super().do_GET()

    lab.up(site(cores=1, max_cores=1))
    with serving(Server) as url:
        rows = ["replica,size,sha256"]
        for name in "abcd":
            (lab.work / name).write_text(name)
            rows.append(f"{url}/{name},1,{hashlib.sha256(name.encode()).hexdigest()}")
        (lab.work / "list.csv").write_text("\n".join(rows))
        lab.pool.data.add("remote", "list.csv")
        # On the one core, the third part ends only once the fourth one's file has been asked for.
        script = f"while [ $0 = data/c -a ! -e {lab.public}/asked.d ]; do sleep 0.2; done"
        assert lab.pool.wait(
            lab.pool.run(["sh", "-c", script], over=Over("remote")).task, timeout=120
        ).ok
    assert lab.pool.data.progress(1)["bytes"]["cached"] == 1


def test_jobs_that_wait_too_long_for_their_node_fetch_their_files_elsewhere(lab):
    slow = site("slow", kind="gated", cores=1, max_cores=1)
    lab.up(slow, site(), '[pool]\ndata_patience = "5 s"\n')
    (lab.work / "f").write_text("here\n")
    (lab.work / "list").write_text("f\nslow:/data/f\n")
    lab.pool.data.add("d", "list")
    task = lab.pool.run(["cat"], over=Over("d")).task
    until(lambda: lab.queued_at("slow"))
    assert [job.site for job in lab.pool.wait(task, timeout=90).jobs] == ["here"]
    assert (lab.work / "task-1/0.out").read_text() == "here\n"


def test_a_bundle_is_fetched_once_for_each_cache_and_shown_only_to_those_who_ask(lab):
    cache = f"{lab.public}/caches/$GLIDEPOOL_NODE"
    lab.up(site(cores=2, max_cores=8, nodes=list("abcd"), cache=cache, linger="1 s"))
    (lab.work / "tools/bin").mkdir(parents=True)
    (lab.work / "tools/big").write_bytes(random.Random(1).randbytes(1 << 20) * 200)
    (lab.work / "tools/bin/hello").write_text("#!/bin/sh\necho hello\n")
    (lab.work / "tools/bin/hello").chmod(0o755)
    script = f"software/bin/hello; touch software/x 2>/dev/null; ls software {lab.public}/caches"
    seen = ["hello", f"{lab.public}/caches:", "software:", "big", "bin"]
    assert [output.split() for output in lab.run(script, 24, "software = tools")] == [seen] * 24
    until(lambda: not lab.rows(state="running"))
    assert lab.pool.wait(
        lab.pool.run(["software/bin/hello"], range(8), needs=Needs(software="tools")).task,
        timeout=90,
    ).ok
    first, second = (row["fetched"] >> 20 for row in lab.rows("splits"))
    assert (0 < first <= 4 * 200, second) == (True, 0)
    assert lab.run(f"ls software {lab.public}/caches/* 2>/dev/null; true") == [""]
    assert until(lambda: lab.slot().get("GlidepoolWarm"))
    assert sum(row["amount"] for row in lab.rows("usage")) > 60 * 200 / 1024
