"""The site that is this machine: each pilot is a process."""

import json
import os
import pwd
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

import psutil

from glidepool.factory.sites.adapter import Adapter, Condition, Request, Seen
from glidepool.pilot import allocation
from glidepool.pilot.node_network import PROXY_VARIABLES, TRUST_VARIABLES
from glidepool.pool import clock, files
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.settings import Host, Name, Section, Several, Site

INHERITED = (
    *("LANG", "LC_ALL", "TMPDIR", "TZ"),
    *PROXY_VARIABLES,
    *map(str.upper, PROXY_VARIABLES),
    *TRUST_VARIABLES,
)
KILL_AFTER = 30  # seconds for which a pilot that is leaving is only asked to end

# The pilots' processes by pid. They are kept until they are reaped, across reloads of the settings.
_children: dict[int, subprocess.Popen[bytes]] = {}


class _Record(TypedDict):
    """What TAG.json says of a pilot's process, so that it is found again after a restart."""

    pid: int
    born: str | None
    """What `_born` gave, which tells it from a later process with the same pid."""
    place: dict[str, str]
    """The environment variables that name its node and its GPUs."""


class _RunAs(TypedDict, total=False):
    """The arguments of `Popen` that choose the account."""

    user: int
    group: int
    extra_groups: list[int]


class LocalSite(Site):
    """The settings of a site whose pilots are processes on this machine."""

    is_this_machine = True

    per_vo: dict[Name, Section] = {}
    nodes: Several[Host] = ()
    """Pretend nodes, filled evenly, for trying things out."""


def this_machine() -> str:
    """Settings for one site with all that we have of this machine, less memory for the system."""
    everything = allocation.Allocation(os.cpu_count() or 1, sys.maxsize, float("inf"))
    ours = allocation.find(everything, time.time(), {})
    per_core = int(ours.memory * 0.9 / ours.cores)
    memory = max(128, per_core // 128 * 128)
    return (
        f'[sites.here]\nkind = "local"\ncores = {ours.cores}\nmemory_per_core = "{memory} MB"\n'
        f'walltime = "8 d"\nmax_cores = {ours.cores}\n'
    )


class Local(Adapter):
    """Starts each pilot as a process, and keeps a record of it in a file."""

    Settings = LocalSite
    settings: LocalSite
    poll = (0.2, 5)
    is_free_to_ask = True
    excludes_nodes = True

    def nodes(self) -> tuple[str, ...]:
        return self.settings.nodes or (socket.gethostname(),)

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for request in requests:
            tag = request.pilot.tag
            place = self._place(request)
            with (self.folder / f"{tag}.out").open("w") as output:
                process = subprocess.Popen(
                    ["/bin/sh"],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    cwd="/",
                    env=_environment() | place,
                    start_new_session=True,
                    **_account(),
                )
            assert process.stdin
            with process.stdin:
                # The record comes before the script, so that no pilot runs unrecorded if we die.
                record = _Record(pid=process.pid, born=_born(process.pid), place=place)
                files.write(self.folder / f"{tag}.json", json.dumps(record))
                process.stdin.write(request.launcher.encode())
            _children[process.pid] = process
            yield tag, str(process.pid)

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        for pid, child in tuple(_children.items()):
            if child.poll() is not None:
                _children.pop(pid, None)
        found = {}
        for tag, record in self._records().items():
            condition = Condition.RUNNING if _is_alive(record) else Condition.ENDED
            found[tag] = Seen(str(record["pid"]), condition)
        return found

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        records = self._records()
        for pilot in pilots:
            record = records.get(pilot.tag)
            if record is None or not _is_alive(record):
                continue
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(record["pid"])
                if clock.now() - pilot.since > KILL_AFTER:
                    process.kill()
                else:
                    process.terminate()

    def collect(self, pilots: Sequence[Pilot], outputs: Container[str]) -> dict[str, str]:
        texts = {
            pilot.tag: files.tail(self.folder / f"{pilot.tag}.out")
            for pilot in pilots
            if pilot.tag in outputs
        }
        for pilot in pilots:
            for suffix in ("out", "json"):
                (self.folder / f"{pilot.tag}.{suffix}").unlink(missing_ok=True)
        return texts

    def _records(self) -> dict[str, _Record]:
        return {path.stem: json.loads(path.read_text()) for path in self.folder.glob("*.json")}

    def _place(self, request: Request) -> dict[str, str]:
        """Choose the pilot's node and GPUs, and return the environment variables that name them."""
        taken = [record["place"] for record in self._records().values() if _is_alive(record)]
        place = {}
        if self.settings.nodes:
            load = Counter(other.get("GLIDEPOOL_NODE") for other in taken)
            emptiest = min(
                self.settings.nodes, key=lambda node: (node in request.avoid, load[node])
            )
            place["GLIDEPOOL_NODE"] = request.pilot.node or emptiest
        if wanted := request.pilot.asked.gpus:
            busy = {
                gpu for other in taken for gpu in other.get("CUDA_VISIBLE_DEVICES", "").split(",")
            }
            free = [gpu for gpu in _gpus() if gpu not in busy]
            if len(free) < wanted:
                raise GlidepoolError(
                    f"a pilot needs {wanted} of this machine's GPUs, and {len(free)} are free"
                )
            place["CUDA_VISIBLE_DEVICES"] = ",".join(free[:wanted])
        return place


def _gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu]
    return [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def _environment() -> dict[str, str]:
    """A pilot's environment. It gets little of ours, which may hold secrets."""
    # Our own Python comes last, for a launcher that finds no other.
    path = f"{os.environ.get('PATH', os.defpath)}:{Path(sys.executable).resolve().parent}"
    names = INHERITED if os.getuid() == 0 else (*INHERITED, "HOME", "USER")
    return {name: os.environ[name] for name in names if name in os.environ} | {"PATH": path}


def _account() -> _RunAs:
    """Root runs its pilots as `nobody`. Anybody else runs them as themselves."""
    if os.getuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _born(pid: int) -> str | None:
    """When a live process started, in a form that no change of the clock alters."""
    with suppress(FileNotFoundError, ProcessLookupError):
        # The fields are counted from the end of the command's name, which may hold spaces.
        _, _, after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
        fields = after_name.split()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if fields[0] == b"Z":  # a zombie
            return None
        ticks_since_boot = int(fields[19])
        return f"{boot} {ticks_since_boot}"
    return None


def _is_alive(record: _Record) -> bool:
    return record["born"] is not None and _born(record["pid"]) == record["born"]
