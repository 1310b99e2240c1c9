"""Queries that name more values than a statement may have variables."""

import sqlite3

import pytest
from sqlalchemy import event

from glidepool.data.catalogue import Catalogue
from glidepool.data.files import ANYWHERE, File, Replica
from glidepool.pool.condor.attempt_records import AttemptRecord, Blame
from glidepool.pool.condor.history_file import Cursor
from glidepool.pool.jobs import Job, JobState
from glidepool.pool.ledger.store import Ledger

MANY = 1200


@pytest.fixture
def ledger(tmp_path):
    """One with the limit of Enterprise Linux 8's SQLite."""
    opened = Ledger(tmp_path / "ledger")

    @event.listens_for(opened.engine, "checkout")
    def limit(connection, *_):
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    yield opened
    opened.close()


def attempt(number, start):
    place = ("site", f"n'{number}", "pilot")
    return AttemptRecord(1, number, 1, "vo", "alice", *place, start, 9e9, 0, Blame.NOBODY, "")


def test_the_latest_attempts_on_many_nodes(ledger):
    # The latest are spread over all the nodes.
    attempts = [attempt(number, start=number * 7 % MANY) for number in range(MANY)]
    ledger.attempts.store(attempts, Cursor())
    found = ledger.attempts.on(None, (each.node for each in attempts), 0, 1e10, count=300)
    assert [each.start for each in found] == list(range(MANY - 300, MANY))


def test_many_files_of_a_dataset(ledger):
    catalogue = Catalogue(ledger.engine)
    dataset = catalogue.begin(0, "")
    files = [File(str(n), 1, "", None, (Replica(ANYWHERE, f"/{n}"),)) for n in range(MANY + 1)]
    catalogue.extend(dataset, 0, files)
    assert list(catalogue.files(dataset, range(1, MANY + 1)).values()) == files[1:]
    assert catalogue.files(dataset, []) == {}


def test_many_jobs_and_tasks(ledger):
    jobs = [
        Job(f"{task}.0", task, JobState.SUCCEEDED, "vo", "alice", "x", submitted=None)
        for task in range(1, MANY + 1)
    ]
    ledger.jobs.store(jobs)
    assert len(ledger.jobs.find([job.id for job in jobs], attempts=True)) == MANY
    assert len(ledger.jobs.find([job.task for job in jobs], attempts=True)) == MANY
