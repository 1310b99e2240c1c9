"""Results arrive while parts of the pool are down, or their job is held."""

import sys

from support import until
from support.lab import kill, shared_pool, site, tree, write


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


@shared_pool(site())
def test_a_job_whose_results_cannot_be_put_anywhere_is_held_and_they_are_kept(lab):
    (one,) = lab.next_tasks(1)
    task = lab.pool.run(["sh", "-c", f"{lab.gated_script()}; printf made > file", "sh", "0"]).task
    lab.started()
    (lab.work / f"task-{one}").rmdir()
    (lab.work / f"task-{one}").write_text("in the way")
    lab.release()
    assert [job.reason for job in lab.pool.wait(task, timeout=90).jobs] == [
        "its results could not be put in their places"
    ]
    inbox = lab.pool.why(task).reason.rpartition("They are in ")[2].rstrip(".")
    assert tree(lab.work / inbox)["files/file"] == "made"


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
