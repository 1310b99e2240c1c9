"""The ports that pilots and remote users call: HTTPS, and plain HTTP for the payload."""

import asyncio
import asyncio.sslproto
import resource
import ssl
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from glidepool.factory import tuning
from glidepool.factory.gateway import callers, messages
from glidepool.factory.gateway.callers import Refused
from glidepool.factory.gateway.data_staging import DataStaging
from glidepool.factory.gateway.enrolment import Enrolment
from glidepool.factory.gateway.job_inspection import JobInspection
from glidepool.factory.gateway.payload import PayloadFile
from glidepool.factory.gateway.pilot_orders import PilotOrders
from glidepool.factory.gateway.remote_users import RemoteUsers
from glidepool.factory.http_loop import HttpLoop
from glidepool.factory.pilots.contacts import Contacts
from glidepool.pilot import protocol
from glidepool.pool.condor import daemons
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.setup import Setup

MAX_REQUEST = 64 * 1024  # bytes
TLS_BUFFER = 32 * 1024  # bytes
SLOW_CLIENT = 20  # seconds for a request to arrive
SWEEP = 10  # seconds
CALLS_PER_SWEEP = 50  # of one pilot, or of one address that is refused
DATA_CALLS_PER_SWEEP = 5000  # a few for each file that a pilot fetches

Message = TypeVar("Message", bound=messages.Caller)
Respond = Callable[[web.Request, Pilot | None, Message], Awaitable[web.StreamResponse]]


class GatewayServer:
    """It checks each call and passes it on. No pilot has a thread of its own."""

    def __init__(
        self,
        setup: Setup,
        http: HttpLoop,
        ledger: Ledger,
        enrolment: Enrolment,
        orders: PilotOrders,
        inspection: JobInspection,
        staging: DataStaging,
        payload: PayloadFile,
        contacts: Contacts,
        hung_up: Callable[[str], None],
    ) -> None:
        """`hung_up` is told the tag of a pilot whose connection breaks while it waits for orders."""
        self._setup = setup
        self._http = http
        self._ledger = ledger
        self._enrolment = enrolment
        self._orders = orders
        self._inspection = inspection
        self._staging = staging
        self._payload = payload
        self._contacts = contacts
        self._hung_up = hung_up
        self._calls: Counter[str] = Counter()
        self._long_lived: set[object] = set()
        """Connections that may rightly outlast an ordinary request."""
        self._runners: list[web.AppRunner] = []

    def start(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each pilot holds a connection
        asyncio.sslproto.SSLProtocol.max_size = TLS_BUFFER  # and asyncio would keep 256 KB for each
        identity, keys = self._setup.identity, self._setup.keys
        ips = identity.addresses.bound
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(keys.certificate, keys.certificate_key)
        payloads = web.Application(client_max_size=MAX_REQUEST)
        payloads.add_routes(self._payload.routes())
        self._runners = [
            self._http.serve(
                self._application(), daemons.listen(ips, identity.gateway_port, "gateway_port"), tls
            ),
            self._http.serve(payloads, daemons.listen(ips, identity.payload_port, "payload_port")),
        ]
        self._http.loop.call_soon_threadsafe(self._sweep, {})

    def _application(self) -> web.Application:
        handlers = {
            "hello": self._in_thread(messages.Hello, self._enrolment.hello),
            "enrol": self._in_thread(messages.Enrol, self._enrolment.enrol),
            "found": self._in_thread(messages.Found, self._enrolment.found),
            "orders": self._checked(messages.OrdersPoll, self._send_orders),
            "idle": self._in_thread(messages.Idle, self._orders.idle),
            "unwell": self._in_thread(messages.Unwell, self._orders.unwell),
            "printed": self._in_thread(messages.LastOutput, self._orders.printed),
            "goodbye": self._in_thread(messages.Goodbye, self._orders.goodbye),
            "answer": self._in_thread(messages.Answer, self._inspection.answer),
            "stage": self._in_thread(messages.Stage, self._staging.stage),
            "lease": self._in_thread(messages.Lease, self._staging.lease),
            "staged": self._in_thread(messages.Staged, self._staging.staged),
            "origin": self._checked(messages.FileRequest, self._send_file),
        }
        app = web.Application(client_max_size=MAX_REQUEST)
        app.add_routes(web.post(f"/pilot/{verb}", handler) for verb, handler in handlers.items())
        app.add_routes(self._payload.gateway_routes())
        app.router.add_post(
            "/user", RemoteUsers(self._setup.home, self._count, self._long_lived).handle
        )
        return app

    def _in_thread(
        self, kind: type[Message], answer: Callable[[Pilot | None, Message], object]
    ) -> Handler:
        """Writing the ledger waits for the disk, and must not hold up the other pilots."""

        async def respond(
            request: web.Request, pilot: Pilot | None, message: Message
        ) -> web.StreamResponse:
            return web.json_response(await asyncio.to_thread(answer, pilot, message))

        return self._checked(kind, respond)

    def _checked(self, kind: type[Message], respond: Respond[Message]) -> Handler:
        """A handler that responds only to a well-formed call from a pilot of ours."""

        async def handle(request: web.Request) -> web.StreamResponse:
            if (request.content_length or 0) > MAX_REQUEST:
                raise web.HTTPRequestEntityTooLarge(MAX_REQUEST, request.content_length or 0)
            try:
                message = kind.model_validate_json(
                    await asyncio.wait_for(request.read(), SLOW_CLIENT)
                )
                pilot = callers.identify(message, self._setup.keys, self._ledger)
                if isinstance(message, messages.Stage | messages.Lease):
                    self._count(f"{message.tag} data", DATA_CALLS_PER_SWEEP)
                else:
                    self._count(message.tag)
                if message.protocol > protocol.VERSION:
                    raise Refused("this pilot is of a later release than its factory")
                return await respond(request, pilot, message)
            except TimeoutError as error:
                raise web.HTTPRequestTimeout from error
            except (ValidationError, Refused) as error:
                # By address only when it is no pilot: a whole site may be behind that address.
                self._count(request.remote or "")
                if isinstance(error, Refused):
                    raise web.HTTPForbidden(text=str(error)) from error
                raise web.HTTPBadRequest(text="malformed request") from error

        return handle

    async def _send_orders(
        self, request: web.Request, pilot: Pilot | None, poll: messages.OrdersPoll
    ) -> web.StreamResponse:
        """The answer is held back until it is news to the pilot, or the connection has been quiet for long."""
        if pilot and poll.protocol < protocol.VERSION:
            await asyncio.to_thread(self._enrolment.retire_outdated, pilot)
        known: object = {
            "order": poll.order,
            "config": poll.config,
            "hidden": poll.hidden,
            "questions": [],
        }

        def current() -> protocol.Orders:
            return self._orders.current(self._ledger.get(poll.tag))

        if current() == known:
            changed = asyncio.Event()
            try:
                with self._contacts.waiting(poll.tag, self._waker(changed)), suppress(TimeoutError):
                    async with asyncio.timeout(tuning.ORDERS_HELD):
                        while current() == known:
                            await changed.wait()
                            changed.clear()
            except asyncio.CancelledError:
                self._hung_up(poll.tag)
                raise
        return web.json_response(current())

    def _waker(self, event: asyncio.Event) -> Callable[[], object]:
        return lambda: self._http.loop.call_soon_threadsafe(event.set)

    async def _send_file(
        self, request: web.Request, pilot: Pilot | None, message: messages.FileRequest
    ) -> web.StreamResponse:
        try:
            file, size = await asyncio.to_thread(self._staging.open_file, pilot, message)
        except OSError as error:
            raise web.HTTPNotFound(text=error.strerror) from error
        response = web.StreamResponse(headers={"Content-Length": str(size)})
        self._long_lived.add(request.protocol)
        try:
            await response.prepare(request)
            while chunk := await asyncio.to_thread(file.read, 1 << 20):
                await asyncio.wait_for(response.write(chunk), tuning.LEASE)
        finally:
            self._long_lived.discard(request.protocol)
            file.close()
        return response

    def _count(self, caller: str, most: int = CALLS_PER_SWEEP) -> None:
        self._calls[caller] += 1
        if self._calls[caller] > most:
            raise web.HTTPTooManyRequests(text="too many requests")

    def _sweep(self, sweeps_survived: dict[object, int]) -> None:
        """Start counting calls afresh, and hang up on connections that have outlived any honest request."""
        self._calls.clear()
        servers = [runner.server for runner in self._runners if runner.server]
        connections = [
            link
            for server in servers
            for link in server.connections
            if link not in self._long_lived
        ]
        for link in connections:
            if sweeps_survived.get(link, 0) * SWEEP > tuning.ORDERS_HELD + SLOW_CLIENT:
                link.force_close()
        survived: dict[object, int] = {
            link: sweeps_survived.get(link, 0) + 1 for link in connections
        }
        self._http.loop.call_later(SWEEP, self._sweep, survived)
