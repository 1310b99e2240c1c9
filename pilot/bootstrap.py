"""The part of the pilot that travels in the launcher: it calls home, and runs the program that it is sent.

A launcher may wait in a site's queue for days. It therefore carries nothing that an upgrade outdates.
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
from typing import Any


class Gateway:
    """The pool's gateway, known by its certificate."""

    def __init__(self, ticket: dict[str, Any]) -> None:
        self.address: str = ticket["address"]
        self.port: int = ticket["port"]
        self.patience: float = ticket["patience"]
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.check_hostname = False
        self._tls.load_verify_locations(cadata=ticket["certificate"])
        # The secret belongs to the first instance that shows it.
        self._who = {
            "tag": ticket["tag"],
            "secret": ticket["secret"],
            "instance": secrets.token_hex(16),
        }

    def open(
        self, verb: str, body: dict[str, Any], timeout: float = 60
    ) -> http.client.HTTPResponse:
        """Ask once. The connection ends with the answer."""
        connection = http.client.HTTPSConnection(
            self.address, self.port, context=self._tls, timeout=timeout
        )
        connection.request(
            "POST", f"/pilot/{verb}", json.dumps({**self._who, **body}), {"Connection": "close"}
        )
        return connection.getresponse()

    def call(
        self, verb: str, body: dict[str, Any], patience: float, timeout: float = 30
    ) -> dict[str, Any]:
        """Ask again and again, through a restart of the factory, until `patience` seconds have passed."""
        began = time.monotonic()
        while True:
            try:
                with self.open(verb, body, timeout) as reply:
                    text = reply.read().decode(errors="replace")
                if reply.status == 200:
                    return dict(json.loads(text))
                problem, final = (
                    f"it answered {reply.status} {text[:200]}",
                    reply.status in (400, 403, 413),
                )
            except ssl.SSLCertVerificationError:
                problem, final = "its certificate is not the pool's", True
            except (OSError, http.client.HTTPException) as error:
                problem, final = str(error), False
            waited = time.monotonic() - began
            if final or waited >= patience:
                raise ConnectionError(
                    f"cannot use the gateway at {self.address}:{self.port}: {problem}"
                )
            time.sleep(min(0.3 + waited / 4, 20) * random.uniform(0.5, 1.5))


class Program:
    """Imports the pilot's modules from their text, so that they work on a node with no room for a file."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        loader: Any = self
        if name not in self.sources:
            return None
        return importlib.util.spec_from_loader(name, loader, is_package="." not in name)

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(self.sources[module.__name__], module.__name__, "exec"), vars(module))


def start(ticket: dict[str, Any]) -> None:
    began = time.time()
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
    brief["began"], brief["clock_offset"] = began, time.time() - brief["time"]
    sys.meta_path.insert(0, Program(brief["program"]))
    sys.exit(importlib.import_module("pilot.life").live(gateway, brief))
