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
    """From now on tokens are signed with a new key, whose name this returns. The old one holds until it is dropped."""
    if setup.identity.feeds_existing_pool:
        raise GlidepoolError(
            "the key of an existing pool is replaced by hand: see docs/security.md"
        )
    key = setup.keys.rotate()
    unix_accounts.hand_over(setup.home.condor, setup.identity.shared, choose=False)
    Tools(setup.home).run(
        "condor_reconfig"
    )  # under the old key, so that the daemons learn of the new one first
    time.sleep(1)
    setup.keys.signing_key = key
    prepare(setup.home, settings)
    key.touch()
    return key.name


def drop_old_keys(setup: Setup, pilots: Iterable[Pilot]) -> None:
    """Once no pilot is left that they signed for."""
    if old := setup.keys.outdated():
        rotated = setup.keys.signing_key.stat().st_mtime
        if not any(pilot.state in ENROLLED and (pilot.started or 0) < rotated for pilot in pilots):
            for key in old:
                key.unlink()
            Tools(setup.home).run("condor_reconfig")
