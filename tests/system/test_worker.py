"""Real pilots on nodes that are odd, short of time, or broken."""

import re
import shutil
import signal
import socket
import time

import psutil
import pytest

from glidepool.factory.pilots.launcher import PYTHONS
from glidepool.pool import identity

from support import until
from support.lab import PILOT_PYTHON, check, site


def patched_python(lab, patch):
    """An interpreter for pilots that sees the node as `patch` makes it look."""
    path = lab.public / "python"
    real = PILOT_PYTHON or next(name for name in PYTHONS[1:] if shutil.which(name))
    program = f"import sys\n{patch}\nexec(sys.stdin.read())"
    path.write_text(
        f'#!/bin/sh\n[ "$2" = -c ] && exec {real} "$@"\nexec {real} -I -c "{program}"\n'
    )
    path.chmod(0o755)
    return path


def test_a_pilot_offers_no_more_than_it_was_granted(lab):
    granted = {
        "SLURM_CPUS_ON_NODE": "4",
        "SLURM_MEM_PER_CPU": "256",
        "CUDA_VISIBLE_DEVICES": "0,1,2,3",
    }
    lab.up(site(cores=64, max_cores=64, disk_per_core="16 MB", environment=granted))
    assert lab.run("echo $CUDA_VISIBLE_DEVICES") == ["10000"]  # HTCondor's word for none
    slot = lab.slot()
    assert (slot["TotalSlotCpus"], slot["TotalSlotMemory"], slot["TotalSlotDisk"]) == (
        4,
        1024,
        1024 * 1024,
    )
    assert not slot.get("TotalSlotGPUs")


@pytest.mark.parametrize(
    "device",
    ["2", "GPU-5b3a0f41-7e02-4c11-9a6d-0c5e1f2a3b4c", "MIG-0e1f2a3b-4c5d-5e6f-8a9b-0c1d2e3f4a5b"],
)
def test_a_job_gets_exactly_the_gpu_that_its_pilot_was_granted(lab, device):
    lab.up(site(kind="gated", gpus=1))
    task = lab.submit("echo $CUDA_VISIBLE_DEVICES", more="request_gpus = 1")
    lab.launch(until(lab.queued_at)[0], env={"CUDA_VISIBLE_DEVICES": device})
    assert lab.outputs(task) == [device]
    assert lab.slot()["TotalSlotGPUs"] == 1


def test_the_earliest_deadline_wins_and_no_job_starts_that_cannot_fit(lab):
    end = int(time.time()) + 600
    lab.up(site(walltime="12 h", max_cores=2, environment={"SLURM_JOB_END_TIME": str(end)}))
    long = lab.submit(more="+MaxRuntime = 3600\npriority = 10")
    assert lab.run("echo fits", more="+MaxRuntime = 60") == ["fits"]
    assert end - 120 < lab.rows()[0]["deadline"] < end
    # Nor are such pilots sent for ever.
    until(lambda: [reason["cause"] for reason in lab.reasons(long)] == ["too-long"], 120)
    assert lab.states() == ["waiting"]
    assert lab.tools.run("condor_q", "-af", "NumJobStarts").stdout.strip() == "0"


def test_a_job_that_overruns_is_requeued_and_in_the_end_held(lab):
    lab.up(site(walltime="20 s", cores=1, max_cores=2))
    task = lab.submit("sleep 600", more="+MaxRuntime = 1")
    until(
        lambda: [
            job for job in lab.pool.queue() if "cut short by its pilot's walltime" in job.reason
        ],
        90,
    )
    (job,) = lab.pool.wait(task, timeout=200).jobs
    assert job.state == "held"
    assert "walltime, 3 times" in job.reason
    assert until(lambda: lab.rows(ending="walltime"))
    assert lab.site_status()["failures"] == []


STUBBORN = """
    mkdir -p locked/inner; touch locked/inner/file; chmod -R a-w locked; chmod 0 locked/inner
    trap '' TERM QUIT
    (setsid sleep 6000 & until grep -q ^sleep /proc/$!/comm; do :; done)
"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_pilot_that_is_signalled_leaves_nothing_and_its_job_runs_again(lab, how):
    lab.up(site())
    task = lab.submit(STUBBORN + lab.gated_script() + "; chmod -R u+rwx locked")
    lab.started()
    pilot = psutil.Process(int(lab.rows()[0]["site_id"]))
    family, (folder,) = pilot.children(recursive=True), lab.scratch.glob("*/*")
    assert ["sleep", "6000"] in [process.cmdline() for process in family if process.is_running()]
    pilot.send_signal(how)
    until(lambda: not folder.exists() and not set(family) & set(lab.processes()), 30)
    lab.started(2)
    lab.release()
    lab.outputs(task)
    assert [(a.site, a.exit_code) for a in lab.pool.history()[0].attempts] == [
        ("here", None),
        ("here", 0),
    ]


def test_the_next_pilot_clears_a_dead_predecessor_and_never_a_live_one(lab):
    lab.up(site(cores=1, max_cores=2))
    lab.submit(STUBBORN + lab.gated_script(), 2)
    lab.started(2)
    victim, survivor = lab.rows()
    folders = {
        (folder / "pilot").read_text().split()[1]: folder for folder in lab.scratch.glob("*/*")
    }
    pilot = psutil.Process(int(victim["site_id"]))
    family = pilot.children(recursive=True)
    for janitor in [child for child in pilot.children() if child.cmdline() == pilot.cmdline()]:
        janitor.kill()
    pilot.kill()
    until(lambda: not folders[victim["tag"]].exists() and not set(family) & set(lab.processes()))
    assert (folders[survivor["tag"]] / "tokens/pilot").exists()
    assert lab.rows()[1]["state"] == "running"


def test_a_long_scratch_path_works_and_a_jobs_path_adds_little(lab):
    deep = lab.public / ("d" * (149 - len(str(lab.public))))
    deep.mkdir()
    deep.chmod(0o1777)
    lab.up(site(scratch=deep))
    (path,) = lab.run("pwd")
    assert len(str(deep)) == 150
    assert len(path) <= 150 + 35


def test_the_sites_own_variables_reach_neither_htcondor_nor_the_job(lab):
    (lab.public / "json.py").write_text("raise SystemExit('the site broke Python')")
    (lab.public / "libcondor_utils.so").write_text("not a library")
    theirs = {
        "_CONDOR_COLLECTOR_HOST": "127.0.0.1:1",
        "_condor_START": "false",
        "CONDOR_CONFIG": "/nowhere",
        "CONDOR_INHERIT": "1 <127.0.0.1:1> 0 0",
        "PYTHONPATH": str(lab.public),
        "PYTHONHOME": "/nowhere",
        "LD_LIBRARY_PATH": str(lab.public),
    }
    lab.up(site(kind="gated", environment={"QUOTED": "a 'b' \"c\" $(HOME) `d`"}))
    task = lab.submit("env")
    lab.launch(until(lab.queued_at)[0], env=theirs)
    seen = dict(line.split("=", 1) for line in lab.outputs(task)[0].splitlines())
    assert not seen.keys() & theirs.keys()
    assert seen["QUOTED"] == "a 'b' \"c\" $(HOME) `d`"


def test_a_clock_that_is_a_little_off_is_harmless_and_far_off_is_named(lab):
    skew = "import time; true = time.time; time.time = lambda: true() + {}"
    lab.up(site(python=patched_python(lab, skew.format(-7200))))
    task = lab.submit("echo ran")
    failure = lab.failure()
    assert failure["check"] == "clock"
    assert re.search(r"clock is (7199|720\d) s behind", failure["message"])
    patched_python(lab, skew.format(90))
    assert lab.outputs(task) == ["ran"]


def test_the_operator_sees_why_a_node_is_of_no_use(lab):
    lab.up(
        site("old", python="/usr/bin/python2.no", environment={"PATH": "/no/tools"}, max_cores=2),
        site(
            "arm",
            python=patched_python(lab, "import platform; platform.machine = lambda: 'riscv64'"),
            max_cores=2,
        ),
        site("full", min_scratch="900 TB", scratch="$TMPDIR", max_cores=2),
        site("gone", scratch="/no/such/folder", max_cores=2),
    )
    lab.submit(count=8)
    assert (
        "no usable Python 3.9 or later (tried /usr/bin/python2.no)" in lab.failure("old")["message"]
    )
    assert "the node is riscv64" in lab.failure("arm")["message"]
    assert "MB free, and 943718400 MB are needed" in lab.failure("full")["message"]
    assert "/no/such/folder is not a folder" in lab.failure("gone")["message"]
    assert lab.states() == ["waiting"] * 8


def test_a_pilot_that_cannot_call_home_is_heard_through_its_output(lab):
    lab.up(site(kind="gated", enrol_timeout="3 s"))
    lab.submit()
    (launcher,) = until(lab.queued_at)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ours, wrong = identity.recall(lab.home).gateway_port, closed.getsockname()[1]
        assert (
            lab.launch(
                launcher, launcher.read_text().replace(f'"port": {ours}', f'"port": {wrong}')
            ).wait(30)
            == 1
        )
    launcher.with_suffix(".state").write_text("ended")
    assert re.search(
        f"cannot use the gateway at 127.0.0.1:{wrong}: .*refused", lab.failure()["message"]
    )


def test_a_failed_check_starts_no_job_and_reaches_the_operator(lab):
    noisy = 'seq 100000; printf "\\033[2Jno software on $GLIDEPOOL_NODE of $GLIDEPOOL_SITE"; '
    noisy += "test $GLIDEPOOL_NODE != bad"
    lab.up(site(cores=1, nodes=["bad", "good"]), check("software", noisy))
    assert set(lab.run("echo $GLIDEPOOL_NODE", 6)) == {"good"}
    failure = lab.failure()
    assert (failure["node"], failure["check"]) == ("bad", "software")
    assert failure["output"].endswith("no software on bad of here (exit status 1)")
    assert "\x1b" not in failure["output"]
    assert "check 'software' failed on bad" in lab.cli("status").stdout


def test_a_check_that_hangs_fails_and_a_mended_one_is_taken_up(lab):
    lab.up(site(), check("nfs", "sleep 6000 & sleep 6000", timeout="1 s"))
    task = lab.submit("echo ran")
    assert lab.failure()["message"].endswith("no answer in 1 s")
    assert "check 'nfs' failed" in lab.cli("wait", task, "--timeout", 4, status=1).stderr
    lab.configure(site(), check("nfs", "true"))
    assert lab.outputs(task) == ["ran"]
    assert lab.site_status()["failures"] == []


def test_an_idle_pilot_leaves_even_when_the_pool_has_vanished(lab):
    lab.up(site(linger="3 s"))
    lab.run()
    lab.stop_factory(signal.SIGKILL)
    until(lambda: not list(lab.scratch.iterdir()))
    lab.up()
    assert until(lambda: lab.rows(state="ended"))[0]["ending"] == "idle"
