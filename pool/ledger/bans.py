"""The ledger's bans. One that has expired is kept, since the next one on that place lasts longer."""

import threading
from collections.abc import Callable
from dataclasses import asdict

from sqlalchemy import Engine, select

from glidepool.pool.ledger import schema
from glidepool.pool.ledger.records import Ban


class Bans:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        with engine.connect() as connection:
            self.all: tuple[Ban, ...] = tuple(
                Ban(*row) for row in connection.execute(select(schema.bans))
            )

    def find(self, site: str, nodes: str, user: str) -> Ban | None:
        return next(
            (ban for ban in self.all if (ban.site, ban.nodes, ban.user) == (site, nodes, user)),
            None,
        )

    def put(self, ban: Ban) -> None:
        self._change(
            lambda other: (other.site, other.nodes, other.user) == (ban.site, ban.nodes, ban.user),
            ban,
        )

    def drop(self, which: Callable[[Ban], bool]) -> list[Ban]:
        return self._change(which)

    def _change(self, goes: Callable[[Ban], bool], *new: Ban) -> list[Ban]:
        with self._lock:
            gone = [ban for ban in self.all if goes(ban)]
            with self._engine.begin() as connection:
                for ban in gone:
                    connection.execute(
                        schema.bans.delete().filter_by(
                            site=ban.site, nodes=ban.nodes, user=ban.user
                        )
                    )
                for ban in new:
                    connection.execute(schema.bans.insert(), asdict(ban))
            self.all = (*(ban for ban in self.all if ban not in gone), *new)
        return gone
