"""PostgreSQL, on a Unix socket alone."""

import itertools
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from glidepool.pool.security import unix_accounts

from support import until
from support.services import account, daemon


class Postgres:
    def __init__(self, folder):
        self.folder, self._numbers, self._running = folder, itertools.count(), ExitStack()
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"))

    def command(self, name, *words):
        return [*unix_accounts.become(account("postgres")), self._programs / name, *words]

    def start(self):
        command = self.command(
            "postgres", "-D", self.folder / "data", "-k", self.folder, "-h", "", "-F"
        )
        server = self._running.enter_context(
            daemon(command, self.folder / "log", cwd="/", env={"PATH": os.defpath})
        )
        self._running.callback(server.send_signal, signal.SIGINT)  # without waiting for its clients
        until(
            lambda: (
                not subprocess.run(
                    self.command("pg_isready", "-q", "-h", self.folder), cwd="/"
                ).returncode
            )
        )

    def stop(self):
        self._running.close()

    def database(self):
        """The URL of a new one."""
        name = f"ledger{next(self._numbers)}"
        subprocess.run(self.command("createdb", "-h", self.folder, name), cwd="/", check=True)
        return f"postgresql://postgres@/{name}?host={self.folder}"


@contextmanager
def postgres(folder):
    folder.mkdir()
    os.chown(folder, account("postgres").pw_uid, -1)
    server = Postgres(folder)
    create = server.command(
        "initdb", "--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C", folder / "data"
    )
    subprocess.run(create, cwd="/", check=True, capture_output=True)
    try:
        server.start()
        yield server
    finally:
        server.stop()
