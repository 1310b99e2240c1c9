"""Fetching HTCondor, through the site's cache if it has one, and unpacking it once it is verified."""

from __future__ import annotations

import hashlib
import http.client
import platform
import tarfile
import time
import urllib.request
from pathlib import Path
from typing import Any

from .endings import Ended, Ending, Step

STALL = 15  # seconds without a byte, after which a download counts as hung


def install(payload: dict[str, Any], cache: str | None, folder: Path, patience: float) -> str:
    """Unpack the payload into `folder`. Returns what went wrong with the site's cache, if anything did."""
    if platform.machine() != payload["architecture"]:
        detail = f"the node is {platform.machine()}, and the pool's HTCondor is for {payload['architecture']}"
        raise Ended(Ending.CHECK, detail, Step.ARCHITECTURE)
    archive = folder / "payload.tar.gz"
    cache = None if cache == "DISABLED" else cache  # how OSG sites say that they have none
    cache_problem = _download(payload, cache, archive) if cache else ""
    if cache_problem or not cache:
        began = time.monotonic()
        while problem := _download(payload, None, archive):
            if "SHA-256" in problem or time.monotonic() - began > patience:
                raise Ended(Ending.BROKEN, f"{payload['url']}: {problem}", Step.PAYLOAD)
            time.sleep(2)
    with tarfile.open(archive) as verified:
        verified.extraction_filter = lambda member, path: member
        verified.extractall(folder)
    archive.unlink()
    return cache_problem and f"the HTTP cache failed ({cache_problem}), so pilots download directly"


def _download(payload: dict[str, Any], proxy: str | None, archive: Path) -> str:
    """Returns the problem, or nothing once `archive` is the payload."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    digest, size = hashlib.sha256(), 0
    try:
        with archive.open("wb") as file:
            for number, start in enumerate(range(0, payload["size"], payload["piece"])):
                request = urllib.request.Request(f"{payload['url']}/{number}")
                if proxy:
                    request.set_proxy(
                        proxy.rpartition("//")[2].rpartition("@")[2].rstrip("/"), "http"
                    )
                with opener.open(request, timeout=STALL) as reply:
                    piece = reply.read(payload["piece"] + 1)
                digest.update(piece)
                size += file.write(piece)
                if size < start + payload["piece"]:
                    break
    except (OSError, ValueError, http.client.HTTPException) as error:
        return str(getattr(error, "reason", error))
    if size < payload["size"]:
        return f"cut off after {size} of {payload['size']} bytes"
    return "" if digest.hexdigest() == payload["sha256"] else "its SHA-256 is not the payload's"
