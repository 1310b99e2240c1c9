"""A job reads what its user sent."""

import time

import pytest

from glidepool.frontend.api import GlidepoolError
from glidepool.pool.task_files import inputs, sweeping

from support import until
from support.lab import GLIDEPOOL, shared_pool, site, tree, write


def test_inputs_are_as_they_were_at_submission_until_a_retry(lab):
    lab.up(site(cores=1, max_cores=1))
    lab.submit(lab.gated_script())
    lab.started()
    for version in "123":
        write(
            lab.work,
            {
                "cfg": version,
                "dir/cfg": version,
                "tool": f"#!/bin/sh\nprintf {version}; cat cfg dir/cfg",
            },
        )
        lab.pool.run(["./tool"], inputs=["cfg", "dir"])
        text = "executable = tool\ninput = cfg\ntransfer_input_files = dir\noutput = $(Cluster).txt\nqueue"
        write(lab.work, {"job.sub": text})
        lab.pool.submit("job.sub")
    failing = lab.pool.run(["grep", "4", "cfg"]).task
    (lab.work / "tool").unlink()
    lab.release()
    assert lab.pool.wait(timeout=120).counts == {"succeeded": 7, "failed": 1}
    files = tree(lab.work)
    assert [files[f"task-{task}/0.out"] for task in (2, 4, 6)] == ["111", "222", "333"]
    assert [files[f"{task}.txt"] for task in (3, 5, 7)] == ["111", "222", "333"]

    lab.submit(lab.gated_script("second"))
    lab.started(name="second")
    write(lab.work, {"cfg": "4"})
    lab.pool.retry(failing)
    write(lab.work, {"cfg": "5"})
    lab.release("second")
    assert lab.pool.wait(failing, timeout=90).ok


@shared_pool(site())
def test_an_input_too_large_to_copy_holds_its_job_if_it_changes(lab):
    for name in ("big", "same"):
        (lab.work / "dir").mkdir(exist_ok=True)
        with (lab.work / "dir" / name).open("wb") as file:
            file.truncate(inputs.SMALL + 1)
    task = lab.submit("head -c 3 dir/big", more="transfer_input_files = dir\nhold = true")
    with (lab.work / "dir/big").open("r+") as file:
        file.write("new")
    lab.pool.release(task)
    (job,) = lab.pool.wait(task, timeout=90).jobs
    assert (job.state, job.reason) == (
        "held",
        "its input dir/big has changed since the task was submitted",
    )
    assert lab.pool.job(job.id).attempts == ()
    lab.cli(*lab.pool.why(task).next.partition("glidepool ")[2].split())
    assert lab.outputs(task) == ["new"]


@shared_pool(site())
def test_two_files_of_one_name_are_refused(lab):
    write(
        lab.work,
        {"d1/in": "1", "d2/in": "2", "d1/sub/x": "1", "d2/sub/y": "2", "d2/job1.sh": "#!/bin/sh"},
    )
    for more, words in {
        "transfer_input_files = d2/job1.sh": "d2/job1.sh and job1.sh would both be job1.sh",
        "transfer_input_files = d1/in, d2/in": "d1/in and d2/in would both be in ",
        "transfer_input_files = d1/, d2/": "d1/in and d2/in would both be in ",
        "transfer_input_files = d1/in\ninput = d2/in": "d1/in and d2/in would both be in ",
        "transfer_input_files = d1/in, http://127.0.0.1:1/in": "would both be in ",
        "transfer_output_files = a/out, b/out": "a/out and b/out would both come back as out",
    }.items():
        with pytest.raises(GlidepoolError, match=words):
            lab.submit(more=more)
    for more in (
        "output = same\nstream_output = true",
        'transfer_output_files = r\ntransfer_output_remaps = "r = http://127.0.0.1:1/same"',
    ):
        with pytest.raises(GlidepoolError, match=r"2 jobs would write .*same, each over the last"):
            lab.submit(count=2, more=more)
    assert lab.pool.queue() == []
    assert lab.run(
        "cat d1/in d2/in",
        more="transfer_input_files = d1/in, d2/in\npreserve_relative_paths = true",
    ) == ["12"]
    assert lab.run(
        "cat sub/* in", more="transfer_input_files = d1/sub, d2/sub, d1/in, ./d1/in"
    ) == ["121"]


@shared_pool(site())
def test_what_a_command_names_inside_a_word_is_sent_and_a_dry_run_lists_it(lab):
    write(
        lab.work,
        {
            "in.txt": "a\nb\n",
            "my cfg": "c\n",
            "x.1.dat": "1\n",
            "x.2.dat": "2\n",
            "out.txt": "",
            "no": "",
        },
    )
    words = (
        "sh",
        "-c",
        'cat in.txt x.*.dat | wc -l; : > out.txt; cat "${0#*=}"',
        "--config=my cfg",
    )
    assert (
        "Sent with them: in.txt, my cfg, x.1.dat, x.2.dat\n"
        in lab.cli("run", "--dry-run", "--", *words).stdout
    )
    assert lab.cli("run", "--wait", "--", *words).stdout == "4\nc\n"


def test_a_job_works_in_place_at_a_site_that_shares_its_files(lab):
    lab.up(site(shared_filesystem=True))
    write(lab.work, {"config.txt": "read", "stdin": "piped", "res/x": ""})
    for path in (lab.work, lab.work / "res/x"):
        path.chmod(0o777)  # root's pilots run as nobody
    assert lab.run("cat config.txt - > res/x; echo $PWD", more="input = stdin") == [str(lab.work)]
    assert (lab.work / "res/x").read_text() == "readpiped"
    assert lab.run("cat config.txt; true", more="should_transfer_files = YES") == [""]
    assert lab.pool.wait(lab.pool.run(["sh", "-c", ": > made"]).task, timeout=120).ok
    assert (lab.work / "task-3/0/made").exists()


@shared_pool(site(kind="gated"))
def test_empty_lines_in_a_list_make_no_job(lab):
    write(lab.work, {"items.txt": "a\n\nb\r\n \r\nc\n\n"})
    head = "executable = /bin/echo\narguments = $(name)\nlist = items.txt\n"
    for statement, queue in (
        ("queue name from items.txt", None),
        ("queue name from $(list)", None),
        ("", "name from items.txt"),
    ):
        write(lab.work, {"job.sub": head + statement})
        task = lab.pool.submit("job.sub", queue=queue).task
        assert [job.command for job in lab.pool.queue(task)] == ["echo a", "echo b", "echo c"]


@shared_pool(site())
def test_linked_inputs_are_followed_and_a_dead_link_is_named(lab):
    write(lab.work, {"elsewhere/far": "far", "dir/near": "near"})
    (lab.work / "dir/linked").symlink_to("../elsewhere")
    (lab.work / "dir/up").symlink_to(".")
    assert (
        lab.cli(
            "run", "--input", "dir", "--wait", "--", "sh", "-c", "cd di?; cat near linked/far"
        ).stdout
        == "nearfar"
    )
    (lab.work / "dir/dead").symlink_to("nowhere")
    assert (
        "dir/dead is a link to nowhere, which is not there"
        in lab.cli("run", "ls", "dir", status=1).stderr
    )
    assert lab.pool.queue() == []


@shared_pool(site())
def test_a_job_inherits_no_input_from_the_first_of_its_task(lab):
    _, two = lab.next_tasks(2)
    write(lab.work, {"first.sh": "#!/bin/sh\ncat\n", "in": "for the first"})
    first = "executable = first.sh\ninput = in\noutput = out.$(Process)\nqueue\n"
    second = "executable = /bin/sh\ntransfer_executable = false\narguments = \"-c 'cat; ls | grep -v condor; true'\"\n"
    write(lab.work, {"job.sub": f"{first}{second}input = /dev/null\nqueue\n"})
    lab.cli("submit", "job.sub", "--wait")
    assert [(lab.work / f"out.{job}").read_text() for job in (0, 1)] == ["for the first", ""]
    lab.cli("run", "--each", "in,absent", "--wait", "--", "sh", "-c", "ls | grep -v condor; true")
    assert tree(lab.work / f"task-{two}") == {
        "0.out": "in\n",
        "0.err": "",
        "1.out": "",
        "1.err": "",
    }


def test_the_pool_keeps_a_tasks_inputs_while_it_is_queued_and_its_record_for_longer(lab):
    lab.up(site())
    write(lab.work, {"in": "sent"})
    held = lab.submit("cat in", more="transfer_input_files = in\nhold = true")
    lab.run("cat in", more="transfer_input_files = in")
    until(lambda: len(lab.tools.ads("condor_q", attributes=["ClusterId"])) == 1)
    own = lab.home.tasks / "own"

    def left_after(days):
        queued = sweeping.queued(str(lab.root / "bin/condor_q"))
        sweeping.sweep(own, queued, time.time() + days * 86400)
        return [
            [name for name in ("inputs", "record.db") if (own / task / name).exists()]
            for task in "12"
        ]

    lab.stand_in("condor_q", f'exec {GLIDEPOOL} exec -- condor_q "$@"')
    whole = ["inputs", "record.db"]
    assert [left_after(days) for days in (0, 1, 100)] == [
        [whole, whole],
        [whole, ["record.db"]],
        [whole, []],
    ]
    write(lab.work, {"in": "edited"})
    lab.pool.release(held)
    assert lab.outputs(held) == ["sent"]


@shared_pool(site())
def test_a_job_that_fails_leaves_its_input_as_it_was_for_the_retry(lab):
    (one,) = lab.next_tasks(1)
    write(lab.work, {"v": "10\n", "ok": "n"})
    task = lab.submit(
        "echo $(($(cat v) + 1)) > v; [ $(cat ok) = y ]", more="transfer_input_files = v, ok"
    )
    assert (
        f"v of {one}.0 is in task-{one}/0/v, since the job failed"
        in lab.cli("wait", task, status=1).stderr
    )
    write(lab.work, {"ok": "y"})
    lab.pool.retry(task)
    lab.outputs(task)
    assert [path.read_text() for path in lab.work.rglob("v")] == ["11\n"]
