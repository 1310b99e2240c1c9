"""Opening the ledger's database at its newest version, and copying it. Its place is a file, or a PostgreSQL URL."""

import sqlite3
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DatabaseError

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import schema

Place = str | Path
COPIED_AT_ONCE = 10_000  # rows
_MIGRATING = threading.Lock()  # Alembic keeps its state in a module


def is_server(place: Place) -> bool:
    return "://" in str(place)


def connect(place: Place) -> Engine:
    engine = _server(str(place)) if is_server(place) else _file(Path(place))
    config = Config()
    config.set_main_option("script_location", "glidepool.pool.ledger:migrations")
    try:
        with _MIGRATING, engine.begin() as config.attributes["connection"]:
            command.upgrade(config, "head")
    except CommandError as error:
        raise GlidepoolError(f"{place} was written by a newer glidepool. Install that version again.") from error
    except DatabaseError as error:
        raise GlidepoolError(f"cannot open the ledger {place}: {str(error.orig).splitlines()[0]}") from error
    return engine


def copy(source: Place, target: Place) -> None:
    """As it was at one moment, into an empty ledger, whole or not at all."""
    if not (is_server(source) or is_server(target)):
        Path(target).touch(mode=0o600)
        try:
            original = sqlite3.connect(f"{Path(source).as_uri()}?mode=ro", uri=True)
            with closing(original), closing(sqlite3.connect(target)) as duplicate:
                original.backup(duplicate)
        except sqlite3.DatabaseError as error:
            raise GlidepoolError(f"cannot copy the ledger {source}: {error}") from error
        return
    engines = connect(source), connect(target)
    with engines[0].connect() as reading, engines[1].begin() as writing:
        reading.execution_options(isolation_level="REPEATABLE READ" if is_server(source) else "SERIALIZABLE")
        for table in schema.metadata.sorted_tables:
            for rows in reading.execute(select(table).execution_options(yield_per=COPIED_AT_ONCE)).partitions():
                writing.execute(table.insert(), [row._asdict() for row in rows])
    for engine in engines:
        engine.dispose()


def newest(place: Place) -> float | None:
    """When its last pilot was sent: 0 if none was, and None if it holds nothing at all."""
    if not (is_server(place) or Path(place).exists()):
        return None
    engine = connect(place)
    with engine.connect() as connection:
        is_used = any(connection.execute(select(table).limit(1)).first() for table in schema.metadata.sorted_tables)
        last = connection.scalar(select(func.max(schema.pilots.c.created))) or 0.0
    engine.dispose()
    return last if is_used else None


def add_to(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Where the table has a row of that key already, the other columns are summed."""
    if rows:
        insert: Any = (sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert)(table)
        sums = {column.name: column + insert.excluded[column.name] for column in table.c if not column.primary_key}
        summing = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)
        connection.execute(summing, [dict(zip(table.c.keys(), row, strict=True)) for row in rows])


def _server(url: str) -> Engine:
    """A connection is tried before each use, so that a restart of the server costs nothing."""
    driven = make_url(url).set(drivername="postgresql+psycopg")
    return create_engine(driven, pool_pre_ping=True, connect_args={"connect_timeout": 10, "client_encoding": "utf8"})


def _file(path: Path) -> Engine:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 60})

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, record: object) -> None:
        connection.isolation_level = None  # or sqlite3 would commit each step of a migration by itself
        connection.execute("PRAGMA journal_mode = WAL")

    @event.listens_for(engine, "begin")
    def begin(connection: Any) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine
