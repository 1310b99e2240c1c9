"""Reading a dataset's file from servers that stall or refuse."""

import hashlib
import http.server
import threading
from types import SimpleNamespace

import pytest

from glidepool.pilot import data_replicas
from glidepool.pilot.node_network import Network

CONTENT = b"a file"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/silent":
            self.server.done.wait()
            return
        is_proxied = self.path.startswith("http:")
        self.send_response(403 if is_proxied else 200)
        if is_proxied:
            self.send_header("X-Squid-Error", "ERR_ACCESS_DENIED 0")
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        if self.path == "/stalls":
            self.server.done.wait()
        else:
            self.wfile.write(CONTENT)


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setattr(data_replicas, "TRIES", 1)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.done = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.done.set()
        server.shutdown()


def reader_with(**variables):
    gateway = SimpleNamespace(lease=lambda *_: True)
    return data_replicas.ReplicaReader(gateway, {}, lambda _: True, Network(variables))


def file_at(*urls):
    return {
        "name": "file",
        "number": 0,
        "size": len(CONTENT),
        "sha256": hashlib.sha256(CONTENT).hexdigest(),
        "replicas": [["", url, ""] for url in urls],
    }


@pytest.mark.parametrize("path", ["silent", "stalls"])
def test_a_replica_that_times_out_is_passed_over_and_not_blamed(url, path, tmp_path, monkeypatch):
    """On Python 3.9 a socket's time-out is no TimeoutError."""
    monkeypatch.setattr(data_replicas, "STALL", 1)
    reader = reader_with()
    reader.fetch_remote(file_at(f"{url}/{path}", f"{url}/good"), tmp_path / "file")
    assert ((tmp_path / "file").read_bytes(), reader.notes) == (CONTENT, [])


def test_a_replica_is_not_blamed_for_the_proxys_refusal(url, tmp_path):
    reader = reader_with(http_proxy=url)
    with pytest.raises(data_replicas.Unavailable, match="403"):
        reader.fetch_remote(file_at(f"{url}/good"), tmp_path / "file")
    assert reader.notes == []
