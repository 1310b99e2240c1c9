"""The port for monitoring systems: /metrics and /health. It is open only if the settings name it."""

import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from glidepool.factory import tuning
from glidepool.factory.cycle import Factory
from glidepool.pool import clock
from glidepool.pool.errors import GlidepoolError


class Monitor:
    def __init__(self, factory: Factory, metrics: Callable[[], str]) -> None:
        self._factory, self._metrics = factory, metrics
        self._address: str | None = None
        self._server: ThreadingHTTPServer | None = None

    def listen(self, address: str | None) -> None:
        """At "host:port", and no longer where it did."""
        if address == self._address:
            return
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        self._address = self._server = None
        if not address:
            return
        host, _, port = address.rpartition(":")
        try:
            self._server = ThreadingHTTPServer((host, int(port)), _handler(self._answer))
        except OSError as error:
            raise GlidepoolError(f"pool.metrics: cannot listen on {address} ({error})") from error
        self._address = address
        threading.Thread(target=self._server.serve_forever, args=(1,), name="monitor", daemon=True).start()

    def _answer(self, path: str) -> tuple[int, str]:
        """Anybody who reaches the port may ask, so a problem is named and not described."""
        if path == "/metrics":
            return 200, self._metrics()
        if path != "/health":
            return 404, "There are /metrics and /health.\n"
        last, failing = self._factory.last, sorted(self._factory.problems.keys() - {"settings"})
        failing += ["cycle"] * (not last or clock.now() - last[0] > tuning.STUCK)
        return (503, f"failing: {', '.join(failing)}. See: glidepool doctor\n") if failing else (200, "ok\n")


def _handler(answer: Callable[[str], tuple[int, str]]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, text = answer(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *words: object) -> None:
            pass

    return Handler
