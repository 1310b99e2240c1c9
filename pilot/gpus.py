"""The GPUs that a pilot may offer: those it was granted, never the rest of the node's."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping, Sequence

_DEVICE = r"\d+|(?:GPU|MIG)-[\w/-]+"


def inventory(asked: int, env: Mapping[str, str], discovery: Sequence[str]) -> tuple[int, str]:
    """How many to offer, and their description in the form that HTCondor's `discovery` program prints."""
    if not asked:
        return 0, ""
    granted = env.get("CUDA_VISIBLE_DEVICES")
    if granted is None:
        # With no word from the site, what we see is ours only if it is no more than we asked for.
        count, text = _discover(discovery, env)
        return (count, text) if 0 < count <= asked else (0, "")
    devices = [name.strip() for name in granted.split(",") if re.fullmatch(_DEVICE, name.strip())][
        :asked
    ]
    if not devices:
        return 0, ""
    count, text = _discover(discovery, {**env, "CUDA_VISIBLE_DEVICES": ",".join(devices)})
    if count == len(devices):
        return count, text
    names = ", ".join(f"CUDA{name}" if name.isdigit() else name for name in devices)
    return len(devices), f'DetectedGPUs="{names}"\n'


def _discover(discovery: Sequence[str], env: Mapping[str, str]) -> tuple[int, str]:
    try:
        text = subprocess.run(
            [*discovery, "-properties", "-extra"],
            capture_output=True,
            text=True,
            timeout=120,
            env=env,
        ).stdout
    except subprocess.TimeoutExpired:
        return 0, ""
    found = re.search(r'^DetectedGPUs="(.+)"', text, re.MULTILINE)
    return (len(found[1].split(",")), text) if found else (0, "")
