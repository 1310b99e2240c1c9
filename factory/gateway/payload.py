"""The archive with HTCondor that pilots fetch. It goes over plain HTTP, in pieces that a site's cache can keep."""

import hashlib
import platform

from aiohttp import web

from glidepool.pilot.protocol import Payload
from glidepool.pool.setup import Setup

PIECE = 480 * 1024  # bytes in one request: Squid as it comes keeps nothing above 512 KB


class PayloadFile:
    """Its address holds its digest, so a cache may keep it for ever."""

    def __init__(self, setup: Setup) -> None:
        self._identity = setup.identity
        self._path = setup.home.runtime / "pilot.tar.gz"
        with self._path.open("rb") as file:
            self._digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._size = self._path.stat().st_size
        self._bytes_served = 0

    def describe(self) -> Payload:
        return Payload(
            url=f"http://{self._identity.address}:{self._identity.payload_port}/payload/{self._digest}",
            piece=PIECE,
            size=self._size,
            sha256=self._digest,
            architecture=platform.machine(),
        )

    def times_served(self) -> float:
        return self._bytes_served / self._size

    def route(self) -> web.RouteDef:
        return web.get(f"/payload/{self._digest}/{{piece:[0-9]{{1,4}}}}", self._send_piece)

    def routes(self) -> list[web.RouteDef]:
        """Those of the plain HTTP port."""
        return [self.route()]

    def gateway_routes(self) -> list[web.RouteDef]:
        """Those of the HTTPS port."""
        return []

    async def _send_piece(self, request: web.Request) -> web.Response:
        with self._path.open("rb") as file:
            file.seek(int(request.match_info["piece"]) * PIECE)
            piece = file.read(PIECE)
        self._bytes_served += len(piece)
        return web.Response(
            body=piece, headers={"Cache-Control": "public, max-age=31536000, immutable"}
        )
