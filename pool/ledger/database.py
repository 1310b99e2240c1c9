"""Opening the ledger's database, at its newest version."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DatabaseError

from glidepool.pool.errors import GlidepoolError


def connect(path: Path) -> Engine:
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

    config = Config()
    config.set_main_option("script_location", "glidepool.pool.ledger:migrations")
    try:
        with engine.begin() as config.attributes["connection"]:
            command.upgrade(config, "head")
    except CommandError as error:
        raise GlidepoolError(f"{path} was written by a newer glidepool. Install that version again.") from error
    except DatabaseError as error:
        raise GlidepoolError(f"cannot open the ledger {path}: {error.orig}") from error
    return engine


def add_to(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Where the table has a row of that key already, the other columns are summed."""
    if rows:
        insert = sqlite.insert(table)
        sums = {column.name: column + insert.excluded[column.name] for column in table.c if not column.primary_key}
        summing = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)
        connection.execute(summing, [dict(zip(table.c.keys(), row, strict=True)) for row in rows])
