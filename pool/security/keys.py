"""A pool's secrets, and the tokens, enrolment secrets and certificate made from them."""

import base64
import datetime
import hmac
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from glidepool.pool import files
from glidepool.pool.home import Home

KEY_NAME = "glidepool-"  # and then its number


class Keys:
    """A pool's signing keys, enrolment key and certificate, each made on first use.

    What a launcher carries is kept for the pool's life, so nothing expires in a site's queue.
    """

    def __init__(self, home: Home, issuer: str) -> None:
        self._issuer = issuer
        self._signing_keys = home.condor / "passwords.d"
        self.certificate = home.keys / "gateway.crt"
        self.certificate_key = home.keys / "gateway.key"
        enrolment = home.keys / "enrolment"
        for folder in (home.keys, self._signing_keys):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._numbered():
            self.rotate()
        self.signing_key = self._numbered()[-1]
        if not enrolment.exists():
            files.write(enrolment, secrets.token_bytes(32), 0o600)
        if not self.certificate.exists():
            self._make_certificate()
        self._enrolment = enrolment.read_bytes()

    def rotate(self) -> Path:
        """Add a signing key.

        It is used once the caller makes it `signing_key`, which should wait until the daemons
        know it.
        """
        numbers = [int(key.name.removeprefix(KEY_NAME)) for key in self._numbered()]
        number = max(numbers, default=0) + 1
        key = self._signing_keys / f"{KEY_NAME}{number}"
        # The key is text, because HTCondor cuts some keys short at a zero byte.
        files.write(key, _scramble(secrets.token_hex(32).encode()), 0o600)
        return key

    def outdated(self) -> list[Path]:
        """The keys before the one in use."""
        keys = self._numbered()
        return keys[: keys.index(self.signing_key)]

    def _numbered(self) -> list[Path]:
        """The signing keys, oldest first."""
        return sorted(
            self._signing_keys.glob(f"{KEY_NAME}*"), key=lambda key: (len(key.name), key.name)
        )

    def secret(self, tag: str) -> str:
        """The secret that one pilot's launcher carries. It is derived, so the ledger holds none."""
        return hmac.new(self._enrolment, tag.encode(), "sha256").hexdigest()

    def token(self, subject: str, scopes: Sequence[str] = (), lifetime: float | None = None) -> str:
        """An IDTOKEN, as `condor_token_create` would make it."""
        now = int(time.time())
        # It is dated back, since a daemon refuses a token from a clock that is ahead of its own.
        claims: dict[str, object] = {"sub": subject, "iss": self._issuer, "iat": now - 600}
        claims["jti"] = secrets.token_hex(16)
        if scopes:
            claims["scope"] = " ".join(f"condor:/{scope}" for scope in scopes)
        if lifetime is not None:
            claims["exp"] = now + int(lifetime)
        derivation = HKDF(hashes.SHA256(), 32, salt=b"htcondor", info=b"master jwt")
        key = self.signing_key
        derived = derivation.derive(_scramble(key.read_bytes()))
        # PyJWT 3 takes no bare secret.
        secret = base64.urlsafe_b64encode(derived).rstrip(b"=").decode()
        jwk = jwt.PyJWK({"kty": "oct", "k": secret}, "HS256")
        return jwt.encode(claims, jwk, "HS256", {"kid": key.name})

    def _make_certificate(self) -> None:
        """Make the gateway's certificate.

        Pilots trust this very one, so it names no host, and is valid whatever a node's clock says.
        """
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name(
            [x509.NameAttribute(x509.NameOID.COMMON_NAME, f"glidepool {self._issuer}")]
        )
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(datetime.datetime(1970, 1, 1))
            .not_valid_after(datetime.datetime(9999, 12, 31))
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        private = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        files.write(self.certificate_key, private, 0o600)
        files.write(self.certificate, certificate.public_bytes(pem))


def _scramble(key: bytes) -> bytes:
    """HTCondor's reversible disguise for a key on disk."""
    return bytes(byte ^ b"\xde\xad\xbe\xef"[index % 4] for index, byte in enumerate(key))
