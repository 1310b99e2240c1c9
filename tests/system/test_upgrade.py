"""Installing this release over a pool of the last one, while that runs."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

from glidepool.frontend.api import Over
from glidepool.pool.condor import runtime

from support import until
from support.lab import site, write

# git archive --prefix=glidepool/ d96dab6 __init__.py data factory frontend pilot pool sim | xz -9e
RELEASED = Path(__file__).with_name("released") / "0.1.0.tar.xz"


def released_command(lab):
    """Runs a command of 0.1.0, and returns what it printed."""
    folder = lab.root / "released"
    with tarfile.open(RELEASED) as archive:
        archive.extractall(folder, filter="data")
    environment = os.environ | {"PYTHONPATH": f"{folder}:{os.environ['PYTHONPATH']}"}
    program = [sys.executable, "-c", "from glidepool.frontend.cli import main; main()"]

    def run(*words):
        done = subprocess.run([*program, *words], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def start(lab, launcher):
    launcher.with_suffix(".state").write_text("running")
    lab.launch(launcher)
    return launcher.stem


def test_a_running_pool_keeps_its_launchers_pilots_jobs_history_and_dataset(lab):
    old = released_command(lab)
    lab.configure(site(kind="gated", linger="10 min", poll_every=None))
    # The released program would look for a runtime of its own day in the cache, and then fetch one.
    runtime.install(lab.home.runtime, None, lambda *_: None)
    write(lab.work, {"in/a": "1\n", "in/b": "2\n"})
    old("up")
    old("data", "add", "numbers", "in")
    old("submit", lab.submit_file("echo ended"))
    old_pilot = start(lab, until(lab.queued_at)[0])
    old("wait", "1")
    old("submit", lab.submit_file(f"{lab.gated_script()}; echo $GLIDEPOOL_PILOT"))
    lab.started()
    old("submit", lab.submit_file("echo $GLIDEPOOL_PILOT", more="request_cpus = 2"))
    (old_launcher,) = until(lab.queued_at)
    assert "Its operator restarts it with: glidepool up" in lab.cli("status", status=1).stderr

    lab.up()
    # The old pilot has a free core, which a job of this release must not take.
    new_task = lab.submit("echo $GLIDEPOOL_PILOT")
    until(lambda: lab.rows(tag=old_pilot, state="retiring"))
    new_pilot = start(lab, old_launcher)
    assert lab.outputs(3) == lab.outputs(new_task) == [new_pilot]
    lab.release()
    assert lab.outputs(2) == [old_pilot]
    assert lab.outputs(1) == ["ended"]
    assert [len(job.attempts) for job in lab.pool.history()] == [1, 1, 1, 1]

    over = Over("numbers", merge="cat", merge_output="all")
    assert lab.pool.wait(lab.pool.run(["cat"], over=over).task, timeout=120).ok
    assert (lab.work / "all").read_text() == "1\n2\n"
    assert lab.rows(tag=old_pilot)[0]["detail"] == "it runs an earlier release of glidepool"
