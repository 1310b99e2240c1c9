"""Bad nodes cost no jobs."""

import signal
from collections import Counter
from datetime import UTC, datetime

import psutil
import pytest

from support import until
from support.lab import check, site

FOUR = site(cores=2, max_cores=8, nodes=["a", "b", "c", "hole"])
HOLE = "sleep 1; test $GLIDEPOOL_NODE != hole"


def attempts(lab, **where):
    return [row for row in lab.rows("attempts", **where) if row["end"]]


def test_a_black_hole_is_barred_for_one_user_and_then_for_all(lab):
    lab.up(FOUR)
    lab.outputs(lab.submit(HOLE, 200, "accounting_group_user = alice"), timeout=450)
    until(lambda: len(attempts(lab, exit_code=0)) == 200)
    first_success = min(row["end"] for row in attempts(lab, exit_code=0))
    spoiled = attempts(lab, node="hole")
    assert len([row for row in spoiled if row["end"] > first_success]) <= 5
    assert {row["blame"] for row in spoiled} == {"node"}
    assert [(ban["name"], ban["users"]) for ban in lab.json("node", "list") if ban["banned"]] == [
        ("hole", ["alice"])
    ]
    assert "succeeded elsewhere" in " ".join(lab.cli("node", "list").stdout.split())

    lab.pool.down()
    lab.up()
    bobs = lab.submit(HOLE.removeprefix("sleep 1; "), 150, "accounting_group_user = bob")
    alices = lab.submit(HOLE, 20, "accounting_group_user = alice")
    assert lab.pool.wait(alices, bobs, timeout=450).ok
    assert len(attempts(lab, node="hole", user="alice")) == len(spoiled)
    until(lambda: lab.bans()["hole"]["users"] == [])


@pytest.mark.parametrize(
    ("good", "bad"), [(60, 12), pytest.param(1000, 30, marks=pytest.mark.large)]
)
def test_jobs_that_are_quick_or_fail_by_themselves_ban_nobody(lab, good, bad):
    lab.up(site(cores=4, max_cores=16, memory_per_core="128 MB", nodes=list("abcd")))
    quick = lab.submit("sleep 1", good, "request_disk = 1 MB")
    lab.outputs(quick, timeout=900)
    everywhere, a_third = lab.submit("false", bad), lab.submit("test $(($1 % 3)) != 0", 3 * bad)
    lab.pool.wait(everywhere, a_third, timeout=400)
    assert Counter(
        (job.state, len(job.attempts)) for job in lab.pool.history(everywhere, a_third)
    ) == {("failed", 2): 2 * bad, ("succeeded", 1): 2 * bad}
    until(lambda: len(attempts(lab)) == good + 6 * bad)
    assert lab.rows("bans") == []
    assert Counter(row["blame"] for row in attempts(lab)) == {
        "ordinary": good + 2 * bad,
        "application": 4 * bad,
    }


def test_a_pilot_sits_on_a_broken_node_so_that_the_next_gets_another(lab):
    lab.up(site(kind="gated", cores=1), check("disk", "test $GLIDEPOOL_NODE != broken"))
    task = lab.submit("echo $GLIDEPOOL_NODE", 3)
    until(lambda: len(lab.queued_at()) == 3)
    first, second, third = lab.queued_at()
    sitting = [lab.launch(first, env={"GLIDEPOOL_NODE": "broken"})]
    until(lambda: "broken" in lab.bans())
    sitting.append(lab.launch(second, env={"GLIDEPOOL_NODE": "broken"}))
    lab.launch(third, env={"GLIDEPOOL_NODE": "fine"})
    assert lab.outputs(task) == ["fine"] * 3
    assert sorted(row["ending"] for row in lab.rows(state="parked")) == ["banned", "check"]
    assert ([pilot.poll() for pilot in sitting], lab.site_status()["closed"]) == ([None, None], {})
    lab.cli("node", "unban", "broken")
    assert [pilot.wait(30) for pilot in sitting] == [1, 0]


def test_retries_go_to_another_site_and_the_failing_one_is_paused_once(lab):
    lab.up(
        site("A", cores=1, max_cores=3, nodes=["a1", "a2", "a3"]), site("B", cores=3, max_cores=3)
    )
    lab.run("test $GLIDEPOOL_SITE != A", 60, "max_retries = 2")
    assert {tuple(attempt.site for attempt in job.attempts) for job in lab.pool.history()} == {
        ("B",),
        ("A", "B"),
    }
    (warning,) = lab.site_status("A")["warnings"]
    assert warning.startswith("paused for")
    assert [(ban["site"], ban["nodes"]) for ban in lab.pool.status()["barred"]] == [("A", "*")]


def test_a_retry_still_runs_where_there_is_only_one_node_for_it(lab):
    lab.up(site("A", cores=1), site("B", cores=1))
    task = lab.submit("false", more='max_retries = 2\nrequirements = GlidepoolSite == "A"')
    once = lab.submit("false", more="+GlidepoolRerun = false")
    lab.pool.wait(timeout=90)
    assert [attempt.site for attempt in lab.pool.history(task)[0].attempts] == ["A"] * 4
    assert len(lab.pool.history(once)[0].attempts) == 1


def test_a_rerun_that_is_cut_short_still_avoids_the_place_where_it_failed(lab):
    lab.up(site("bad", cores=1, max_cores=1), site("good", cores=1, max_cores=1))
    lab.pool.pause_site("good")
    task = lab.submit(f"test $GLIDEPOOL_SITE = good || exit 1; {lab.gated_script()}")
    until(lambda: attempts(lab))
    lab.pool.resume_site("good")
    for count in (1, 2):
        lab.started(count)
        lab.tools.run("condor_vacate_job", "-fast", f"{task}.0")
    lab.started(3)
    lab.release()
    lab.outputs(task)
    assert [attempt.site for attempt in lab.pool.history(task)[0].attempts] == [
        "bad",
        "good",
        "good",
        "good",
    ]


def test_dagman_sees_one_ending_of_a_job_that_a_node_spoiled(lab):
    lab.up(site(cores=1, nodes=["hole", "fine"]))
    file = lab.submit_file("test $GLIDEPOOL_NODE != hole", more="transfer_output_files = made")
    file.with_suffix(".sh").write_text("#!/bin/sh\ntest $GLIDEPOOL_NODE != hole && touch made\n")
    plain = lab.submit_file("test $GLIDEPOOL_NODE != hole")
    (lab.work / "work.dag").write_text(f"JOB A {plain.name}\nJOB B {file.name}\nPARENT A CHILD B\n")
    (lab.work / "dag.conf").write_text("DAGMAN_USE_STRICT = 0\nDAGMAN_USER_LOG_SCAN_INTERVAL = 1\n")
    lab.cli("exec", "condor_submit_dag", "-config", "dag.conf", "work.dag")
    assert lab.pool.wait(1, timeout=120).ok
    assert [attempt.node for attempt in lab.pool.history(2)[0].attempts] == ["hole", "fine"]
    assert (lab.work / "work.dag.nodes.log").read_text().count("\n005 (") == 2


def test_a_job_whose_nodes_disk_fills_runs_elsewhere_unaided(lab):
    """The pilot's account may write no file of more than 40 MB there: a full disk, without privilege."""
    lab.up(site(kind="gated", cores=1, max_cores=2))
    (lab.work / "big").write_bytes(bytes(50 << 20))
    task = lab.submit("wc -c < big", more="transfer_input_files = big")
    (first,) = until(lab.queued_at)
    limited = ["sh", "-c", 'trap "" XFSZ; exec prlimit --fsize=41943040 "$0"']
    lab.launch(first, env={"GLIDEPOOL_NODE": "full"}, prefix=limited)
    (second,) = until(lambda: [launcher for launcher in lab.queued_at() if launcher != first])
    lab.launch(second, env={"GLIDEPOOL_NODE": "roomy"})
    assert lab.outputs(task) == [str(50 << 20)]
    until(
        lambda: (
            [(row["node"], row["blame"]) for row in attempts(lab)]
            == [("full", "node"), ("roomy", "ordinary")]
        )
    )


def test_a_node_whose_check_starts_failing_is_left_and_comes_back_on_probation(lab):
    healthy = f"test ! -e {lab.public}/broken.$GLIDEPOOL_NODE"
    lab.up(
        '[pool]\nfirst_ban = "3 s"\n',
        site(cores=2, nodes=["a", "b"]),
        check("disk", healthy, every="1 s"),
    )
    running = lab.submit(lab.gated_script(), 3)
    lab.started(3)
    lab.release("broken.a")
    assert "check 'disk' failed on a" in until(lambda: lab.bans().get("a"))["reason"]
    lab.release()
    lab.outputs(running)
    assert {len(job.attempts) for job in lab.pool.history()} == {1}
    waiting = lab.submit("echo $GLIDEPOOL_NODE", more='requirements = Machine == "a"')
    (ban,) = until(lambda: [ban for ban in lab.rows("bans") if ban["strikes"] == 2])
    assert round(ban["until"] - ban["since"]) == 12
    assert (lab.states(), lab.reasons(waiting)[0]["cause"]) == (["waiting"], "banned")
    (lab.public / "broken.a").unlink()
    assert lab.outputs(waiting) == ["a"]
    assert [node["state"] for node in lab.pool.nodes()] == ["probation", "ok"]


def test_one_users_rigged_failures_take_no_node_from_others(lab):
    lab.up(site(cores=2, max_cores=6, nodes=["a", "b", "target"]), "[vos.x]\n[vos.y]\n")
    lab.run(
        "test $GLIDEPOOL_NODE != target",
        130,
        "accounting_group = x\naccounting_group_user = mallory",
    )
    assert until(lab.bans)["target"]["users"] == ["mallory"]
    for vo in "xy":
        there = f'accounting_group = {vo}\naccounting_group_user = alice\nrequirements = Machine == "target"'
        assert lab.run("echo $GLIDEPOOL_NODE", more=there) == ["target"]


def test_a_site_whose_nodes_all_fail_is_backed_off_and_none_is_banned(lab):
    lab.up(site(cores=1, nodes=list("abcd")), check("software", "false"))
    lab.submit(count=4)
    until(lambda: len(lab.rows(state="ended")) >= 5)
    assert lab.bans() == {}
    assert "check 'software' failed" in until(lambda: lab.site_status()["closed"])["everybody"]


def test_a_node_that_kills_pilots_is_banned(lab):
    lab.up(site(cores=1, max_cores=1, nodes=["killer", "fine"]))
    task = lab.submit(lab.gated_script() + "; echo $GLIDEPOOL_NODE")
    for count in (1, 2, 3):
        lab.started(count)
        psutil.Process(int(lab.rows()[-1]["site_id"])).send_signal(signal.SIGKILL)
    assert "killed 3 pilots" in until(lab.bans)["killer"]["reason"]
    lab.release()
    assert lab.outputs(task) == ["fine"]
    until(lambda: [row["blame"] for row in attempts(lab, node="killer")] == ["node"] * 3)


def test_a_ban_by_hand_takes_hold_on_a_running_pilot_and_history_tells_who_ran(lab):
    lab.up(site(cores=2, nodes=["wn01", "other"]))
    before = datetime.now(UTC).isoformat()
    first = lab.submit(lab.gated_script(), more="accounting_group_user = alice")
    lab.started()
    lab.cli("node", "ban", "wn0[1-4]", "--reason", "new disks", "--for", "2 h")
    assert lab.run("echo $GLIDEPOOL_NODE", 2) == ["other"] * 2
    assert lab.bans()["wn01"]["reason"] == "new disks"
    lab.release()
    lab.outputs(first)
    assert [
        (a["job"], a["user"]) for a in lab.json("node", "history", "wn01", "--since", before)
    ] == [("1.0", "alice")]
    assert len(lab.json("node", "history", "wn0*")) == 1
    assert "no pilot has joined" in lab.cli("node", "history", "nope", status=1).stderr
    assert "ten years" in lab.cli("node", "ban", "x", "--for", "99999999999 h", status=2).stderr
    assert lab.json("node", "history", "wn01", "--until", "2020-01-01") == []
    assert "by the pattern" in lab.cli("node", "unban", "wn01", status=1).stderr
    lab.cli("node", "unban", "wn0[1-4]")
    assert lab.bans() == {}


def test_checks_publish_attributes_that_jobs_may_require(lab):
    said = f'echo "HasFoo = true"; echo "Flavour = $(cat {lab.public}/flavour)"; echo START = false'
    (lab.public / "flavour").write_text('a" || "$(HOME)')
    lab.up(site(linger="5 min"), check("foo", said, publishes=["HasFoo", "Flavour"], every="1 s"))
    lab.run(more="requirements = HasFoo")
    assert lab.slot()["Flavour"] == "a_ || _$(HOME)"
    (lab.public / "flavour").write_text("7")
    lab.run(more="requirements = Flavour == 7")


def test_probes_give_a_site_a_history_and_a_failed_one_bans_its_node(lab):
    lab.up(
        '[pool]\nprobe = "test $GLIDEPOOL_NODE != hole"\n',
        site(nodes=["hole", "fine"], probe_every="2 s"),
    )
    until(lambda: [probe["passed"] for probe in lab.site_status()["probes"]][:2] == [False, True])
    assert (list(lab.bans()), lab.bans()["hole"]["users"]) == (["hole"], [])
    assert lab.pool.history() == []
