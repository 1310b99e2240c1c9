"""Copying a ledger, and moving it between a file and a server."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import MetaData, func, select

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import schema
from glidepool.pool.ledger.database import Location, connect, is_server, reading

COPIED_AT_ONCE = 10_000  # rows


def copy(source: Location, target: Location) -> None:
    """As it was at one moment and in its own version, into an empty ledger, whole or not at all."""
    if not (is_server(source) or is_server(target)):
        Path(target).touch(mode=0o600)
        try:
            file = sqlite3.connect(f"{Path(source).as_uri()}?mode=ro", uri=True)
            with closing(file), closing(sqlite3.connect(target)) as duplicate:
                file.backup(duplicate)
        except sqlite3.DatabaseError as error:
            raise GlidepoolError(f"cannot copy the ledger {source}: {error}") from error
        return
    with reading(source) as (original, version):
        engine, tables = connect(target, version or "head"), MetaData()
        tables.reflect(engine, only=lambda name, _: name != "alembic_version")
        with engine.begin() as writing:
            for table in tables.sorted_tables if version else ():
                for rows in original.execute(
                    select(table).execution_options(yield_per=COPIED_AT_ONCE)
                ).partitions():
                    writing.execute(table.insert(), [row._asdict() for row in rows])
        engine.dispose()


def _sizes(place: Location) -> list[object]:
    """What tells one state of a ledger from another: its numbers of rows, and its last pilot. Empty, it has none."""
    if not (is_server(place) or Path(place).exists()):
        return []
    engine = connect(place)
    with engine.connect() as connection:
        rows = [
            connection.scalar(select(func.count()).select_from(table))
            for table in schema.metadata.sorted_tables
        ]
        last = connection.scalar(select(func.max(schema.pilots.c.created)))
    engine.dispose()
    return [*rows, last] if any(rows) else []


def require_empty(place: str) -> None:
    if _sizes(place):
        raise GlidepoolError(
            f"pool.ledger: {place} holds another pool's ledger. Name a new or empty one"
        )


def move(old: str, new: str) -> None:
    """One that the operator has put there already is used, if it is a copy of the old one or that is gone."""
    if old == new:
        return
    theirs = _sizes(new)
    try:
        ours = _sizes(old) if is_server(old) or Path(old).exists() else theirs
    except GlidepoolError as error:
        if not theirs:
            raise GlidepoolError(
                f"{error}. If it is gone for good, restore a backup: see docs/recovery.md"
            ) from error
        ours = theirs
    if theirs and theirs != ours:
        raise GlidepoolError(
            f"pool.ledger: {new} holds an older or a newer ledger than {old}, which is this pool's. "
            "Name a new or empty one"
        )
    if ours and not theirs:
        copy(old, new)
    if not is_server(old) and Path(old).exists() and Path(old).resolve() != Path(new).resolve():
        for end in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{old}{end}").replace(f"{old}.moved{end}")
