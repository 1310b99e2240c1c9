"""The ports that pilots and remote users call: HTTPS, and for the payload HTTP, which caches keep."""

import asyncio
import asyncio.sslproto
import resource
import ssl
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, BinaryIO

from aiohttp import web
from pydantic import ValidationError

from glidepool.factory import tuning
from glidepool.factory.gateway import messages
from glidepool.factory.gateway.data_staging import Depot
from glidepool.factory.gateway.enrolment import PIECE, Reception, Refused, Reply
from glidepool.factory.gateway.remote_users import Relay
from glidepool.pool import clock
from glidepool.pool.condor import config, daemons
from glidepool.pool.ledger.records import Pilot

MAX_REQUEST = 64 * 1024  # bytes
TLS_BUFFER = 32 * 1024  # bytes
SLOW_CLIENT = 20  # seconds for a request to arrive
SWEEP = 10  # seconds
CALLS_PER_SWEEP = 50  # of one pilot, or of one address that is refused
DATA_CALLS_PER_SWEEP = 5000  # a few for each file that a pilot fetches


class Gateway:
    """Serves from a thread of its own, with no thread for any one pilot."""

    def __init__(
        self, reception: Reception, depot: Depot, connected: dict[str, asyncio.Event], hung_up: Callable[[str], None]
    ) -> None:
        self.reception, self._depot = reception, depot
        self.connected = connected
        """The pilots that are waiting for orders at this moment."""
        self.heard: dict[str, float] = {}
        self.served = 0
        """Bytes of the payload."""
        self._hung_up = hung_up
        self._loop = asyncio.new_event_loop()
        self._calls: Counter[str] = Counter()
        self._relay = Relay(reception.setup.home, self._count)
        self._runners: list[web.AppRunner] = []
        reception.ledger.listeners.append(self._changed)

    def start(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each pilot holds a connection
        asyncio.sslproto.SSLProtocol.max_size = TLS_BUFFER  # and asyncio would keep 256 KB for each
        self._loop.run_until_complete(self._listen())
        self._sweep({})
        threading.Thread(target=self._loop.run_forever, name="gateway", daemon=True).start()

    def stop(self) -> None:
        for runner in self._runners:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _listen(self) -> None:
        reception, setup = self.reception, self.reception.setup
        pilots = web.Application(client_max_size=MAX_REQUEST)
        for verb, kind, answer in (
            ("hello", messages.Hello, _in_thread(reception.hello)),
            ("enrol", messages.Enrol, _in_thread(reception.enrol)),
            ("idle", messages.Idle, _in_thread(reception.idle)),
            ("goodbye", messages.Goodbye, _in_thread(reception.goodbye)),
            ("unwell", messages.Unwell, _in_thread(reception.unwell)),
            ("printed", messages.Printed, _in_thread(reception.printed)),
            ("answer", messages.Answer, _in_thread(reception.peeks.answer)),
            ("stage", messages.Stage, _in_thread(self._depot.stage)),
            ("lease", messages.Lease, _in_thread(self._depot.lease)),
            ("staged", messages.Staged, _in_thread(self._depot.staged)),
            ("origin", messages.Origin, _in_thread(self._depot.origin)),
            ("orders", messages.Orders, self._orders),
        ):
            pilots.router.add_post(f"/pilot/{verb}", self._handler(kind, answer))
        pilots.router.add_post("/user", self._relay.handle)
        payloads = web.Application(client_max_size=MAX_REQUEST)
        payloads.router.add_get(f"/payload/{reception.payload_digest}/{{piece:[0-9]{{1,4}}}}", self._payload)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(setup.keys.certificate, setup.keys.certificate_key)
        ip = config.resolve(setup.identity.address)
        for app, key, context in ((pilots, "gateway_port", tls), (payloads, "payload_port", None)):
            door = daemons.listen(ip, getattr(setup.identity, key), key)
            runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
            await runner.setup()
            await web.SockSite(runner, door, ssl_context=context, backlog=2048).start()
            self._runners.append(runner)

    def wake(self, tags: Iterable[str] | None = None) -> None:
        """Have these pilots' orders looked at again, or every pilot's."""

        def wake() -> None:
            for tag in self.connected.keys() & (self.connected if tags is None else tags):
                self.connected[tag].set()

        self._loop.call_soon_threadsafe(wake)

    def _handler(
        self, kind: type[messages.Caller], answer: Callable[[Any], Awaitable[Any]]
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            if (request.content_length or 0) > MAX_REQUEST:
                raise web.HTTPRequestEntityTooLarge(MAX_REQUEST, request.content_length or 0)
            try:
                message = kind.model_validate_json(await asyncio.wait_for(request.read(), SLOW_CLIENT))
                self.reception.identify(message, first_call=kind is messages.Hello)
                for_data = isinstance(message, messages.Stage | messages.Lease)
                self._count(message.tag + " data" * for_data, DATA_CALLS_PER_SWEEP if for_data else CALLS_PER_SWEEP)
                if kind is messages.Origin:
                    return await self._send_file(request, answer(message))
                return web.json_response(await answer(message))
            except TimeoutError as error:
                raise web.HTTPRequestTimeout from error
            except (ValidationError, Refused) as error:
                # By address only when it is no pilot: a whole site may be behind that address.
                self._count(request.remote or "")
                if isinstance(error, Refused):
                    raise web.HTTPForbidden(text=str(error)) from error
                raise web.HTTPBadRequest(text="malformed request") from error

        return handle

    async def _send_file(self, request: web.Request, opening: Awaitable[tuple[BinaryIO, int]]) -> web.StreamResponse:
        try:
            file, size = await opening
        except OSError as error:
            raise web.HTTPNotFound(text=error.strerror) from error
        response = web.StreamResponse(headers={"Content-Length": str(size)})
        self._relay.busy.add(request.protocol)
        try:
            await response.prepare(request)
            while chunk := await asyncio.to_thread(file.read, 1 << 20):
                await asyncio.wait_for(response.write(chunk), tuning.LEASE)
        finally:
            self._relay.busy.discard(request.protocol)
            file.close()
        return response

    def _count(self, caller: str, most: int = CALLS_PER_SWEEP) -> None:
        self._calls[caller] += 1
        if self._calls[caller] > most:
            raise web.HTTPTooManyRequests(text="too many requests")

    def _sweep(self, seen: dict[Any, int]) -> None:
        """Start counting calls afresh, and hang up on connections that have outlived any honest request."""
        self._calls.clear()
        connections = [link for runner in self._runners if runner.server for link in runner.server.connections]
        connections = [link for link in connections if link not in self._relay.busy]
        for link in connections:
            if seen.get(link, 0) * SWEEP > tuning.ORDERS_HELD + SLOW_CLIENT:
                link.force_close()
        self._loop.call_later(SWEEP, self._sweep, {link: seen.get(link, 0) + 1 for link in connections})

    async def _payload(self, request: web.Request) -> web.Response:
        with self.reception.payload.open("rb") as file:
            file.seek(int(request.match_info["piece"]) * PIECE)
            piece = file.read(PIECE)
        self.served += len(piece)
        # Its name is its content's digest, so a cache may keep it for ever.
        return web.Response(body=piece, headers={"Cache-Control": "public, max-age=31536000, immutable"})

    async def _orders(self, message: messages.Orders) -> Reply:
        known = {"order": message.order, "config": message.config, "hidden": message.hidden}
        if self.reception.orders(message) == known:
            self.heard[message.tag] = clock.now()
            changed = self.connected[message.tag] = asyncio.Event()
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(tuning.ORDERS_HELD):
                        while self.reception.orders(message) == known:
                            await changed.wait()
                            changed.clear()
            except asyncio.CancelledError:
                self._hung_up(message.tag)
                raise
            finally:
                if self.connected.get(message.tag) is changed:
                    del self.connected[message.tag]
        return self.reception.orders(message)

    def _changed(self, pilot: Pilot) -> None:
        if pilot.ending:
            self.wake([pilot.tag])
        if not self.reception.ledger.get(pilot.tag):
            self.heard.pop(pilot.tag, None)


def _in_thread(answer: Callable[[Any], Any]) -> Callable[[Any], Awaitable[Any]]:
    """Writing the ledger waits for the disk, and must not hold up the other pilots."""
    return lambda message: asyncio.to_thread(answer, message)
