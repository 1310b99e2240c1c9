"""Telling which pilot calls."""

import hashlib
import hmac

from glidepool.factory.gateway.messages import Caller, Hello
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.security.keys import Keys


class Refused(Exception):
    """The caller is not the pilot that it claims to be, or asks for what is not its own."""


def identify(caller: Caller, keys: Keys, ledger: Ledger) -> Pilot | None:
    """The caller's row, or None if that pilot has ended. Its secret belongs to the first process that shows it."""
    if not hmac.compare_digest(caller.secret, keys.secret(caller.tag)):
        raise Refused("wrong secret")
    pilot = ledger.get(caller.tag)
    if not pilot:
        return None
    is_first_call = isinstance(caller, Hello) and not pilot.instance
    if not is_first_call and pilot.instance != instance_digest(caller):
        raise Refused("this launcher has been used already")
    return pilot


def instance_digest(caller: Caller) -> str:
    return hashlib.sha256(caller.instance.encode()).hexdigest()
