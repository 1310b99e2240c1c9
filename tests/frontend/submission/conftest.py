"""A pool's folder in which no daemon runs, and a stand-in for the factory."""

import pytest

from glidepool.factory.protocol import client
from glidepool.frontend import submission
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.condor import config
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import FactoryDown
from glidepool.pool.home import Home
from glidepool.pool.identity import Identity
from glidepool.pool.security.keys import Keys
from glidepool.pool.settings import Settings


class StandInFactory:
    """Records each call, and answers by the call's type. For any other type it is down."""

    def __init__(self):
        self.answers = {}
        self.calls = []

    def ask(self, home, call):
        self.calls.append(call)
        if type(call) not in self.answers:
            raise FactoryDown("the factory is not running")
        return self.answers[type(call)]

    def calls_of(self, kind):
        return [call for call in self.calls if isinstance(call, kind)]


@pytest.fixture
def factory(monkeypatch):
    stand_in = StandInFactory()
    monkeypatch.setattr(client, "ask", stand_in.ask)
    return stand_in


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Moves to an empty folder, and returns a function that writes a file there."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, text="x\n", mode=0o644):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    return write_file


@pytest.fixture(scope="session")
def idle_home(htcondor, tmp_path_factory):
    """The runtime and its configuration, which is all that a dry run needs."""
    home = Home(tmp_path_factory.mktemp("pool"))
    home.runtime.symlink_to(htcondor)
    home.condor.mkdir()
    identity = Identity("gptest", "127.0.0.1", 1, 2, 3)
    config.write(home, Settings(), identity, Keys(home, identity.name))
    return home


@pytest.fixture
def dry_run(idle_home, factory, write):
    """Returns a function that checks submit text with the real condor_submit."""

    def run(text, confined=False, **options):
        given = Source("job.sub", text, dry_run=True, **options)
        return submission.submit(Tools(idle_home), given, confined)

    return run
