"""Starting, reconfiguring and stopping the pilot's one HTCondor daemon."""

from __future__ import annotations

import os
import re
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .endings import Ended, Ending, Step
from .protocol import Terms

RESERVED = 1 << 14
"""Bytes set aside for the file `over`, which must be written even when the disk is full."""
TRY_ADDRESS = 5
"""Seconds for one of the pool's addresses to answer, where the node has a route to another too."""
AWAIT_PORT = 60
"""Seconds for the pool's port to answer: enough for its HTCondor to restart."""


class Startd:
    """The running condor_startd, which offers this node to the pool.

    Its configuration includes five files of the pilot's folder that may change while it runs:

    - `ordered` has the pool's latest orders;
    - `published` has the attributes that the node's checks printed;
    - `warm` says what is in the data cache;
    - `over` names the jobs that have passed a limit;
    - `closing` turns new jobs down once the pilot retires.
    """

    def __init__(
        self,
        folder: Path,
        terms: Terms,
        env: Mapping[str, str],
        enter_sandbox: Callable[[], None] | None,
        node_config: str,
        patience: float,
    ) -> None:
        """Start the daemon, once the pool's port answers; that is tried for `patience` seconds.

        `node_config` publishes what the pilot has found on the node.
        """
        self.folder = folder
        route = _choose_route(terms["collector"].split(), terms["collector_port"])
        _await_port(route.pool, terms["collector_port"], min(patience, AWAIT_PORT))
        _make_files(folder, terms)
        # The pool's policy relies on the facts of this node, so those come first.
        config = _network(route) + _node_facts(folder) + node_config + terms["config"]
        (folder / "condor_config").write_text(config, encoding="utf-8")
        with (folder / "log/output").open("w") as output:
            self.process = subprocess.Popen(
                [str(folder / "bin/condor_startd"), "-f"],
                env={**env, "CONDOR_CONFIG": str(folder / "condor_config")},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                start_new_session=True,
                preexec_fn=enter_sandbox,
            )
        # Until the daemon has set its handlers, SIGHUP would end it.
        self._handles_signals_from = time.monotonic() + 1
        self._execute_mtime = 0
        self._last_busy = time.monotonic()

    def is_running(self) -> bool:
        return self.process.poll() is None

    def idle_for(self) -> float:
        """Seconds since a job was last seen here.

        Each job has a folder in the execute folder, so even a job that came and went between two
        looks has changed that folder's modification time.
        """
        execute = self.folder / "x"
        mtime = execute.stat().st_mtime_ns
        if mtime != self._execute_mtime or any(execute.glob("dir_*")):
            self._execute_mtime = mtime
            self._last_busy = time.monotonic()
            return 0
        return time.monotonic() - self._last_busy

    def change(self, name: str, config: str) -> None:
        """Replace one of the files that may change, and have the startd read it again."""
        file = self.folder / name
        if file.read_text(encoding="utf-8") != config:
            draft = file.with_suffix(".new")
            draft.write_text(config, encoding="utf-8")
            draft.replace(file)
            self._reconfigure()

    def change_in_place(self, name: str, config: str) -> None:
        """Do as `change` does, in one write that needs no free space."""
        with (self.folder / name).open("r+b", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            file.write(config.encode().ljust(size, b"\n"))
        self._reconfigure()

    def _reconfigure(self) -> None:
        time.sleep(max(0, self._handles_signals_from - time.monotonic()))
        self.process.send_signal(signal.SIGHUP)

    def retire(self, settle: float) -> None:
        """Take no more jobs, and exit when those that run have ended.

        A job may have been sent to us just now. The startd first stays for `settle` seconds to
        turn it down.
        """
        if settle:
            self.change("closing", "START = false\nCLAIM_WORKLIFE = 0\n")
            time.sleep(settle)
        self.process.send_signal(signal.SIGTERM)
        self._last_busy = time.monotonic()

    def stop(self, grace: float) -> None:
        """Hand running jobs back to the queue at once, and withdraw the slot."""
        self.process.send_signal(signal.SIGQUIT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)

    def log_tail(self) -> str:
        """The ends of the daemon's log and of what it printed."""
        logs = [self.folder / "log/StartLog", self.folder / "log/output"]
        tails = [log.read_text(errors="replace")[-1000:] for log in logs if log.exists()]
        return "".join(tails).strip()


def _make_files(folder: Path, terms: Terms) -> None:
    """Make the files and folders that the startd's configuration names."""
    (folder / "ordered").write_text(terms["orders"]["config"], encoding="utf-8")
    (folder / "warm").touch()
    (folder / "closing").touch()
    (folder / "over").write_bytes(b"\n" * RESERVED)
    for name in ("x", "log", "tokens", "keys"):
        (folder / name).mkdir()
    _write_secret(folder / "tokens/pilot", terms["token"] + "\n")
    _write_secret(folder / "keys/POOL", secrets.token_hex(32))


def _write_secret(path: Path, secret: str) -> None:
    path.touch(mode=0o600)
    path.write_text(secret)


def _node_facts(folder: Path) -> str:
    """The settings that only the pilot can know."""
    facts = f'PILOT_DIR = {folder}\nGlidepoolHardware = "{_hardware()}"\n'
    if '"CUDA' in (folder / "gpus").read_text():
        # These GPUs are known by index. With this setting a job gets "2" for "CUDA2", which
        # HTCondor's default would leave as it is.
        facts += "ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES\n"
    return facts


def _hardware() -> str:
    """The processor's model and the node's cores, in characters that are safe in a setting."""
    cpuinfo = Path("/proc/cpuinfo").read_text(errors="replace")
    found = re.search(r"model name\s*: (.*)", cpuinfo)
    model = found[1] if found else os.uname().machine
    words = re.sub(r"[^\w .@()-]", "", model, flags=re.ASCII).split()
    return f"{' '.join(words)}, {os.cpu_count()} cores"


class _Route(NamedTuple):
    """An address of the collector, and this node's own on the way there."""

    family: int
    pool: str
    own: str


def _network(route: _Route) -> str:
    """The settings that have the startd use one family of addresses, in which it reaches the pool."""
    is_ipv6 = route.family == socket.AF_INET6
    pool = f"[{route.pool}]" if is_ipv6 else route.pool
    return (
        f"POOL_IP = {pool}\n"
        f"NETWORK_INTERFACE = {route.own}\n"
        f"ENABLE_IPV4 = {not is_ipv6}\n"
        f"ENABLE_IPV6 = {is_ipv6}\n"
    )


def _choose_route(hosts: list[str], port: int) -> _Route:
    """IPv4 goes first. But a node may have a route in a family that leads no further than its site."""
    routes = sorted(route for host in hosts for route in _routes_to(host, port))
    if not routes:
        detail = (
            f"this node has no route to the pool's HTCondor at {' or '.join(hosts)}. "
            "The pool needs an address of the node's family, IPv4 or IPv6; NAT64 will not do"
        )
        raise Ended(Ending.BROKEN, detail, Step.JOINING)
    if routes[0].family != routes[-1].family:
        for route in routes:
            with suppress(OSError), socket.create_connection((route.pool, port), TRY_ADDRESS):
                return route
    return routes[0]


def _await_port(host: str, port: int, patience: float) -> None:
    """A startd would try for ever, and tell only its log."""
    began = time.monotonic()
    while True:
        try:
            socket.create_connection((host, port), TRY_ADDRESS).close()
            return
        except OSError as error:
            if time.monotonic() - began > patience:
                detail = (
                    f"cannot reach the pool's port {port} at {host}: {error.strerror or error}. "
                    "Is it open in every firewall on the way?"
                )
                raise Ended(Ending.BROKEN, detail, Step.JOINING) from None
        time.sleep(1)


def _routes_to(host: str, port: int) -> list[_Route]:
    """Those that the node's routing table has. No packet is sent to the host."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    except OSError as error:
        detail = f"this node cannot find the address of {host}: {error.strerror}"
        raise Ended(Ending.BROKEN, detail, Step.JOINING) from None
    routes = []
    for family, kind, _protocol, _name, place in found:
        with suppress(OSError), socket.socket(family, kind) as probe:
            probe.connect(place)
            own = probe.getsockname()[0]
            # A router may announce itself to a node that it gives no address beyond the link.
            if not own.startswith("fe80:"):
                routes.append(_Route(family, str(place[0]), own))
    return routes
