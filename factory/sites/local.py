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
from typing import Any

import psutil

from glidepool.factory.sites.adapter import Adapter, Condition, Request, Seen
from glidepool.pilot import allocation
from glidepool.pool import clock, files
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.settings import Host, Name, Section, Several, Site

INHERITED = ("LANG", "LC_ALL", "TMPDIR", "TZ")


class LocalSite(Site):
    per_vo: dict[Name, Section] = {}
    nodes: Several[Host] = ()
    """Pretend nodes, filled evenly, for trying things out."""


def this_machine() -> str:
    """Settings for one site that uses what we have of this machine, less some memory for the system."""
    everything = allocation.Allocation(os.cpu_count() or 1, sys.maxsize, float("inf"))
    ours = allocation.find(everything, time.time(), {})
    memory = max(128, int(ours.memory * 0.9 / ours.cores) // 128 * 128)
    return (
        f'[sites.here]\nkind = "local"\ncores = {ours.cores}\nmemory_per_core = "{memory} MB"\n'
        f'walltime = "8 d"\nmax_cores = {ours.cores}\n'
    )


class Local(Adapter):
    Settings = LocalSite
    settings: LocalSite
    poll = (0.2, 5)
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
                # Recorded before it gets its script: if we die in between, it has nothing to run.
                record = {"pid": process.pid, "born": _born(process.pid), "place": place}
                files.write(self.folder / f"{tag}.json", json.dumps(record))
                process.stdin.write(request.launcher.encode())
            _children[process.pid] = process
            yield tag, str(process.pid)

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        for pid, child in tuple(_children.items()):
            if child.poll() is not None:
                _children.pop(pid, None)
        return {
            tag: Seen(
                str(record["pid"]), Condition.RUNNING if _is_alive(record) else Condition.ENDED
            )
            for tag, record in self._records().items()
        }

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        records = self._records()
        for pilot in pilots:
            with suppress(psutil.NoSuchProcess):
                if pilot.tag in records and _is_alive(records[pilot.tag]):
                    process = psutil.Process(records[pilot.tag]["pid"])
                    process.kill() if clock.now() - pilot.since > 30 else process.terminate()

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

    def _records(self) -> dict[str, dict[str, Any]]:
        return {path.stem: json.loads(path.read_text()) for path in self.folder.glob("*.json")}

    def _place(self, request: Request) -> dict[str, str]:
        """The pilot's node and GPUs, as the variables that tell it."""
        taken = [record["place"] for record in self._records().values() if _is_alive(record)]
        place = {}
        if self.settings.nodes:
            load = Counter(other.get("GLIDEPOOL_NODE") for other in taken)
            place["GLIDEPOOL_NODE"] = request.pilot.node or min(
                self.settings.nodes, key=lambda n: (n in request.avoid, load[n])
            )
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


_children: dict[
    int, subprocess.Popen[bytes]
] = {}  # kept until they are reaped, across reloads of the settings


def _gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu]
    return [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def _environment() -> dict[str, str]:
    """Little of ours, which may hold secrets. Our own Python is the last resort for the launcher."""
    path = f"{os.environ.get('PATH', os.defpath)}:{Path(sys.executable).resolve().parent}"
    names = INHERITED if os.getuid() == 0 else (*INHERITED, "HOME", "USER")
    return {name: os.environ[name] for name in names if name in os.environ} | {"PATH": path}


def _account() -> dict[str, Any]:
    if os.getuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _born(pid: int) -> str | None:
    """When a live process started, in a form that no change of the clock alters."""
    with suppress(FileNotFoundError, ProcessLookupError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return None if fields[0] == b"Z" else f"{boot} {int(fields[19])}"
    return None


def _is_alive(record: dict[str, Any]) -> bool:
    return record["born"] is not None and _born(record["pid"]) == record["born"]
