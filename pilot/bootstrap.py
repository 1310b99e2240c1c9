"""The part of the pilot that travels in the launcher. It fetches the rest and runs it.

A launcher may wait in a site's queue for days. It therefore carries nothing that an upgrade
outdates. It runs alone, and may import nothing of ours.
"""

from __future__ import annotations

import http.client
import importlib
import importlib.util
import json
import os
import random
import secrets
import socket
import ssl
import sys
import time
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypedDict

FINAL_STATUSES = (400, 403, 413)  # The gateway has refused the request, and would do so again.


class Ticket(TypedDict):
    """What the factory writes into a launcher: where the gateway is, and who this pilot is."""

    address: str
    port: int
    certificate: str
    tag: str
    secret: str
    patience: float
    """Seconds for which to keep trying a gateway that does not answer."""


class Gateway:
    """The pool's gateway, which is known by its certificate and not by its name."""

    def __init__(self, ticket: Ticket) -> None:
        self.address = ticket["address"]
        self.port = ticket["port"]
        self.patience = ticket["patience"]
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.check_hostname = False
        self._tls.load_verify_locations(cadata=ticket["certificate"])
        # A launcher might be run twice. Its secret belongs to the first instance that shows it.
        self._credentials = {
            "tag": ticket["tag"],
            "secret": ticket["secret"],
            "instance": secrets.token_hex(16),
        }

    def open(
        self, verb: str, body: Mapping[str, object], timeout: float = 60
    ) -> http.client.HTTPResponse:
        """Send one request. The connection ends with the answer."""
        connection = http.client.HTTPSConnection(
            self.address, self.port, context=self._tls, timeout=timeout
        )
        message = json.dumps({**self._credentials, **body})
        connection.request("POST", f"/pilot/{verb}", message, {"Connection": "close"})
        return connection.getresponse()

    def call(
        self, verb: str, body: Mapping[str, object], patience: float, timeout: float = 30
    ) -> dict[str, Any]:
        """Send a request until it is answered, so as to outlast a restart of the factory.

        Raises ConnectionError if it is refused, or once `patience` seconds have passed.
        """
        began = time.monotonic()
        while True:
            try:
                with self.open(verb, body, timeout) as reply:
                    text = reply.read().decode(errors="replace")
                if reply.status == 200:
                    return dict(json.loads(text))
                problem = f"it answered {reply.status} {text[:200]}"
                is_final = reply.status in FINAL_STATUSES
            except ssl.SSLCertVerificationError:
                problem = "its certificate is not the pool's"
                is_final = True
            except (OSError, http.client.HTTPException) as error:
                problem = str(error)
                is_final = False
            waited = time.monotonic() - began
            if is_final or waited >= patience:
                host = f"[{self.address}]" if ":" in self.address else self.address
                raise ConnectionError(f"cannot use the gateway at {host}:{self.port}: {problem}")
            # Pauses grow, and vary so that pilots do not all come back at the same moment.
            pause = min(0.3 + waited / 4, 20)
            time.sleep(pause * random.uniform(0.5, 1.5))


class SourceImporter:
    """Imports the pilot's modules from their text, which works on a node with no room for files."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        loader: Any = self
        return importlib.util.spec_from_loader(name, loader, is_package="." not in name)

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python to make the empty module."""

    def exec_module(self, module: ModuleType) -> None:
        code = compile(self.sources[module.__name__], module.__name__, "exec")
        exec(code, vars(module))


def start(ticket: Ticket) -> None:
    """Greet the gateway, and run the program that it sends. The launcher's last line calls this."""
    # The time that it took to fetch this Python is part of the walltime too.
    began = float(os.environ.pop("GLIDEPOOL_BEGAN", time.time()))
    node = (
        os.environ.get("GLIDEPOOL_NODE")
        or os.environ.get("SLURMD_NODENAME")
        or socket.gethostname()
    )
    gateway = Gateway(ticket)
    try:
        brief = gateway.call("hello", {"node": node}, gateway.patience)
    except ConnectionError as error:
        sys.exit(f"glidepool pilot failed on {node}: {error}")
    if "leave" in brief:
        print(f"glidepool pilot leaves {node}: {brief['leave']}")
        return
    brief["began"] = began
    brief["clock_offset"] = time.time() - brief["time"]
    sys.meta_path.insert(0, SourceImporter(brief["program"]))
    life = importlib.import_module("pilot.life")
    sys.exit(life.live(gateway, brief))
