"""Copying HTCondor's records while its schedd is slow."""

import threading
from concurrent.futures import ThreadPoolExecutor

from glidepool.pool import jobs
from glidepool.pool.home import Home
from glidepool.pool.ledger.history_import import HistoryImport


def test_attempts_are_read_while_somebody_waits_for_the_queue(open_ledger, tmp_path, monkeypatch):
    asked, answered = threading.Event(), threading.Event()
    monkeypatch.setattr(jobs, "in_schedd", lambda *_: asked.set() or (answered.wait() and []))
    books = HistoryImport(Home(tmp_path), open_ledger())
    with ThreadPoolExecutor() as threads:
        try:
            threads.submit(books.catch_up)
            assert asked.wait(30)
            assert threads.submit(books.read_attempts).result(timeout=30) is None
        finally:
            answered.set()
