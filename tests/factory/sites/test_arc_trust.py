"""Which certificates of an ARC CE are trusted."""

import ssl
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import urllib3.connection
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from glidepool.factory.sites.adapter import Place
from glidepool.factory.sites.arc import Arc, ArcSite
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home


class NoJobs(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()


def certificate(name, key, ca_key, extension):
    """With no key identifiers, as some grid CAs make them."""
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=CA"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=1),
    )
    signed = builder.add_extension(extension, critical=False).sign(ca_key, hashes.SHA256())
    return signed.public_bytes(Encoding.PEM)


@pytest.fixture
def list_jobs(tmp_path, monkeypatch):
    """Asks a server whose certificate is for localhost, and from the CA in `own.pem`."""
    ca_key, other_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    is_ca = x509.BasicConstraints(ca=True, path_length=None)
    (tmp_path / "own.pem").write_bytes(certificate("CA", ca_key, ca_key, is_ca))
    (tmp_path / "other.pem").write_bytes(certificate("CA", other_key, other_key, is_ca))
    names = x509.SubjectAlternativeName([x509.DNSName("localhost")])
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (tmp_path / "host.pem").write_bytes(certificate("localhost", key, ca_key, names) + secret)
    (tmp_path / "token").write_text("opaque")
    # This is urllib3's default from Python 3.13 on.
    strict = partial(urllib3.connection.create_urllib3_context, verify_flags=ssl.VERIFY_X509_STRICT)
    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", strict)

    def ask(host, ca):
        address = f"{host}:{server.server_port}"
        named = ca and str(tmp_path / ca)
        site = ArcSite(kind="arc", host=address, token=str(tmp_path / "token"), ca=named)
        return Arc(Place(site, Home(tmp_path), tmp_path, "gp-")).list([])

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "host.pem")
    with HTTPServer(("127.0.0.1", 0), NoJobs) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield ask
        server.shutdown()


def test_a_ca_that_fails_the_strict_checks_of_form_is_trusted(list_jobs):
    assert list_jobs("localhost", "own.pem") == {}


def test_with_no_grid_cas_the_systems_are_trusted(list_jobs, tmp_path, monkeypatch):
    monkeypatch.setattr("glidepool.factory.sites.credentials.GRID_CAS", str(tmp_path / "none"))
    monkeypatch.delenv("X509_CERT_DIR", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
    assert list_jobs("localhost", None) == {}


@pytest.mark.parametrize(("host", "ca"), [("localhost", "other.pem"), ("127.0.0.1", "own.pem")])
def test_another_ca_or_another_name_is_refused(list_jobs, host, ca, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
    with pytest.raises(GlidepoolError, match="certificate verify failed"):
        list_jobs(host, ca)
