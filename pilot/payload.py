"""Fetching HTCondor, through the site's cache if it has one, and unpacking it once verified."""

from __future__ import annotations

import hashlib
import http.client
import platform
import tarfile
import time
import urllib.request
from pathlib import Path

from .endings import Ended, Ending, Step
from .protocol import Payload

STALL = 15
"""Seconds without a byte, after which a download counts as hung."""
NO_CACHE = "DISABLED"
"""What an OSG site gives as the address of its cache when it has none."""


class _DownloadFailed(Exception):
    """One try at downloading the payload has failed."""


class _WrongChecksum(_DownloadFailed):
    """The whole archive came, and is not the payload. Asking the same server again is no use."""


def install(payload: Payload, cache: str | None, folder: Path, patience: float) -> str:
    """Unpack the payload into `folder`. Returns a warning if the site's cache did not work."""
    if platform.machine() != payload["architecture"]:
        detail = (
            f"the node is {platform.machine()}, "
            f"and the pool's HTCondor is for {payload['architecture']}"
        )
        raise Ended(Ending.CHECK, detail, Step.ARCHITECTURE)
    archive = folder / "payload.tar.gz"
    warning = ""
    if cache and cache != NO_CACHE:
        try:
            _download(payload, cache, archive)
        except _DownloadFailed as problem:
            warning = f"the HTTP cache failed ({problem}), so pilots download directly"
            _download_directly(payload, archive, patience)
    else:
        _download_directly(payload, archive, patience)
    with tarfile.open(archive) as verified:
        # The checksum has shown that the archive is the pool's own, so no member is filtered.
        verified.extraction_filter = lambda member, path: member
        verified.extractall(folder)
    archive.unlink()
    return warning


def _download_directly(payload: Payload, archive: Path, patience: float) -> None:
    """Download from the pool, and try again after a failure until `patience` seconds are over."""
    began = time.monotonic()
    while True:
        try:
            _download(payload, None, archive)
            return
        except _DownloadFailed as problem:
            if isinstance(problem, _WrongChecksum) or time.monotonic() - began > patience:
                raise Ended(Ending.BROKEN, f"{payload['url']}: {problem}", Step.PAYLOAD) from None
        time.sleep(2)


def _download(payload: Payload, proxy: str | None, archive: Path) -> None:
    """Try once to write the payload to `archive`, piece by piece, and verify it."""
    # The empty handler makes urllib ignore the proxies that the environment names.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    digest = hashlib.sha256()
    size = 0
    try:
        with archive.open("wb") as file:
            for number, start in enumerate(range(0, payload["size"], payload["piece"])):
                request = urllib.request.Request(f"{payload['url']}/{number}")
                if proxy:
                    request.set_proxy(_host_and_port(proxy), "http")
                with opener.open(request, timeout=STALL) as reply:
                    # With the extra byte, a piece that is too long fails the checksum.
                    piece = reply.read(payload["piece"] + 1)
                digest.update(piece)
                size += file.write(piece)
                if size < start + payload["piece"]:
                    break
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _DownloadFailed(str(getattr(error, "reason", error))) from error
    if size < payload["size"]:
        raise _DownloadFailed(f"cut off after {size} of {payload['size']} bytes")
    if digest.hexdigest() != payload["sha256"]:
        raise _WrongChecksum("its SHA-256 is not the payload's")


def _host_and_port(proxy: str) -> str:
    """A proxy's address without the scheme, user and final slash that sites may give it."""
    without_scheme = proxy.rpartition("//")[2]
    without_user = without_scheme.rpartition("@")[2]
    return without_user.rstrip("/")
