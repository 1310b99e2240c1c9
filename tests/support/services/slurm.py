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
CONFIG = """
ClusterName=alpha
SlurmctldHost={host}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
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
NodeName=n[1-4] NodeHostname={host} NodeAddr={address} Port=[17001-17004] CPUs=8 RealMemory=16000
PartitionName=main Nodes=n[1-4] Default=YES MaxTime=2-00:00:00 DefMemPerCPU=1000
PartitionName=short Nodes=n4 MaxTime=10:00 DefMemPerCPU=1000
PartitionName=stalled Nodes=n4 State=DOWN DefMemPerCPU=1000
"""


@dataclass
class Slurm:
    folder: Path

    def run(self, *command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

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
    enter, address = (far.enter, far.address) if far else ([], "127.0.0.1")
    listening = "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny" if not far else ""
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(
        CONFIG.format(folder=folder, host=host, address=address, listening=listening)
    )
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    paths = {
        "socket": "munge.socket",
        "key-file": "munge.key",
        "pid-file": "munge.pid",
        "seed-file": "munge.seed",
    }
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(
            "SLURM_CONF", str(folder / "slurm.conf")
        )
        munged = [
            "munged",
            "--foreground",
            "--force",
            *(f"--{key}={folder / name}" for key, name in paths.items()),
        ]
        stack.enter_context(daemon(munged, folder / "munged.log"))
        until((folder / "munge.socket").exists)
        stack.enter_context(daemon([*enter, "slurmctld", "-D"], folder / "slurmctld.log"))
        for node in NODES:
            stack.enter_context(
                daemon([*enter, "slurmd", "-D", "-N", node], folder / f"{node}.log")
            )
        idle = [
            "sinfo",
            "--noheader",
            "--Node",
            "--partition=main",
            "--states=idle",
            "--responding",
            "--format=%N",
        ]
        until(
            lambda: (
                subprocess.run(idle, capture_output=True, text=True).stdout.split() == list(NODES)
            )
        )
        yield Slurm(folder)
