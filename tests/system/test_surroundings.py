"""What surrounds a job on its node: its folders, its limits, and what it must not see."""

import os
import re
from contextlib import suppress

import psutil
import pytest

from support import until
from support.lab import site, write

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.getuid() == 0 else []


def folder_of_the_pilots_account(path):
    path.mkdir(parents=True)
    if os.getuid() == 0:
        os.chown(path, 65534, 65534)
    return path


def start_pilot(lab, env=None, prefix=()):
    (launcher,) = until(
        lambda: [one for one in lab.queued_at() if not one.with_suffix(".out").exists()][:1]
    )
    lab.launch(launcher, env=env, prefix=[*NOBODY, *prefix])


@pytest.mark.parametrize("sandbox", [True, False])
def test_each_job_has_a_home_and_a_temp_folder_of_its_own_and_keeps_its_thread_limits(
    lab, monkeypatch, sandbox
):
    lab.up(site(sandbox=sandbox))
    script = "ls -A ~ $TMPDIR | grep big; "
    script += "for f in ~/big $TMPDIR/big; do head -c 3000000 /dev/zero > $f; wc -c < $f; done"
    assert lab.run(script, 3) == ["3000000\n3000000"] * 3
    assert lab.run(
        "echo $HOME $TMPDIR $TMP", more='environment = "HOME=/my/home TMPDIR=/my/tmp"'
    ) == ["/my/home /my/tmp /my/tmp"]
    monkeypatch.setenv("HOME", "/only/on/my/laptop")
    assert lab.run(script, more="getenv = true") == ["3000000\n3000000"]
    threads = (
        "echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $ROOT_MAX_THREADS $TF_NUM_THREADS $GOMAXPROCS"
    )
    assert lab.run(threads, more="request_cpus = 2\nenvironment = OMP_NUM_THREADS=1") == [
        "1 2 2 2 2"
    ]


def test_a_job_that_fills_the_disk_is_held_before_it_hurts_another(lab):
    lab.up(site(kind="gated", cores=4, min_scratch="100 MB", scratch=lab.scratch))
    more = "request_disk = 10 MB"
    neighbours = lab.submit(f"{lab.gated_script()}; head -c 5000000 /dev/zero > made.$1", 2, more)
    small_disk = f'mount -t tmpfs -o size=600m none {lab.scratch}; exec unshare --map-user=65534 --map-group=65534 "$0"'
    greedy = lab.submit("while head -c 2000000 /dev/zero >> ~/fill; do :; done; true", more=more)
    modest = lab.submit("head -c 50000000 /dev/zero > $TMPDIR/some; sleep 2", more=more)
    start_pilot(lab, prefix=["unshare", "-Urm", "sh", "-c", small_disk])
    (job,) = lab.pool.wait(greedy, timeout=120).jobs
    assert re.fullmatch(
        r"it used \d+ MB of disk, and asked for \d+ MB, on a node that is short of it", job.reason
    )
    assert f"glidepool retry {greedy} --disk" in lab.pool.why(greedy).next
    lab.release()
    assert lab.pool.wait(neighbours, modest, timeout=120).ok
    assert [(lab.work / f"made.{n}").stat().st_size for n in range(2)] == [5_000_000] * 2
    assert [len(job.attempts) for job in lab.pool.history(neighbours)] == [1, 1]


def test_no_success_is_believed_of_a_job_that_ran_while_the_disk_was_full(lab):
    lab.up(site(kind="gated", cores=1, max_cores=1, min_scratch="100 MB", scratch=lab.scratch))
    # It stands in for another program of the node's, by writing beside its own folder.
    script = f"""
        [ -e {lab.public}/filled ] || {{ touch {lab.public}/filled; cat /dev/zero > {lab.scratch}/foreign; }}
        head -c 100000 /dev/zero > made; sleep 1; rm -f {lab.scratch}/foreign
    """
    task = lab.submit(script)
    small_disk = f'mount -t tmpfs -o size=300m none {lab.scratch}; exec unshare --map-user=65534 --map-group=65534 "$0"'
    start_pilot(lab, prefix=["unshare", "-Urm", "sh", "-c", small_disk])
    lab.outputs(task)
    assert (lab.work / "made").stat().st_size == 100_000
    assert "disk was full" in lab.pool.job(f"{task}.0").attempts[0].reason


def test_a_job_with_too_many_busy_processes_yields_to_its_neighbours(lab):
    lab.up(site())
    busy = f"for n in $(seq $((1 + 7 * $1))); do while [ ! -e {lab.public}/go ]; do :; done & done; wait"
    task = lab.submit(f"touch {lab.public}/go.$1; {busy}", 2)
    lab.started(2)

    def weights():
        """The scheduler's, of each job's busy processes."""
        found = {"0": [], "1": []}
        for process in lab.processes_of(lab.rows()[0]["tag"]):
            with suppress(psutil.NoSuchProcess):
                words = process.as_dict(["cmdline"])["cmdline"] or [""]
                if words[0] == "/bin/sh" and "job1.sh" in words[1] and not process.children():
                    found[words[2]].append(1.25 ** -process.nice())
        return found

    until(
        lambda: (
            len((seen := weights())["1"]) == 8 and seen["0"] and sum(seen["1"]) < sum(seen["0"])
        ),
        30,
    )
    assert weights()["0"] == [1.25 ** -os.nice(0)]
    lab.release()
    lab.outputs(task)


def test_no_job_reads_a_secret_whenever_it_was_made(lab):
    home, tokens = (folder_of_the_pilots_account(lab.root / name) for name in ("home", "tokens"))
    write(
        lab.root,
        {
            "tokens/site": "first",
            "tokens/readme": "plain",
            "home/software": "visible",
            "later/token": "added",
        },
    )
    arc = site("ce", kind="arc", host="127.0.0.1:1", token=tokens / "site", max_cores=0)
    lab.up(site(kind="gated"), arc)
    look = f"cat {tokens}/site {home}/.pgpass {home}/.ssh/id {tokens}/readme {home}/software 2> /dev/null; true"
    running = lab.submit(
        f"{lab.gated_script()}; {look}; ln -s {tokens}/site link; ln -s {home}/.pgpass pass"
    )
    start_pilot(lab, env={"HOME": str(home)})
    lab.started()
    write(lab.root, {"tokens/new": "second", "home/.pgpass": "password", "home/.ssh/id": "key"})
    (tokens / "new").replace(tokens / "site")
    assert lab.run(look) == ["plainvisible"]
    lab.release()
    assert lab.outputs(running) == ["plainvisible"]
    assert not [name for name in ("link", "pass") if (lab.work / name).exists()]

    lab.configure(
        site(kind="gated"),
        arc,
        site("new", kind="arc", host="127.0.0.1:1", token=lab.root / "later/token", max_cores=0),
    )
    until(lambda: "later/token" in next(lab.scratch.glob("*/*/surroundings")).read_text())
    assert lab.run(f"cat {lab.root}/later/token 2> /dev/null; true") == [""]


def test_only_sibling_pilots_are_hidden_where_scratch_is_named_after_the_batch_job(lab):
    lab.up(site(kind="gated", cores=1))
    parent = lab.public / "scratch"
    write(parent, {"data/f": "others' data"})
    parent.chmod(0o1777)
    own, sibling = (folder_of_the_pilots_account(parent / f"{job}.1.all.q") for job in (41, 42))
    script = f"""
        {lab.gated_script()}; cat {parent}/data/f; echo; ls {parent}
        head -c 3000000 /dev/zero > {parent}/big; wc -c < {parent}/big
    """
    task = lab.submit(script)
    write(sibling, {"secret": "a token"})
    start_pilot(lab, env={"TMPDIR": str(own), "JOB_ID": "41"})
    lab.started()
    write(folder_of_the_pilots_account(parent / "43.1.all.q"), {"secret": "a later one's"})
    lab.release()
    assert lab.outputs(task) == ["others' data\n41.1.all.q\ndata\n3000000"]
