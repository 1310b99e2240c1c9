"""A user gets what each job made, and no file of theirs is lost."""

import os
import subprocess

import pytest

from glidepool.frontend.api import Over, Pool

from support.lab import GLIDEPOOL, shared_pool, site, tree, write


@pytest.fixture(
    params=[
        pytest.param("sandbox", marks=shared_pool(site())),
        pytest.param("no sandbox", marks=shared_pool(site(sandbox=False))),
    ]
)
def pool(lab):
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
    one, two = lab.next_tasks(2)
    write(lab.work, {"result.txt": "mine", "in/a": "a", "in/b": "b"})
    assert run(pool, "printf {} > result.txt; [ {} != 3 ]", [1, 2, 3]).counts == {
        "succeeded": 2,
        "failed": 1,
    }
    pool.data.add("in", "in")
    assert run(pool, "cat $0 > result.txt", over=Over("in")).ok
    assert made(lab.work) == {
        **{"result.txt": "mine", "in/a": "a", "in/b": "b"},
        **{f"task-{one}/{number}/result.txt": str(number + 1) for number in range(3)},
        **{f"task-{two}/0/result.txt": "a", f"task-{two}/1/result.txt": "b"},
    }


@shared_pool(site())
def test_into_gathers_files_and_replaces_nothing(lab):
    (one,) = lab.next_tasks(1)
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
            f"task-{one}/{loser}/same": loser,
        },
        **{f"task-{one}/0/mine": "0", f"task-{one}/1/mine": "1"},
        **{f"task-{one}/2/{name}": "2" for name in ("own.2", "same", "mine")},
    }
    assert (
        f"all/same of {one}.{loser} is in task-{one}/{loser}/same, since another result has that name"
        in said
    )
    assert "since something of yours is in the way" in said


@pytest.mark.parametrize("more", ["", "transfer_output_files = result.txt", "max_materialize = 2"])
@shared_pool(site())
def test_one_job_of_a_submit_file_gets_a_name_and_the_others_keep_theirs(lab, more):
    (one,) = lab.next_tasks(1)
    write(lab.work, {"result.txt": "old"})
    task = lab.submit("printf $1 > result.txt; printf $1", 4, f"output = printed\n{more}")
    outcome = lab.pool.wait(task, timeout=120)
    for name in ("result.txt", "printed"):
        found = {path: text for path, text in tree(lab.work).items() if path.endswith(name)}
        winner = found[name]
        assert found == {name: winner} | {
            f"task-{one}/{n}/{name}": n for n in "0123" if n != winner
        }
    assert f"likewise 5 more files under task-{one}/" in outcome.notes[0]
    assert "name-taken" in [finding.cause for finding in lab.pool.why(task).findings]
    assert [lab.pool.tail(f"{task}.{n}") for n in range(4)] == [b"0", b"1", b"2", b"3"]
    assert [open(job.output).read() for job in lab.pool.history(task)] == list("0123")  # noqa: PTH123, SIM115


def test_subfolders_come_back_from_run_and_a_submit_files_are_named(lab, pool):
    (one,) = lab.next_tasks(1)
    write(lab.work, {"data/a.txt": "a", "data/b.txt": "b", "old/kept": "kept"})
    (lab.work / "results").mkdir()
    script = "tr a A < data/a.txt > data/a.txt.up; printf r > $0/r; printf o > old/new; "
    script += "mkdir -p deep/er empty; : > deep/er/x"
    task = pool.run(["sh", "-ec", script, "results"]).task
    assert pool.wait(task, timeout=90).ok
    assert tree(lab.work / f"task-{one}/0") == {
        "data/a.txt.up": "A",
        "results/r": "r",
        "old/new": "o",
        "deep/er/x": "",
    }
    assert (lab.work / f"task-{one}/0/empty").is_dir()
    task = lab.submit("mkdir plots; : > plots/p", more="transfer_input_files = data")
    assert pool.wait(task, timeout=90).notes == (
        f"Task {task}: subfolders stayed on the node: plots/.",
    )
    assert (
        "subfolders stayed on the node: plots/.\n  To get a folder" in lab.cli("why", task).stdout
    )


def test_jobs_that_change_a_shared_input_each_read_what_was_sent(lab, pool):
    one, two = lab.next_tasks(2)
    write(lab.work, {"in.txt": "sent\n", "own.0": "own\n", "own.1": "own\n"})
    assert run(pool, "echo {} >> in.txt", range(3)).ok
    more = "transfer_input_files = in.txt, own.$(Process)"
    lab.run("echo $1 >> in.txt; echo $1 >> own.$1; echo '# changed' >> $0", 2, more)
    files = made(lab.work)
    assert [files[f"task-{one}/{n}/in.txt"] for n in range(3)] == [f"sent\n{n}\n" for n in range(3)]
    assert [files[f"task-{two}/{n}/in.txt"] for n in range(2)] == ["sent\n0\n", "sent\n1\n"]
    assert (files["in.txt"], files["own.0"], files["own.1"]) == ("sent\n", "own\n0\n", "own\n1\n")
    assert files["job1.sh"].count("# changed") == 1


@shared_pool(site())
def test_a_folder_from_another_pool_stays_as_it_is(lab):
    one, two = lab.next_tasks(2)
    old = {
        f"task-{one}/0.out": "old",
        f"task-{one}/0/made": "old",
        f"task-{two}/0.out": "old",
        f"task-{two}/7.out": "old",
        "in/a": "a",
    }
    write(lab.work, old)
    done = lab.cli("run", "--wait", "--", "sh", "-c", "printf new | tee made")
    assert (done.stdout, f"Output: task-{one}-2/" in done.stderr) == ("new", True)
    lab.pool.data.add("in", "in")
    lab.cli("run", "--dataset", "in", "--merge", "cat", "--output", "all", "--wait", "cat")
    files = tree(lab.work)
    assert old.items() < files.items()
    assert (files[f"task-{one}-2/0/made"], files["all"]) == ("new", "a")
    assert lab.pool.history(one)[0].output == str(lab.work / f"task-{one}-2/0.out")


def test_temporary_files_stay_on_the_node(lab, pool):
    one, two = lab.next_tasks(2)
    script = "mktemp; mktemp -d; : > ~/.history; : > kept"
    assert run(pool, script).ok
    lab.run(script)
    assert set(tree(lab.work)) == {
        *(
            f"task-{one}/0.out",
            f"task-{one}/0.err",
            f"task-{one}/0/kept",
            "job1.sh",
            "job1.sub",
            f"out.{two}.0",
            f"err.{two}.0",
            "kept",
        )
    }
    assert sorted(os.listdir(lab.work / f"task-{one}/0")) == ["kept"]  # noqa: PTH208


@shared_pool(site())
def test_an_output_that_was_replaced_is_not_shown_as_the_older_jobs(lab):
    one, two = lab.next_tasks(2)
    first, second = (
        lab.submit(f"echo {word}", more="output = out.$(Process)\nhold = true") for word in "ab"
    )
    for task in (first, second):
        lab.pool.release(task)
        assert lab.pool.wait(task, timeout=90).ok
    assert (
        f"out.0 has been replaced since {one}.0 wrote it"
        in lab.cli("logs", f"{one}.0", status=1).stderr
    )
    assert lab.cli("logs", f"{two}.0").stdout == "b\n"


@pytest.mark.parametrize("more", ["", "transfer_checkpoint_files = early, state"])
@shared_pool(site())
def test_what_a_job_made_before_a_checkpoint_comes_back_from_another_node(lab, more):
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


@shared_pool(site())
def test_the_same_rules_hold_on_a_remote_users_machine(lab):
    (one,) = lab.next_tasks(1)
    laptop = Pool(lab.root / "laptop")
    laptop.log_in(lab.cli("token").stdout)
    env = os.environ | {"GLIDEPOOL_HOME": str(laptop.home.path)}
    mine = {f"task-{one}/0.out": "old", "same": "mine", "in.txt": "sent\n"}
    write(lab.work, mine)
    script = "echo {} >> in.txt; printf {} > same; printf {} > own.{}; chmod +x own.{}"
    command = [GLIDEPOOL, "run", "--range", "2", "--into", ".", "--wait", "--", "sh", "-c", script]
    subprocess.run(command, env=env, check=True)
    expected = mine | {"own.0": "0", "own.1": "1"}
    for job in "01":
        expected |= {f"task-{one}-2/{job}.out": "", f"task-{one}-2/{job}.err": ""}
        expected |= {
            f"task-{one}-2/{job}/same": job,
            f"task-{one}-2/{job}/in.txt": f"sent\n{job}\n",
        }
    assert tree(lab.work) == expected
    laptop.fetch(one)
    assert (tree(lab.work), os.access(lab.work / "own.0", os.X_OK)) == (expected, True)


@shared_pool(site())
def test_a_remap_to_a_folder_puts_the_file_in_it(lab):
    lab.run("echo made > r", more='transfer_output_remaps = "r = res/"')
    assert tree(lab.work / "res") == {"r": "made\n"}
