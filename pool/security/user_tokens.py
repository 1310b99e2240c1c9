"""Tokens with which users reach the pool from other machines. The pool keeps only their digests."""

import base64
import hashlib
import hmac
import json
import re
import secrets
import time
from pathlib import Path

from glidepool.pool import files
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.identity import Identity

PREFIX = "glidepool-1."
_NAME = r"\w[\w.@-]{0,99}"


def issue(home: Home, identity: Identity, user: str, seconds: float) -> str:
    """A new token for the user, whose earlier one stops working.

    Besides the secret, it holds the pool's address and the certificate by which to know the pool.
    """
    secret = secrets.token_urlsafe(32)
    file = _file(home, user)
    file.parent.mkdir(mode=0o700, exist_ok=True)
    kept = {"digest": _digest(secret), "until": time.time() + seconds}
    files.write(file, json.dumps(kept), 0o600)
    contents = {
        "address": identity.address,
        "port": identity.gateway_port,
        "certificate": (home.keys / "gateway.crt").read_text(),
        "user": user,
        "secret": secret,
    }
    return PREFIX + base64.urlsafe_b64encode(json.dumps(contents).encode()).decode()


def revoke(home: Home, user: str) -> None:
    if not _file(home, user).exists():
        raise GlidepoolError(f"{user} has no token")
    _file(home, user).unlink()


def is_valid(home: Home, user: str, secret: str) -> bool:
    if not (re.fullmatch(_NAME, user, re.ASCII) and _file(home, user).exists()):
        return False
    kept = json.loads(_file(home, user).read_text())
    return hmac.compare_digest(kept["digest"], _digest(secret)) and time.time() < kept["until"]


def _file(home: Home, user: str) -> Path:
    if not re.fullmatch(_NAME, user, re.ASCII):
        raise GlidepoolError(f"{user!r} is not a user's name")
    return home.keys / "users" / user


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
