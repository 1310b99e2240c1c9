"""Where everything of one pool lives."""

import os
from pathlib import Path

import platformdirs

SHARED = Path("/var/lib/glidepool")


class Home:
    """A pool's folder, and the paths within it.

    It is the folder given, or else $GLIDEPOOL_HOME, or else the usual one.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("GLIDEPOOL_HOME") or _usual_folder()
        self.path = Path(chosen).expanduser().resolve()
        self.settings = self.path / "glidepool.toml"
        self.identity = self.path / "identity.json"
        self.ledger = self.path / "ledger.db"
        self.keys = self.path / "keys"
        self.runtime = self.path / "runtime"
        self.good_settings = self.path / "last-good-settings"
        self.sites = self.path / "sites"
        self.staging = self.path / "staging"
        self.tasks = self.path / "tasks"
        self.login = self.path / "login"
        self.start_lock = self.path / "start.lock"
        self.operation_lock = self.path / "operation.lock"
        self.closing = self.path / "closing"
        self.supervisor_pid = self.path / "supervisor.pid"
        self.factory_ended = self.path / "factory.ended"
        self.factory_lock = self.path / "factory.lock"
        self.factory_log = self.path / "factory.log"
        self.factory_output = self.path / "factory.out"
        self.factory_socket = self.path / "factory.sock"
        self.condor = self.path / "condor"
        self.condor_config = self.condor / "condor_config"
        self.master_pid = self.condor / "log/master.pid"
        self.spool = self.condor / "spool"
        self.queue_log = self.spool / "job_queue.log"

    def make(self, shared: bool = False) -> None:
        """Make the folder, closed to other accounts unless the pool is shared.

        A shared pool's users must reach its tools and socket. Its secrets have permissions of their
        own.
        """
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if shared and os.getuid() == 0:
            self.path.chmod(0o755)


def _usual_folder() -> Path:
    """The folder of the user's own pool, unless there is none and the machine has a shared one."""
    own = platformdirs.user_state_path("glidepool")
    if os.access(SHARED / "glidepool.toml", os.F_OK) and not own.exists():
        return SHARED
    return own
