"""Fair share among VOs and among their users, on real daemons."""

import time
from collections import Counter

import pytest
from pytest import approx

from support import until
from support.lab import site

VOS = "[vos.big]\nshare = 3\n[vos.small]\nshare = 1\n"
JOB = 4  # seconds


def of(vo, user):
    return f"accounting_group = {vo}\naccounting_group_user = {user}\n"


def flood(lab, vo, user, more=""):
    return lab.submit(f"sleep {JOB}", 500, of(vo, user) + more)


def running(lab, by="user"):
    return Counter(getattr(job, by) for job in lab.pool.queue() if job.state == "running")


def used_in_next(lab, seconds):
    """The seconds for which each user's jobs run, in a window that begins when two rounds of jobs have passed."""
    start, used = time.time() + 2 * JOB, Counter()
    end = start + seconds
    until(lambda: any(row["start"] > end for row in lab.rows("attempts")), seconds + 150)
    for row in lab.rows("attempts"):
        used[row["user"]] += max(0, min(row["end"] or end, end) - max(row["start"], start))
    return used


def killed(lab):
    return [row for row in lab.rows("attempts") if row["end"] and row["exit_code"] != 0]


def test_vos_and_their_users_get_their_shares_after_one_has_flooded(lab):
    lab.up(site(cores=2, max_cores=8), VOS)
    flood(lab, "big", "alice")
    until(lambda: running(lab)["alice"] == 8)
    flood(lab, "big", "bob")
    flood(lab, "small", "carol")
    until(lambda: {"bob", "carol"} <= running(lab).keys())
    used = used_in_next(lab, 80)
    assert used["carol"] / used.total() == approx(0.25, abs=0.05), used
    assert used["bob"] / (used["alice"] + used["bob"]) == approx(0.5, abs=0.05), used
    assert killed(lab) == []

    big, small = lab.json("share")
    assert [(vo["vo"], vo["target"]) for vo in (big, small)] == [("big", 0.75), ("small", 0.25)]
    assert [(user["user"], user["target"], user["waiting"] > 0) for user in big["users"]] == [
        ("alice", 0.5, True),
        ("bob", 0.5, True),
    ]
    assert 0.1 < small["delivered"] < 0.3
    assert "carol" in lab.cli("share").stdout
    lab.stop_factory()
    lab.up(site(cores=2, max_cores=8), "[vos.big]\nshare = 3\n[vos.small]\nshare = 1\n")
    assert abs(lab.pool.shares()[1]["delivered"] - small["delivered"]) < 0.05

    lab.configure(site(cores=2, max_cores=8), "[vos.big]\nshare = 1\n[vos.small]\nshare = 3\n")
    until(lambda: running(lab, "vo") == {"big": 2, "small": 6})
    assert killed(lab) == []


@pytest.mark.parametrize("share", [9, 30])
@pytest.mark.parametrize(("cores", "max_cores"), [(1, 2), (4, 4)])
def test_a_small_vo_gets_its_turn_on_a_small_site_and_the_large_one_goes_on(
    lab, share, cores, max_cores
):
    lab.up(site(cores=cores, max_cores=max_cores), f"[vos.big]\nshare = {share}\n[vos.small]\n")
    flood(lab, "big", "alice")
    until(lambda: running(lab)["alice"] == max_cores)
    task = lab.submit(more=of("small", "carol"))
    lab.outputs(task)
    (job,) = lab.pool.history(task)
    assert (job.attempts[0].start - job.submitted).total_seconds() <= JOB + 30
    ended = job.attempts[0].end.timestamp()
    until(
        lambda: (
            sum(row["start"] > ended for row in lab.rows("attempts", user="alice")) >= 3 * max_cores
        )
    )
    assert [row["vo"] for row in lab.rows()] == ["big"] * (max_cores // cores) + ["small", "big"]
    assert killed(lab) == []


def test_behind_long_jobs_a_newcomer_takes_the_first_core_that_frees_anywhere(lab):
    lab.up(site(cores=2, max_cores=4), "[vos.only]\n")
    script = f"touch {lab.public}/on.$1; until [ -e {lab.public}/end.$1 ]; do sleep 0.2; done"
    lab.submit(script, 20, of("only", "alice"))
    lab.started(4, "on")
    lab.submit(lab.gated_script(), 1, of("only", "bob"))
    until(lambda: "others have jobs too" in lab.reasons(1)[0]["reason"])
    until(
        lambda: all(
            "CLAIM_WORKLIFE = 1\n" in file.read_text() for file in lab.scratch.glob("*/*/ordered")
        )
    )
    until(lambda: "bob" in lab.tools.run("condor_status", "-submitters").stdout)
    lab.cycles()
    assert (
        len(
            set(
                lab.tools.run(
                    "condor_q",
                    "-constraint",
                    "ClusterId == 1 && JobStatus == 1",
                    "-af",
                    "AutoClusterId",
                ).stdout.split()
            )
        )
        == 1
    )
    lab.release("end.2")
    lab.started()
    assert len(list(lab.public.glob("on.*"))) == 4
    assert running(lab) == {"alice": 3, "bob": 1}


def test_a_group_with_priority_goes_first_but_only_up_to_its_limit(lab):
    groups = "[vos.only.groups.calibration]\npriority = 1\nmax_jobs = 3\n"
    lab.up(site(cores=4, max_cores=4), groups)
    flood(lab, "only", "alice")
    until(lambda: running(lab)["alice"] == 4)
    urgent = lab.submit(lab.gated_script(), 10, of("only.Calibration", "bob"))
    lab.started(3)
    since = time.time()
    until(lambda: any(row["start"] > since + JOB for row in lab.rows("attempts", user="alice")))
    assert running(lab)["bob"] == 3
    assert lab.reasons(urgent)[0]["reason"] == "the group only.calibration may run 3 jobs at a time"
    assert killed(lab) == []


def test_a_limit_holds_on_a_pilot_that_has_room_for_more(lab):
    lab.up(site(cores=4, max_cores=40), "[vos.only.groups.careful]\nmax_jobs = 2\n")
    lab.submit(lab.gated_script(), 30, of("only.careful", "bob"))
    lab.started(2)
    lab.run(more=of("only", "alice"))
    assert (running(lab), len(lab.rows())) == ({"bob": 2}, 1)


def test_users_get_cores_by_their_weights(lab):
    lab.up(site(cores=8, max_cores=8), "[vos.only]\nweights = { alice = 3 }\n")
    flood(lab, "only", "bob")
    flood(lab, "only", "alice")
    until(lambda: running(lab)["alice"])
    used = used_in_next(lab, 80)
    assert used["alice"] / used.total() == approx(0.75, abs=0.05), used


def test_a_wide_job_does_not_starve_behind_narrow_ones(lab):
    lab.up(site(cores=4, max_cores=8), "[vos.only]\n")
    lab.submit("sleep $((2 + $1 % 4))", 2000, of("only", "alice"))
    until(lambda: running(lab)["alice"] == 8)
    assert lab.run("echo wide", 2, of("only", "bob") + "request_cpus = 4") == ["wide"] * 2
    assert lab.run("echo large", 1, of("only", "alice") + "request_memory = 2 GB") == ["large"]
    until(lambda: running(lab)["alice"] == 8)
    assert (len(lab.rows()), killed(lab)) == (2, [])


def test_small_pilots_make_way_for_one_that_a_wide_job_fits(lab):
    lab.up(site(cores=[1, 4], max_cores=4), "[vos.only]\n")
    flood(lab, "only", "alice")
    until(lambda: running(lab)["alice"] == 4)
    assert len(lab.rows()) == 4
    assert lab.run("echo wide", 1, of("only", "bob") + "request_cpus = 4") == ["wide"]
    assert killed(lab) == []
