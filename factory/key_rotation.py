"""Replacing the key that signs tokens, while jobs run."""

import time
from collections.abc import Iterable

from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import ENROLLED, Pilot
from glidepool.pool.security import unix_accounts
from glidepool.pool.settings import Settings
from glidepool.pool.setup import Setup, prepare


def rotate(setup: Setup, settings: Settings) -> str:
    """Sign tokens with a new key from now on, and return its name.

    The old key stays valid until `drop_old_keys` removes it.
    """
    if setup.identity.feeds_existing_pool:
        raise GlidepoolError(
            "the key of an existing pool is replaced by hand: see docs/security.md"
        )
    key = setup.keys.rotate()
    unix_accounts.hand_over(setup.home.condor, setup.identity.shared, choose=False)
    # This runs under the old key, so that the daemons learn of the new one before it is used.
    Tools(setup.home).run("condor_reconfig")
    time.sleep(1)
    setup.keys.signing_key = key
    prepare(setup.home, settings)
    key.touch()
    return key.name


def drop_old_keys(setup: Setup, pilots: Iterable[Pilot]) -> None:
    """Remove the old keys, once no pilot is left whose token they signed."""
    old = setup.keys.outdated()
    if not old:
        return
    rotated_at = setup.keys.signing_key.stat().st_mtime
    if any(pilot.state in ENROLLED and (pilot.started or 0) < rotated_at for pilot in pilots):
        return
    for key in old:
        key.unlink()
    Tools(setup.home).run("condor_reconfig")
