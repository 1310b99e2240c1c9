"""The factory's memory, in SQL. The factory is its only writer, so it keeps what is current in memory too."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace

from sqlalchemy import select

from glidepool.pool import clock
from glidepool.pool.condor.history_file import Cursor
from glidepool.pool.ledger import cursors, database, schema, transitions
from glidepool.pool.ledger.attempts import Attempts
from glidepool.pool.ledger.bans import Bans
from glidepool.pool.ledger.events import Events
from glidepool.pool.ledger.jobs import Jobs
from glidepool.pool.ledger.records import ENROLLED, Node, Pilot, State
from glidepool.pool.ledger.transitions import Change

RECENT = (
    500  # ended pilots kept at hand for each site; no fewer than a site may be sent in a minute
)


class Ledger:
    """Safe to use from any thread. Nothing changes in memory until it is on disk."""

    def __init__(self, place: database.Location) -> None:
        self.engine = database.connect(place)
        self.jobs, self.attempts, self.bans = (
            Jobs(self.engine),
            Attempts(self.engine),
            Bans(self.engine),
        )
        self.events = Events()
        self._lock = threading.RLock()
        self._recent: dict[str, deque[Pilot]] = defaultdict(lambda: deque(maxlen=RECENT))
        column = schema.pilots.c
        with self.engine.connect() as connection:
            rows = connection.execute(
                select(schema.pilots).where(column.state.in_(set(State) - {State.ENDED}))
            )
            self._live = {row.tag: Pilot(*row) for row in sorted(rows, key=lambda row: row.created)}
            for site in connection.scalars(select(column.site).distinct()).all():
                ended = select(schema.pilots).where(
                    column.site == site, column.state == State.ENDED
                )
                newest = connection.execute(ended.order_by(column.since.desc()).limit(RECENT))
                self._recent[site].extendleft(Pilot(*row) for row in newest)
            self._nodes = {
                (row.site, row.name): Node(*row) for row in connection.execute(select(schema.nodes))
            }
            self.pauses: Mapping[str, str] = {
                row.site: row.reason for row in connection.execute(select(schema.pauses))
            }

    def close(self) -> None:
        self.events.close()
        self.engine.dispose()

    def live(self, site: str | None = None) -> list[Pilot]:
        """The pilots that have not ended, oldest first."""
        with self._lock:
            return [pilot for pilot in self._live.values() if site in (None, pilot.site)]

    def recent(self, site: str) -> list[Pilot]:
        """The site's latest pilots to end, in the order in which they did."""
        with self._lock:
            return list(self._recent[site])

    def history(self, site: str) -> list[Pilot]:
        """The site's recent pilots, and then its live ones."""
        with self._lock:
            return self.recent(site) + self.live(site)

    def spent(self, after: float) -> list[str]:
        """The tags of pilots that enrolled and are of no more use, and whose deadline is `after` this time."""
        column = schema.pilots.c
        query = select(column.tag).where(
            column.deadline > after, column.state.in_((State.PARKED, State.LEAVING, State.ENDED))
        )
        with self.engine.connect() as connection:
            return list(connection.scalars(query))

    def cursor(self, name: str) -> Cursor:
        with self.engine.connect() as connection:
            return cursors.load(connection, name)

    def get(self, tag: str) -> Pilot | None:
        """A pilot that has not ended."""
        return self._live.get(tag)

    def is_enrolled(self, tag: str) -> bool:
        pilot = self.get(tag)
        return pilot is not None and pilot.state in ENROLLED

    def add(self, pilots: Iterable[Pilot]) -> None:
        pilots = list(pilots)
        if not pilots:
            return
        with self._lock:
            with self.engine.begin() as connection:
                connection.execute(schema.pilots.insert(), [asdict(pilot) for pilot in pilots])
            self._live.update((pilot.tag, pilot) for pilot in pilots)
            self.events.pilots.publish(*pilots)

    def apply(self, change: Change) -> Pilot | None:
        """Change a pilot, if its present state allows that. So of two threads that race, one wins."""
        changed = self.apply_all([change])
        return changed[0] if changed else None

    def apply_all(self, changes: Iterable[Change]) -> list[Pilot]:
        """As `apply`, in one transaction. Returns the pilots that it changed."""
        changed: dict[str, Pilot] = {}
        with self._lock:
            with self.engine.begin() as connection:
                for change in changes:
                    pilot = changed.get(change.tag) or self._live.get(change.tag)
                    if pilot and (columns := transitions.columns(pilot, change, clock.now())):
                        row = schema.pilots.update().where(schema.pilots.c.tag == pilot.tag)
                        connection.execute(row, columns)
                        changed[pilot.tag] = replace(pilot, **columns)
            for pilot in changed.values():
                if pilot.state is State.ENDED:
                    del self._live[pilot.tag]
                    self._recent[pilot.site].append(pilot)
                else:
                    self._live[pilot.tag] = pilot
            # Under the lock, so that listeners get the changes in the order in which they were made.
            self.events.pilots.publish(*changed.values())
        return list(changed.values())

    def nodes(self) -> dict[tuple[str, str], Node]:
        """By site and name."""
        with self._lock:
            return dict(self._nodes)

    def save_nodes(self, nodes: Iterable[Node]) -> None:
        table, fresh = schema.nodes, {(node.site, node.name): node for node in nodes}
        with self._lock:
            with self.engine.begin() as connection:
                for node in fresh.values():
                    connection.execute(
                        table.delete().where(table.c.site == node.site, table.c.name == node.name)
                    )
                    connection.execute(table.insert(), asdict(node))
            self._nodes |= fresh

    def set_pause(self, site: str, reason: str | None) -> None:
        """None lifts it."""
        with self._lock:
            with self.engine.begin() as connection:
                connection.execute(schema.pauses.delete().where(schema.pauses.c.site == site))
                if reason is not None:
                    connection.execute(schema.pauses.insert(), {"site": site, "reason": reason})
            self.pauses = {
                name: why for name, why in {**self.pauses, site: reason}.items() if why is not None
            }
