"""Sending the pool the end of what a job printed, when HTCondor has stopped the job.

HTCondor sends nothing back from such a job. The wrapper therefore leaves a folder for it in the
pilot's folder `printed`, with the same name as the job's own folder.
"""

from __future__ import annotations

import base64
import os
from contextlib import suppress
from pathlib import Path

from . import fields, outbox
from .gateway_client import GatewayClient

KEPT = 20_000
"""Bytes from the end of each stream. Both streams then fit in one request."""


def send(
    gateway: GatewayClient, pilot_folder: Path, patience: float, running_too: bool = False
) -> None:
    """Send and remove what stopped jobs have left, and with `running_too` that of all jobs."""
    for folder in list((pilot_folder / "printed").iterdir()):
        job_folder = pilot_folder / "x" / folder.name
        if running_too or not job_folder.exists():
            with suppress(OSError):
                _send_one(gateway, folder, patience)
            with suppress(OSError):
                outbox.remove(str(folder))


def _send_one(gateway: GatewayClient, folder: Path, patience: float) -> None:
    streams = {name: _tail(folder / name) for name in outbox.STREAMS if (folder / name).exists()}
    bell = fields.one(fields.read(folder / "plan"), "bell")
    gateway.printed(bell, streams, patience)


def _tail(path: Path) -> str:
    """The end of a file, in base 64."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - KEPT))
        return base64.b64encode(file.read(KEPT)).decode()
