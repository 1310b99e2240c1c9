"""The units of deploy/ under systemd, installed as docs/shared-pools.md says."""

import json
import shutil
from pathlib import Path

import pytest

from support import until
from support.services.podman import podman
from support.services.systemd import booted

DEPLOY = Path(__file__).parents[2] / "deploy"
# The image has glidepool in /opt/glidepool already.
INSTALL = """
ln -s /opt/glidepool/bin/glidepool /usr/local/bin/
glidepool init --shared
cp deploy/*.service /etc/systemd/system/
systemctl enable --now glidepool glidepool-down
"""
# What the factory needs in order to cancel pilots. Only the time at which each stops matters here.
NEEDED = ("munge", "postgresql", "slurmctld")
STAND_IN = """
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
[Install]
WantedBy=multi-user.target
"""
# A shared pool's job sees only its own folder, so it is ended with a signal.
WAITING_JOB = """\
#!/bin/sh
trap 'echo released; exit 0' USR1
while :; do sleep 0.2; done
"""


@pytest.fixture(scope="module", autouse=True)
def services():
    """These tests need no site."""


@pytest.fixture
def disk(tmp_path):
    with podman(tmp_path / "podman") as engine:
        engine.create("host")
        root = Path(engine.run("mount", "host").stdout.strip())
        shutil.copytree(DEPLOY, root / "root/deploy")
        for name in NEEDED:
            (root / f"etc/systemd/system/{name}.service").write_text(STAND_IN)
        try:
            yield root
        finally:
            for log in (tmp_path / "console", root / "var/lib/glidepool/factory.log"):
                print(log.read_text() if log.exists() else f"no {log}")


def factory(machine):
    """The process that answers commands, if one does and it is the unit's."""
    said = machine.run("glidepool status --json", status=None)
    unit = int(machine.run("systemctl show --value --property=MainPID glidepool"))
    return unit if said and json.loads(said).get("pid") == unit else None


def processes(machine, program):
    """Those whose command line has a word that ends so."""
    lines = Path(f"/proc/{machine.init}/root/proc").glob("[0-9]*/cmdline")
    found = []
    for line in lines:
        try:
            words = line.read_text().split("\0")
        except (FileNotFoundError, ProcessLookupError):
            continue
        if any(word.endswith(program) for word in words):
            found.append(int(line.parent.name))
    return found


def start_waiting_job(machine):
    machine.run("glidepool run -- ./waiting.sh", "ann")
    return until(lambda: running_job(machine))


def running_job(machine):
    """The job's shell, once it has set its trap."""
    for pid in processes(machine, "waiting.sh"):
        if Path(f"/proc/{machine.init}/root/proc/{pid}/comm").read_text() == "waiting.sh\n":
            return pid
    return None


def release(machine, job, task):
    """End the job, and return its attempts."""
    machine.run(f"kill -USR1 {job}")
    machine.run(f"glidepool wait {task}", "ann")
    assert machine.run(f"cat task-{task}/0.out", "ann") == "released"
    (record,) = json.loads(machine.run(f"glidepool history {task} --json", "ann"))
    return record["attempts"]


def test_a_pool_lives_through_restarts_a_crash_and_a_power_off(disk, tmp_path):
    with booted(disk, tmp_path / "console") as machine:
        machine.run(f"systemctl enable --now {' '.join(NEEDED)}; useradd --create-home ann")
        (disk / "home/ann/waiting.sh").write_text(WAITING_JOB)
        (disk / "home/ann/waiting.sh").chmod(0o755)
        machine.run(INSTALL)
        first = until(lambda: factory(machine))

        assert machine.run("glidepool run --wait -- id -un", "ann") == "nobody"
        assert machine.run("stat --format=%U task-1/0.out", "ann") == "ann"

        job = start_waiting_job(machine)
        masters = processes(machine, "/master.pid")
        assert masters
        machine.run("systemctl restart glidepool")
        second = until(lambda: factory(machine))
        assert second != first
        machine.run(f"kill -KILL {second}")
        until(lambda: factory(machine) not in (None, second))
        assert processes(machine, "/master.pid") == masters
        assert len(release(machine, job, 2)) == 1, "the job was never disturbed"

        start_waiting_job(machine)
        machine.power_off()

    stops = [
        (entry["UNIT"], entry["JOB_RESULT"])
        for entry in machine.journal()
        if entry.get("JOB_TYPE") == "stop" and "JOB_RESULT" in entry
    ]
    pool_is_down = stops.index(("glidepool-down.service", "done"))
    assert ("glidepool.service", "done") in stops[:pool_is_down]
    assert {(f"{name}.service", "done") for name in NEEDED} <= set(stops[pool_is_down:])
    failed = [entry["UNIT"] for entry in machine.journal() if "UNIT_RESULT" in entry]
    assert failed == ["glidepool.service"], "only when we killed it"
    master_log = (disk / "var/lib/glidepool/condor/log/MasterLog").read_text()
    assert master_log.splitlines()[-1].endswith("EXITING WITH STATUS 0")

    with booted(disk, tmp_path / "console") as machine:
        until(lambda: factory(machine))
        assert len(release(machine, until(lambda: running_job(machine)), 3)) == 2
