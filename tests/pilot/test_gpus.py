"""Which GPUs a pilot takes for its own where CUDA_VISIBLE_DEVICES does not say. HTCondor simulates them."""

import re

import pytest

from glidepool.pilot import gpus


def names(inventory):
    listed = re.match(r'DetectedGPUs="(.+)"', inventory.description)
    found = listed[1].split(", ") if listed else []
    assert len(found) == inventory.number
    return found


@pytest.fixture
def amd(htcondor):
    return [str(htcondor / "bin/condor_gpu_discovery"), "-fix-hip-guid:4", "0"]


@pytest.fixture
def nvidia(htcondor):
    return lambda count: [
        str(htcondor / "bin/condor_gpu_discovery"),
        f"-simulate:1,{count}",
        "-by-index",
    ]


@pytest.mark.parametrize(
    ("asked", "env", "driver", "offered"),
    [
        (1, {"ROCR_VISIBLE_DEVICES": "2"}, None, ["ROCm2"]),
        (2, {"ROCR_VISIBLE_DEVICES": "1,3"}, "kfd", ["ROCm1", "ROCm3"]),
        (1, {"HIP_VISIBLE_DEVICES": "3"}, "kfd", ["ROCm3"]),
        (2, {"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}, "kfd", ["ROCm3"]),
        (1, {"ROCR_VISIBLE_DEVICES": "2", "HIP_VISIBLE_DEVICES": "2"}, "kfd", ["ROCm2"]),
        (1, {"ROCR_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "2"}, "kfd", ["ROCm2"]),
        (1, {"ROCR_VISIBLE_DEVICES": "1,2", "GPU_DEVICE_ORDINAL": "1,2"}, "kfd", ["ROCm1"]),
        (1, {"ROCR_VISIBLE_DEVICES": ""}, "kfd", []),
        (1, {}, "kfd", []),
        (4, {}, "kfd", ["ROCm0", "ROCm1", "ROCm2", "ROCm3"]),
    ],
)
def test_amd_gpus_are_offered_with_their_properties(amd, tmp_path, asked, env, driver, offered):
    if driver:
        (tmp_path / driver).touch()
    found = gpus.inventory(asked, env, amd, tmp_path)
    assert names(found) == offered
    assert ("GlobalMemoryMb" in found.description) == bool(offered)
    assert ("ROCR_VISIBLE_DEVICES" in found.config) == bool(offered)


def test_an_amd_gpu_that_is_granted_by_its_uuid_keeps_that_name(amd, tmp_path):
    found = gpus.inventory(1, {"ROCR_VISIBLE_DEVICES": "GPU-0123456789abcdef"}, amd, tmp_path)
    assert names(found) == ["ROCmGPU-0123456789abcdef"]


@pytest.mark.parametrize("drivers", [[], ["nvidiactl"], ["nvidiactl", "kfd"]])
def test_nvidia_gpus_stay_so_when_slurm_sets_every_makers_variable(nvidia, tmp_path, drivers):
    for driver in drivers:
        (tmp_path / driver).touch()
    env = {"ROCR_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "2", "GPU_DEVICE_ORDINAL": "2"}
    found = gpus.inventory(1, env, nvidia(4), tmp_path)
    assert (names(found), found.config) == (["CUDA2"], "")


@pytest.mark.parametrize(
    ("visible", "env", "offered"),
    [
        (4, {"SGE_HGR_gpu": "1 3"}, ["CUDA1", "CUDA3"]),
        (4, {"SGE_HGR_gpu_card": "2", "SGE_HGR_licence": "0"}, ["CUDA2"]),
        (4, {"SGE_GPU": "0,2"}, ["CUDA0", "CUDA2"]),
        (4, {"SGE_HGR_gpu": "1", "CUDA_VISIBLE_DEVICES": "2"}, ["CUDA2"]),
        (4, {"SGE_HGR_gpu": "GPU1 GPU2"}, []),  # Such names may count from 0 or from 1.
        (2, {"SGE_HGR_gpu": "2 3"}, ["CUDA0", "CUDA1"]),  # The site hides the others.
    ],
)
def test_grid_engine_names_a_pilots_gpus(nvidia, tmp_path, visible, env, offered):
    assert names(gpus.inventory(2, env, nvidia(visible), tmp_path)) == offered
