"""Sending the pool the end of what a job printed, when HTCondor has stopped it and so sends nothing back."""

from __future__ import annotations

import base64
import os
from contextlib import suppress
from pathlib import Path

from . import fields, outbox
from .gateway_client import GatewayClient

KEPT = 20_000  # bytes of each stream; both fit in one request


def send(gateway: GatewayClient, pilot: Path, patience: float, running_too: bool = False) -> None:
    """The wrapper leaves a folder in `printed` for each such job, named as the job's own."""
    for folder in list((pilot / "printed").iterdir()):
        if running_too or not (pilot / "x" / folder.name).exists():
            with suppress(OSError):
                streams = {
                    name: _tail(folder / name)
                    for name in outbox.STREAMS
                    if (folder / name).exists()
                }
                bell = fields.one(fields.read(folder / "plan"), "bell")
                gateway.printed(bell, streams, patience)
            with suppress(OSError):
                outbox.remove(str(folder))


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - KEPT))
        return base64.b64encode(file.read(KEPT)).decode()
