"""Copying a ledger, and moving it between a file and a server."""

import itertools
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import MetaData, func, select

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import schema
from glidepool.pool.ledger.database import Location, connect, is_server, reading

COPIED_AT_ONCE = 10_000  # rows
# SQLite keeps two more files beside a database, which must keep matching its name.
SUFFIXES = ("", "-wal", "-shm")


class _Fingerprint(NamedTuple):
    """What tells one state of a ledger from another."""

    rows: list[int | None]
    """The number of rows in each table."""
    last_pilot: float | None
    """When its last pilot was created."""


def copy(source: Location, target: Location) -> None:
    """Copy a ledger into an empty one, whole or not at all.

    The copy is of one moment, and keeps the source's version of the schema.
    """
    if is_server(source) or is_server(target):
        _copy_rows(source, target)
    else:
        _copy_file(source, target)


def _copy_file(source: Location, target: Location) -> None:
    try:
        with closing(sqlite3.connect(f"{Path(source).as_uri()}?mode=ro", uri=True)) as file:
            write_out(file, Path(target))
    except sqlite3.DatabaseError as error:
        raise GlidepoolError(f"cannot copy the ledger {source}: {error}") from error


def write_out(ledger: sqlite3.Connection, target: Path) -> None:
    """Write an open ledger to one whole file."""
    target.touch(mode=0o600)
    with closing(sqlite3.connect(target)) as duplicate:
        # The copy may lie on a network file system, and so must do without the shared memory
        # of a write-ahead log, whose use it inherits. Under this lock SQLite maps none.
        duplicate.execute("PRAGMA locking_mode = EXCLUSIVE")
        ledger.backup(duplicate)
        duplicate.execute("PRAGMA journal_mode = DELETE")


def _copy_rows(source: Location, target: Location) -> None:
    with reading(source) as (original, version):
        engine = connect(target, version or "head")
        # The tables are read from the database, since an older version's differ from `schema`.
        metadata = MetaData()
        metadata.reflect(engine, only=lambda name, _: name != "alembic_version")
        # A source with no version is empty, and has no tables to read.
        tables = metadata.sorted_tables if version else []
        with engine.begin() as writing:
            for table in tables:
                query = select(table).execution_options(yield_per=COPIED_AT_ONCE)
                for rows in original.execute(query).partitions():
                    writing.execute(table.insert(), [row._asdict() for row in rows])
        engine.dispose()


def _may_exist(place: Location) -> bool:
    return is_server(place) or Path(place).exists()


def _fingerprint(place: Location) -> _Fingerprint | None:
    """The fingerprint of a ledger, or None if it is empty or not there."""
    if not _may_exist(place):
        return None
    engine = connect(place)
    with engine.connect() as connection:
        rows = [
            connection.scalar(select(func.count()).select_from(table))
            for table in schema.metadata.sorted_tables
        ]
        last_pilot = connection.scalar(select(func.max(schema.pilots.c.created)))
    engine.dispose()
    return _Fingerprint(rows, last_pilot) if any(rows) else None


def is_empty(place: str) -> bool:
    return not _fingerprint(place)


def require_empty(place: str) -> None:
    if not is_empty(place):
        raise GlidepoolError(
            f"pool.ledger: {place} holds another pool's ledger. Name a new or empty one"
        )


def move(old: str, new: str) -> None:
    """Move the pool's ledger from the place `old` to the place `new`.

    A ledger that the operator has put there already is used, if it is a copy of the old one or if
    the old one is gone.
    """
    if old == new:
        return
    at_new = _fingerprint(new)
    try:
        at_old = _fingerprint(old) if _may_exist(old) else at_new
    except GlidepoolError as error:
        if not at_new:
            raise GlidepoolError(
                f"{error}. If it is gone for good, restore a backup: see docs/recovery.md"
            ) from error
        at_old = at_new
    if at_new and at_new != at_old:
        raise GlidepoolError(
            f"pool.ledger: {new} holds an older or a newer ledger than {old}, "
            "which is this pool's. Name a new or empty one"
        )
    if at_old and not at_new:
        copy(old, new)
    if not is_server(old) and Path(old).exists() and Path(old).resolve() != Path(new).resolve():
        set_aside(old)


def end_log(file: Path) -> None:
    """Bring a ledger's write-ahead log, if it has one, into its file."""
    try:
        with closing(sqlite3.connect(file, timeout=60)) as ledger:
            ledger.execute("PRAGMA locking_mode = EXCLUSIVE")
            ledger.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.DatabaseError as error:
        raise GlidepoolError(f"cannot open the ledger {file}: {error}") from error
    Path(f"{file}-shm").unlink(missing_ok=True)


def set_aside(file: Location) -> None:
    """Rename a ledger's file to end in `.moved`. One that has this name already gets a number."""
    aside = Path(f"{file}.moved")
    if aside.exists():
        _rename(aside, numbered(aside))
    _rename(Path(file), aside)


def numbered(file: Path) -> Path:
    """The first of FILE.1, FILE.2 and so on that is free."""
    names = (Path(f"{file}.{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def _rename(old: Path, new: Path) -> None:
    for suffix in SUFFIXES:
        Path(f"{new}{suffix}").unlink(missing_ok=True)
    for suffix in SUFFIXES:
        with suppress(FileNotFoundError):
            Path(f"{old}{suffix}").replace(f"{new}{suffix}")
