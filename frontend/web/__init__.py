"""`glidepool web`: pages over the Python API, with the rights of the user who runs it."""

import ipaddress
import os
import socket
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from glidepool.frontend.api import GlidepoolError, Pool
from glidepool.frontend.web import pool_pages, task_pages
from glidepool.frontend.web.auth import Guard
from glidepool.frontend.web.routing import Pages
from glidepool.frontend.web.task_folders import TaskFolders
from glidepool.pool import network

MOST_SENT = 1 << 30  # bytes in one form


def serve(
    pool: Pool, address: str, port: int, folder: Path, ready: Callable[[str, bool], None]
) -> None:
    """Serve the dashboard until SIGINT or SIGTERM.

    `ready` is told the login link, and whether only this machine can use it.
    """
    guard = Guard()
    pages = Pages(guard.base, MOST_SENT)
    pool_pages.add(pages, pool)
    task_pages.add(pages, pool, TaskFolders(pool, folder / pool.status()["name"]))
    app = web.Application(middlewares=[guard.check], client_max_size=MOST_SENT)
    app.on_response_prepare.append(guard.protect)
    app.router.add_static(f"{guard.base}/static", Path(__file__).resolve().with_name("static"))
    app.add_routes(pages.routes)
    address = address.strip("[]")
    listener = _listen(address, port)
    bound_ip, bound_port, *_ = listener.getsockname()
    ip = ipaddress.ip_address(bound_ip)
    host = socket.gethostname() if ip.is_unspecified else address
    ready(f"http://{network.host_port(host, bound_port)}/?token={guard.token}", ip.is_loopback)
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=1)


def _listen(address: str, port: int) -> socket.socket:
    try:
        return network.server(network.resolve(address, "--address")[0], port)
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise GlidepoolError(
            f"cannot listen on {network.host_port(address, port)} ({why}). Choose another --port or --address"
        ) from error
