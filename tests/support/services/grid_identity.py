"""Grid credentials made afresh for each run: a CA, a host certificate, X.509 proxies and an issuer of WLCG tokens."""

import json
import secrets
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import urlsplit

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

DAY = 86400
SCOPES = "compute.create compute.read compute.modify compute.cancel"
# RFC 3820's proxyCertInfo, in DER: the proxy inherits all rights of its issuer.
PROXY_INFO = x509.UnrecognizedExtension(
    x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), bytes.fromhex("300c300a06082b06010505071501")
)
SIGNING_POLICY = """\
access_id_CA X509 '/O=glidepool/CN=Test CA'
pos_rights globus CA:sign
cond_subjects globus '"/O=glidepool/*"'
"""


class Certificate:
    """With a new key, and signed by itself if there is no `signer`. Valid from a day ago, so that it can be expired."""

    def __init__(self, name, signer, *extensions, lifetime=7 * DAY):
        self.name, self.key = (
            x509.Name.from_rfc4514_string(name),
            rsa.generate_private_key(65537, 2048),
        )
        signer, is_ca, now = signer or self, signer is None, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=signer.name,
            subject_name=self.name,
            public_key=self.key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now + timedelta(seconds=min(lifetime, 0) - DAY),
            not_valid_after=now + timedelta(seconds=lifetime),
        )
        unused = dict.fromkeys(("content_commitment", "data_encipherment", "key_agreement"), False)
        unused |= {"encipher_only": False, "decipher_only": False}
        for extension in (
            x509.BasicConstraints(ca=is_ca, path_length=None),
            x509.KeyUsage(
                digital_signature=True,
                key_encipherment=True,
                key_cert_sign=is_ca,
                crl_sign=is_ca,
                **unused,
            ),
            x509.SubjectKeyIdentifier.from_public_key(self.key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.key.public_key()),
            *extensions,
        ):
            critical = (
                isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
                or extension is PROXY_INFO
            )
            builder = builder.add_extension(extension, critical)
        self.pem = builder.sign(signer.key, hashes.SHA256()).public_bytes(Encoding.PEM)
        self.key_pem = self.key.private_bytes(
            Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()
        )


class Authority:
    user = "/O=glidepool/CN=Test User"

    def __init__(self, folder, issuer):
        self.issuer = issuer
        self.ca_folder = folder / "certificates"
        self.ca_file = self.ca_folder / "ca.pem"
        self.host_certificate, self.host_key = folder / "hostcert.pem", folder / "hostkey.pem"
        self._token_key, self._token_key_id = (
            rsa.generate_private_key(65537, 2048),
            secrets.token_hex(4),
        )

        ca = Certificate("CN=Test CA,O=glidepool", None)
        self.ca_folder.mkdir(parents=True)
        self.ca_file.write_bytes(ca.pem)
        hashed = subprocess.check_output(
            ["openssl", "x509", "-noout", "-hash", "-in", self.ca_file], text=True
        ).strip()
        (self.ca_folder / f"{hashed}.0").write_bytes(ca.pem)
        (self.ca_folder / f"{hashed}.signing_policy").write_text(SIGNING_POLICY)

        names = x509.SubjectAlternativeName(
            [x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))]
        )
        host = Certificate("CN=localhost,O=glidepool", ca, names)
        self.host_certificate.write_bytes(host.pem)
        _write_secret(self.host_key, host.key_pem)
        self._user = Certificate("CN=Test User,O=glidepool", ca)

    def token(self, subject, audience, lifetime=3600):
        now = int(time.time())
        since = now + min(lifetime, 0) - 60
        claims = {
            "iss": self.issuer,
            "sub": subject,
            "aud": audience,
            "scope": SCOPES,
            "wlcg.ver": "1.0",
        }
        claims |= {"iat": since, "nbf": since, "exp": now + lifetime, "jti": secrets.token_hex(8)}
        key = jwt.PyJWK(jwt.algorithms.RSAAlgorithm.to_jwk(self._token_key, as_dict=True))
        return jwt.encode(claims, key, "RS256", {"kid": self._token_key_id})

    def proxy(self, path, lifetime=3600):
        name = f"CN={secrets.randbelow(10**9)},{self._user.name.rfc4514_string()}"
        proxy = Certificate(name, self._user, PROXY_INFO, lifetime=lifetime)
        _write_secret(path, proxy.pem + proxy.key_pem + self._user.pem)
        return path

    def pages(self):
        """What a service reads to check a token."""
        key = jwt.algorithms.RSAAlgorithm.to_jwk(self._token_key.public_key(), as_dict=True)
        return {
            "/.well-known/openid-configuration": {
                "issuer": self.issuer,
                "jwks_uri": f"{self.issuer}/keys",
            },
            "/keys": {"keys": [key | {"kid": self._token_key_id, "alg": "RS256", "use": "sig"}]},
        }


class Issuer(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.pages.get(urlsplit(self.path).path)  # ARC asks with a whole URL
        body = json.dumps(page).encode()
        self.send_response(200 if page else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def authority(folder):
    """`folder` is new, and any account can reach it. Tokens can be checked for as long as the block lasts."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as server:
        made = Authority(folder, f"https://localhost:{server.server_port}")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(made.host_certificate, made.host_key)
        server.socket = tls.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        server.pages = made.pages()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield made
        finally:
            server.shutdown()


def _write_secret(path, content):
    path.touch(mode=0o600)
    path.chmod(0o600)
    path.write_bytes(content)
