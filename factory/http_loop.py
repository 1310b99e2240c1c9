"""The one thread that serves all the factory's sockets: the gateway's, the commands' and the metrics'."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from aiohttp import web

BACKLOG = 2048  # connections
_T = TypeVar("_T")


class HttpLoop:
    """Handlers run on its event loop, and pass what may block to a thread of a pool."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._runners: list[web.AppRunner] = []
        threading.Thread(target=self.loop.run_forever, name="http", daemon=True).start()

    def serve(
        self,
        app: web.Application,
        doors: Sequence[socket.socket],
        tls: ssl.SSLContext | None = None,
    ) -> web.AppRunner:
        """Serve on sockets that are bound already. A handler is cancelled if its caller hangs up."""

        async def begin() -> web.AppRunner:
            runner = web.AppRunner(
                app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
            )
            await runner.setup()
            for door in doors:
                await web.SockSite(runner, door, ssl_context=tls, backlog=BACKLOG).start()
            return runner

        runner = self._run(begin())
        self._runners.append(runner)
        return runner

    def close(self, runner: web.AppRunner) -> None:
        self._runners.remove(runner)
        self._run(runner.cleanup())

    def close_all(self) -> None:
        for runner in reversed(self._runners.copy()):
            self.close(runner)

    def _run(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()
