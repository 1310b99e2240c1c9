"""The port for monitoring systems: /metrics and /health. It is open only if the settings name it."""

import asyncio

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from glidepool.factory import tuning
from glidepool.factory.http_loop import HttpLoop
from glidepool.factory.monitoring.metrics import Metrics
from glidepool.factory.state import FactoryState
from glidepool.pool import clock, network
from glidepool.pool.condor import daemons


class MonitoringServer:
    """Anybody who reaches the port may ask, so a problem is named and not described."""

    def __init__(self, http: HttpLoop, state: FactoryState, metrics: Metrics) -> None:
        self._http = http
        self._state = state
        self._metrics = metrics
        self._address: str | None = None
        self._runner: web.AppRunner | None = None

    def listen(self, address: str | None) -> None:
        """At "host:port", and no longer where it did."""
        if address == self._address:
            return
        if self._runner:
            self._http.close(self._runner)
        self._address = self._runner = None
        if not address:
            return
        host, port = network.split(address)
        doors = daemons.listen(network.own(host, "pool.metrics"), port, "metrics")
        app = web.Application()
        app.router.add_get("/metrics", self._answer_metrics)
        app.router.add_get("/health", self._answer_health)
        app.router.add_get("/{other:.*}", self._answer_other)
        self._runner = self._http.serve(app, doors)
        self._address = address

    async def _answer_metrics(self, request: web.Request) -> web.Response:
        return _response(200, await asyncio.to_thread(self._metrics.text))

    async def _answer_health(self, request: web.Request) -> web.Response:
        failing = [part.value for part in self._state.failing_parts()]
        if clock.now() - self._state.last.time > tuning.STUCK:
            failing.append("cycle")
        if failing:
            return _response(503, f"failing: {', '.join(failing)}. See: glidepool doctor\n")
        return _response(200, "ok\n")

    async def _answer_other(self, request: web.Request) -> web.Response:
        return _response(404, "There are /metrics and /health.\n")


def _response(status: int, text: str) -> web.Response:
    """The connection ends with it, so that strangers cannot keep many open."""
    response = web.Response(
        status=status, body=text.encode(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
    )
    response.force_close()
    return response
