"""A machine that boots systemd, in a folder, with loopback as its only network."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from support import until
from support.services import daemon

CGROUPS = Path("/sys/fs/cgroup")
NAME = "no-such-name"  # its hosts file does not have it, and it has no name server
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"


@dataclass
class Machine:
    root: Path
    nspawn: subprocess.Popen
    init: int

    def run(self, script, user="root", status=0):
        """As in a login shell of that user."""
        enter = ["nsenter", "--all", f"--target={self.init}"]
        done = subprocess.run(
            [*enter, "runuser", "--login", user, "--command", f"set -e; {script}"],
            env={"PATH": PATH},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout.strip()

    def power_off(self):
        self.run("systemctl poweroff", status=None)  # it may end our shell
        assert self.nspawn.wait(400) == 0

    def journal(self):
        """Its entries, which can be read when the machine is off too."""
        command = ["journalctl", f"--directory={self.root}/var/log/journal", "--output=json"]
        return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


@contextmanager
def booted(root, log):
    (root / "etc/hostname").write_text(f"{NAME}\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (root / "etc/resolv.conf").write_text("")
    command = [
        *("systemd-nspawn", "--quiet", "--boot", f"--directory={root}", f"--machine={NAME}"),
        *("--register=no", "--keep-unit", "--private-network", "--resolv-conf=off"),
        *("--link-journal=no", "--console=pipe", "--kill-signal=SIGKILL"),
    ]
    with ExitStack() as stack:
        name = f"glidepool-test-{os.urandom(4).hex()}"  # nspawn uses one name in all hierarchies
        groups = [stack.enter_context(_cgroup(ours / name)) for ours in _systemds_cgroups()]
        join = "".join(f"echo $$ > {group}/cgroup.procs; " for group in groups)
        # nspawn keeps its locks and sockets in /run, by the machine's name.
        script = f'{join}mount -t tmpfs none /run; exec "$@"'
        start = ["unshare", "--mount", "sh", "-ec", script, "sh", *command]
        nspawn = stack.enter_context(daemon(start, log))

        def init():
            assert nspawn.poll() is None, log.read_text()
            children = psutil.Process(nspawn.pid).children()
            names = {child.as_dict(["name"])["name"]: child.pid for child in children}
            return names.get("systemd")

        machine = Machine(root, nspawn, until(init))
        until(lambda: machine.run("systemctl is-system-running", status=None) == "running")
        yield machine


def _systemds_cgroups():
    """Our own, in the hierarchies in which systemd keeps track of processes."""
    unified = CGROUPS if (CGROUPS / "cgroup.procs").exists() else CGROUPS / "unified"
    mounts = {"": unified, "name=systemd": CGROUPS / "systemd"}
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [mounts[kind] / path.lstrip("/") for _, kind, path in lines if kind in mounts]


@contextmanager
def _cgroup(group):
    group.mkdir()
    try:
        yield group
    finally:
        until(lambda: not any(procs.read_text() for procs in group.rglob("cgroup.procs")))
        for folder, _, _ in os.walk(group, topdown=False):
            Path(folder).rmdir()
