"""A VO's token or proxy at a site: reading it, knowing when it ends, and having it renewed."""

import math
import os
import time
from pathlib import Path
from typing import NamedTuple

import jwt
from cryptography import x509

from glidepool.pool import programs, units
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.settings import FullPath, Line, Section

GRID_CAS = "/etc/grid-security/certificates"
RENEW_GAP = 60  # seconds between two runs of a command that does not help
# A credential is renewed, and warned of, in the last third of its life, but at most this long
# before its end.
WARN_AHEAD = 3 * 86400


class TokenKeys(Section):
    """The keys that name a bearer token and say how it is renewed."""

    token: FullPath | None = None
    """A file with a bearer token. It is read at every use."""
    renew: Line | None = None
    """A shell command that rewrites the credential's file, `$CREDENTIAL`. It runs when a third of
    its life is left."""


class _Life(NamedTuple):
    """From when until when a credential holds."""

    start: float
    end: float


class Credential:
    """A file with a token or a proxy. It is read afresh at each use."""

    def __init__(self, path: str, renew: str | None, timeout: float) -> None:
        self.path = Path(path)
        self.end = math.inf
        """When it expires, as it was last read."""
        self._renew = renew
        self._timeout = timeout
        self._renewed_at = 0.0
        self._renewal_problem = ""
        """Why the last renewal failed, worded to follow another message."""

    def read(self) -> str:
        """The credential's text. Raises if it is unreadable, empty or expired."""
        try:
            text = self.path.read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise self._error(f"cannot be read ({error.strerror})") from error
        if not text:
            raise self._error("is empty")
        self.end = end = _life(text).end
        if end < time.time():
            moment = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(end))
            raise self._error(f"expired at {moment}")
        return text

    def tend(self) -> str:
        """Renew it if it is due. Returns a warning if it is still near its end; raises past it."""
        if self._renew:
            is_due = self._time_left_if_short() is not None
            if is_due and time.time() - self._renewed_at > RENEW_GAP:
                self._run_renewal(self._renew)
        self.read()
        left = self._time_left_if_short()
        if left is None:
            self._renewed_at = 0
            return ""
        return (
            f"the credential {self.path} expires in {units.duration(left)}{self._renewal_problem}"
        )

    def _run_renewal(self, command: str) -> None:
        self._renewed_at = time.time()
        self._renewal_problem = ""
        env = {**os.environ, "CREDENTIAL": str(self.path)}
        try:
            programs.run(
                ["/bin/sh", "-c", command], name="its renewal", env=env, timeout=self._timeout
            )
        except GlidepoolError as error:
            self._renewal_problem = f"; {error}"

    def _time_left_if_short(self) -> float | None:
        """The seconds until its end, or None while that is far off. A useless one has none left."""
        try:
            life = _life(self.read())
        except GlidepoolError:
            return 0
        left = life.end - time.time()
        last_third = (life.end - life.start) / 3
        return left if left < min(last_third, WARN_AHEAD) else None

    def _error(self, problem: str) -> GlidepoolError:
        return GlidepoolError(f"the credential {self.path} {problem}{self._renewal_problem}")


def trusted_cas(named: str | None) -> str | None:
    """The CAs that vouch for a CE; None for the system's."""
    if chosen := named or os.environ.get("X509_CERT_DIR"):
        return chosen
    return GRID_CAS if Path(GRID_CAS).is_dir() else None


def _life(text: str) -> _Life:
    """The life of a proxy or a JWT. An opaque token does not say, so the site must judge it."""
    try:
        if "-----BEGIN" in text:
            chain = x509.load_pem_x509_certificates(text.encode())
            first_to_end = min(chain, key=lambda certificate: certificate.not_valid_after_utc)
            return _Life(
                first_to_end.not_valid_before_utc.timestamp(),
                first_to_end.not_valid_after_utc.timestamp(),
            )
        claims = jwt.decode(text, options={"verify_signature": False})
        start = claims.get("iat", claims.get("nbf", 0))
        return _Life(float(start), float(claims.get("exp", "inf")))
    except (ValueError, TypeError, jwt.PyJWTError):
        return _Life(0, math.inf)
