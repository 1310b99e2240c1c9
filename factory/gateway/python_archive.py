"""The pool's Python, for nodes that have none that will do, and the script that installs it.

It is packed when a node first asks, so a pool whose nodes have their own never pays for it.
"""

import asyncio
import hashlib
import io
import logging
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from glidepool.factory.pilots import launcher
from glidepool.pool.condor.runtime import python
from glidepool.pool.errors import GlidepoolError

PIECE = 480 * 1024  # bytes in one request: Squid as it comes keeps nothing above 512 KB
FOR_EVER = {"Cache-Control": "public, max-age=31536000, immutable"}
PACK_AGAIN = 60  # seconds after a failure
_STEP = 16 * 1024  # bytes that are added to a piece at a time

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Packed:
    """The archive is the files one after the other, which a node can part without `tar`."""

    script: str
    digest: str = ""
    pieces: tuple[bytes, ...] = ()
    """Each is compressed by itself, so that `curl` can undo that, and the node needs no `gzip`."""


class PythonArchive:
    """Only the HTTP thread uses it."""

    def __init__(self, cache_port: int) -> None:
        """`cache_port` is where sites' caches get the pieces."""
        self._cache_port = cache_port
        self._packing: asyncio.Task[_Packed] | None = None

    def script_route(self) -> web.RouteDef:
        return web.get(launcher.PYTHON_PATH, self._send_script)

    def piece_route(self) -> web.RouteDef:
        path = launcher.PYTHON_PATH + "/{digest:[0-9a-f]{64}}/{piece:[0-9]{1,4}}"
        return web.get(path, self._send_piece)

    async def _send_script(self, request: web.Request) -> web.Response:
        return web.Response(text=(await self._packed()).script)

    async def _send_piece(self, request: web.Request) -> web.Response:
        packed = await self._packed()
        number = int(request.match_info["piece"])
        if request.match_info["digest"] != packed.digest or number >= len(packed.pieces):
            raise web.HTTPNotFound
        headers = {**FOR_EVER, "Content-Encoding": "gzip"}
        return web.Response(body=packed.pieces[number], headers=headers)

    async def _packed(self) -> _Packed:
        if not self._packing:
            self._packing = asyncio.create_task(self._pack_or_explain())
        # The others wait on, if this caller hangs up.
        return await asyncio.shield(self._packing)

    async def _pack_or_explain(self) -> _Packed:
        try:
            return await asyncio.to_thread(self._pack)
        except (GlidepoolError, OSError) as error:
            log.error("cannot pack Python for nodes that have none: %s", error)
            asyncio.get_running_loop().call_later(PACK_AGAIN, self._forget)
            # Anybody may ask, so the reason, which may name our files, stays in the log.
            return _Packed(launcher.failing_script("the factory cannot pack it; see its log"))

    def _forget(self) -> None:
        self._packing = None

    def _pack(self) -> _Packed:
        files = python.build(Path(sys.executable))
        archive = b"".join(files.values())
        digest = hashlib.sha256(archive).hexdigest()
        pieces = tuple(_pieces(archive))
        sizes = {name: len(content) for name, content in files.items()}
        script = launcher.python_script(sizes, digest, len(pieces), self._cache_port)
        return _Packed(script, digest, pieces)


def _pieces(archive: bytes) -> Iterator[bytes]:
    """Compress it into as few pieces as a cache will keep."""
    rest = io.BytesIO(archive)
    while rest.tell() < len(archive):
        gzip = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
        piece = bytearray()
        while len(piece) < PIECE - 2 * _STEP and (step := rest.read(_STEP)):
            piece += gzip.compress(step) + gzip.flush(zlib.Z_SYNC_FLUSH)
        yield bytes(piece + gzip.flush())
