"""Opening the ledger's database. Its place is a file, or a PostgreSQL URL.

All SQL must work in SQLite 3.26, which has no RETURNING and allows 999 variables in a statement.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    Table,
    bindparam,
    create_engine,
    event,
    make_url,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DatabaseError, DBAPIError

from glidepool.pool.errors import GlidepoolError

Location = str | Path
# Alembic keeps its state in a module, so only one thread may migrate at a time.
_MIGRATING = threading.Lock()
# These are the beginnings of file systems' types. Most of those in FUSE are clients of a server.
_NETWORK_TYPES = (
    *("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "afs"),
    *("panfs", "weka", "pvfs2", "dvs", "fuse"),
)
_LOCAL_FUSE_TYPES = ("fuseblk", "fuse.fuse-overlayfs")


def is_server(place: Location) -> bool:
    return "://" in str(place)


def is_on_network(path: Path) -> bool:
    """Whether it is on a network file system, where SQLite's locks and shared memory may fail."""
    path = path.resolve()
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)
    ]
    # Of two mounts at one point, the later hides the earlier.
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if nearest is None or nearest.fstype in _LOCAL_FUSE_TYPES:
        return False
    return nearest.fstype.startswith(_NETWORK_TYPES)


def connect(place: Location, version: str = "head") -> Engine:
    """Open a ledger and migrate it to that version of the schema, which cannot be undone."""
    engine = _engine(place)
    config = Config()
    config.set_main_option("script_location", "glidepool.pool.ledger:migrations")
    try:
        with _opening(place), _MIGRATING, engine.begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, version)
    except CommandError as error:
        raise GlidepoolError(
            f"{place} was written by a newer glidepool. Install that version again."
        ) from error
    return engine


@contextmanager
def reading(place: Location) -> Iterator[tuple[Connection, str | None]]:
    """A connection that sees the ledger as it is at this moment, and the ledger's version.

    The ledger is not migrated. An empty database has no version.
    """
    isolation_level = "REPEATABLE READ" if is_server(place) else "SERIALIZABLE"
    engine = _engine(place)
    try:
        with _opening(place), engine.connect() as connection:
            connection.execution_options(isolation_level=isolation_level)
            yield connection, MigrationContext.configure(connection).get_current_revision()
    finally:
        engine.dispose()


@contextmanager
def _opening(place: Location) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        reason = str(error.orig).splitlines()[0]
        raise GlidepoolError(f"cannot open the ledger {place}: {reason}") from error


def _engine(place: Location) -> Engine:
    return _server(str(place)) if is_server(place) else _file(Path(place))


def failure(error: DBAPIError) -> str:
    """One line that tells the operator of a database's error."""
    return f"the ledger fails: {error.orig}".splitlines()[0]


def among(column: ColumnElement[Any], numbers: Iterable[int]) -> ColumnElement[bool]:
    """SQL's IN, with the numbers written out: a statement may have only so many parameters."""
    return column.in_(bindparam(None, sorted(numbers), expanding=True, literal_execute=True))


def add_to(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Insert rows. Where the table has a row of that key already, the other columns are summed."""
    if not rows:
        return
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    insert: Any = dialect.insert(table)
    sums = {
        column.name: column + insert.excluded[column.name]
        for column in table.c
        if not column.primary_key
    }
    summing = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)
    connection.execute(summing, [dict(zip(table.c.keys(), row, strict=True)) for row in rows])


def _server(url: str) -> Engine:
    with_driver = make_url(url).set(drivername="postgresql+psycopg")
    options = {"connect_timeout": 10, "client_encoding": "utf8"}
    # A connection is tried before each use, so that a restart of the server costs nothing.
    return create_engine(with_driver, pool_pre_ping=True, connect_args=options)


def _file(path: Path) -> Engine:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 60})
    # A write-ahead log needs shared memory. On a network file system a ledger is only filled or read.
    has_log = not is_on_network(path)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, record: object) -> None:
        # We begin transactions ourselves, or sqlite3 would commit each step of a migration alone.
        connection.isolation_level = None
        if has_log:
            connection.execute("PRAGMA journal_mode = WAL")

    @event.listens_for(engine, "begin")
    def begin(connection: Any) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine
