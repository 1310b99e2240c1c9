"""The GPUs that a pilot may offer: those it was granted, never the rest of the node's."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_DEVICE = r"\d+|(?:GPU|MIG)-[\w/-]+"
"""A GPU in CUDA_VISIBLE_DEVICES: its index, its UUID, or the UUID of a MIG instance."""


class Inventory(NamedTuple):
    """Some of a node's GPUs."""

    number: int
    description: str
    """In the form that condor_gpu_discovery prints."""


_NO_GPUS = Inventory(0, "")


def inventory(asked: int, env: Mapping[str, str], discovery: Sequence[str]) -> Inventory:
    """The GPUs to offer. `discovery` is the command that runs condor_gpu_discovery."""
    if not asked:
        return _NO_GPUS
    granted = env.get("CUDA_VISIBLE_DEVICES")
    if granted is None:
        # The site has not said which GPUs are ours. We take those that we see to be ours only if
        # they are no more than we asked for.
        visible = _discover(discovery, env)
        return visible if 0 < visible.number <= asked else _NO_GPUS
    listed = [name.strip() for name in granted.split(",")]
    devices = [name for name in listed if re.fullmatch(_DEVICE, name)][:asked]
    if not devices:
        return _NO_GPUS
    discovered = _discover(discovery, {**env, "CUDA_VISIBLE_DEVICES": ",".join(devices)})
    if discovered.number == len(devices):
        return discovered
    # Discovery disagrees with the site, so we offer the site's list without any properties.
    names = ", ".join(f"CUDA{name}" if name.isdigit() else name for name in devices)
    return Inventory(len(devices), f'DetectedGPUs="{names}"\n')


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
