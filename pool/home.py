"""Where everything of one pool lives."""

import os
from pathlib import Path

import platformdirs


class Home:
    """A pool's folder: the one given, else $GLIDEPOOL_HOME, else the user's state folder."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("GLIDEPOOL_HOME") or platformdirs.user_state_path("glidepool")
        self.path = Path(chosen).expanduser().resolve()
        self.settings = self.path / "glidepool.toml"
        self.identity = self.path / "identity.json"
        self.ledger = self.path / "ledger.db"
        self.keys = self.path / "keys"
        self.runtime = self.path / "runtime"
        self.good_settings = self.path / "last-good-settings"
        self.sites = self.path / "sites"
        self.start_lock = self.path / "start.lock"
        self.factory_lock = self.path / "factory.lock"
        self.factory_log = self.path / "factory.log"
        self.factory_output = self.path / "factory.out"
        self.factory_socket = self.path / "factory.sock"
        self.condor = self.path / "condor"
        self.condor_config = self.condor / "condor_config"
        self.spool = self.condor / "spool"
