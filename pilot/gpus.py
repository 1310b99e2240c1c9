"""The GPUs that a pilot may offer: those it was granted, never the rest of the node's."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .environment import AMD_GPU

_DEVICE = r"\d+|(?:GPU|MIG)-[\w/-]+"
"""A GPU in CUDA_VISIBLE_DEVICES: its index, its UUID, or the UUID of a MIG instance."""
_OTHER_LISTS = ("GPU_DEVICE_ORDINAL", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# ROCm applies CUDA_VISIBLE_DEVICES and GPU_DEVICE_ORDINAL to what ROCR_VISIBLE_DEVICES has left, so
# a job must get only the last. HTCondor would set the first along with NVIDIA_VISIBLE_DEVICES.
_AMD_CONFIG = (
    "ENVIRONMENT_FOR_AssignedGPUs = ROCR_VISIBLE_DEVICES\n"
    "AUTO_SET_NVIDIA_VISIBLE_DEVICES = false\n"
    "SINGULARITY_ADD_ROCM_FLAG = true\n"
)


class Inventory(NamedTuple):
    """Some of a node's GPUs."""

    number: int
    description: str
    """In the form that condor_gpu_discovery prints."""

    @property
    def config(self) -> str:
        """For the startd, so that a job is told of its GPUs as their maker's libraries expect."""
        return _AMD_CONFIG if f'DetectedGPUs="{AMD_GPU}' in self.description else ""


_NO_GPUS = Inventory(0, "")


def inventory(
    asked: int, env: Mapping[str, str], discovery: Sequence[str], dev: Path = Path("/dev")
) -> Inventory:
    """The GPUs to offer. `discovery` is the command that runs condor_gpu_discovery."""
    if not asked:
        return _NO_GPUS
    is_amd = _is_amd(env, dev)
    granted = _granted_by_rocm(env) if is_amd else None
    if granted is None:
        granted = _listed(env, "CUDA_VISIBLE_DEVICES")
    if is_amd:
        discovery = [*discovery, "-hip", "-by-index", "-prefix", AMD_GPU]
    if granted is None:
        # We take the GPUs that we see to be ours if they are no more than we asked for. This comes
        # first, since Grid Engine's numbers are wrong where it has hidden the other GPUs from us.
        visible = _discover(discovery, env)
        if 0 < visible.number <= asked:
            return visible
        granted = _granted_by_grid_engine(env)
    devices = [name for name in granted if re.fullmatch(_DEVICE, name)][:asked]
    if not devices:
        return _NO_GPUS
    # Discovery goes by this variable for any maker's GPUs, and would add those in the others.
    only_ours = {name: value for name, value in env.items() if name not in _OTHER_LISTS}
    discovered = _discover(discovery, {**only_ours, "CUDA_VISIBLE_DEVICES": ",".join(devices)})
    if discovered.number == len(devices):
        return discovered
    # Discovery disagrees with the site, so we offer the site's list without any properties.
    if is_amd:
        names = [AMD_GPU + name for name in devices]
    else:
        names = [f"CUDA{name}" if name.isdigit() else name for name in devices]
    return Inventory(len(devices), f'DetectedGPUs="{", ".join(names)}"\n')


def _is_amd(env: Mapping[str, str], dev: Path) -> bool:
    """Unless it is told the maker, Slurm sets every maker's variable. So the drivers decide first."""
    if (dev / "nvidiactl").exists():
        return False
    if (dev / "kfd").exists():
        return True
    return "CUDA_VISIBLE_DEVICES" not in env and _granted_by_rocm(env) is not None


def _granted_by_rocm(env: Mapping[str, str]) -> list[str] | None:
    """If both variables are set, HIP's numbers are places in the other's list."""
    of_runtime = _listed(env, "ROCR_VISIBLE_DEVICES")
    of_hip = _listed(env, "HIP_VISIBLE_DEVICES")
    if of_runtime is None or of_hip is None:
        return of_hip if of_runtime is None else of_runtime
    if of_hip == of_runtime:  # The site has said the same thing twice.
        return of_runtime
    by_place = {str(place): name for place, name in enumerate(of_runtime)}
    return [by_place[place] for place in of_hip if place in by_place]


def _granted_by_grid_engine(env: Mapping[str, str]) -> list[str]:
    """The GPUs that a resource map has given the job, or else those that a prolog has chosen."""
    maps = [name for name in sorted(env) if re.fullmatch(r"SGE_HGR_(?i:\w*gpu|cuda)\w*", name)]
    return _listed(env, maps[0] if maps else "SGE_GPU") or []


def _listed(env: Mapping[str, str], variable: str) -> list[str] | None:
    """The names in a variable, or None if it is not set."""
    return env[variable].replace(",", " ").split() if variable in env else None


def _discover(discovery: Sequence[str], env: Mapping[str, str]) -> Inventory:
    command = [*discovery, "-properties", "-extra"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=env)
    except subprocess.TimeoutExpired:
        return _NO_GPUS
    detected = re.search(r'^DetectedGPUs="(.+)"', done.stdout, re.MULTILINE)
    if not detected:
        return _NO_GPUS
    return Inventory(len(detected[1].split(",")), done.stdout)
