"""A central host with the SQLite of Enterprise Linux 8: version 3.26, and 999 variables."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.lab import site, write

TESTS = Path(__file__).parents[1]
OLD = Path("/var/tmp/glidepool-sqlite/lib/libsqlite3.so.0")


@pytest.fixture
def services():
    """None is needed."""


def use_old_sqlite(monkeypatch):
    """It holds for the programs that are started from now on."""
    import sqlite3  # noqa: F401

    # Python's module is linked to two newer functions, which we never call. It finds them in the
    # library that it was built with, and all the others in the old one.
    (own,) = {each.path for each in psutil.Process().memory_maps() if "/libsqlite3.so" in each.path}
    monkeypatch.setenv("LD_PRELOAD", f"{OLD} {own}")
    monkeypatch.setenv("PYTHONPATH", str(TESTS / "support/old_sqlite"), prepend=os.pathsep)
    program = (
        "import sqlite3; limit = sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER\n"
        "print(sqlite3.sqlite_version, sqlite3.connect(':memory:').getlimit(limit))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "3.26.0 999\n"


def test_the_ledgers_and_the_catalogues_own_tests_pass(monkeypatch):
    use_old_sqlite(monkeypatch)
    monkeypatch.delenv("GLIDEPOOL_TEST_ISOLATED")  # With it they would take PostgreSQL.
    chosen = [TESTS / "pool/ledger", TESTS / "data/test_sweeping.py"]
    subprocess.run([sys.executable, "-m", "pytest", "-q", *chosen], cwd=TESTS.parent, check=True)


def test_a_pool_runs_a_task_over_a_dataset_and_accounts_for_it(lab, monkeypatch):
    use_old_sqlite(monkeypatch)
    write(lab.work, {"words/a": "one\n", "words/b": "two\n"})
    lab.configure(site())
    lab.cli("up")
    factory = psutil.Process(lab.factory_pid())
    assert str(OLD.resolve()) in {each.path for each in factory.memory_maps()}
    lab.cli("data", "add", "words", "words")
    lab.cli("run", "--dataset", "words", "--files-per-job", 1, "--", "cat")
    lab.cli("wait", 1)
    assert [len(job.attempts) for job in lab.pool.history(1)] == [1, 1]
    lab.cli("report")
    lab.cli("backup", "pool.tgz")
    assert "Traceback" not in lab.home.factory_log.read_text()
