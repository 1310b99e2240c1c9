"""What `status`, `doctor` and `node list` tell the operator. tests/services/test_browser_states.py has the pages."""

from contextlib import suppress

import psutil

from glidepool.pool.condor import daemons

from support import until
from support.lab import check, site


def doctors_words(lab):
    return " ".join(lab.cli("doctor", status=None).stdout.split())


def test_a_check_that_fails_beside_a_newer_pilot_is_shown_and_its_advice_tests_that_node(lab):
    # Only the first pilot to come to it finds the fault.
    fails_once = (
        f'test $GLIDEPOOL_PILOT != "$(cat {lab.public}/sick)" || {{ echo disk gone; false; }}'
    )
    broken = f"test $GLIDEPOOL_NODE != a -o ! -e {lab.public}/broken"
    (lab.public / "sick").write_text("none")
    lab.up(
        site(cores=1, nodes=["a", "b"]),
        check("disk", fails_once, every="1 s"),
        check("net", broken),
    )
    task = lab.submit(lab.gated_script(), 4)
    lab.started(4)
    (lab.public / "sick").write_text(lab.rows(node="a")[0]["tag"])
    until(lab.bans)
    lab.release()
    lab.outputs(task)
    until(lambda: all(row["state"] == "ended" for row in lab.rows(node="a")))
    assert lab.bans()["a"]["failed_check"] == {
        "name": "disk",
        "output": "disk gone (exit status 1)",
    }
    for said in (lab.attention(), doctors_words(lab)):
        assert "check 'disk' failed on a: disk gone" in said
        assert "1 node is banned: here/a" in said
        assert "glidepool site test here --node a" in said

    lab.release("broken")
    elsewhere = lab.cli("site", "test", "here")
    assert ("passed on b" in elsewhere.stdout, "Not cleared by this test" in elsewhere.stderr) == (
        True,
        True,
    )
    assert (
        "check 'net' failed on a" in lab.cli("site", "test", "here", "--node", "a", status=1).stdout
    )
    assert "did you mean 'a'" in lab.cli("site", "test", "here", "--node", "A", status=1).stderr
    (lab.public / "broken").unlink()
    assert "passed on a" in lab.cli("site", "test", "here", "--node", "a").stdout
    assert (lab.bans(), lab.attention()) == ({}, "")


def test_a_ban_says_what_it_covers_and_one_unban_lifts_it(lab):
    lab.up(site(nodes=["a1", "a2"]))
    assert "did you mean 'a1'" in lab.cli("node", "ban", "A1", status=1).stderr
    assert "which is a site" in lab.cli("node", "ban", "here", status=1).stderr
    assert lab.cli("node", "ban", "z9").stdout.startswith("No known node matches z9")
    assert "z9 * matches no known node" in " ".join(lab.cli("node", "list").stdout.split())
    assert lab.cli("node", "ban", "a1").stdout.startswith("Banned here/a1 for everybody")
    lab.cli("node", "ban", "here/a1")
    assert lab.attention() == "", "the operator knows of their own bans"
    assert lab.cli("node", "unban", "a1", "--site", "here").stdout == "2 bans lifted.\n"
    assert list(lab.bans()) == ["z9"]


def test_a_pool_that_can_run_nothing_says_so_first(lab):
    def first_line():
        return lab.cli("status").stdout.splitlines()[0]

    lab.up("[pool]\n")
    assert first_line() == "There is no site, so no job can run."
    lab.up(site(nodes=["a", "b"]))
    lab.pool.ban("a")
    assert first_line().startswith("SITE")
    lab.pool.ban("b")
    assert first_line() == "No site can start a job: here is banned."
    assert "all its nodes are banned" in lab.cli("site", "list").stdout
    assert "no site can start a job" in lab.cli("doctor", status=1).stdout
    lab.pool.unban("*")

    lab.up(site("lone", nodes=["only"]), check("disk", "seq 40; false"))
    lab.submit()
    until(lambda: first_line() == "No site can start a job: lone is failing.")
    assert [(node["name"], node["state"]) for node in lab.pool.nodes()] == [("only", "failing")]


def test_held_jobs_are_named_and_a_removed_sites_nodes_go_with_its_last_pilot(lab):
    lab.up(site("old", nodes=["n"]))
    first = lab.submit(lab.gated_script())
    lab.started()
    lab.up(site("new", nodes=["m"]))
    assert (lab.pool.ban("n", "old"), list(lab.bans())) == (["old/n"], ["n"])
    lab.release()
    lab.outputs(first)
    until(lambda: lab.rows(state="ended"))
    tasks = [lab.submit(count=2, more="hold = true") for _ in range(2)]
    assert lab.attention() == "4 jobs held, in tasks 2, 3. See: glidepool why 2"
    assert lab.pool.nodes() == []
    lab.pool.remove(tasks[0])
    lab.tools.run("condor_rm", str(tasks[1]))
    until(lambda: len(lab.pool.history(*tasks)) == 4)
    assert [job.reason for job in lab.pool.history(*tasks)[1:3]] == [
        "by glidepool rm",
        "via condor_rm",
    ]


def test_a_queue_that_cannot_be_read_is_unknown_and_not_empty(lab):
    lab.up(site())
    lab.submit(lab.gated_script(), 9)
    lab.started(4)
    master = daemons.master(lab.home)
    master.suspend()  # or the schedd would be back at once
    try:
        lab.daemon("schedd").kill()
        status = until(lambda: not (status := lab.pool.status())["queue_known"] and status)
        assert (
            status["held"],
            status["sites"][0]["busy_cores"],
            lab.pool.shares()[0]["cores"],
        ) == (None, None, None)
        assert "unknown: the queue cannot be read" in lab.cli("status").stdout
        assert "the queue is unknown" in lab.cli("q", status=1).stderr
        assert {row["jobs"][-1] for row in lab.pool.load(3600)["series"]} <= {None}
        assert (
            lab.pool.load(3600)["known"][-1],
            "glidepool_jobs_running" in lab.pool.metrics(),
        ) == (False, False)
    finally:
        master.resume()
    until(lambda: lab.pool.status()["sites"][0]["busy_cores"] == 4)


def test_a_frozen_factory_is_named_and_stops_no_command_for_jobs(lab):
    lab.up(site())
    factory = psutil.Process(lab.pool.status()["pid"])
    factory.suspend()
    try:
        advice = f"does not answer. To have it started again: kill -9 {factory.pid}"
        assert advice in lab.cli("doctor", status=1).stdout
        assert advice in lab.cli("node", "list", status=1).stderr
        task = lab.submit(count=2)
        assert [(row.task, row.waiting) for row in lab.pool.tasks().tasks] == [(task, 2)]
        lab.pool.down()
        assert not daemons.alive(factory)
    finally:
        with suppress(psutil.NoSuchProcess):
            factory.resume()


def test_a_vo_that_long_has_none_of_its_due_is_named(lab):
    lab.up(
        '[pool]\nstarved_after = "3 s"\n',
        site(cores=1, max_cores=1),
        "[vos.big]\nshare = 3\n[vos.small]\n",
    )
    lab.submit(lab.gated_script(), 9, "accounting_group = big")
    lab.started()
    task = lab.submit(more="accounting_group = small")
    until(lambda: "small has had jobs waiting and no core for" in lab.attention())
    assert "it is due 0.25 on average: pilots at here are finishing their jobs" in doctors_words(
        lab
    )
    assert 'glidepool_vo_starved_seconds{vo="small"} 0.0' not in lab.pool.metrics()
    lab.release()
    lab.outputs(task)
    until(lambda: not lab.attention())
    assert 'glidepool_vo_starved_seconds{vo="small"} 0.0' in lab.pool.metrics()


def test_pilots_that_come_and_go_with_no_job_finished_are_named(lab):
    lab.up(site(cores=1, max_cores=5, walltime="20 s"))
    task = lab.submit(lab.gated_script(), 12, "+MaxRuntime = 1")
    until(
        lambda: (
            "pilots in a row have come and gone, and no job has finished there" in lab.attention()
        )
    )
    assert "have come and gone" in doctors_words(lab)
    assert 'glidepool_site_fruitless_pilots{site="here"} 0.0' not in lab.pool.metrics()
    lab.pool.remove(task)
    until(lambda: "come and gone" not in lab.attention())
