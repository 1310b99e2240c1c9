"""A job that needs all of a node's ways out: an input over HTTPS, and a dataset from that server and the pool."""

import hashlib
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509

from support.services.grid_identity import Certificate

SERVED = {"/input.txt": b"an input over HTTPS\n", "/far.txt": b"a dataset's file over HTTPS\n"}
AT_THE_POOL = b"a dataset's file from the pool\n"


@dataclass(frozen=True)
class Store:
    """An HTTPS server with a CA of its own."""

    url: str
    port: int
    ca_file: Path
    ca_folder: Path
    """As OpenSSL and the grid lay one out."""

    @property
    def trust(self):
        """The variables of a node that trusts it."""
        return {"X509_CERT_DIR": str(self.ca_folder), "SSL_CERT_FILE": str(self.ca_file)}


class _Files(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path in SERVED else 404)
        self.send_header("Content-Length", str(len(SERVED.get(self.path, b""))))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(SERVED.get(self.path, b""))

    def log_message(self, *_):
        pass


class _DualStackServer(ThreadingHTTPServer):
    address_family = socket.AF_INET6

    def server_bind(self):
        """Without the base class's look-up of this machine's name."""
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        self.socket.bind(self.server_address)


@contextmanager
def https_store(folder, host="localhost"):
    """It listens on every address of the tests' own network. Nodes call it `host`, a name or an address.

    `folder` is made for its certificates, and must be one that nodes see.
    """
    name = x509.DNSName(host)
    with suppress(ValueError):
        name = x509.IPAddress(ip_address(host))
    ca = Certificate("CN=Store CA,O=glidepool", None)
    own = Certificate("CN=Store,O=glidepool", ca, x509.SubjectAlternativeName([name]))
    ca_file = folder / "certificates/ca.pem"
    ca_file.parent.mkdir(parents=True)
    ca_file.write_bytes(ca.pem)
    subprocess.run(["openssl", "rehash", ca_file.parent], check=True)
    (folder / "server.pem").write_bytes(own.pem + own.key_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem")
    with _DualStackServer(("::", 0), _Files) as server:
        port = server.socket.getsockname()[1]
        server.socket = tls.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        in_url = f"[{host}]" if ":" in host else host
        try:
            yield Store(f"https://{in_url}:{port}", port, ca_file, ca_file.parent)
        finally:
            server.shutdown()


def run_with_remote_inputs(lab, store, script="true", more=""):
    """Run one such job, and check what it read. Returns what `script`, which it runs next, printed.

    The job needs only `sh` and `cat`. `more` has further lines for its submit file.
    """
    dataset = f"set{len(lab.pool.data.all())}"
    (lab.work / "near.txt").write_bytes(AT_THE_POOL)
    far = SERVED["/far.txt"]
    (lab.work / "files.csv").write_text(
        "replica,size,sha256\nnear.txt,,\n"
        f"{store.url}/far.txt,{len(far)},{hashlib.sha256(far).hexdigest()}\n"
    )
    lab.pool.data.add(dataset, lab.work / "files.csv")
    file = lab.submit_file(
        f"cat input.txt data/far.txt data/near.txt || exit\n{script}",
        count="",
        more=f"transfer_input_files = {store.url}/input.txt\n"
        f"dataset = {dataset}\nfiles_per_job = 2\n{more}",
    )
    (output,) = lab.outputs(lab.pool.submit(file, force=True).task)
    expected = (SERVED["/input.txt"] + far + AT_THE_POOL).decode().strip()
    assert output.startswith(expected), output
    return output.removeprefix(expected).strip()
