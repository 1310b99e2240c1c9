"""How far each of HTCondor's history files has been read.

A cursor is saved in one transaction with what was read, so a crash loses nothing.
"""

from sqlalchemy import Connection, select

from glidepool.pool.condor.history_file import Cursor
from glidepool.pool.ledger import schema


def load(connection: Connection, name: str) -> Cursor:
    row = connection.execute(select(schema.cursors).filter_by(name=name)).first()
    return Cursor(row.mark, row.offset) if row else Cursor()


def save(connection: Connection, name: str, cursor: Cursor) -> None:
    connection.execute(schema.cursors.delete().filter_by(name=name))
    connection.execute(schema.cursors.insert(), {"name": name, **cursor._asdict()})
