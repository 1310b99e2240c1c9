"""Slurm and Grid Engine, when things go wrong."""

import hashlib
import re
import tomllib

from glidepool.factory import tuning

from support import until
from support.lab import check, site
from support.services import account


def ours(cluster, lab):
    """Slurm's jobs that are this pool's pilots and have not ended."""
    tags = {row["tag"] for row in lab.rows()}
    return [
        name
        for name in cluster.run("squeue", "--noheader", "--all", "--format=%j").split()
        if name in tags
    ]


def test_a_job_that_sbatch_queued_before_it_failed_is_adopted(lab, cluster, keys_for):
    lab.stand_in(
        "sbatch",
        '$REAL "$@" > /dev/null; echo "Socket timed out on send/recv operation" >&2; exit 1',
    )
    lab.up(site(**keys_for("slurm"), partition="stalled"))
    lab.submit()
    (row,) = until(lambda: lab.rows(state="queued"))
    lab.cycles(5)
    assert ours(cluster, lab) == [row["tag"]] == [other["tag"] for other in lab.rows()]
    assert (
        cluster.run("squeue", "--noheader", "--jobs", row["site_id"], "--format=%j") == row["tag"]
    )
    lab.cli("site", "pause", "here")
    until(lambda: not ours(cluster, lab))


def test_a_pilot_over_the_partitions_limit_is_removed_with_slurms_words(lab, cluster, keys_for):
    lab.up(site(**keys_for("slurm"), partition="short", walltime="2 h"))
    result = lab.json("site", "test", "here", status=1)
    assert (result["passed"], result["failed"]) == (["submitted"], "started")
    assert re.search(r"PENDING \(Partition(TimeLimit|Config)\)", result["problem"])
    until(lambda: not ours(cluster, lab))


def test_a_pilot_in_eqw_is_removed_with_grid_engines_words(lab, grid_engine, keys_for):
    lab.up(site(**keys_for("sge"), directives="-wd /no/such/folder"))
    lab.submit()
    failure = lab.failure()["message"]
    assert "Eqw" in failure
    assert "/no/such/folder" in failure
    until(lambda: lab.rows(state="ended", ending="refused"))


def test_site_test_stops_at_the_failing_stage(lab, keys_for):
    slurm = keys_for("slurm")
    lab.up(
        site("refuses", **slurm, partition="nonsense"),
        site("bare", **slurm, python="/no/python", environment={"PATH": "/no/tools"}),
        site("sick", **slurm),
        check("software", "echo no software; false", sites="sick"),
    )
    for name, stage, words in (
        ("refuses", "submitted", "invalid partition specified: nonsense"),
        ("bare", "payload", "no usable Python"),
        ("sick", "checks", "no software"),
    ):
        last = lab.cli("site", "test", name, status=1).stdout.partition("FAILED")[2]
        assert last.split()[0] == stage
        assert words in last
    until(lambda: len(lab.rows(state="ended")) == 3)
    tags = {row["tag"] for row in lab.rows()}
    assert (
        not {path.stem for path in lab.root.joinpath(account("gp-batch").pw_dir).rglob("*.out")}
        & tags
    )


def test_a_pilot_leaves_before_slurms_limit_and_its_job_spends_no_retry(lab, cluster, keys_for):
    # Slurm's limit is the earlier one, so the pilot has to find it out.
    lab.up(site(**keys_for("slurm"), directives="--time=1", max_cores=2, scratch=lab.scratch))
    task = lab.submit(lab.gated_script(), more="max_retries = 0\n+MaxRuntime = 5")
    until(lambda: len(list(lab.public.glob("go.*"))) == 2, 120)
    # The job now asks for longer, so it gets no pilot until enough have shown that the site gives no more.
    assert len(lab.rows()) == tuning.SHORTFALLS
    cluster.run("scancel", lab.rows()[-1]["site_id"])  # as pre-emption does
    lab.started(3)
    lab.release()
    lab.outputs(task)
    first, too_short, cancelled, _ = lab.rows()
    assert (first["deadline"] < first["started"] + 60, cancelled["ending"]) == (True, "stopped")
    assert (too_short["ending"], len(lab.pool.history()[0].attempts)) == ("retired", 3)
    assert "walltime" in lab.pool.history()[0].attempts[0].reason
    assert [job["JobState"] for job in cluster.completed() if job["JobId"] == first["site_id"]] == [
        "COMPLETED"
    ]
    assert lab.site_status()["failures"] == []


def test_each_vo_submits_under_its_own_identity_and_a_site_may_serve_only_some(
    lab, cluster, keys_for
):
    own = {"d0": {"user": account("gp-ssh").pw_name, "account": "d0-grant"}}
    lab.up(
        site(**keys_for("slurm"), vos=["cdf", "d0"], per_vo=own),
        "[vos.cdf]\n[vos.d0]\n[vos.other]\n",
    )
    tasks = {
        vo: lab.submit("id -un", more=f"accounting_group = {vo}") for vo in ("cdf", "d0", "other")
    }
    assert (lab.outputs(tasks["cdf"]), lab.outputs(tasks["d0"])) == (["gp-batch"], ["gp-ssh"])
    assert (
        cluster.run(
            "squeue", "--noheader", "--jobs", lab.rows(vo="d0")[0]["site_id"], "--format=%a"
        )
        == "d0-grant"
    )
    assert lab.reasons(tasks["other"])[0]["reason"] == "no site serves the VO other"


def test_ssh_logs_in_once_and_refuses_a_host_that_it_does_not_know(lab, login_node, keys_for):
    keys, before = keys_for("slurm over ssh"), login_node.logins()
    (lab.root / "no-hosts").touch()
    stranger = [
        f"-oUserKnownHostsFile={lab.root}/no-hosts",
        "-oStrictHostKeyChecking=no",
        *keys["ssh_options"],
    ]
    lab.up(site(**keys, cores=1), site("stranger", **keys | {"ssh_options": stranger}))
    lab.run(count=8, more='requirements = GlidepoolSite == "here"')
    assert login_node.logins() == before + 1
    assert (
        "Host key verification failed" in lab.json("site", "test", "stranger", status=1)["problem"]
    )


def test_init_finds_the_partitions_and_asks_before_it_listens(lab, cluster):
    assert "until you set address" in lab.cli("init").stderr
    written = tomllib.loads(lab.home.settings.read_text())
    assert "address" not in written["pool"]
    assert written["sites"] == {
        "main": {
            **{
                "kind": "slurm",
                "partition": "main",
                "cores": [1, 4, 8],
                "memory_per_core": "2000 MB",
            },
            **{"walltime": "1440 min", "max_cores": 32},
        }
    }
    assert '# walltime = "10 min"' in lab.home.settings.read_text()
    lab.cli("init", "--force", "--yes")
    assert tomllib.loads(lab.home.settings.read_text())["pool"]["address"] == "127.0.0.1"
    lab.up()
    assert lab.run("echo $GLIDEPOOL_SITE") == ["main"]


def test_a_broken_node_that_slurm_offers_first_is_excluded_and_the_site_keeps_working(
    lab, cluster, keys_for
):
    lab.up(
        site(**keys_for("slurm"), cores=8, max_cores=8), check("disk", "test $GLIDEPOOL_NODE != n1")
    )
    assert "n1" not in lab.run("echo $GLIDEPOOL_NODE", 4)
    assert (list(lab.bans()), [row["node"] == "n1" for row in lab.rows()]) == (
        ["n1"],
        [True, False],
    )
    assert "ExcNodeList=n1" in cluster.run("scontrol", "show", "job", lab.rows()[1]["site_id"])


def test_slurm_is_asked_for_the_node_that_has_the_data(lab, cluster, keys_for):
    lab.up(site(**keys_for("slurm")))
    (lab.public / "file").write_text("near\n")
    digest = hashlib.sha256(b"near\n").hexdigest()
    (lab.work / "list").write_text(f"replica,size,sha256\nhere/n3:{lab.public}/file,5,{digest}\n")
    lab.cli("data", "add", "on-n3", "list")
    lab.cli("run", "--dataset", "on-n3", "--wait", "--", "cat")
    assert ((lab.work / "task-1/0.out").read_text(), [row["node"] for row in lab.rows()]) == (
        "near\n",
        ["n3"],
    )
