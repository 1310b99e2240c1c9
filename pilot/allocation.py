"""What a pilot was really granted, which may be less than it asked for, or a whole node."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

CORE_VARIABLES = ("SLURM_CPUS_ON_NODE", "NSLOTS", "PBS_NP", "NCPUS", "LSB_DJOB_NUMPROC")
MEGABYTE = 1 << 20
USABLE_MEMORY = 0.95
"""The part of a whole node's memory that is not left to its system."""
_CGROUP_V2 = ""
"""Version 2 of cgroups has one hierarchy, which /proc/self/cgroup lists with no controller."""


@dataclass(frozen=True)
class Allocation:
    """The share of a node that a pilot asks for, or is granted."""

    cores: int
    memory: int
    """Megabytes."""
    end: float
    """When the site takes the node back, by this node's clock."""


def find(
    asked: Allocation,
    now: float,
    env: Mapping[str, str],
    root: Path = Path("/"),
    may_grow: bool = False,
) -> Allocation:
    """Cut `asked` down to every limit that the batch system or the kernel has set.

    With `may_grow`, the Slurm job that we run in is the pilot's own, and so is all that it was
    given beyond `asked`. `root` is where /proc and /sys are.
    """
    if may_grow:
        asked = _grown(asked, env, root)
    slot = _condor_slot(env)
    cores = _least(
        asked.cores,
        *(env.get(name) for name in CORE_VARIABLES),
        slot.get("cpus"),
        _job_feature(env, "allocated_cpu"),
        _pinned_cores(root),
        *_cgroup_cores(root),
    )
    slurm_cores = _number(env.get("SLURM_CPUS_ON_NODE")) or cores
    memory = _least(
        asked.memory,
        _slurm_memory(env, slurm_cores),
        slot.get("memory"),
        _job_feature(env, "max_rss_bytes") / MEGABYTE,
        meminfo("MemTotal", root),
        *_cgroup_megabytes(root),
    )
    end = _least(
        asked.end,
        env.get("SLURM_JOB_END_TIME") or _slurm_end(env, now),
        slot.get("glidein_todie"),
        slot.get("glidepooldeadline"),
        _job_feature(env, "shutdowntime_job"),
        _walltime_end(env, now),
    )
    return Allocation(max(1, int(cores)), int(memory), end)


def slot_disk(env: Mapping[str, str]) -> int | None:
    """The megabytes of disk of the HTCondor slot that holds this pilot, if we asked for them.

    A pilot that came another way, as through an ARC CE, has a nominal amount that nobody chose.
    """
    job = _read(Path(env["_CONDOR_JOB_AD"])) if env.get("_CONDOR_JOB_AD") else ""
    kilobytes = _condor_slot(env).get("disk")
    if not kilobytes or not re.search(r"^GlidepoolTag = ", job, re.MULTILINE):
        return None
    return int(kilobytes) // 1024


def _grown(asked: Allocation, env: Mapping[str, str], root: Path) -> Allocation:
    """`asked` with all the cores that Slurm gave, and as much memory for each as the node has."""
    cores = max(asked.cores, int(_number(env.get("SLURM_CPUS_ON_NODE"))))
    memory = _least(asked.memory * cores / asked.cores, meminfo("MemTotal", root) * USABLE_MEMORY)
    return Allocation(cores, max(asked.memory, int(memory)), asked.end)


def meminfo(key: str, root: Path = Path("/")) -> float:
    """A figure of /proc/meminfo in megabytes, or 0 if it is not there."""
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


def _job_feature(env: Mapping[str, str], name: str) -> float:
    """A value of WLCG's Machine/Job Features, or 0 if the site does not give it."""
    if not env.get("JOBFEATURES"):
        return 0
    return _number(_read(Path(env["JOBFEATURES"], name)))


def _condor_slot(env: Mapping[str, str]) -> dict[str, str]:
    """The whole numbers in the ad of the slot that holds this pilot, if the site runs HTCondor."""
    if not env.get("_CONDOR_MACHINE_AD"):
        return {}
    ad = _read(Path(env["_CONDOR_MACHINE_AD"]))
    attributes = re.findall(r"^(\w+) = (\d+)$", ad, re.MULTILINE)
    return {name.lower(): value for name, value in attributes}


def _walltime_end(env: Mapping[str, str], now: float) -> float:
    """The end of the pilot at a site that gives its limit as a duration, or 0."""
    walltime = _job_feature(env, "wall_limit_secs") or _number(env.get("PBS_WALLTIME"))
    if not walltime:
        return 0
    started = _job_feature(env, "jobstart_secs") or now
    return started + walltime


def _squeue(env: Mapping[str, str], format_option: str) -> str:
    """What Slurm says of the job that we run in, or nothing."""
    if not env.get("SLURM_JOB_ID"):
        return ""
    command = ["squeue", "--noheader", "--jobs", env["SLURM_JOB_ID"], format_option]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=20, env=env).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return output.strip()


def _slurm_memory(env: Mapping[str, str], cores: float) -> float:
    """The megabytes that Slurm gave, or 0. After --mem=0, only its record of the job may tell."""
    told = (_number(env.get("SLURM_MEM_PER_NODE")), _number(env.get("SLURM_MEM_PER_CPU")) * cores)
    if max(told) > 0:
        return _least(*told)
    found = re.search(r"(?:^|,)mem=([\d.]+)([MGT])", _squeue(env, "--Format=tres-alloc:500"))
    megabytes = _number(found[1]) * 1024.0 ** "MGT".index(found[2]) if found else 0
    # A node whose memory the site has not configured has 1 MB.
    return megabytes if megabytes > 1 else 0


def _slurm_end(env: Mapping[str, str], now: float) -> float:
    """Ask Slurm when the pilot ends, or return 0. Before 23.02, Slurm tells only when asked."""
    left = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", _squeue(env, "--format=%L"))
    if not left:
        return 0
    days, hours, minutes, seconds = map(int, left.groups(default="0"))
    seconds_left = days * 86400 + hours * 3600 + minutes * 60 + seconds
    return now + seconds_left


def _pinned_cores(root: Path) -> int:
    """The cores that this process is confined to, if that is fewer than the node's, or else 0."""
    status = _read(root / "proc/self/status")
    allowed_list = re.search(r"^Cpus_allowed_list:\s*(\S+)", status, re.MULTILINE)
    allowed = _count_cores(allowed_list[1]) if allowed_list else 0
    online = _count_cores(_read(root / "sys/devices/system/cpu/online")) or os.cpu_count() or 0
    return allowed if allowed < online else 0


def _count_cores(cpu_list: str) -> int:
    """The length of a list in the kernel's form, such as "0-3,8"."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", cpu_list)
    return sum(int(last or first) - int(first) + 1 for first, last in ranges)


def _cgroup_cores(root: Path) -> Iterator[float]:
    for folder in _cgroups(root, "cpu"):
        quota = _read(folder / "cpu.cfs_quota_us")
        period = _read(folder / "cpu.cfs_period_us")
        yield _number(quota) / (_number(period) or 1)
    for folder in _cgroups(root, _CGROUP_V2):
        quota, _, period = _read(folder / "cpu.max").partition(" ")
        yield _number(quota) / (_number(period) or 1)


def _cgroup_megabytes(root: Path) -> Iterator[float]:
    for folder in _cgroups(root, "memory"):
        yield _number(_read(folder / "memory.limit_in_bytes")) / MEGABYTE
    for folder in _cgroups(root, _CGROUP_V2):
        yield _number(_read(folder / "memory.max")) / MEGABYTE


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its parents, since any of them may set a limit."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for level in (own, *own.parents):
                yield root / "sys/fs/cgroup" / controller / level
