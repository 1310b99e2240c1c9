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

from .endings import Ended, Ending

STALL = 15  # seconds without a byte, after which a download counts as hung


def install(payload: dict[str, Any], cache: str | None, folder: Path, patience: float) -> str:
    """Unpack the payload into `folder`. Returns what went wrong with the site's cache, if anything did."""
    if platform.machine() != payload["architecture"]:
        detail = f"the node is {platform.machine()}, and the pool's HTCondor is for {payload['architecture']}"
        raise Ended(Ending.CHECK, detail, "architecture")
    archive = folder / "payload.tar.gz"
    cache_problem = _download(payload, cache, archive) if cache else ""
    if cache_problem or not cache:
        began = time.monotonic()
        while problem := _download(payload, None, archive):
            if "SHA-256" in problem or time.monotonic() - began > patience:
                raise Ended(Ending.BROKEN, f"{payload['url']}: {problem}", "payload")
            time.sleep(2)
    with tarfile.open(archive) as verified:
        verified.extraction_filter = lambda member, path: member
        verified.extractall(folder)
    archive.unlink()
    return cache_problem and f"the HTTP cache failed ({cache_problem}), so pilots download directly"


def _download(payload: dict[str, Any], proxy: str | None, archive: Path) -> str:
    """Returns the problem, or nothing once `archive` is the payload."""
    request = urllib.request.Request(payload["url"])
    if proxy:
        request.set_proxy(proxy.rpartition("//")[2].rpartition("@")[2].rstrip("/"), "http")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    digest, size = hashlib.sha256(), 0
    try:
        with opener.open(request, timeout=STALL) as reply, archive.open("wb") as file:
            while size <= payload["size"] and (chunk := reply.read(1 << 18)):
                digest.update(chunk)
                size += file.write(chunk)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return str(getattr(error, "reason", error))
    if size < payload["size"]:
        return f"cut off after {size} of {payload['size']} bytes"
    return "" if digest.hexdigest() == payload["sha256"] else "its SHA-256 is not the payload's"
