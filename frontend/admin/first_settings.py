"""Writing a pool's first settings, from what this machine has."""

import os
import re
import shutil
import socket
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import jinja2
import psutil

from glidepool.factory.sites.local import this_machine
from glidepool.pool import files, programs, units
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.security import unix_accounts

NETWORK_FILE_SYSTEMS = (
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "cifs",
    "smb",
    "afs",
    "panfs",
    "weka",
    "fuse",
)
LONGEST_PILOT = 86400  # seconds; a shorter request starts sooner
SIZES = (1, 4, 8)  # cores


def write(
    home: Home, approve: Callable[[str], bool], force: bool = False, shared: bool = False
) -> list[str]:
    """`approve` is asked before the pool may listen beyond this machine. Returns what the operator should know."""
    if home.settings.exists() and not force:
        raise GlidepoolError(
            f"{home.settings} exists already. Edit it, or replace it with --force."
        )
    if shared:
        unix_accounts.make_service_account()
    home.make(shared)
    partitions = _partitions() if shutil.which("sinfo") else []
    address = _address_for_workers() if partitions else None
    approved = bool(address and approve(address))
    ledger = (
        Path(f"/var/tmp/glidepool-{unix_accounts.person()}/{home.path.name}.db")
        if _is_on_network(home.path)
        else None
    )
    template = (
        resources.files("glidepool.frontend.admin").joinpath("first-settings.toml.j2").read_text()
    )
    text = jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        shared=shared,
        address=address,
        approved=approved,
        ledger=ledger,
        partitions=partitions,
        here=this_machine(),
    )
    files.write(home.settings, text)
    notes = [
        f"The pool's folder is on a network file system, so its ledger goes to {ledger}."
    ] * bool(ledger)
    if partitions:
        notes.append(
            f"Slurm's partitions: {', '.join(str(p['partition']) for p in partitions)}. The default one is a site."
        )
    if partitions and not approved:
        notes.append("Workers cannot reach the pool until you set address under [pool].")
    return notes


def _partitions() -> list[dict[str, object]]:
    """Each partition that is up, with pilots that fit its smallest node and its time limit."""
    listed = programs.run(
        ["sinfo", "--noheader", "--exact", "--format=%P|%a|%l|%c|%m|%D"], timeout=60, check=False
    )
    nodes: dict[tuple[str, str], list[tuple[int, ...]]] = {}
    for name, limit, *numbers in re.findall(
        r"^([\w.*-]+)\|up\|(\S+)\|(\d+)\+?\|(\d+)\+?\|(\d+)$", listed.stdout, re.M
    ):
        nodes.setdefault((name, limit), []).append(tuple(map(int, numbers)))
    found: list[dict[str, object]] = []
    for (name, limit), kinds in sorted(
        nodes.items(), key=lambda item: not item[0][0].endswith("*")
    ):
        seconds = (
            units.seconds(limit if limit.count(":") == 2 else f"0:{limit}")
            if limit[0].isdigit()
            else LONGEST_PILOT
        )
        found.append(
            {
                "name": re.sub(r"\W", "-", name.rstrip("*")).strip("-")[:40],
                "partition": name.rstrip("*"),
                "cores": [size for size in SIZES if size <= min(cores for cores, _, _ in kinds)],
                "memory": max(128, min(memory // cores for cores, memory, _ in kinds)),
                "minutes": int(min(seconds, LONGEST_PILOT) // 60),
                "max_cores": min(sum(cores * count for cores, _, count in kinds), 1000),
            }
        )
    return found


def _address_for_workers() -> str | None:
    """This machine's address on the route to a worker. No packet is sent."""
    listed = programs.run(["sinfo", "--noheader", "--Node", "--format=%o"], timeout=60, check=False)
    for node in listed.stdout.split()[:3]:
        try:
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((node, 9))
                return str(probe.getsockname()[0])
        except OSError:
            continue
    return None


def _is_on_network(path: Path) -> bool:
    """SQLite's locks and shared memory are not to be trusted there."""
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)
    ]
    nearest = max(
        reversed(mounts), key=lambda mount: len(os.fspath(mount.mountpoint)), default=None
    )
    return nearest is not None and nearest.fstype.startswith(NETWORK_FILE_SYSTEMS)
