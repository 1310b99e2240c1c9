"""Copying HTCondor's records while its schedd is slow."""

import threading
from concurrent.futures import ThreadPoolExecutor

from glidepool.pool.home import Home
from glidepool.pool.ledger.history_import import HistoryImport


def test_attempts_are_read_while_somebody_waits_for_the_queue(open_ledger, tmp_path):
    asked = threading.Event()
    answered = threading.Event()

    def slow_queue(since):
        asked.set()
        answered.wait()
        return []

    history = HistoryImport(Home(tmp_path), open_ledger(), slow_queue)
    with ThreadPoolExecutor() as threads:
        try:
            threads.submit(history.catch_up)
            assert asked.wait(30)
            assert threads.submit(history.read_attempts).result(timeout=30) is None
        finally:
            answered.set()
