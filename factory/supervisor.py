"""Starting the factory again whenever it ends: python -m glidepool.factory.supervisor HOME.

It runs with the operator's own account and environment, which sites need, and in pools that have no condor_master.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from glidepool.factory.protocol.status import Closing
from glidepool.pool import files
from glidepool.pool.condor import daemons
from glidepool.pool.home import Home

FIRST_PAUSE, LONGEST_PAUSE = (
    1,
    60,
)  # seconds; it doubles each time that the factory ends soon after it began
STEADY = 60  # seconds for which it must have run to count as mended


def supervise(home: Home) -> None:
    pause = FIRST_PAUSE
    while True:
        began = time.monotonic()
        status = _run_factory(home)
        pause = FIRST_PAUSE if time.monotonic() - began > STEADY else pause
        with suppress(OSError):  # the disk may be full
            words = files.tail(home.factory_output, 1000) if status > 0 else ""
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            files.write(home.factory_ended, words or f"it {how}", 0o600)
            home.factory_ended.touch()
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)


def start(home: Home) -> None:
    home.factory_ended.unlink(missing_ok=True)
    process = subprocess.Popen(
        _command("glidepool.factory.supervisor", home),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=home.path,
        start_new_session=True,
    )
    try:
        files.write(home.supervisor_pid, str(process.pid))
    except BaseException:
        process.kill()
        raise


def find(home: Home) -> psutil.Process | None:
    """A process that only has its old id is not it."""
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int(home.supervisor_pid.read_text()))
        if process.cmdline()[-2:] == ["glidepool.factory.supervisor", str(home.path)]:
            return process
    return None


def stop(home: Home) -> list[psutil.Process]:
    """Returns the factory that it leaves running, if there is one."""
    with suppress(psutil.NoSuchProcess):
        if process := find(home):
            process.suspend()  # or it could start another meanwhile
            children = process.children()
            process.kill()
            while daemons.alive(process):
                time.sleep(0.01)
            return [child for child in children if daemons.alive(child)]
    return []


def last_words(home: Home) -> str:
    """Why the factory last ended, if it has since `up`."""
    return files.tail(home.factory_ended)


def closing(home: Home) -> Closing:
    """How the pool is going down, if it is. A factory that is started again carries on with that."""
    text = home.closing.read_text() if home.closing.exists() else ""
    ways: dict[str, Closing] = {"drain": "drain", "now": "now"}
    return ways.get(text, "")


def _run_factory(home: Home) -> int:
    with home.factory_output.open("w") as output:
        command = _command("glidepool.factory", home)
        return subprocess.run(command, stdout=output, stderr=output, check=False).returncode


def _command(module: str, home: Home) -> list[str]:
    return [sys.executable, "-P", "-m", module, os.fspath(home.path)]


if __name__ == "__main__":
    supervise(Home(sys.argv[1]))
