"""Slurm with four pretend nodes of 8 cores, n1 to n4."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import until
from support.services import daemon

NODES = ("n1", "n2", "n3", "n4")
COMMON = """
SlurmctldHost={host}({address})
SlurmUser=root
AuthInfo=socket={munge}
{listening}
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/completed
ReturnToService=2
"""
ALPHA = """
ClusterName=alpha
NodeName=n[1-4] NodeHostname={host} NodeAddr={address} Port=[17001-17004] CPUs=8 RealMemory=16000
PartitionName=main Nodes=n[1-4] Default=YES MaxTime=2-00:00:00 DefMemPerCPU=1000
PartitionName=short Nodes=n4 MaxTime=10:00 DefMemPerCPU=1000
PartitionName=stalled Nodes=n4 State=DOWN DefMemPerCPU=1000
PartitionName=whole Nodes=n[2-4] OverSubscribe=EXCLUSIVE DefMemPerCPU=1000
PartitionName=changing Nodes=n[3-4] State=DOWN DefMemPerCPU=1000
"""


@dataclass
class Slurm:
    folder: Path

    def env(self):
        return {**os.environ, "SLURM_CONF": str(self.folder / "slurm.conf")}

    def run(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, env=self.env())
        assert not done.returncode, done.stdout + done.stderr
        return done.stdout.strip()

    def completed(self):
        """Slurm's own record of each job that has ended."""
        lines = (self.folder / "completed").read_text().splitlines()
        return [
            dict(field.split("=", 1) for field in line.split() if "=" in field) for line in lines
        ]


@contextmanager
def slurm(folder, far=None):
    """`folder` is new, and any account can reach it. While Slurm runs, $SLURM_CONF names its configuration.

    Its daemons and jobs run in the network `far`, if one is given.
    """
    folder.mkdir()
    with (
        pytest.MonkeyPatch.context() as patch,
        munged(folder) as munge,
        daemons(folder, munge, ALPHA, NODES, far) as running,
    ):
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        yield running


@contextmanager
def munged(folder):
    """Yields its socket."""
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    paths = {
        "socket": "munge.socket",
        "key-file": "munge.key",
        "pid-file": "munge.pid",
        "seed-file": "munge.seed",
    }
    options = [f"--{key}={folder / name}" for key, name in paths.items()]
    with daemon(["munged", "--foreground", "--force", *options], folder / "munged.log"):
        until((folder / "munge.socket").exists)
        yield folder / "munge.socket"


@contextmanager
def daemons(folder, munge, config, nodes, far=None):
    """One cluster. `config` names it, and puts all of `nodes` in a partition `main`."""
    enter, address = (far.enter, far.address) if far else ([], "127.0.0.1")
    listening = "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny" if not far else ""
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(
        (COMMON + config).format(
            folder=folder, munge=munge, host=host, address=address, listening=listening
        )
    )
    env = Slurm(folder).env()
    with ExitStack() as stack:
        stack.enter_context(daemon([*enter, "slurmctld", "-D"], folder / "slurmctld.log", env=env))
        for node in nodes:
            stack.enter_context(
                daemon([*enter, "slurmd", "-D", "-N", node], folder / f"{node}.log", env=env)
            )
        idle = "sinfo --noheader --Node --partition=main --states=idle --responding --format=%N"

        def idle_nodes():
            return subprocess.run(idle.split(), capture_output=True, text=True, env=env).stdout

        until(lambda: idle_nodes().split() == list(nodes))
        yield Slurm(folder)
