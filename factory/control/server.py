"""The factory's side of the line to commands. The kernel tells who is asking."""

import inspect
import json
import logging
import os
import socket
import socketserver
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pydantic_core
from sqlalchemy.exc import DBAPIError

from glidepool.factory.protocol import client
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.ledger import database

log = logging.getLogger(__name__)
Verb = Callable[..., Any]
MAX_QUESTION = 8 << 20  # bytes


class Api(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, home: Home, for_users: Sequence[Verb], for_operator: Sequence[Verb]) -> None:
        self.verbs = {verb.__name__: verb for verb in (*for_users, *for_operator)}
        self.open_to_all = {verb.__name__ for verb in for_users}
        with client.address(home) as path:
            super().__init__(path, _Question)
        home.factory_socket.chmod(0o666)  # a private pool's folder keeps others from it
        threading.Thread(target=self.serve_forever, args=(3600,), name="api", daemon=True).start()


class _Question(socketserver.StreamRequestHandler):
    server: Api
    timeout = 30

    def handle(self) -> None:
        _, uid, _ = struct.unpack("iII", self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        try:
            question = json.loads(self.rfile.readline(MAX_QUESTION))
            if uid not in (0, os.getuid()) and question["verb"] not in self.server.open_to_all:
                raise GlidepoolError("only the pool's operator may do that")
            verb = self.server.verbs[question["verb"]]
            caller = {"caller": uid} if "caller" in inspect.signature(verb).parameters else {}
            reply = {"result": verb(**question["arguments"] | caller)}
        except GlidepoolError as error:
            reply = {"error": str(error)}
        except DBAPIError as error:
            reply = {"error": database.failure(error), "in_ledger": True}
        except Exception as error:
            log.exception("answering a command")
            reply = {"error": f"the factory failed to answer ({error!r}); see its log"}
        with suppress(BrokenPipeError):  # the caller has given up
            self.wfile.write(pydantic_core.to_json(reply))
