"""Real site services for the tests in `tests/services`. They run as root, and only inside `tests/services/isolated`."""

import os
import pwd
import subprocess
from contextlib import contextmanager
from pathlib import Path

from glidepool.pool import files


def account(name):
    """An unprivileged account with a home, made if this machine has none of that name."""
    with files.locked(Path("/run/lock/glidepool-test-accounts")):  # several tests run at once
        if name not in {entry.pw_name for entry in pwd.getpwall()}:
            subprocess.run(
                ["useradd", "--create-home", "--shell", "/bin/sh", "--password", "*", name],
                check=True,
            )
    return pwd.getpwnam(name)


@contextmanager
def daemon(command, log, **options):
    """A service that stays in the foreground, for as long as the block lasts."""
    assert os.environ.get("GLIDEPOOL_TEST_ISOLATED"), "run these tests with: make test-sites"
    with log.open("a") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
