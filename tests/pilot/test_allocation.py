"""What a pilot concludes from what its node says about cores, memory, time and GPUs."""

import re

import pytest

from glidepool.pilot import allocation, gpus
from glidepool.pilot.allocation import Allocation

NOW = 1_800_000_000
ASKED = Allocation(cores=64, memory=256 * 1024, end=NOW + 12 * 3600)
GB = 1 << 30
HOST = {
    "proc/meminfo": "MemTotal:       528482304 kB\n",
    "proc/self/status": "Cpus_allowed_list:\t0-63\n",
    "sys/devices/system/cpu/online": "0-63\n",
}


def find(root, files, env):
    for name, text in {**HOST, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))
    filled_in = {name: value.format(root=root) for name, value in env.items()}
    return allocation.find(ASKED, NOW, filled_in, root)


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({}, {"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "2048"}),
        ({}, {"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_NODE": "8192"}),
        (
            {"ad": "Cpus = 4\nDetectedCpus = 64\nMemory = 8192\n"},
            {"_CONDOR_MACHINE_AD": "{root}/ad"},
        ),
        ({"job/allocated_cpu": 4, "job/max_rss_bytes": 8 * GB}, {"JOBFEATURES": "{root}/job"}),
        (
            {
                "proc/self/cgroup": "5:cpu,cpuacct:/batch/job\n4:memory:/batch/job\n",
                "sys/fs/cgroup/cpu/batch/job/cpu.cfs_quota_us": 400000,
                "sys/fs/cgroup/cpu/batch/job/cpu.cfs_period_us": 100000,
                "sys/fs/cgroup/cpu/batch/cpu.cfs_quota_us": -1,
                "sys/fs/cgroup/memory/batch/job/memory.limit_in_bytes": 8 * GB,
                "sys/fs/cgroup/memory/memory.limit_in_bytes": 9223372036854771712,
            },
            {},
        ),
        (
            {
                "proc/self/cgroup": "0::/batch/job/step/task\n",
                "sys/fs/cgroup/batch/job/step/task/cpu.max": "max 100000\n",
                "sys/fs/cgroup/batch/job/step/task/memory.max": "max\n",
                "sys/fs/cgroup/batch/job/cpu.max": "400000 100000\n",
                "sys/fs/cgroup/batch/job/memory.max": 8 * GB,
            },
            {},
        ),
        (
            {
                "proc/self/status": "Cpus_allowed_list:\t2-3,34,35\n",
                "proc/meminfo": "MemTotal: 8388608 kB",
            },
            {},
        ),
    ],
    ids=[
        "slurm",
        "slurm per node",
        "htcondor",
        "job features",
        "cgroup v1",
        "cgroup v2 parent",
        "pinned",
    ],
)
def test_four_cores_and_8_gb_on_a_large_host(tmp_path, files, env):
    assert find(tmp_path, files, env) == Allocation(4, 8192, ASKED.end)


def test_nonsense_and_larger_grants_leave_what_was_asked(tmp_path):
    env = {
        "NSLOTS": "many",
        "SLURM_CPUS_ON_NODE": "128",
        "SLURM_MEM_PER_NODE": "0",
        "SLURM_JOB_END_TIME": "",
    }
    assert find(tmp_path, {}, env) == ASKED


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({}, {"SLURM_JOB_END_TIME": str(NOW + 600), "PBS_WALLTIME": "7200"}),
        ({"ad": f"GLIDEIN_ToDie = {NOW + 600}\n"}, {"_CONDOR_MACHINE_AD": "{root}/ad"}),
        (
            {"job/jobstart_secs": NOW - 400, "job/wall_limit_secs": 1000},
            {"JOBFEATURES": "{root}/job"},
        ),
    ],
)
def test_the_earliest_deadline_wins(tmp_path, files, env):
    assert find(tmp_path, files, env).end == NOW + 600


@pytest.mark.parametrize(
    ("said", "left"), [("9:58", 598), ("0-01:00:00", 3600), ("UNLIMITED", 12 * 3600)]
)
def test_an_older_slurm_is_asked_for_the_time_left(tmp_path, said, left):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho {said}\n")
    (tmp_path / "squeue").chmod(0o755)
    assert find(tmp_path, {}, {"SLURM_JOB_ID": "7", "PATH": "{root}"}).end == NOW + left


@pytest.fixture
def four_gpus(htcondor):
    """HTCondor's own discovery, simulating a host with four GPUs."""
    return [str(htcondor / "bin/condor_gpu_discovery"), "-simulate:1,4"]


@pytest.mark.parametrize(
    ("asked", "env"),
    [
        (0, {}),
        (0, {"CUDA_VISIBLE_DEVICES": "0,1"}),
        (1, {}),
        (1, {"CUDA_VISIBLE_DEVICES": ""}),
        (1, {"CUDA_VISIBLE_DEVICES": "NoDevFiles"}),
        (1, {"CUDA_VISIBLE_DEVICES": "-1"}),
    ],
)
def test_a_pilot_that_was_granted_no_gpu_offers_none(four_gpus, asked, env):
    assert gpus.inventory(asked, env, four_gpus) == (0, "")


def test_a_pilot_offers_exactly_the_gpu_that_it_was_granted(four_gpus):
    def detected(asked, **env):
        count, text = gpus.inventory(asked, env, four_gpus)
        listed = re.match(r'DetectedGPUs="(.+)"', text)
        names = listed[1].split(", ")
        assert count == len(names)
        return names

    everything = detected(4)
    assert len(set(everything)) == 4
    assert detected(1, CUDA_VISIBLE_DEVICES="2") == [everything[2]]
    assert detected(1, CUDA_VISIBLE_DEVICES="3,1") == [everything[3]]
    assert detected(1, CUDA_VISIBLE_DEVICES=everything[1]) == [everything[1]]
    assert detected(1, CUDA_VISIBLE_DEVICES="MIG-0e1f2a3b-4c5d") == ["MIG-0e1f2a3b-4c5d"]


@pytest.mark.parametrize(
    ("env", "may_grow", "expected"),
    [
        ({"SLURM_CPUS_ON_NODE": "16", "SLURM_MEM_PER_NODE": "0"}, True, (16, 16000)),
        ({"SLURM_CPUS_ON_NODE": "16", "SLURM_MEM_PER_NODE": "2000"}, True, (16, 2000)),
        ({"SLURM_CPUS_ON_NODE": "64"}, True, (64, 38000)),  # the system keeps a little
        ({"SLURM_CPUS_ON_NODE": "1"}, True, (1, 2000)),
        ({"SLURM_CPUS_ON_NODE": "16"}, False, (2, 2000)),
        ({}, True, (2, 2000)),
    ],
)
def test_a_pilot_grows_only_into_a_slurm_job_of_its_own(tmp_path, env, may_grow, expected):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text(f"MemTotal: {40000 * 1024} kB\n")
    found = allocation.find(Allocation(2, 2000, NOW + 60), NOW, env, tmp_path, may_grow)
    assert (found.cores, found.memory) == expected


@pytest.mark.parametrize(("said", "memory"), [("1500M", 1500), ("1.50G", 1536), ("1M", 2000)])
def test_slurm_is_asked_for_the_memory_that_it_did_not_tell_of(tmp_path, said, memory):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho cpu=2,mem={said},gres/gpumem=9M\n")
    (tmp_path / "squeue").chmod(0o755)
    env = {"SLURM_JOB_ID": "7", "SLURM_MEM_PER_NODE": "0", "PATH": str(tmp_path)}
    assert allocation.find(Allocation(2, 2000, NOW + 60), NOW, env, tmp_path).memory == memory
