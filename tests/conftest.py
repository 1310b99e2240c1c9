"""Fixtures for tests on real daemons. They import lazily: the pilot's tests run without the rest installed."""

import os
import shutil
import tempfile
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

    labs = []

    def make(**options):
        root = Path(tempfile.mkdtemp(prefix="gpt"))
        root.chmod(0o755)
        lab = Lab(root, **options)
        labs.append(lab)
        monkeypatch.setenv("GLIDEPOOL_HOME", str(lab.home.path))
        monkeypatch.setenv("TMPDIR", str(lab.scratch))
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("support")))
        monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
        monkeypatch.chdir(lab.work)
        return lab

    yield make
    monkeypatch.undo()
    for lab in labs:
        try:
            lab.close()
        finally:
            shutil.rmtree(lab.root, ignore_errors=True)


@pytest.fixture
def lab(make_lab):
    return make_lab()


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
