"""Putting a call to the factory on this machine: one HTTP request over its Unix socket."""

import os
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psutil

from glidepool.factory.protocol import wire
from glidepool.factory.protocol.calls import Ping, TasksChanged
from glidepool.factory.protocol.wire import Call, Result
from glidepool.pool.errors import FactoryDown, FactoryFrozen, GlidepoolError, OtherVersion
from glidepool.pool.home import Home

PATIENCE = 120  # seconds for an answer, from a factory that shows that it is alive
PING_PATIENCE = 15
_TRIVIAL: dict[type, int] = {Ping: PING_PATIENCE, TasksChanged: 2}
"""The seconds allowed for calls that take no work."""
_OTHER_VERSION = (
    "the factory that runs is of another release. Its operator restarts it with: glidepool up"
)


class Peer(NamedTuple):
    """The process at the other end of a Unix socket, as the kernel tells."""

    pid: int
    uid: int
    gid: int


def ask(home: Home, call: Call[Result]) -> Result:
    # The request is written out, since importing http.client would add a fifth to a command's time.
    body = wire.encode_call(call)
    request = b"POST /call HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % len(body) + body
    with _connected(home) as line:
        line.sendall(request)
        _await_answer(home, line, call)
        with line.makefile("rb") as stream:
            response = stream.read()
        head, is_http, answer = response.partition(b"\r\n\r\n")
        if head and not is_http:
            raise OtherVersion(_OTHER_VERSION)
        try:
            return wire.decode_answer(call, answer)
        except OtherVersion as error:
            raise OtherVersion(_OTHER_VERSION) from error


def factory_process(home: Home) -> psutil.Process:
    """The process that holds the socket, whichever release it is of."""
    with _connected(home) as line:
        return psutil.Process(peer(line).pid)


def peer(line: socket.socket) -> Peer:
    return Peer(*struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)))


@contextmanager
def address(home: Home) -> Iterator[str]:
    """A socket's path may have 108 bytes and a pool's folder more, so the folder is named by a descriptor."""
    if not hasattr(os, "O_PATH"):
        raise GlidepoolError(
            "a pool runs only on Linux. To use one from here: glidepool login FILE"
        )
    folder = os.open(home.path, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{home.factory_socket.name}"
    finally:
        os.close(folder)


@contextmanager
def _connected(home: Home) -> Iterator[socket.socket]:
    try:
        with socket.socket(socket.AF_UNIX) as line, address(home) as path:
            line.settimeout(PATIENCE)
            line.connect(path)
            yield line
    except PermissionError as error:
        raise GlidepoolError(f"the pool in {home.path} belongs to another user") from error
    except (
        TimeoutError,
        BlockingIOError,
    ) as error:  # the second, once too many callers wait for it
        raise FactoryFrozen(
            f"the factory runs, but does not answer. See {home.factory_log}"
        ) from error
    except (OSError, ValueError, psutil.NoSuchProcess) as error:
        raise FactoryDown(
            f"the factory of {home.path} is not running. Start it with: glidepool up"
        ) from error


def _await_answer(home: Home, line: socket.socket, call: Call[Any]) -> None:
    """Wait for the first byte. A factory that is frozen is soon told from one that is working on the call."""
    answered = select.poll()
    answered.register(line, select.POLLIN)
    pid = peer(line).pid
    is_trivial = type(call) in _TRIVIAL
    frozen = FactoryFrozen(
        f"the factory runs, but does not answer. To have it started again: kill -9 {pid}"
    )
    for second in range(1, _TRIVIAL.get(type(call), PATIENCE) + 1):
        if answered.poll(1000):
            return
        if _is_stopped(pid):
            raise frozen
        if not is_trivial and second % PING_PATIENCE == 0:
            ask(home, Ping())
    if is_trivial:
        raise frozen
    raise GlidepoolError(f"the factory has not answered in {PATIENCE} s; see {home.factory_log}")


def _is_stopped(pid: int) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    return False
