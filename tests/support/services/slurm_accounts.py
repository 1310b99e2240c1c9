"""Two Slurm clusters, east and west, that share an accounting database. Each has a node with 4 GPUs."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from support import until
from support.services import account, daemon, slurm

DATABASE = """
AuthInfo=socket={munge}
DbdHost=localhost
DbdPort=17100
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=17101
StorageUser=root
"""
CLUSTER = """
ClusterName={name}
SlurmctldPort={port}
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=17100
AccountingStoragePass={{munge}}
AccountingStorageEnforce=limits,safe
GresTypes=gpu,disk
NodeName={name}1 NodeHostname={{host}} NodeAddr={{address}} Port={node_port} CPUs=8 RealMemory=16000 Gres=gpu:4,disk:9
PartitionName=main Nodes={name}1 Default=YES DefMemPerCPU=1000
"""
# Any device will do for a GPU.
GRES = (
    "Name=gpu File=/dev/null,/dev/zero,/dev/full,/dev/urandom\nName=disk Count=9 Flags=CountOnly\n"
)
QUICK = ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
PORTS = {"east": 17110, "west": 17120}
LIMITS = {"open": [], "few": ["MaxSubmitJobs=2"], "spent": ["GrpTRESMins=cpu=1"]}
"""By Slurm's account. The user gp-batch has each."""


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def clusters(folder):
    """Yields them by name. No variable leads to them."""
    (folder / "mysql").mkdir(parents=True)
    user = account("gp-batch").pw_name
    with ExitStack() as stack:
        munge = stack.enter_context(slurm.munged(folder))
        mariadb = [
            *("/usr/sbin/mariadbd", "--no-defaults", "--user=root", "--skip-grant-tables"),
            *("--bind-address=127.0.0.1", "--port=17101", f"--socket={folder}/mysql.socket"),
            *(f"--datadir={folder}/mysql", *QUICK),
        ]
        install = ["mariadb-install-db", "--no-defaults", f"--datadir={folder}/mysql"]
        subprocess.run([*install, "--skip-test-db", *QUICK], check=True)
        stack.enter_context(daemon(mariadb, folder / "mariadb.log"))
        until(lambda: _listens(17101))
        (folder / "slurmdbd.conf").touch(mode=0o600)
        (folder / "slurmdbd.conf").write_text(DATABASE.format(folder=folder, munge=munge))
        env = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}  # it looks beside that
        stack.enter_context(daemon(["slurmdbd", "-D"], folder / "slurmdbd.log", env=env))
        until(lambda: _listens(17100))
        running = {}
        for name, port in PORTS.items():
            (folder / name).mkdir()
            (folder / name / "gres.conf").write_text(GRES)
            config = CLUSTER.format(name=name, port=port, node_port=port + 1)
            running[name] = stack.enter_context(
                slurm.daemons(folder / name, munge, config, [f"{name}1"])
            )
        for name, limits in LIMITS.items():
            running["east"].run("sacctmgr", "-i", "add", "account", name)
            running["east"].run("sacctmgr", "-i", "add", "user", user, f"account={name}", *limits)
        for cluster in running.values():
            until(
                lambda c=cluster: (
                    "Account=spent UserName=gp-" in c.run("scontrol", "show", "assoc_mgr")
                )
            )
        yield running
