"""What a pilot was really granted: the least of what it asked for and of all that the node says."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

CORE_VARIABLES = ("SLURM_CPUS_ON_NODE", "NSLOTS", "PBS_NP", "NCPUS", "LSB_DJOB_NUMPROC")
MEGABYTE = 1 << 20


@dataclass(frozen=True)
class Allocation:
    cores: int
    memory: int
    """Megabytes."""
    end: float
    """When the site takes the node back, by this node's clock."""


def find(
    asked: Allocation, now: float, env: Mapping[str, str], root: Path = Path("/")
) -> Allocation:
    """`root` is where /proc and /sys are."""
    slot = _condor_slot(env)
    cores = _least(
        asked.cores,
        *(env.get(name) for name in CORE_VARIABLES),
        slot.get("cpus"),
        _feature(env, "allocated_cpu"),
        _pinned_cores(root),
        *_cgroup_cores(root),
    )
    per_core = _number(env.get("SLURM_MEM_PER_CPU"))
    memory = _least(
        asked.memory,
        env.get("SLURM_MEM_PER_NODE"),
        per_core * (_number(env.get("SLURM_CPUS_ON_NODE")) or cores),
        slot.get("memory"),
        _feature(env, "max_rss_bytes") / MEGABYTE,
        meminfo("MemTotal", root),
        *(
            _number(_read(folder / "memory.limit_in_bytes")) / MEGABYTE
            for folder in _cgroups(root, "memory")
        ),
        *(_number(_read(folder / "memory.max")) / MEGABYTE for folder in _cgroups(root, "")),
    )
    limit = _feature(env, "wall_limit_secs") or _number(env.get("PBS_WALLTIME"))
    end = _least(
        asked.end,
        env.get("SLURM_JOB_END_TIME") or _slurm_end(env, now),
        slot.get("glidein_todie"),
        slot.get("glidepooldeadline"),
        _feature(env, "shutdowntime_job"),
        limit and (_feature(env, "jobstart_secs") or now) + limit,
    )
    return Allocation(max(1, int(cores)), int(memory), end)


def meminfo(key: str, root: Path = Path("/")) -> float:
    """Megabytes."""
    found = re.search(rf"^{key}:\s*(\d+) kB", _read(root / "proc/meminfo"), re.MULTILINE)
    return int(found[1]) / 1024 if found else 0


def _least(*limits: float | str | None) -> float:
    """The smallest of the limits that are set. Zero, like "max" and -1, means no limit."""
    return min(number for number in map(_number, limits) if number > 0)


def _number(text: float | str | None) -> float:
    try:
        return float(text or 0)
    except ValueError:
        return 0


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _feature(env: Mapping[str, str], name: str) -> float:
    """A value of WLCG's Machine/Job Features."""
    return _number(_read(Path(env["JOBFEATURES"], name))) if env.get("JOBFEATURES") else 0


def _condor_slot(env: Mapping[str, str]) -> dict[str, str]:
    """The slot that holds this pilot, where the site runs HTCondor."""
    ad = _read(Path(env["_CONDOR_MACHINE_AD"])) if env.get("_CONDOR_MACHINE_AD") else ""
    return {name.lower(): value for name, value in re.findall(r"^(\w+) = (\d+)$", ad, re.MULTILINE)}


def _slurm_end(env: Mapping[str, str], now: float) -> float:
    """Before 23.02, Slurm tells a job its end only when asked."""
    if not env.get("SLURM_JOB_ID"):
        return 0
    ask = ["squeue", "--noheader", "--jobs", env["SLURM_JOB_ID"], "--format=%L"]
    try:
        said = subprocess.run(ask, capture_output=True, text=True, timeout=20, env=env).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    left = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", said.strip())
    return (
        now + sum(int(n or 0) * s for n, s in zip(left.groups(), (86400, 3600, 60, 1)))
        if left
        else 0
    )


def _pinned_cores(root: Path) -> int:
    """The cores that this process is confined to, if that is fewer than the node's."""
    allowed = re.search(
        r"^Cpus_allowed_list:\s*(\S+)", _read(root / "proc/self/status"), re.MULTILINE
    )
    count = _count(allowed[1]) if allowed else 0
    return (
        count
        if count < (_count(_read(root / "sys/devices/system/cpu/online")) or os.cpu_count() or 0)
        else 0
    )


def _count(cpu_list: str) -> int:
    return sum(
        int(last or first) - int(first) + 1
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", cpu_list)
    )


def _cgroup_cores(root: Path) -> Iterator[float]:
    for folder in _cgroups(root, "cpu"):
        yield _number(_read(folder / "cpu.cfs_quota_us")) / (
            _number(_read(folder / "cpu.cfs_period_us")) or 1
        )
    for folder in _cgroups(root, ""):
        quota, _, period = _read(folder / "cpu.max").partition(" ")
        yield _number(quota) / (_number(period) or 1)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and its parents: a limit may stand on any of them. Version 2's controller is ""."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (
                root / "sys/fs/cgroup" / controller / level for level in (own, *own.parents)
            )
