"""The ledger's bans.

A ban that has expired is kept, since the next one on the same place lasts longer.
"""

import threading
from collections.abc import Callable
from dataclasses import asdict

from sqlalchemy import Engine, select

from glidepool.pool.ledger import schema
from glidepool.pool.ledger.records import Ban


class Bans:
    """The table of bans. `all` is a copy in memory, which any thread may read without a lock."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        with engine.connect() as connection:
            rows = connection.execute(select(schema.bans))
            self.all: tuple[Ban, ...] = tuple(Ban(*row) for row in rows)

    def find(self, site: str, nodes: str, user: str) -> Ban | None:
        """The ban with exactly this site, nodes and user. Patterns are not matched."""
        return next((ban for ban in self.all if _key(ban) == (site, nodes, user)), None)

    def put(self, ban: Ban) -> None:
        """Add a ban, in the place of any with the same site, nodes and user."""
        self._change(lambda other: _key(other) == _key(ban), ban)

    def drop(self, which: Callable[[Ban], bool]) -> list[Ban]:
        """Remove the bans for which `which` is true, and return them."""
        return self._change(which)

    def _change(self, goes: Callable[[Ban], bool], *new: Ban) -> list[Ban]:
        with self._lock:
            gone = [ban for ban in self.all if goes(ban)]
            with self._engine.begin() as connection:
                delete = schema.bans.delete()
                for ban in gone:
                    row = delete.filter_by(site=ban.site, nodes=ban.nodes, user=ban.user)
                    connection.execute(row)
                for ban in new:
                    connection.execute(schema.bans.insert(), asdict(ban))
            kept = [ban for ban in self.all if ban not in gone]
            self.all = (*kept, *new)
        return gone


def _key(ban: Ban) -> tuple[str, str, str]:
    return ban.site, ban.nodes, ban.user
