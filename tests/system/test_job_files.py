"""A job reads what its user sent, and its user gets what it made."""

import os
import subprocess
import sys
import time

import pytest

from glidepool.frontend.api import GlidepoolError, Over, Pool
from glidepool.pool.task_files import inputs, sweeping

from support import until
from support.lab import GLIDEPOOL, kill, site, tree, write


@pytest.fixture(params=["sandbox", "no sandbox"])
def pool(lab, request):
    lab.up(site(sandbox=request.param == "sandbox"))
    return lab.pool


def run(pool, script, each=None, **options):
    task = pool.run(["sh", "-c", script], each, **options).task
    return pool.wait(task, timeout=120)


def made(folder):
    """Without the standard streams of run's jobs."""
    return {
        name: text for name, text in tree(folder).items() if not name.endswith((".out", ".err"))
    }


def test_run_keeps_every_jobs_files_and_touches_none_of_mine(lab, pool):
    write(lab.work, {"result.txt": "mine", "in/a": "a", "in/b": "b"})
    assert run(pool, "printf {} > result.txt; [ {} != 3 ]", [1, 2, 3]).counts == {
        "succeeded": 2,
        "failed": 1,
    }
    pool.data.add("in", "in")
    assert run(pool, "cat $0 > result.txt", over=Over("in")).ok
    assert made(lab.work) == {
        **{"result.txt": "mine", "in/a": "a", "in/b": "b"},
        **{f"task-1/{number}/result.txt": str(number + 1) for number in range(3)},
        **{"task-2/0/result.txt": "a", "task-2/1/result.txt": "b"},
    }


def test_into_gathers_files_and_replaces_nothing(lab):
    lab.up(site())
    write(lab.work, {"all/mine": "mine"})
    script = "for name in own.{} same mine; do printf {} > $name; done; [ {} != 2 ]"
    said = lab.cli(
        "run", "--range", 3, "--into", "all", "--wait", "--", "sh", "-c", script, status=1
    ).stderr
    files = made(lab.work)
    winner = files["all/same"]
    loser = str(1 - int(winner))
    assert files == {
        **{
            "all/mine": "mine",
            "all/own.0": "0",
            "all/own.1": "1",
            "all/same": winner,
            f"task-1/{loser}/same": loser,
        },
        **{"task-1/0/mine": "0", "task-1/1/mine": "1"},
        **{f"task-1/2/{name}": "2" for name in ("own.2", "same", "mine")},
    }
    assert (
        f"all/same of 1.{loser} is in task-1/{loser}/same, since another result has that name"
        in said
    )
    assert "since something of yours is in the way" in said


@pytest.mark.parametrize("more", ["", "transfer_output_files = result.txt", "max_materialize = 2"])
def test_one_job_of_a_submit_file_gets_a_name_and_the_others_keep_theirs(lab, more):
    lab.up(site())
    write(lab.work, {"result.txt": "old"})
    task = lab.submit("printf $1 > result.txt; printf $1", 4, f"output = printed\n{more}")
    outcome = lab.pool.wait(task, timeout=120)
    for name in ("result.txt", "printed"):
        found = {path: text for path, text in tree(lab.work).items() if path.endswith(name)}
        winner = found[name]
        assert found == {name: winner} | {f"task-1/{n}/{name}": n for n in "0123" if n != winner}
    assert "likewise 5 more files under task-1/" in outcome.notes[0]
    assert "name-taken" in [finding.cause for finding in lab.pool.why(task).findings]
    assert [lab.pool.tail(f"{task}.{n}") for n in range(4)] == [b"0", b"1", b"2", b"3"]
    assert [open(job.output).read() for job in lab.pool.history(task)] == list("0123")  # noqa: PTH123, SIM115


def test_subfolders_come_back_from_run_and_a_submit_files_are_named(lab, pool):
    write(lab.work, {"data/a.txt": "a", "data/b.txt": "b", "old/kept": "kept"})
    (lab.work / "results").mkdir()
    script = "tr a A < data/a.txt > data/a.txt.up; printf r > $0/r; printf o > old/new; "
    script += "mkdir -p deep/er empty; : > deep/er/x"
    task = pool.run(["sh", "-ec", script, "results"]).task
    assert pool.wait(task, timeout=90).ok
    assert tree(lab.work / "task-1/0") == {
        "data/a.txt.up": "A",
        "results/r": "r",
        "old/new": "o",
        "deep/er/x": "",
    }
    assert (lab.work / "task-1/0/empty").is_dir()
    task = lab.submit("mkdir plots; : > plots/p", more="transfer_input_files = data")
    assert pool.wait(task, timeout=90).notes == (
        f"Task {task}: subfolders stayed on the node: plots/.",
    )
    assert (
        "subfolders stayed on the node: plots/.\n  To get a folder" in lab.cli("why", task).stdout
    )


def test_jobs_that_change_a_shared_input_each_read_what_was_sent(lab, pool):
    write(lab.work, {"in.txt": "sent\n", "own.0": "own\n", "own.1": "own\n"})
    assert run(pool, "echo {} >> in.txt", range(3)).ok
    more = "transfer_input_files = in.txt, own.$(Process)"
    lab.run("echo $1 >> in.txt; echo $1 >> own.$1; echo '# changed' >> $0", 2, more)
    files = made(lab.work)
    assert [files[f"task-1/{n}/in.txt"] for n in range(3)] == [f"sent\n{n}\n" for n in range(3)]
    assert [files[f"task-2/{n}/in.txt"] for n in range(2)] == ["sent\n0\n", "sent\n1\n"]
    assert (files["in.txt"], files["own.0"], files["own.1"]) == ("sent\n", "own\n0\n", "own\n1\n")
    assert files["job1.sh"].count("# changed") == 1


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


def test_an_input_too_large_to_copy_holds_its_job_if_it_changes(lab):
    lab.up(site())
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


def test_two_files_of_one_name_are_refused(lab):
    lab.up(site())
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


def test_what_a_command_names_inside_a_word_is_sent_and_a_dry_run_lists_it(lab):
    lab.up(site())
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


def test_a_folder_from_another_pool_stays_as_it_is(lab):
    lab.up(site())
    old = {
        "task-1/0.out": "old",
        "task-1/0/made": "old",
        "task-2/0.out": "old",
        "task-2/7.out": "old",
        "in/a": "a",
    }
    write(lab.work, old)
    done = lab.cli("run", "--wait", "--", "sh", "-c", "printf new | tee made")
    assert (done.stdout, "Output: task-1-2/" in done.stderr) == ("new", True)
    lab.pool.data.add("in", "in")
    lab.cli("run", "--dataset", "in", "--merge", "cat", "--output", "all", "--wait", "cat")
    files = tree(lab.work)
    assert old.items() < files.items()
    assert (files["task-1-2/0/made"], files["all"]) == ("new", "a")
    assert lab.pool.history(1)[0].output == str(lab.work / "task-1-2/0.out")


def test_temporary_files_stay_on_the_node(lab, pool):
    script = "mktemp; mktemp -d; : > ~/.history; : > kept"
    assert run(pool, script).ok
    lab.run(script)
    assert set(tree(lab.work)) == {
        *(
            "task-1/0.out",
            "task-1/0.err",
            "task-1/0/kept",
            "job1.sh",
            "job1.sub",
            "out.2.0",
            "err.2.0",
            "kept",
        )
    }
    assert sorted(os.listdir(lab.work / "task-1/0")) == ["kept"]  # noqa: PTH208


def test_a_job_works_in_place_at_a_site_that_shares_its_files(lab):
    lab.up(site(shared_filesystem=True))
    write(lab.work, {"config.txt": "read", "stdin": "piped", "res/x": ""})
    for path in (lab.work, lab.work / "res/x"):
        path.chmod(0o777)  # root's pilots run as nobody
    assert lab.run("cat config.txt - > res/x; echo $PWD", more="input = stdin") == [str(lab.work)]
    assert (lab.work / "res/x").read_text() == "readpiped"
    assert lab.run("cat config.txt; true", more="should_transfer_files = YES") == [""]
    assert run(lab.pool, ": > made").ok
    assert (lab.work / "task-3/0/made").exists()


def test_an_output_that_was_replaced_is_not_shown_as_the_older_jobs(lab):
    lab.up(site())
    first, second = (
        lab.submit(f"echo {word}", more="output = out.$(Process)\nhold = true") for word in "ab"
    )
    for task in (first, second):
        lab.pool.release(task)
        assert lab.pool.wait(task, timeout=90).ok
    assert "out.0 has been replaced since 1.0 wrote it" in lab.cli("logs", "1.0", status=1).stderr
    assert lab.cli("logs", "2.0").stdout == "b\n"


def test_empty_lines_in_a_list_make_no_job(lab):
    lab.up(site(kind="gated"))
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


def test_results_are_in_place_when_a_job_ends_while_the_factory_is_down(lab):
    lab.up(site(cores=4))
    task = lab.submit(f"{lab.gated_script()}; printf $1 > same", 3, "log = log")
    lab.started(3)
    lab.stop_factory()
    receiver = next(
        child for child in lab.daemon("master").children() if "receiver.py" in child.cmdline()[-1]
    )
    receiver.kill()
    lab.release()
    lab.tools.run("condor_wait", "log")
    assert sorted(text for name, text in tree(lab.work).items() if name.endswith("same")) == [
        "0",
        "1",
        "2",
    ]
    assert not (lab.work / ".glidepool").exists()
    assert lab.pool.wait(task, timeout=60).ok
    lab.up()


def test_results_are_put_in_place_after_the_schedd_restarts(lab):
    lab.up(site())
    task = lab.pool.run(
        ["sh", "-c", f"{lab.gated_script()}; echo printed; printf made > file", "sh", "0"]
    ).task
    lab.started()
    schedd = lab.daemon("schedd")
    kill(
        [schedd, *schedd.children()]
    )  # the schedd first, or it may see its shadow die and requeue the job
    until(lambda: "Reconnect SUCCESS" in (lab.home.condor / "log/ShadowLog").read_text())
    lab.release()
    assert lab.pool.wait(task, timeout=120).ok
    assert tree(lab.work) == {
        "task-1/0.out": "printed\n",
        "task-1/0.err": "",
        "task-1/0/file": "made",
    }
    assert len(list(lab.public.glob("go.*"))) == 1


@pytest.mark.parametrize("more", ["", "transfer_checkpoint_files = early, state"])
def test_what_a_job_made_before_a_checkpoint_comes_back_from_another_node(lab, more):
    lab.up(site())
    write(lab.work, {"in": "input"})
    script = f"""
        [ -d state ] || {{ echo before; mkdir state; echo 1 > state/n; printf early > early; exit 85; }}
        {lab.gated_script()}; cat state/n; printf late > late
    """
    task = lab.submit(script, more=f"checkpoint_exit_code = 85\ntransfer_input_files = in\n{more}")
    lab.started()
    lab.tools.run("condor_vacate_job", "-fast", str(task))
    lab.started(2)
    lab.release()
    assert lab.outputs(task) == ["before\n1"]
    files = tree(lab.work)
    assert {name: files[name] for name in files if not name.startswith(("job", "out", "err"))} == {
        "in": "input",
        "early": "early",
        "late": "late",
    }


def test_a_job_whose_results_cannot_be_put_anywhere_is_held_and_they_are_kept(lab):
    lab.up(site())
    task = lab.pool.run(["sh", "-c", f"{lab.gated_script()}; printf made > file", "sh", "0"]).task
    lab.started()
    (lab.work / "task-1").rmdir()
    (lab.work / "task-1").write_text("in the way")
    lab.release()
    assert [job.reason for job in lab.pool.wait(task, timeout=90).jobs] == [
        "its results could not be put in their places"
    ]
    inbox = lab.pool.why(task).reason.rpartition("They are in ")[2].rstrip(".")
    assert tree(lab.work / inbox)["files/file"] == "made"


def test_linked_inputs_are_followed_and_a_dead_link_is_named(lab):
    lab.up(site())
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


def test_the_same_rules_hold_on_a_remote_users_machine(lab):
    lab.up(site())
    laptop = Pool(lab.root / "laptop")
    laptop.log_in(lab.cli("token").stdout)
    env = os.environ | {"GLIDEPOOL_HOME": str(laptop.home.path)}
    mine = {"task-1/0.out": "old", "same": "mine", "in.txt": "sent\n"}
    write(lab.work, mine)
    script = "echo {} >> in.txt; printf {} > same; printf {} > own.{}; chmod +x own.{}"
    command = [GLIDEPOOL, "run", "--range", "2", "--into", ".", "--wait", "--", "sh", "-c", script]
    subprocess.run(command, env=env, check=True)
    expected = mine | {"own.0": "0", "own.1": "1"}
    for job in "01":
        expected |= {f"task-1-2/{job}.out": "", f"task-1-2/{job}.err": ""}
        expected |= {f"task-1-2/{job}/same": job, f"task-1-2/{job}/in.txt": f"sent\n{job}\n"}
    assert tree(lab.work) == expected
    laptop.fetch(1)
    assert (tree(lab.work), os.access(lab.work / "own.0", os.X_OK)) == (expected, True)


def test_a_job_inherits_no_input_from_the_first_of_its_task(lab):
    lab.up(site())
    write(lab.work, {"first.sh": "#!/bin/sh\ncat\n", "in": "for the first"})
    first = "executable = first.sh\ninput = in\noutput = out.$(Process)\nqueue\n"
    second = "executable = /bin/sh\ntransfer_executable = false\narguments = \"-c 'cat; ls | grep -v condor; true'\"\n"
    write(lab.work, {"job.sub": f"{first}{second}input = /dev/null\nqueue\n"})
    lab.cli("submit", "job.sub", "--wait")
    assert [(lab.work / f"out.{job}").read_text() for job in (0, 1)] == ["for the first", ""]
    lab.cli("run", "--each", "in,absent", "--wait", "--", "sh", "-c", "ls | grep -v condor; true")
    assert tree(lab.work / "task-2") == {"0.out": "in\n", "0.err": "", "1.out": "", "1.err": ""}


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


def test_the_receiver_needs_no_python_on_the_path_and_a_job_waits_for_it_if_it_dies(lab):
    lab.stand_in(f"python{sys.version_info[0]}.{sys.version_info[1]}", "exit 1")
    write(
        lab.root,
        {f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/os.py": "raise SystemExit(1)"},
    )
    lab.up(site())
    task = lab.submit(f"{lab.gated_script()}; echo made")
    lab.started()
    lab.cli("doctor")
    (receiver,) = [
        child for child in lab.daemon("master").children() if "receiver.py" in child.cmdline()[-1]
    ]
    lab.daemon("master").suspend()
    receiver.kill()
    lab.release()
    assert "the receiver of results does not run" in " ".join(
        lab.cli("doctor", status=1).stdout.split()
    )
    lab.daemon("master").resume()
    assert lab.outputs(task) == ["made"]


def test_a_job_that_fails_leaves_its_input_as_it_was_for_the_retry(lab):
    lab.up(site())
    write(lab.work, {"v": "10\n", "ok": "n"})
    task = lab.submit(
        "echo $(($(cat v) + 1)) > v; [ $(cat ok) = y ]", more="transfer_input_files = v, ok"
    )
    assert (
        "v of 1.0 is in task-1/0/v, since the job failed" in lab.cli("wait", task, status=1).stderr
    )
    write(lab.work, {"ok": "y"})
    lab.pool.retry(task)
    lab.outputs(task)
    assert [path.read_text() for path in lab.work.rglob("v")] == ["11\n"]


def test_a_remap_to_a_folder_puts_the_file_in_it(lab):
    lab.up(site())
    lab.run("echo made > r", more='transfer_output_remaps = "r = res/"')
    assert tree(lab.work / "res") == {"r": "made\n"}
