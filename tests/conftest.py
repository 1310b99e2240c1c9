"""Fixtures for tests on real daemons. They import lazily: the pilot's tests run without the rest installed."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def htcondor():
    """The cached runtime, fetched if this machine has none. Python 3.9 cannot fetch it, and is told where it is."""
    if "GLIDEPOOL_TEST_RUNTIME" in os.environ:
        return Path(os.environ["GLIDEPOOL_TEST_RUNTIME"])
    from glidepool.pool.condor import runtime

    return runtime.find(None, lambda *_: None)


@pytest.fixture
def make_lab(htcondor, monkeypatch):
    from support.lab import Lab

    with ExitStack() as labs:

        def make(**options):
            lab = Lab(**options)
            labs.callback(lab.close)
            lab.enter(monkeypatch)
            return lab

        yield make
        monkeypatch.undo()


@pytest.fixture(scope="session")
def shared_labs(htcondor):
    """The pools that this worker keeps running from test to test, by their settings."""
    labs = {}
    yield labs
    with ExitStack() as closing:
        for lab in labs.values():
            closing.callback(lab.close)


@pytest.fixture
def lab(request, make_lab, shared_labs, monkeypatch):
    """A pool of the test's own, yet to be started.

    With the mark `shared_pool(*tables)` it is a running one with those settings, which earlier
    tests may have used. Its queue and catalogue are empty and its folders for work are new.
    """
    from support.lab import Lab

    mark = request.node.get_closest_marker("shared_pool")
    if not mark:
        yield make_lab()
        return
    is_new = mark.args not in shared_labs
    lab = Lab() if is_new else shared_labs.pop(mark.args)
    failures = request.session.testsfailed
    with ExitStack() as unless_kept:
        unless_kept.callback(lab.close)
        lab.enter(monkeypatch)
        if is_new:
            lab.up(*mark.args)
        yield lab
        monkeypatch.undo()
        if request.session.testsfailed == failures:
            lab.clear()
            shared_labs[mark.args] = lab
            unless_kept.pop_all()


@pytest.fixture(scope="session")
def postgresql():
    from support.services.postgres import postgres

    with tempfile.TemporaryDirectory(prefix="gpd") as folder:
        Path(folder).chmod(0o755)
        with postgres(Path(folder, "server")) as server:
            yield server


@pytest.fixture
def ledger_place(request, tmp_path):
    """A new one: in PostgreSQL where the site services may run, and otherwise a file."""
    in_server = os.environ.get("GLIDEPOOL_TEST_ISOLATED")
    return request.getfixturevalue("postgresql").database() if in_server else tmp_path / "ledger"


@pytest.fixture
def set_clock():
    """The factory's clock stands still, until the test advances it."""
    from glidepool.pool import clock

    with clock.set_to(1_800_000_000) as stopped:
        yield stopped


@pytest.fixture
def open_ledger(ledger_place):
    """Opens this test's ledger, each time anew."""
    from glidepool.pool.ledger.store import Ledger

    opened = []
    yield lambda: opened.append(Ledger(ledger_place)) or opened[-1]
    for ledger in opened:
        ledger.close()
