"""The archive with HTCondor that pilots fetch. It goes over plain HTTP, in pieces that a site's cache can keep."""

import hashlib
import platform

from aiohttp import web

from glidepool.factory.gateway.python_archive import FOR_EVER, PIECE, PythonArchive
from glidepool.pilot.protocol import Payload
from glidepool.pool import network
from glidepool.pool.setup import Setup


class PayloadFile:
    """Its address holds its digest, so a cache may keep it for ever."""

    def __init__(self, setup: Setup) -> None:
        self._identity = setup.identity
        self._path = setup.home.runtime / "pilot.tar.gz"
        with self._path.open("rb") as file:
            self._digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._size = self._path.stat().st_size
        self._bytes_served = 0
        self._python = PythonArchive(setup.identity.payload_port)

    def describe(self, host: str) -> Payload:
        """For a pilot that reaches the pool as `host`."""
        server = network.host_port(host, self._identity.payload_port)
        return Payload(
            url=f"http://{server}/payload/{self._digest}",
            piece=PIECE,
            size=self._size,
            sha256=self._digest,
            architecture=platform.machine(),
        )

    def times_served(self) -> float:
        return self._bytes_served / self._size

    def routes(self) -> list[web.RouteDef]:
        """Those of the plain HTTP port."""
        own = web.get(f"/payload/{self._digest}/{{piece:[0-9]{{1,4}}}}", self._send_piece)
        return [own, self._python.piece_route()]

    def gateway_routes(self) -> list[web.RouteDef]:
        """Those of the HTTPS port."""
        return [self._python.script_route(), self._python.piece_route()]

    async def _send_piece(self, request: web.Request) -> web.Response:
        with self._path.open("rb") as file:
            file.seek(int(request.match_info["piece"]) * PIECE)
            piece = file.read(PIECE)
        self._bytes_served += len(piece)
        return web.Response(body=piece, headers=FOR_EVER)
