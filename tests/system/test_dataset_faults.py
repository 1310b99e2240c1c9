"""No file of a dataset is left out, stale or blamed wrongly, and a merge that fails changes nothing."""

import hashlib
import http.server
import os
import subprocess

import pytest

from glidepool.frontend.api import GlidepoolError, Needs, Over

from support import until
from support.lab import shared_pool, site, write
from support.web import serving


def merged(lab, dataset):
    task = lab.pool.run(["cat"], over=Over(dataset, merge="cat", merge_output="all.txt")).task
    assert lab.pool.wait(task, timeout=120).ok
    return (lab.work / "all.txt").read_text()


@shared_pool(site())
def test_a_merge_fails_if_any_of_its_commands_does_and_the_old_file_stays(lab):
    (one,) = lab.next_tasks(1)
    write(lab.work, {"in/a": "a\n" * 100_000, "all.txt": "good"})
    lab.pool.data.add("in", "in")

    def succeeds(merge):
        task = lab.pool.run(["cat"], over=Over("in", merge=merge, merge_output="all.txt")).task
        return lab.pool.wait(task, timeout=120).ok

    for merge in (
        'nosuchtool "$@" | sort',
        'nosuchtool "$@"; echo end',
        'x=$(nosuchtool "$@" | sort); echo $x',
    ):
        assert (succeeds(merge), (lab.work / "all.txt").read_text()) == (False, "good")
    assert "nosuchtool" in lab.pool.why(one).findings[0].output
    assert succeeds('cat "$@" | head -1; cat "$@" | head -1 # both')
    assert (lab.work / "all.txt").read_text() == "a\na\n"


@shared_pool(site())
def test_a_merge_waits_for_a_part_that_is_retried_alone_and_never_leaves_one_out(lab):
    (one,) = lab.next_tasks(1)
    write(lab.work, {"in/a": "a", "in/b": "b"})
    lab.pool.data.add("in", "in")
    script = f"[ $0 = data/a -o -e {lab.public}/go ] && cat $0"
    task = lab.pool.run(
        ["sh", "-c", script], over=Over("in", merge="cat", merge_output="all.txt")
    ).task
    assert lab.pool.wait(task, timeout=120).counts == {"succeeded": 1, "failed": 1, "held": 1}
    (lab.work / f"task-{one}/0.out").rename(lab.work / "away")
    lab.release()
    assert lab.pool.retry(f"{one}.1") == [f"{one}.1", f"{one}.2"]
    assert f"the output of {one}.0 is gone" in lab.pool.wait(task, timeout=120).jobs[2].reason
    (lab.work / "away").rename(lab.work / f"task-{one}/0.out")
    lab.pool.retry(task)
    assert (lab.pool.wait(task, timeout=120).ok, (lab.work / "all.txt").read_text()) == (True, "ab")


@shared_pool(site())
def test_a_file_that_has_changed_is_named_and_taken_in_by_one_command(lab):
    write(lab.work, {"in/a": "a", "in/b": "wrong", "served": "1"})
    with serving(http.server.SimpleHTTPRequestHandler) as url:
        write(lab.work, {"list": f"{url}/served"})
        lab.pool.data.add("paths", "in")
        lab.pool.data.add("urls", "list")
        assert (merged(lab, "paths"), merged(lab, "urls")) == ("awrong", "1")
        write(lab.work, {"in/a": "a"})
        assert merged(lab, "paths") == "awrong"
        write(lab.work, {"in/b": "right", "served": "22"})
        for name, changed in (("paths", "in/b"), ("urls", "/served")):
            said = lab.cli("run", "--dataset", name, "cat", status=1).stderr
            assert f"{changed} has changed" in said
            assert (
                lab.cli(*said.rpartition("glidepool ")[2].split()).stdout.strip().endswith(changed)
            )
        assert (merged(lab, "paths"), merged(lab, "urls")) == ("aright", "22")


@shared_pool(site())
def test_links_are_followed_in_a_dataset_and_in_software_and_a_dead_one_is_named(lab):
    (one,) = lab.next_tasks(1)
    write(lab.work, {"in/a": "a", "elsewhere/b": "b"})
    (lab.work / "in/linked").symlink_to("../elsewhere")
    (lab.work / "in/same").symlink_to(lab.work / "in/a")
    (lab.work / "in/dead").symlink_to("nowhere")
    assert "in/dead is a link to nowhere" in lab.cli("data", "add", "in", "in", status=1).stderr
    task = lab.pool.run(["cat", "software/linked/b", "software/same"], needs=Needs(software="in"))
    assert task.warnings == ("in/dead is a link to nowhere, which is not there",)
    assert (lab.pool.wait(task.task, timeout=90).ok, lab.pool.tail(f"{one}.0")) == (True, b"ba")
    (lab.work / "in/dead").unlink()
    lab.pool.data.add("in", "in")
    assert [file["name"] for file in lab.pool.data.files("in")] == ["a", "linked/b", "same"]
    assert merged(lab, "in") == "aba"


@shared_pool(site())
def test_what_the_catalogue_can_read_a_pilot_can_and_a_broken_answer_is_named(lab):
    class Server(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/garbled":
                self.wfile.write(b"no HTTP at all\r\n\r\n")
                return
            self.send_response(
                403
                if "urllib" in self.headers["User-Agent"]
                else 308
                if self.path == "/moved"
                else 200
            )
            self.send_header("Location", "/file")
            self.send_header(
                *{
                    "/short": ("Content-Length", "1000"),
                    "/chunks": ("Transfer-Encoding", "chunked"),
                }.get(self.path, ("Content-Length", "50"))
            )
            self.end_headers()
            self.wfile.write(b"x" * 50)

    with serving(Server) as url:
        for name in ("short", "chunks", "garbled"):
            write(lab.work, {"list": f"{url}/{name}"})
            assert (
                f"cannot read {url}/{name}"
                in lab.cli("data", "add", "broken", "list", status=1).stderr
            )
        write(lab.work, {"list": f"{url}/file\n{url}/moved"})
        lab.pool.data.add("picky", "list")
        assert merged(lab, "picky") == "x" * 100
    os.mkfifo(lab.work / "pipe")
    for line in ("pipe", "http://[/x", "a\0b", "http://127.0.0.1:99999/x"):
        write(lab.work, {"list": line})
        with pytest.raises(GlidepoolError, match="line 1"):
            lab.pool.data.add("broken", "list")


def start_on(lab, node, hidden=None):
    """Run the next launcher on a node, which may lack one of the site's folders."""
    (launcher,) = until(
        lambda: [one for one in lab.queued_at() if not one.with_suffix(".out").exists()][:1]
    )
    nobody = (
        ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.getuid() == 0 else []
    )
    unmount = f'mount -t tmpfs none {hidden}; exec unshare --map-user=65534 --map-group=65534 "$0"'
    prefix = ["unshare", "-Urm", "sh", "-c", unmount] if hidden else []
    lab.launch(launcher, env={"GLIDEPOOL_NODE": node}, prefix=[*nobody, *prefix])


def test_a_node_that_lacks_the_sites_mount_is_blamed_and_not_the_replica(lab):
    lab.up(site(kind="gated", cores=1))
    write(lab.public, {"mount/run/f": "data"})
    write(
        lab.work,
        {
            "list": f"replica,size,sha256\nhere:{lab.public}/mount/run/f,4,{hashlib.sha256(b'data').hexdigest()}"
        },
    )
    lab.pool.data.add("d", "list")
    task = lab.pool.run(["cat"], over=Over("d")).task
    start_on(lab, "bare", hidden=lab.public / "mount")
    assert "cannot see the folder" in until(lab.bans)["bare"]["reason"]
    start_on(lab, "whole")
    assert [(job.state, job.node) for job in lab.pool.wait(task, timeout=120).jobs] == [
        ("succeeded", "whole")
    ]
    assert (lab.pool.data.all()[0]["bad"], lab.rows("attempts", node="bare")[0]["blame"]) == (
        0,
        "node",
    )

    # When the folder is really gone, a second node's word settles it.
    subprocess.run(["rm", "-r", lab.public / "mount/run"], check=True)
    task = lab.pool.run(["cat"], over=Over("d")).task
    until(lambda: "whole" in lab.bans())
    start_on(lab, "third")
    assert "no good copy" in lab.pool.wait(task, timeout=120).jobs[0].reason
    assert (lab.pool.data.all()[0]["bad"], set(lab.bans())) == (1, {"bare"})


def test_copies_at_a_site_are_closed_to_jobs_and_to_other_vos_lists(lab):
    lab.up(
        site(storage=f"{lab.public}/storage", node_disk=f"{lab.public}/disk"), "[vos.a]\n[vos.b]\n"
    )
    write(lab.work, {"in/f": "of a"})
    lab.pool.data.add("in", "in", vo="a")
    assert lab.pool.wait(lab.pool.data.replicate("in", sites=["here"]).task, timeout=90).ok
    (copy,) = [path for path in (lab.public / "storage").rglob("*") if path.is_file()]
    script = f"cat {copy}; rm -f {copy}; ls {lab.public}/storage; touch {lab.public}/disk/x && echo wrote; true"
    assert (lab.run(script, more="accounting_group = b"), copy.read_text()) == ([""], "of a")
    write(lab.work, {"list": f"replica,size,sha256\nhere:{copy},4,{copy.name}"})
    for vo, state in (("a", "succeeded"), ("b", "held")):
        lab.pool.data.add(vo, "list", vo=vo)
        assert lab.pool.wait(lab.pool.run(["cat"], over=Over(vo)).task, timeout=90).counts == {
            state: 1
        }


@shared_pool(site())
def test_a_retry_reads_no_stale_file_and_a_merge_mixes_no_old_part_with_new(lab):
    one, two = lab.next_tasks(2)
    write(lab.work, {"in/a": "1", "in/b": "bad"})
    lab.pool.data.add("in", "in")
    for output in ("first", "second"):
        task = lab.pool.run(
            ["sh", "-c", 'grep -v bad "$@"'], over=Over("in", merge="cat", merge_output=output)
        ).task
        assert lab.pool.wait(task, timeout=120).counts == {"succeeded": 1, "failed": 1, "held": 1}
    write(lab.work, {"in/b": "2"})
    assert "in/b has changed" in lab.cli("retry", one, status=1).stderr
    lab.pool.data.update("in")
    lab.pool.retry(one)
    assert (lab.pool.wait(one, timeout=120).ok, (lab.work / "first").read_text()) == (
        True,
        "1\n2\n",
    )
    write(lab.work, {"in/a": "50"})
    lab.pool.data.update("in")
    lab.pool.retry(two)
    assert f"a was updated after {two}.0 read it" in lab.pool.wait(two, timeout=120).jobs[2].reason
    assert not (lab.work / "second").exists()


@shared_pool(site())
def test_a_merge_may_write_its_output_itself_but_never_over_the_dataset(lab):
    (one,) = lab.next_tasks(1)
    write(lab.work, {"in/a": "a", "all": "old"})
    lab.pool.data.add("in", "in")
    for merge, result in (('cat "$@" > all; echo done', "a"), ('cat all "$@"', "aa")):
        lab.cli("run", "--dataset", "in", "--merge", merge, "--output", "all", "--wait", "cat")
        assert (lab.work / "all").read_text() == result
    assert (lab.work / f"task-{one}/merge.log").read_text() == "done\n"
    said = lab.cli(
        "run", "--dataset", "in", "--merge", "cat", "--output", "in/a", "cat", status=1
    ).stderr
    assert "which is a file of in" in said
