"""A VO's token or proxy at a site: reading it afresh at each use, knowing when it ends, and having it renewed."""

import math
import os
import time
from pathlib import Path

import jwt
from cryptography import x509

from glidepool.pool import programs, units
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.settings import FullPath, Line, Section

GRID_CAS = "/etc/grid-security/certificates"
RENEW_GAP = 60  # seconds between two runs of a command that does not help
WARN_AHEAD = (
    3 * 86400
)  # at most; else for the last third of its life, which is also when it is renewed


class Token(Section):
    token: FullPath | None = None
    """A file with a bearer token. It is read at every use."""
    renew: Line | None = None
    """A shell command that rewrites the credential's file, `$CREDENTIAL`. It runs when a third of its life is left."""


class Credential:
    def __init__(self, path: str, renew: str | None, timeout: float) -> None:
        self.path, self._renew, self._timeout = Path(path), renew, timeout
        self._renewed, self._renewal_problem = 0.0, ""
        self.end = math.inf
        """As last read."""

    def read(self) -> str:
        """The credential, unless it is of no use."""
        try:
            text = self.path.read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise self._error(f"cannot be read ({error.strerror})") from error
        if not text:
            raise self._error("is empty")
        self.end = end = _life(text)[1]
        if end < time.time():
            raise self._error(
                f"expired at {time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime(end))}"
            )
        return text

    def tend(self) -> str:
        """Renew it if it is time to, and return a warning if it is still near its end. Past it, raise."""
        if (
            self._renew
            and self._time_left() is not None
            and time.time() - self._renewed > RENEW_GAP
        ):
            self._renewed, self._renewal_problem = time.time(), ""
            env = {**os.environ, "CREDENTIAL": str(self.path)}
            try:
                programs.run(
                    ["/bin/sh", "-c", self._renew],
                    name="its renewal",
                    env=env,
                    timeout=self._timeout,
                )
            except GlidepoolError as error:
                self._renewal_problem = f"; {error}"
        self.read()
        if (left := self._time_left()) is None:
            self._renewed = 0
            return ""
        return (
            f"the credential {self.path} expires in {units.duration(left)}{self._renewal_problem}"
        )

    def _time_left(self) -> float | None:
        """None while its end is far off; 0 if it is of no use."""
        try:
            start, end = _life(self.read())
        except GlidepoolError:
            return 0
        left = end - time.time()
        return left if left < min((end - start) / 3, WARN_AHEAD) else None

    def _error(self, problem: str) -> GlidepoolError:
        return GlidepoolError(f"the credential {self.path} {problem}{self._renewal_problem}")


def trusted_cas(named: str | None) -> str | None:
    """The CAs that vouch for a CE; None for the system's."""
    return (
        named or os.environ.get("X509_CERT_DIR") or (GRID_CAS if Path(GRID_CAS).is_dir() else None)
    )


def _life(text: str) -> tuple[float, float]:
    """From when until when it holds. An opaque token does not say, and is left for the site to judge."""
    try:
        if "-----BEGIN" in text:
            last = min(
                x509.load_pem_x509_certificates(text.encode()), key=lambda c: c.not_valid_after_utc
            )
            return last.not_valid_before_utc.timestamp(), last.not_valid_after_utc.timestamp()
        claims = jwt.decode(text, options={"verify_signature": False})
        return float(claims.get("iat", claims.get("nbf", 0))), float(claims.get("exp", "inf"))
    except (ValueError, TypeError, jwt.PyJWTError):
        return 0, float("inf")
