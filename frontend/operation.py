"""Reaching a pool's factory as its operator, and stopping the pool."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from glidepool.pool import control, daemons, files, jobs, units
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.jobs import JobState
from glidepool.pool.tools import Tools

UNREACHABLE_AFTER = 15  # seconds for which `down` waits on a site that does not answer
STUCK_AFTER = 120  # and on one that answers, but does not let pilots go


def down(home: Home, drain: bool, now: bool, note: Callable[[str], None]) -> bool:
    if drain and now:
        raise GlidepoolError("choose one of --drain and --now")
    require_operator(home)
    schedd_runs = bool(daemons.master(home))
    if not schedd_runs and not _factory(home):
        daemons.stop(home)
        return False
    if schedd_runs and not (drain or now) and (running := jobs.tally(Tools(home), "true")[JobState.RUNNING]):
        raise GlidepoolError(
            f"{units.count(running, 'job')} still running. Use --drain to let running jobs finish, "
            "or --now to stop them: they run again after the next up."
        )
    feeds = (home.condor / daemons.FEEDS).exists()
    if feeds and not (drain or now) and any(pilot["jobs"] for pilot in control.ask(home, "status")["pilots"]):
        raise GlidepoolError("jobs still run on pilots. Use --drain to let them finish, or --now to stop them.")
    how = "now" if now or not (schedd_runs or feeds) else "drain"
    try:
        factory = reach_factory(home, how)
    except GlidepoolError as error:
        note(f"Pilots are left to go by themselves, since the factory cannot start: {error}")
    else:
        control.ask(home, "close", how=how)
        _wait_for_pilots(home, note)
        with suppress(psutil.NoSuchProcess):
            factory.terminate()
        while daemons.alive(factory):
            time.sleep(0.05)
    daemons.stop(home)
    return True


def require_operator(home: Home) -> None:
    if os.access(home.login, os.R_OK):
        raise GlidepoolError(f"you are logged in to another machine's pool. For one of your own, delete {home.login}")
    if home.path.exists() and os.getuid() not in (0, home.path.stat().st_uid):
        raise GlidepoolError(
            f"only the operator of {home.path} may do that. For a pool of your own, set $GLIDEPOOL_HOME."
        )


def _factory(home: Home) -> psutil.Process | None:
    with suppress(control.FactoryDown, psutil.NoSuchProcess):
        return psutil.Process(control.ask(home, "status")["pid"])
    return None


def reach_factory(home: Home, closing: str = "") -> psutil.Process:
    """The factory once it answers; it is started if none runs."""
    child = None
    deadline = time.monotonic() + daemons.START_TIMEOUT + 30
    while not (factory := _factory(home)):
        if time.monotonic() > deadline:
            raise GlidepoolError(f"the factory does not come up; see {home.factory_log}")
        if child and child.poll() is not None and not files.is_locked(home.factory_lock):
            raise GlidepoolError(files.tail(home.factory_output, 1000) or "the factory stopped as it started")
        if not child and not files.is_locked(home.factory_lock):
            with home.factory_output.open("w") as output:
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", "glidepool.factory", str(home.path), closing],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=home.path,
                    start_new_session=True,
                )
        time.sleep(0.05)
    return factory


def _wait_for_pilots(home: Home, note: Callable[[str], None]) -> None:
    began = last_job = time.monotonic()
    said = 0
    while True:
        status = control.ask(home, "status")
        if not status["closing"]:
            raise GlidepoolError("the pool was started again meanwhile, and stays up")
        now, pilots = time.monotonic(), status["pilots"]
        running = sum(pilot["jobs"] for pilot in pilots if pilot["state"] != "leaving")
        if running:
            last_job = now
            if running != said and status["closing"] == "drain":
                note(f"Waiting for {units.count(running, 'running job')}. To carry on instead: glidepool up")
                said = running
        unreachable = {site["name"] for site in status["sites"] if site["unreachable"]}
        left = {pilot["site"] for pilot in pilots}
        if not left and now - began > 0.1:
            return
        if now - last_job > (UNREACHABLE_AFTER if left <= unreachable else STUCK_AFTER):
            note(f"Pilots remain at {', '.join(sorted(left))}. They leave by themselves, or at the next up.")
            return
        time.sleep(min(0.1 + (now - began) / 50, 2))
