"""A name server on 127.0.0.1, where the tests' Squid and nodes look for one."""

import socket
import socketserver
import struct
import threading
from contextlib import contextmanager
from pathlib import Path

from glidepool.pool import files

_SERVER_FAILURE = 2
_NO_SUCH_NAME = 3
_IPV4 = b"\0\1\0\1"  # a question's type and class


class _Answers(socketserver.BaseRequestHandler):
    def handle(self):
        query, connection = self.request
        labels = []
        at = 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode())
            at += 1 + size
        question = query[12 : at + 5]
        code, records = 0, []
        if self.server.failing == "all" or (self.server.failing and question.endswith(_IPV4)):
            code = _SERVER_FAILURE
        elif ".".join(labels) not in self.server.names:
            code = _NO_SUCH_NAME
        elif question.endswith(_IPV4):
            records = [
                b"\xc0\x0c" + _IPV4 + struct.pack(">IH", 0, 4) + socket.inet_aton("127.0.0.1")
            ]
        header = query[:2] + struct.pack(">5H", 0x8580 | code, 1, len(records), 0, 0)
        connection.sendto(header + question + b"".join(records), self.client_address)


@contextmanager
def name_server(*names):
    """These names are 127.0.0.1, and no other exists. For an outage, set `failing` to "all" or "IPv4"."""
    with (
        files.locked(Path("/run/lock/glidepool-test-names")),  # several tests run at once
        socketserver.UDPServer(("127.0.0.1", 53), _Answers) as server,
    ):
        server.names = names
        server.failing = None
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()
