"""The line between commands and the factory: one JSON question and one answer, over a Unix socket."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home


class FactoryDown(GlidepoolError):
    pass


class FactoryFrozen(GlidepoolError):
    """It runs, and does not answer."""


class LedgerDown(GlidepoolError):
    pass


PATIENCE = 120  # seconds
# These take no time, so a factory that is frozen is soon told from one that is busy.
_QUICK = {"ping": 4, "changed": 2, "status": 20}


def ask(home: Home, verb: str, **arguments: Any) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as line, address(home) as path:
            line.settimeout(_QUICK.get(verb, PATIENCE))
            line.connect(path)
            line.sendall(json.dumps({"verb": verb, "arguments": arguments}).encode() + b"\n")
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


@contextmanager
def address(home: Home) -> Iterator[str]:
    """A socket's path may have 108 bytes and a pool's folder more, so the folder is named by a descriptor."""
    folder = os.open(home.path, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{home.factory_socket.name}"
    finally:
        os.close(folder)
