"""Gives every SQLite connection the limit on variables that builds before 3.32 have by default."""

import sqlite3

_connect = sqlite3.connect


def connect(*arguments, **keywords):
    connection = _connect(*arguments, **keywords)
    connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
    return connection


sqlite3.connect = sqlite3.dbapi2.connect = connect
