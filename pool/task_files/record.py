"""The record of one task's results, in an SQLite file in the task's store.

It says which job has each path, what each attempt printed, and what was left on the nodes.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from itertools import count
from typing import NamedTuple, Self

from glidepool.pool.task_files.store import Store

INPUT = ""  # the job that holds the name of an input which no result may replace
# Paths are bytes, since a file's name need not be text.
_SCHEMA = """
CREATE TABLE rules (kind TEXT, start BLOB, owns_folder INTEGER, task INTEGER, folder BLOB);
CREATE TABLE names (path BLOB PRIMARY KEY, job TEXT, run INTEGER, made BLOB, wanted BLOB, why TEXT,
    stamp TEXT);
CREATE INDEX names_by_job ON names (job);
CREATE INDEX clashes ON names (why) WHERE why IS NOT NULL;
CREATE TABLE printed (job TEXT, run INTEGER, stream TEXT, ending TEXT, tail BLOB, path BLOB,
    stamp TEXT, PRIMARY KEY (job, stream, run));
CREATE TABLE notes (job TEXT, kind TEXT, text BLOB);
CREATE INDEX notes_by_job ON notes (job);
PRAGMA user_version = 1;
"""


class TaskKind(StrEnum):
    """How a task was made, which decides where its results go."""

    RUN = "run"
    SUBMIT = "submit"
    DAG = "dag"


class Clash(StrEnum):
    """Why a result is not where it was bound."""

    OTHER_JOB = "job"
    INPUT = "input"
    FAILED = "failed"
    USERS_FILE = "user"


class Rules(NamedTuple):
    """What decides where a task's results go."""

    kind: TaskKind
    start: str
    """The folder in which task-N/ lies."""
    owns_folder: bool
    """Whether the task's own names begin with task-N/."""
    task: int


class Name(NamedTuple):
    """A path that a job has been given."""

    path: str
    job: str
    run: int
    made: str
    """What the file was called in the job's inbox."""
    wanted: str = ""
    why: Clash | None = None
    stamp: str = ""


class Printed(NamedTuple):
    """What one attempt printed to one of its streams."""

    run: int
    ending: str
    """How the attempt ended: "succeeded", "failed" or "stopped"."""
    tail: bytes
    """The end of the stream. It is kept only for an attempt that did not succeed."""
    path: str = ""
    stamp: str = ""


class Note(NamedTuple):
    """Something to tell the user about a job's files, such as a name that was left on the node."""

    job: str
    text: str


class Record:
    """An open connection to a task's record. Leaving its `with` block closes it."""

    def __init__(self, store: Store) -> None:
        self._database = sqlite3.connect(store.record, timeout=600, isolation_level=None)
        # The results themselves are not forced to the disk either.
        self._database.execute("PRAGMA synchronous = OFF")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._database.close()

    def create(self, kind: TaskKind, start: str, owns_folder: bool) -> None:
        self._database.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
        self._database.execute(
            "INSERT INTO rules VALUES (?, ?, ?, 0, NULL)", (kind, os.fsencode(start), owns_folder)
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A transaction for which all other writers wait."""
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield

    def rules(self) -> Rules:
        kind, start, owns_folder, task, _ = self._database.execute("SELECT * FROM rules").fetchone()
        return Rules(TaskKind(kind), os.fsdecode(start), bool(owns_folder), task)

    def number(self, task: int) -> None:
        """Set the task's number, unless it has one."""
        self._database.execute("UPDATE rules SET task = ? WHERE task = 0", (task,))

    def chosen_folder(self) -> str:
        """The task's own folder, or "" if it has none yet."""
        (folder,) = self._database.execute("SELECT folder FROM rules").fetchone()
        return os.fsdecode(folder or b"")

    def folder(self) -> str:
        """The task's own folder, which is made on the first call. Call it in a transaction.

        It is task-N, or task-N-2 and so on if that holds anything already.
        """
        if chosen := self.chosen_folder():
            return chosen
        rules = self.rules()
        for number in count(1):
            folder = f"{rules.start}/task-{rules.task}"
            if number > 1:
                folder += f"-{number}"
            if not os.path.lexists(folder) or (os.path.isdir(folder) and not os.listdir(folder)):
                break
        os.makedirs(folder, exist_ok=True)
        self._database.execute("UPDATE rules SET folder = ?", (os.fsencode(folder),))
        return folder

    def protect(self, inputs: Iterable[str]) -> None:
        """Keep every result from replacing these inputs."""
        rows = ((os.fsencode(path), INPUT) for path in inputs)
        self._database.executemany(
            "INSERT OR IGNORE INTO names VALUES (?, ?, 0, '', '', NULL, '')", rows
        )

    def holder(self, path: str) -> Name | None:
        return next(self._names("path = ?", os.fsencode(path)), None)

    def names_of(self, job: str) -> list[Name]:
        return list(self._names("job = ?", job))

    def results(self) -> Iterator[Name]:
        return self._names("job != ?", INPUT)

    def last_run(self) -> int:
        (run,) = self._database.execute("SELECT coalesce(max(run), 0) FROM names").fetchone()
        return int(run)

    def has_clashes(self) -> bool:
        query = "SELECT 1 FROM names WHERE why IS NOT NULL LIMIT 1"
        return self._database.execute(query).fetchone() is not None

    def clashes(self) -> list[Name]:
        return list(self._names("why IS NOT NULL ORDER BY rowid"))

    def give(self, name: Name) -> None:
        """Record that a job has this path, whoever had it before."""
        path = os.fsencode(name.path)
        made = os.fsencode(name.made)
        wanted = os.fsencode(name.wanted)
        row = (path, name.job, name.run, made, wanted, name.why, name.stamp)
        self._database.execute("INSERT OR REPLACE INTO names VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def free(self, path: str) -> None:
        self._database.execute("DELETE FROM names WHERE path = ?", (os.fsencode(path),))

    def add_printed(self, job: str, stream: str, printed: Printed) -> None:
        path = os.fsencode(printed.path)
        row = (job, printed.run, stream, printed.ending, printed.tail, path, printed.stamp)
        self._database.execute("INSERT OR IGNORE INTO printed VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def move_printed(self, job: str, old: str, new: str) -> None:
        self._database.execute(
            "UPDATE printed SET path = ? WHERE job = ? AND path = ?",
            (os.fsencode(new), job, os.fsencode(old)),
        )

    def printed(self, job: str, stream: str) -> list[Printed]:
        """What each of a job's attempts printed to that stream, the earliest first."""
        query = (
            "SELECT run, ending, tail, path, stamp FROM printed "
            "WHERE job = ? AND stream = ? ORDER BY run"
        )
        rows = self._database.execute(query, (job, stream))
        return [
            Printed(run, ending, tail, os.fsdecode(path), stamp)
            for run, ending, tail, path, stamp in rows
        ]

    def outputs(self) -> dict[str, str]:
        """By job: the file with the standard output of its last attempt that succeeded."""
        query = (
            "SELECT job, path FROM printed "
            "WHERE stream = 'output' AND ending = 'succeeded' ORDER BY run"
        )
        return {job: os.fsdecode(path) for job, path in self._database.execute(query)}

    def set_notes(self, job: str, notes: dict[str, list[str]]) -> None:
        """Replace all of a job's notes by these, which are given by their kind."""
        self._database.execute("DELETE FROM notes WHERE job = ?", (job,))
        rows = [(job, kind, os.fsencode(text)) for kind, texts in notes.items() for text in texts]
        self._database.executemany("INSERT INTO notes VALUES (?, ?, ?)", rows)

    def notes(self, kind: str) -> list[Note]:
        """Every job's notes of that kind, the oldest first."""
        query = "SELECT job, text FROM notes WHERE kind = ? ORDER BY rowid"
        rows = self._database.execute(query, (kind,))
        return [Note(job, os.fsdecode(text)) for job, text in rows]

    def _names(self, condition: str, *values: object) -> Iterator[Name]:
        rows = self._database.execute(f"SELECT * FROM names WHERE {condition}", values).fetchall()
        for path, job, run, made, wanted, why, stamp in rows:
            yield Name(
                path=os.fsdecode(path),
                job=job,
                run=run,
                made=os.fsdecode(made),
                wanted=os.fsdecode(wanted),
                why=Clash(why) if why else None,
                stamp=stamp,
            )
