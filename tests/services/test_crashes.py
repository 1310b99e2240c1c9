"""The factory dies as it submits, the schedd as it starts a job, and the disk fills."""

import signal
import subprocess
from contextlib import suppress

import pytest

from support import until
from support.lab import kill, site

WAIT = "touch {0}/asked; until [ -e {0}/dead ]; do sleep 0.1; done"
MOMENTS = {
    "before": f"{WAIT}; exit 1",
    "during": f'{WAIT}; $REAL "$@"',
    "after": f'$REAL "$@"; {WAIT}',
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_factory_that_is_killed_as_it_submits_orphans_and_doubles_no_pilot(
    lab, cluster, keys_for, moment
):
    def at_slurm():
        tags = {row["tag"] for row in lab.rows()}
        return [
            name
            for name in cluster.run("squeue", "--noheader", "--all", "--format=%j").split()
            if name in tags
        ]

    lab.stand_in(
        "sbatch",
        f'[ ! -e {lab.public}/asked ] || exec $REAL "$@"\n' + MOMENTS[moment].format(lab.public),
    )
    lab.up(site(**keys_for("slurm"), max_cores=2))
    task = lab.submit(lab.gated_script())
    until((lab.public / "asked").exists)
    lab.stop_factory(signal.SIGKILL)
    lab.release("dead")
    lab.up()
    lab.started()
    assert at_slurm() == [row["tag"] for row in lab.rows(state="running")]
    assert [row["ending"] for row in lab.rows()] == (["refused"] if moment == "before" else []) + [
        None
    ]
    lab.release()
    lab.outputs(task)
    lab.pool.down()
    until(lambda: not at_slurm())


def test_on_a_full_disk_nothing_is_sent_unrecorded_and_the_pool_carries_on_afterwards(lab):
    lab.home.path.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=400m,mode=700", "tmpfs", lab.home.path], check=True
    )
    try:
        lab.up(site(cores=1, max_cores=1))
        task = lab.submit(lab.gated_script() + "; echo $1", 3)
        lab.started()
        with suppress(OSError), (lab.home.path / "ballast").open("wb", buffering=0) as ballast:
            lab.home.settings.write_text(
                lab.home.settings.read_text().replace("max_cores = 1", "max_cores = 0")
            )
            while ballast.write(bytes(4096)):
                pass
        with lab.home.settings.open(
            "r+"
        ) as settings:  # in place, since there is no room for another file
            text = settings.read().replace("max_cores = 0", "max_cores = 3")
            settings.seek(0)
            settings.write(text)
        lab.cycles(5)
        assert "the pool's disk has 0 B free" in lab.cli("status").stdout
        assert "0 B free" in lab.cli("doctor", status=1).stdout
        known = {pilot["tag"] for pilot in lab.pool.status()["pilots"]}
        assert {path.stem for path in lab.home.sites.glob("here/*.out")} <= known
        (lab.home.path / "ballast").unlink()
        lab.started(3)
        lab.release()
        assert lab.outputs(task, timeout=200) == ["0", "1", "2"]
        assert {len(job.attempts) for job in lab.pool.history(task)} == {1}
        lab.pool.down()
    finally:
        (lab.home.path / "ballast").unlink(missing_ok=True)
        lab.close()
        subprocess.run(["umount", "--lazy", lab.home.path], check=True)


def test_a_job_that_the_schedd_forgot_as_it_died_does_not_keep_its_pilot(lab):
    lab.up(site(max_cores=2, linger="5 s"))
    task = lab.submit(lab.gated_script(), more="hold = true")
    before = lab.home.queue_log.read_bytes()
    lab.pool.release(task)
    lab.started()
    master, schedd = lab.daemon("master"), lab.daemon("schedd")
    master.suspend()
    kill([schedd, *schedd.children()])
    lab.home.queue_log.write_bytes(before)  # as if what it wrote last had not reached the disk
    master.resume()
    (pilot,) = until(lambda: lab.rows(state="ended"), 300)
    assert (pilot["detail"], lab.processes_of(pilot["tag"])) == (
        "the queue has had no job on it",
        [],
    )
