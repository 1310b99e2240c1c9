"""The factory's Unix socket, on which commands put their calls. The kernel tells who is asking."""

import asyncio
import logging
import os
import socket
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from sqlalchemy.exc import DBAPIError

from glidepool.factory.http_loop import HttpLoop
from glidepool.factory.protocol import client, wire
from glidepool.factory.protocol.wire import Router
from glidepool.pool.errors import GlidepoolError, LedgerDown
from glidepool.pool.home import Home
from glidepool.pool.ledger import database

log = logging.getLogger(__name__)
MAX_CALL = 8 << 20  # bytes
CALLS_AT_ONCE = 500


def listen(http: HttpLoop, home: Home, router: Router) -> None:
    # Commands have threads of their own, so that slow ones hold up no pilot.
    threads = ThreadPoolExecutor(CALLS_AT_ONCE, thread_name_prefix="command")

    async def handle(request: web.Request) -> web.Response:
        assert request.transport
        caller = client.peer(request.transport.get_extra_info("socket")).uid
        work = threads.submit(answer, router, await request.read(), caller)
        # A call that has arrived is carried out, even if its caller does not wait.
        return web.Response(body=await asyncio.shield(asyncio.wrap_future(work)))

    app = web.Application(client_max_size=MAX_CALL)
    app.router.add_post("/call", handle)
    door = socket.socket(socket.AF_UNIX)
    with client.address(home) as path:
        door.bind(path)
    home.factory_socket.chmod(0o666)  # a private pool's folder keeps others from it
    http.serve(app, [door])


def is_operator(caller: int) -> bool:
    return caller in (0, os.getuid())


def answer(router: Router, text: bytes, caller: int) -> bytes:
    try:
        call = wire.decode_call(text)
        if call.is_for_operator and not is_operator(caller):
            raise GlidepoolError("only the pool's operator may do that")
        return wire.encode_result(router.answer(call, caller))
    except GlidepoolError as error:
        return wire.encode_error(error)
    except DBAPIError as error:
        return wire.encode_error(LedgerDown(database.failure(error)))
    except Exception as error:
        log.exception("answering a command")
        return wire.encode_error(
            GlidepoolError(f"the factory failed to answer ({error!r}); see its log")
        )
