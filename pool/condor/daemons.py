"""Starting and stopping a pool's collector, negotiator and schedd."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress

import psutil

from glidepool.pool import files, network
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home

FEEDS = "feeds-existing-pool"  # a file in HTCondor's folder, when there are no daemons to run
START_TIMEOUT = 300  # a schedd reads its whole queue before it answers
STOP_TIMEOUT = 120  # and writes it before it stops


def master(home: Home) -> psutil.Process | None:
    """The pool's condor_master, if it runs. A process that only has its old id is not it."""
    with suppress(FileNotFoundError, ValueError, psutil.Error):
        pid = home.master_pid.read_text()
        if not pid:  # the master writes the file anew at each reconfiguration
            time.sleep(0.2)
            pid = home.master_pid.read_text()
        process = psutil.Process(int(pid))
        if str(home.master_pid) in process.cmdline():
            return process
    return None


def receiver_runs(home: Home) -> bool:
    """Whether the master has started the program that puts jobs' results in their places."""
    leader = master(home)
    program = str(home.condor / "receiver.py")
    children = leader.children() if leader else []
    return any(program in (child.as_dict(["cmdline"])["cmdline"] or ()) for child in children)


def launch(tools: Tools) -> None:
    """Start the daemons in the background, and return at once."""
    home = tools.home
    command = tools.command([home.runtime / "bin/condor_master", "-pidfile", home.master_pid])
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in ("PATH", "SLURM_CONF") or name.startswith(("SGE_", "PBS_", "LSF_"))
    }
    with tempfile.TemporaryFile("w+") as output:
        started = subprocess.run(
            command,
            env={**kept, "CONDOR_CONFIG": str(home.condor_config)},
            cwd=home.condor,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            timeout=START_TIMEOUT,
        )
        if started.returncode:
            output.seek(0)
            raise GlidepoolError(f"HTCondor did not start: {output.read().strip()[-400:]}")


def wait_until_ready(tools: Tools) -> None:
    """Return once the schedd answers."""
    home = tools.home
    began = time.monotonic()
    while tools.run("condor_q", "-totals", "-constraint", "false", check=False).returncode:
        waited = time.monotonic() - began
        if waited > START_TIMEOUT or (waited > 3 and not master(home)):
            logs = home.condor / "log"
            words = files.tail(logs / "MasterLog", 400)
            raise GlidepoolError(f"HTCondor did not start; its logs are in {logs}\n{words}")
        time.sleep(0.05 + waited / 20)


def stop(home: Home) -> None:
    """Stop the daemons and all that they started. The queue stays on disk."""
    leader = master(home)
    family = _started_by_master(home)
    with suppress(psutil.NoSuchProcess):
        if leader:
            leader.send_signal(signal.SIGQUIT)
    deadline = time.monotonic() + (STOP_TIMEOUT if leader else 0)
    while family := [process for process in family if alive(process)]:
        if time.monotonic() >= deadline:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        time.sleep(0.05)


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _started_by_master(home: Home) -> list[psutil.Process]:
    """The master and all that it has started.

    If it has died, what it left is known by the environment: the master marks each process that it
    starts with CONDOR_INHERIT, and with our configuration.
    """
    leader = master(home)
    if leader:
        with suppress(psutil.NoSuchProcess):
            return [leader, *leader.children(recursive=True)]
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            environment = process.environ()
            is_ours = environment.get("CONDOR_CONFIG") == str(home.condor_config)
            if is_ours and "CONDOR_INHERIT" in environment:
                found += [process, *process.children(recursive=True)]
    return found


def require_free(ips: Iterable[network.IP], port: int, key: str) -> None:
    """Refuse a port that is taken. HTCondor would start all the same, and never answer."""
    for door in listen(ips, port, key):
        door.close()


def listen(ips: Iterable[network.IP], port: int, key: str) -> list[socket.socket]:
    """A listening socket for each address. `key` names the port's setting, for the message."""
    doors = []
    with ExitStack() as unless_all_open:
        for ip in ips:
            try:
                doors.append(unless_all_open.enter_context(network.server(ip, port)))
            except OSError as error:
                place = network.host_port(ip, port)
                raise GlidepoolError(
                    f"cannot listen on {place} ({os.strerror(error.errno or 0)}). "
                    f"Free that port, or set pool.{key} in the settings."
                ) from error
        unless_all_open.pop_all()
    return doors


def require_running(home: Home) -> None:
    if (home.condor / FEEDS).exists():
        raise GlidepoolError(
            "this factory feeds an existing pool: use HTCondor's own commands on its schedds"
        )
    if not master(home):
        raise GlidepoolError(f"the pool in {home.path} is not running. Start it with: glidepool up")
