"""Opening the ledger's database. Its place is a file, or a PostgreSQL URL."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DatabaseError, DBAPIError

from glidepool.pool.errors import GlidepoolError

Location = str | Path
_MIGRATING = threading.Lock()  # Alembic keeps its state in a module


def is_server(place: Location) -> bool:
    return "://" in str(place)


def connect(place: Location, version: str = "head") -> Engine:
    """It is migrated to that version, which cannot be undone."""
    engine = _engine(place)
    config = Config()
    config.set_main_option("script_location", "glidepool.pool.ledger:migrations")
    try:
        with _opening(place), _MIGRATING, engine.begin() as config.attributes["connection"]:
            command.upgrade(config, version)
    except CommandError as error:
        raise GlidepoolError(
            f"{place} was written by a newer glidepool. Install that version again."
        ) from error
    return engine


@contextmanager
def reading(place: Location) -> Iterator[tuple[Connection, str | None]]:
    """The ledger as it is at this moment, unchanged, and its version; an empty database has none."""
    engine = _engine(place)
    try:
        with _opening(place), engine.connect() as connection:
            connection.execution_options(
                isolation_level="REPEATABLE READ" if is_server(place) else "SERIALIZABLE"
            )
            yield connection, MigrationContext.configure(connection).get_current_revision()
    finally:
        engine.dispose()


@contextmanager
def _opening(place: Location) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise GlidepoolError(
            f"cannot open the ledger {place}: {str(error.orig).splitlines()[0]}"
        ) from error


def _engine(place: Location) -> Engine:
    return _server(str(place)) if is_server(place) else _file(Path(place))


def failure(error: DBAPIError) -> str:
    return f"the ledger fails: {error.orig}".splitlines()[0]


def add_to(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Where the table has a row of that key already, the other columns are summed."""
    if rows:
        insert: Any = (sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert)(
            table
        )
        sums = {
            column.name: column + insert.excluded[column.name]
            for column in table.c
            if not column.primary_key
        }
        summing = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)
        connection.execute(summing, [dict(zip(table.c.keys(), row, strict=True)) for row in rows])


def _server(url: str) -> Engine:
    """A connection is tried before each use, so that a restart of the server costs nothing."""
    driven = make_url(url).set(drivername="postgresql+psycopg")
    return create_engine(
        driven, pool_pre_ping=True, connect_args={"connect_timeout": 10, "client_encoding": "utf8"}
    )


def _file(path: Path) -> Engine:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 60})

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, record: object) -> None:
        connection.isolation_level = (
            None  # or sqlite3 would commit each step of a migration by itself
        )
        connection.execute("PRAGMA journal_mode = WAL")

    @event.listens_for(engine, "begin")
    def begin(connection: Any) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine
