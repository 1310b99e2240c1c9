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
    """It says where the pool is and how to know it, too. The user's earlier one stops working."""
    secret = secrets.token_urlsafe(32)
    _file(home, user).parent.mkdir(mode=0o700, exist_ok=True)
    files.write(
        _file(home, user),
        json.dumps({"digest": _digest(secret), "until": time.time() + seconds}),
        0o600,
    )
    certificate = (home.keys / "gateway.crt").read_text()
    contents = {
        "address": identity.address,
        "port": identity.gateway_port,
        "certificate": certificate,
    }
    return (
        PREFIX
        + base64.urlsafe_b64encode(
            json.dumps({**contents, "user": user, "secret": secret}).encode()
        ).decode()
    )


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
