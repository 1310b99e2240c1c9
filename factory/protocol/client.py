"""The line between commands and the factory: one JSON question and one answer, over a Unix socket."""

import json
import os
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home


class FactoryDown(GlidepoolError):
    pass


class FactoryFrozen(FactoryDown):
    """It runs, and does not answer."""


class LedgerDown(GlidepoolError):
    pass


PATIENCE = 120  # seconds for an answer, from a factory that shows that it is alive
PING_PATIENCE = 15
_TRIVIAL = {"ping": PING_PATIENCE, "changed": 2}


def ask(home: Home, verb: str, **arguments: Any) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as line, address(home) as path:
            line.settimeout(PATIENCE)
            line.connect(path)
            line.sendall(json.dumps({"verb": verb, "arguments": arguments}).encode() + b"\n")
            _await_answer(home, line, verb)
            with line.makefile("rb") as answer:
                reply = json.load(answer)
    except PermissionError as error:
        raise GlidepoolError(f"the pool in {home.path} belongs to another user") from error
    except (TimeoutError, BlockingIOError) as error:  # the second, once too many callers wait for it
        raise FactoryFrozen(f"the factory runs, but does not answer. See {home.factory_log}") from error
    except (OSError, ValueError) as error:
        raise FactoryDown(f"the factory of {home.path} is not running. Start it with: glidepool up") from error
    if "error" in reply:
        raise (LedgerDown if reply.get("in_ledger") else GlidepoolError)(reply["error"])
    return reply["result"]


def _await_answer(home: Home, line: socket.socket, verb: str) -> None:
    """A factory that is frozen is soon told from one that is working on the question."""
    answered = select.poll()
    answered.register(line, select.POLLIN)
    pid, _, _ = struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    for second in range(1, _TRIVIAL.get(verb, PATIENCE) + 1):
        if answered.poll(1000):
            return
        if _is_stopped(pid):
            break
        if verb not in _TRIVIAL and not second % PING_PATIENCE:
            ask(home, "ping")
    else:
        if verb not in _TRIVIAL:
            raise GlidepoolError(f"the factory has not answered in {PATIENCE} s; see {home.factory_log}")
    raise FactoryFrozen(f"the factory runs, but does not answer. To have it started again: kill -9 {pid}")


def _is_stopped(pid: int) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    return False


@contextmanager
def address(home: Home) -> Iterator[str]:
    """A socket's path may have 108 bytes and a pool's folder more, so the folder is named by a descriptor."""
    folder = os.open(home.path, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{home.factory_socket.name}"
    finally:
        os.close(folder)
