"""A user is told the cause of an ending, and can read what the job printed."""

import signal
import subprocess
import time

import psutil
import pytest

from glidepool.frontend.api import GlidepoolError

from support import until
from support.lab import GLIDEPOOL, shared_pool, site, write


@shared_pool(site())
def test_a_job_that_fails_before_it_makes_its_output_has_failed(lab):
    task = lab.submit(
        "echo 'no such detector' >&2; : > partial; exit 7",
        more="transfer_output_files = result, partial",
    )
    (job,) = lab.pool.wait(task, timeout=90).jobs
    assert (job.state, job.exit_code, (lab.work / "partial").exists()) == ("failed", 7, True)
    assert lab.pool.why(task).findings[0].output == "no such detector"

    task = lab.submit("echo 'nothing to do' >&2", more="transfer_output_files = out/result")
    (job,) = lab.pool.wait(task, timeout=90).jobs
    assert (job.state, job.reason) == ("held", "it ended without making its output out/result")
    assert lab.pool.tail(job.id, error=True) == b"nothing to do\n"


def test_a_job_runs_once_if_its_user_says_so_and_an_extra_attempt_is_reported(lab):
    lab.up(site("north", max_cores=2), site("south", max_cores=2))
    said = lab.cli("submit", lab.submit_file("exit 1", more="max_retries = 0"), "--wait", status=1)
    assert (len(lab.pool.job("1.0").attempts), "times" in said.stderr) == (1, False)
    said = lab.cli("run", "--wait", "false", status=1)
    assert (len(lab.pool.job("2.0").attempts), "2.0 ran 2 times" in said.stderr) == (2, True)
    assert "in the last of 2 attempts" in lab.pool.why(2).reason


def test_why_shows_the_first_attempts_error_too(lab):
    lab.up(site("north", max_cores=2), site("south", max_cores=2))
    task = lab.submit(f"mkdir {lab.public}/lock || exit 1; echo 'the real cause' >&2; exit 1")
    lab.pool.wait(task, timeout=120)
    first, last = lab.pool.why(task).findings[0].output.split("(last attempt)")
    assert ("the real cause" in first, "File exists" in last) == (True, True)
    assert "the real cause" not in lab.tools.run("condor_q", "-long").stdout


def test_what_a_job_printed_outlasts_its_hold_or_removal(lab):
    lab.up(site(cores=8, max_cores=8))
    # A shell whose child is killed a moment before itself would go on to print "Killed".
    begin = "echo printed; echo warned >&2; exec 2> /dev/null; "
    hungry = lab.submit(
        begin + 'x=$(head -c 200000000 /dev/zero | tr "\\0" x); sleep 99',
        more="request_memory = 100",
    )
    removed, held = (lab.submit(begin + lab.gated_script()) for _ in range(2))
    deaf = lab.submit(f"trap '' TERM; {begin}{lab.gated_script()}", more="job_max_vacate_time = 1")
    by_policy = lab.submit(
        begin + "sleep 99", more="periodic_remove = JobStatus == 2 && time() - JobStartDate > 3"
    )
    local = lab.submit(begin, more="universe = local")
    lab.started(3)
    lab.pool.hold(held)
    lab.pool.remove(removed, deaf)
    for task, state in {hungry: "held", held: "held", local: "succeeded"}.items() | {
        (task, "removed") for task in (removed, deaf, by_policy)
    }:
        assert [job.state for job in lab.pool.wait(task, timeout=120).jobs] == [state]
        assert lab.cli("logs", f"{task}.0").stdout == "printed\n", task
        assert lab.cli("logs", "-e", f"{task}.0").stdout == "warned\n"
    assert lab.pool.why(hungry).findings[0].output == "warned"


NODE = "executable = node.sh\narguments = $(JOB)\noutput = $(JOB).out\nerror = $(JOB).err\n"


@shared_pool(site())
def test_a_dags_verdict_is_dagmans(lab):
    one, _, _, four = lab.next_tasks(4)
    write(lab.work, {"node.sub": NODE + "queue", "node.sh": "#!/bin/sh\n[ $1 != bad ]"})
    write(
        lab.work,
        {
            "kind.dag": "JOB bad node.sub\nJOB good node.sub\nSCRIPT POST bad /bin/true\nPARENT bad CHILD good\n"
        },
    )
    told = lab.json("submit", "kind.dag", "--wait")
    assert (told["jobs"], told["succeeded"], told["failed"]) == (2, 1, 1)
    assert (lab.pool.why(one).reason, lab.pool.why(one).next) == (
        "The DAG succeeded, having forgiven 1 job that failed.",
        "Nothing to do.",
    )
    assert [job.dag_node for job in lab.pool.history(one)] == ["bad", "good"]
    (summary,) = lab.pool.past(one).tasks
    assert (summary.succeeded, summary.failed, summary.dag) == (1, 1, "succeeded")
    lab.cli("watch", one)

    write(lab.work, {"harsh.dag": "JOB good node.sub\nSCRIPT POST good /bin/false\n"})
    assert (
        "1 job: 1 succeeded.\nThe DAG harsh.dag failed."
        in lab.cli("submit", "harsh.dag", "--wait", status=1).stdout
    )
    assert "submit the DAG again" in lab.pool.why(four).next


@shared_pool(site())
def test_a_dag_is_one_task_at_any_depth_and_loses_no_nodes_file(lab):
    (one,) = lab.next_tasks(1)
    node = "#!/bin/sh\ncat chain > next 2> /dev/null; printf $1 >> next; mv next chain; : > own.$1"
    write(
        lab.work,
        {"node.sub": NODE + "transfer_input_files = chain\nqueue", "node.sh": node, "chain": ">"},
    )
    write(
        lab.work,
        {
            "inner.dag": "JOB A node.sub\n",
            "middle.dag": "JOB B node.sub\nSUBDAG EXTERNAL in inner.dag\nPARENT B CHILD in\n",
        },
    )
    write(
        lab.work,
        {"top.dag": "JOB A node.sub\nSUBDAG EXTERNAL mid middle.dag\nPARENT A CHILD mid\n"},
    )
    assert lab.json("submit", "top.dag", "--wait") == {
        **{"task": one, "jobs": 3, "succeeded": 3, "failed": 0, "removed": 0, "held": 0}
    }
    assert [(job.task, job.dag_node) for job in lab.pool.history(one)] == [
        (one, "A"),
        (one, "mid/B"),
        (one, "mid/in/A"),
    ]
    assert (lab.work / "chain").read_text() == ">ABA"
    assert sorted(path.read_text() for path in lab.work.glob(f"task-{one}/*/chain")) == [
        ">A",
        ">AB",
    ]


@shared_pool(site())
def test_a_dags_nodes_are_checked_ahead_and_wait_ends_on_one_that_can_never_run(lab):
    write(lab.work, {"node.sh": "#!/bin/sh", "fine.sub": NODE + "queue"})
    for lines, words in {
        "executable = absent.sh": "absent.sh",
        "request_cpus = 500": "could never run",
        "request_memroy = 1GB": "did you mean request_memory",
        "transfer_input_files = absent.dat": "cannot find absent.dat",
    }.items():
        write(
            lab.work,
            {"node.sub": f"{NODE}{lines}\nqueue", "inner.dag": "JOB A fine.sub\nJOB B node.sub\n"},
        )
        write(
            lab.work,
            {
                "outer.dag": "SUBDAG EXTERNAL inner inner.dag\n",
                "inline.dag": f"JOB B {{\n{NODE}{lines}\n}}\n",
            },
        )
        for dag in ("inner.dag", "outer.dag", "inline.dag"):
            with pytest.raises(GlidepoolError, match=f"(?s)node B.*{words}"):
                lab.pool.submit(dag)
        lab.cli("submit", "inner.dag", "--dry-run", status=1)
    assert lab.pool.tasks().tasks == []

    write(
        lab.work,
        {"node.sub": f"{NODE}request_cpus = $(cores)\ntransfer_input_files = $(file)\nqueue"},
    )
    two = 'JOB A fine.sub\nJOB B node.sub\nPARENT A CHILD B\nVARS B cores="{}" file="{}"\n'
    write(
        lab.work,
        {"large.dag": two.format(500, "node.sh"), "lacking.dag": two.format(1, "never-made")},
    )
    large = lab.pool.submit("large.dag", force=True).task
    lacking = lab.pool.submit("lacking.dag").task
    for task, state in ((large, "waiting"), (lacking, "held")):
        outcome = lab.pool.wait(task, timeout=90)
        assert ([job.state for job in outcome.jobs], outcome.ok) == (["succeeded", state], False)
    assert "cannot find its input never-made" in lab.pool.why(lacking).reason


@shared_pool(site())
def test_failures_with_one_exit_code_are_told_apart_by_what_they_said(lab):
    (one,) = lab.next_tasks(1)
    script = "case $1 in 0) echo no licence;; 1) echo bad seed;; *) echo cannot open in.$1;; esac >&2; exit 1"
    said = lab.cli("submit", lab.submit_file(script, 3), "--wait", status=1).stdout
    causes = ["no licence", "bad seed", "cannot open in.2"]
    assert said.splitlines()[2:] == [
        f"{one}.{n} failed: exit code 1: {cause}" for n, cause in enumerate(causes)
    ]
    assert [(finding.jobs, finding.output) for finding in lab.pool.why(one).findings] == [
        (1, cause) for cause in causes
    ]
    lab.pool.wait(task := lab.submit(script, 9), timeout=120)
    assert [(cause["jobs"], cause["said"]) for cause in lab.pool.past(task).causes] == [
        *((7, "cannot open in.2"), (1, "no licence"), (1, "bad seed"))
    ]


@shared_pool(site())
def test_a_short_jobs_processor_time_is_counted(lab):
    (one,) = lab.next_tasks(1)
    lab.run("/usr/bin/python3 -c 'import time\nwhile time.process_time() < 3: pass'")
    assert 2.8 < lab.pool.job(f"{one}.0").attempts[0].cpu_seconds < 3.5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@shared_pool(site(kind="gated"))
def test_a_submission_that_is_interrupted_leaves_nothing_in_the_queue(lab, number):
    command_line = ["env", "--default-signal", GLIDEPOOL, "submit", lab.submit_file(count=1500)]

    def is_submitting(command):
        children = psutil.Process(command.pid).children()
        return any("MY.GlidepoolFiles" in str(child.as_dict(["cmdline"])) for child in children)

    def is_being_stored(_):
        return lab.home.queue_log.stat().st_size > size + 100_000

    def await_moment(command, is_time):
        while command.poll() is None and not is_time(command):
            time.sleep(0.005)

    for is_time in (is_submitting, is_being_stored):
        until(
            lambda: not lab.tools.run("condor_q", "-af", "ClusterId").stdout
        )  # removals are written there too
        size = lab.home.queue_log.stat().st_size
        with subprocess.Popen(
            command_line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as command:
            await_moment(command, is_submitting)
            await_moment(command, is_time)
            command.send_signal(number)
            said = "".join(command.communicate())
        if "submitted" in said:
            assert is_time is not is_submitting
        else:
            assert ("Nothing is queued" in said or "is removed" in said, lab.pool.queue()) == (
                True,
                [],
            ), said


@shared_pool(site(kind="gated"))
def test_too_many_jobs_are_refused_before_htcondor_makes_them(lab):
    write(lab.work, {"list": "item\n" * 1001})
    words = ", ".join(["item"] * 1001)
    for statement in (
        "queue 1000 x from list",
        "many = 1000\nqueue $(many) x from list",
        "queue 1000 x from (\n" + "item\n" * 1001 + ")",
        f"queue 1000 x in ({words})",
        "queue 600000\nqueue 600000",
        "queue 600000 x matching job.sub, list",
    ):
        write(lab.work, {"job.sub": f"executable = /no/such/program\n{statement}\n"})
        with pytest.raises(GlidepoolError, match="at most 1,000,000 jobs"):
            lab.pool.submit("job.sub")


@shared_pool(site())
def test_why_advises_no_retry_of_a_job_that_has_left_the_queue(lab):
    lab.pool.wait(task := lab.submit("exit 1", more="max_idle = 2"), timeout=120)
    until(lambda: "submit it again" in lab.pool.why(task).next, 20)
