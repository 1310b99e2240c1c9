"""Writing a pool's first settings, from what this machine has."""

import re
import shutil
import socket
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from typing import NamedTuple

import jinja2

from glidepool.factory.sites.local import this_machine
from glidepool.pool import files, network, programs, units
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.security import unix_accounts

LONGEST_PILOT = 86400  # seconds; a shorter request starts sooner
SIZES = (1, 4, 8)  # cores
LEAST_MEMORY = 128  # megabytes for each core
MOST_CORES = 1000  # at one site
LONGEST_NAME = 40  # letters, of a site

_SINFO_FORMAT = "--format=%P|%a|%l|%c|%m|%D"
# The default partition's name ends in "*". A "+" follows a number that is the least of several.
_SINFO_LINE = re.compile(
    r"^(?P<name>[\w.*-]+)\|up\|(?P<limit>\S+)\|"
    r"(?P<cores>\d+)\+?\|(?P<memory>\d+)\+?\|(?P<count>\d+)$",
    re.M,
)


class _Partition(NamedTuple):
    """A Slurm partition, in sinfo's words."""

    name: str
    time_limit: str


class _NodeGroup(NamedTuple):
    """The nodes of one size in a partition."""

    cores: int
    memory: int
    """Megabytes."""
    nodes: int


class _SlurmSite(NamedTuple):
    """The settings that are proposed for a partition."""

    name: str
    partition: str
    whole_nodes: bool
    cores: list[int]
    memory: int
    """Megabytes for each core."""
    minutes: int
    max_cores: int


def write(
    home: Home, approve: Callable[[str], bool], force: bool = False, shared: bool = False
) -> list[str]:
    """Write the settings file, and return what the operator should know.

    `approve` is asked, with the address, before the pool may listen beyond this machine.
    """
    if home.settings.exists() and not force:
        raise GlidepoolError(
            f"{home.settings} exists already. Edit it, or replace it with --force."
        )
    if shared:
        unix_accounts.make_service_account()
    home.make(shared)
    partitions = _slurm_sites() if shutil.which("sinfo") else []
    address = _address_for_workers() if partitions else None
    approved = bool(address and approve(address))
    template = (
        resources.files("glidepool.frontend.admin").joinpath("first-settings.toml.j2").read_text()
    )
    text = jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        shared=shared,
        address=address,
        approved=approved,
        partitions=partitions,
        here=this_machine(),
    )
    files.write(home.settings, text)
    notes = []
    if partitions:
        names = ", ".join(site.partition for site in partitions)
        notes.append(f"Slurm's partitions: {names}. The default one is a site.")
    if whole := [site.partition for site in partitions if site.whole_nodes]:
        notes.append(f"Only whole nodes are given in: {', '.join(whole)}. A pilot uses all of one.")
    if partitions and not approved:
        notes.append("Workers cannot reach the pool until you set address under [pool].")
    return notes


def _slurm_sites() -> list[_SlurmSite]:
    """A site for each partition that is up, the default partition first."""
    listed = programs.run(
        ["sinfo", "--noheader", "--exact", _SINFO_FORMAT], timeout=60, check=False
    )
    groups: dict[_Partition, list[_NodeGroup]] = {}
    for line in _SINFO_LINE.finditer(listed.stdout):
        partition = _Partition(line["name"], line["limit"])
        group = _NodeGroup(int(line["cores"]), int(line["memory"]), int(line["count"]))
        groups.setdefault(partition, []).append(group)
    default_first = sorted(groups, key=lambda partition: not partition.name.endswith("*"))
    exclusive = _exclusive_partitions()
    return [_site_for(partition, groups[partition], exclusive) for partition in default_first]


def _exclusive_partitions() -> set[str]:
    """Those that give each job whole nodes. sinfo's %h tells of them only in older releases."""

    def show(what: str) -> str:
        command = ["scontrol", "--all", "--oneliner", "show", what]
        return programs.run(command, timeout=60, check=False).stdout

    mark = r"\b(?:OverSubscribe=EXCLUSIVE|Exclusive=(?:NODE|TOPO)|ExclusiveTopo=YES)\b"
    if re.search(r"^SelectType\s*= select/linear", show("config"), re.M):
        mark = ""  # this plug-in knows no part of a node
    return set(re.findall(rf"^PartitionName=(\S+).*{mark}", show("partition"), re.M))


def _site_for(partition: _Partition, groups: list[_NodeGroup], exclusive: set[str]) -> _SlurmSite:
    """A site whose pilots fit the partition's smallest node and its time limit."""
    name = partition.name.rstrip("*")
    fewest_cores = min(group.cores for group in groups)
    memory_per_core = min(group.memory // group.cores for group in groups)
    all_cores = sum(group.cores * group.nodes for group in groups)
    sizes = [size for size in SIZES if size <= fewest_cores]
    max_cores = min(all_cores, MOST_CORES)
    if name in exclusive:
        sizes = [fewest_cores]
        max_cores = max(
            max_cores // fewest_cores * fewest_cores, *(group.cores for group in groups)
        )
    return _SlurmSite(
        name=re.sub(r"\W", "-", name).strip("-")[:LONGEST_NAME],
        partition=name,
        whole_nodes=name in exclusive,
        cores=sizes,
        memory=max(LEAST_MEMORY, memory_per_core),
        minutes=int(_pilot_seconds(partition.time_limit) // 60),
        max_cores=max_cores,
    )


def _pilot_seconds(limit: str) -> float:
    """A pilot's walltime under a limit such as "30:00", "2-00:00:00" or "infinite"."""
    if not limit[0].isdigit():
        return LONGEST_PILOT
    if limit.count(":") != 2:
        limit = f"0:{limit}"  # sinfo leaves out the hours if there are none.
    return min(units.seconds(limit), LONGEST_PILOT)


def _address_for_workers() -> str | None:
    """This machine's address on the route to a worker. No packet is sent."""
    listed = programs.run(["sinfo", "--noheader", "--Node", "--format=%o"], timeout=60, check=False)
    for node in listed.stdout.split()[:3]:
        with suppress(GlidepoolError):
            for ip in network.resolve(node, "sinfo"):
                family = socket.AF_INET if ip.version == 4 else socket.AF_INET6
                with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
                    probe.connect((str(ip), 9))
                    return str(probe.getsockname()[0])
    return None
