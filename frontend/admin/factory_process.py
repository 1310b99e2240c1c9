"""Reaching a pool's factory as its operator, and stopping the pool."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from glidepool.factory import supervisor
from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import ClosePool, GetStatus
from glidepool.factory.protocol.status import Closing
from glidepool.pool import files, units
from glidepool.pool.condor import daemons
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import FactoryDown, FactoryFrozen, GlidepoolError, OtherVersion
from glidepool.pool.home import Home
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd

UNREACHABLE_AFTER = 15  # seconds for which `down` waits on a site that does not answer
STUCK_AFTER = 120  # and on one that answers, but does not let pilots go


def down(home: Home, drain: bool, now: bool, note: Callable[[str], None]) -> bool:
    if drain and now:
        raise GlidepoolError("choose one of --drain and --now")
    require_operator(home)
    schedd_runs = bool(daemons.master(home))
    if not (schedd_runs or supervisor.find(home) or _any_factory(home)):
        daemons.stop(home)
        return False
    if schedd_runs and not (drain or now) and (running := _running_jobs(home)):
        raise GlidepoolError(
            f"{units.count(running, 'job')} still running. Use --drain to let running jobs finish, "
            "or --now to stop them: they run again after the next up."
        )
    feeds = (home.condor / daemons.FEEDS).exists()
    if feeds and not (drain or now) and _has_busy_pilots(home):
        raise GlidepoolError(
            "jobs still run on pilots. Use --drain to let them finish, or --now to stop them."
        )
    how: Closing = "now" if now or not (schedd_runs or feeds) else "drain"
    try:
        factory = reach_factory(home, how)
    except GlidepoolError as error:
        for stuck in supervisor.stop(home):  # it is frozen, and would not take a gentler hint
            with suppress(psutil.NoSuchProcess):
                stuck.kill()
        note(f"Pilots are left to go by themselves, since the factory cannot be used: {error}")
    else:
        client.ask(home, ClosePool(how))
        _wait_for_pilots(home, note)
        _end([*supervisor.stop(home), factory])
    daemons.stop(home)
    return True


def _running_jobs(home: Home) -> int:
    tools = Tools(home)
    daemons.wait_until_ready(tools)  # they may only just have been started
    return Schedd(tools).count(selection.ALL).running


def _has_busy_pilots(home: Home) -> bool:
    reach_factory(home)
    return any(pilot["jobs"] != 0 for pilot in client.ask(home, GetStatus())["pilots"])


def _end(factories: list[psutil.Process]) -> None:
    for factory in factories:
        with suppress(psutil.NoSuchProcess):
            factory.terminate()
    while any(map(daemons.alive, factories)):
        time.sleep(0.05)


def require_operator(home: Home) -> None:
    if os.access(home.login, os.R_OK):
        raise GlidepoolError(
            f"you are logged in to another machine's pool. For one of your own, delete {home.login}"
        )
    if home.path.exists() and os.getuid() not in (0, home.path.stat().st_uid):
        raise GlidepoolError(
            f"only the operator of {home.path} may do that. For a pool of your own, set $GLIDEPOOL_HOME."
        )


def _factory(home: Home) -> psutil.Process | None:
    """None if none runs. It raises if one does that is frozen, or of another release."""
    try:
        return psutil.Process(client.ask(home, GetStatus())["pid"])
    except (FactoryFrozen, OtherVersion):
        raise
    except (FactoryDown, psutil.NoSuchProcess):
        return None


def _any_factory(home: Home) -> bool:
    try:
        return _factory(home) is not None
    except OtherVersion:
        return True


def reach_factory(home: Home, closing: Closing = "") -> psutil.Process:
    """The factory once it answers.

    If none of this release runs, one is started under a supervisor. Nothing is left if that fails.
    """
    with files.locked(home.operation_lock):
        try:
            if factory := _factory(home):
                return factory
        except OtherVersion:  # pilots and jobs carry on, as they do whenever the factory restarts
            outdated = client.factory_process(home)
            _end([*supervisor.stop(home), outdated])
        if files.is_locked(home.factory_lock) and (factory := _await_factory(home, is_ours=False)):
            return factory
        _end(supervisor.stop(home))  # it may be pausing, and has the environment of an earlier `up`
        files.write(home.closing, closing)
        try:
            supervisor.start(home)
            if factory := _await_factory(home, is_ours=True):
                return factory
            raise GlidepoolError(supervisor.last_words(home))
        except BaseException:
            _end(supervisor.stop(home))
            raise


def _await_factory(home: Home, is_ours: bool) -> psutil.Process | None:
    """None if it ends before it answers."""
    deadline = time.monotonic() + daemons.START_TIMEOUT + 30
    while not (factory := _factory(home)):
        if time.monotonic() > deadline:
            raise GlidepoolError(f"the factory does not come up; see {home.factory_log}")
        if home.factory_ended.exists() if is_ours else not files.is_locked(home.factory_lock):
            break
        time.sleep(0.05)
    return factory


def _wait_for_pilots(home: Home, note: Callable[[str], None]) -> None:
    began = last_job = time.monotonic()
    said = 0
    while True:
        try:
            status = client.ask(home, GetStatus())
        except FactoryDown:
            reach_factory(home, supervisor.closing(home))
            continue
        if not status["closing"]:
            raise GlidepoolError("the pool was started again meanwhile, and stays up")
        now, pilots = time.monotonic(), status["pilots"]
        running = sum(pilot["jobs"] or 0 for pilot in pilots if pilot["state"] != "leaving")
        if running:
            last_job = now
            if running != said and status["closing"] == "drain":
                note(
                    f"Waiting for {units.count(running, 'running job')}. To carry on instead: glidepool up"
                )
                said = running
        unreachable = {site["name"] for site in status["sites"] if site["unreachable"]}
        left = {pilot["site"] for pilot in pilots}
        if not left and now - began > 0.1:
            return
        if now - last_job > (UNREACHABLE_AFTER if left <= unreachable else STUCK_AFTER):
            note(
                f"Pilots remain at {', '.join(sorted(left))}. They leave by themselves, or at the next up."
            )
            return
        time.sleep(min(0.1 + (now - began) / 50, 2))
