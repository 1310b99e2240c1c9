"""Copying a ledger, and moving it between a file and a server."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import func, select

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import schema
from glidepool.pool.ledger.database import Place, connect, is_server

COPIED_AT_ONCE = 10_000  # rows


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


def _newest(place: Place) -> float | None:
    """When its last pilot was sent: 0 if none was, and None if it holds nothing at all."""
    if not (is_server(place) or Path(place).exists()):
        return None
    engine = connect(place)
    with engine.connect() as connection:
        is_used = any(connection.execute(select(table).limit(1)).first() for table in schema.metadata.sorted_tables)
        last = connection.scalar(select(func.max(schema.pilots.c.created))) or 0.0
    engine.dispose()
    return last if is_used else None


def move(old: str, new: str) -> None:
    """One that the operator has put there already is used, unless it lacks what the old one has."""
    if old == new:
        return
    if (theirs := _newest(new)) is None:
        if _newest(old) is not None:
            copy(old, new)
    else:
        ours = None
        with suppress(GlidepoolError):  # its server may be gone for good
            ours = _newest(old)
        if (ours or 0) > theirs:
            raise GlidepoolError(f"pool.ledger: {new} holds an older ledger than {old}. Name a new or empty one")
    if not is_server(old) and Path(old).exists() and Path(old).resolve() != Path(new).resolve():
        for end in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{old}{end}").replace(f"{old}.moved{end}")
