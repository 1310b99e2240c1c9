"""The factory as a process: one to a pool, awake when something happens, until it is told to stop."""

import functools
import gc
import logging
import logging.handlers
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy.exc import DBAPIError

from glidepool.factory import logs, sites, supervisor, tuning
from glidepool.factory.control import node_list, status_report
from glidepool.factory.control.dataset_commands import Library
from glidepool.factory.control.job_queries import Answers
from glidepool.factory.control.operator_commands import Orders
from glidepool.factory.control.server import Api, Verb
from glidepool.factory.cycle import Factory
from glidepool.factory.monitoring.metrics import Metrics
from glidepool.factory.monitoring.server import Monitor
from glidepool.pool import clock, files, setup
from glidepool.pool.condor import daemons
from glidepool.pool.condor.runtime.sources import Progress
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.ledger import database
from glidepool.pool.settings import Settings

log = logging.getLogger(__name__)


def serve(home: Home, progress: Progress = lambda *_: None, echo: bool = False, is_supervised: bool = False) -> None:
    """Run the factory until SIGTERM or SIGINT. With `echo`, its log goes to standard error too."""
    home.make()
    gc.set_threshold(tuning.GARBAGE)
    gc.freeze()  # what has been imported is never garbage
    with _sole_factory(home):
        home.factory_socket.unlink(missing_ok=True)
        logs.start(home.factory_log, echo)
        if not is_supervised:
            home.closing.unlink(missing_ok=True)
        elif words := supervisor.last_words(home):
            log.warning("the factory is started again: %s", words)
        service = Service(home, progress, home.closing.read_text() if home.closing.exists() else "")
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(service, "stopped", True))
        service.run()


class Service:
    def __init__(self, home: Home, progress: Progress, closing: str) -> None:
        self.home, self.stopped = home, False
        self._settings_stamp, self._reloading = files.stamp(home.settings), threading.Lock()
        self._queue_stamp = files.stamp(self.home.queue_log)
        self._cycled, self._cycle_began, self._cycle_took = threading.Condition(), 0.0, 0.0
        problems = {}
        try:
            ready, settings = self._apply(home.settings, progress)
        except GlidepoolError as error:
            if not (home.good_settings.exists() and (closing or daemons.master(home) or supervisor.last_words(home))):
                raise
            ready, settings = self._apply(home.good_settings, progress)
            problems["settings"] = _kept(error)
        self.factory = Factory(ready, settings)
        self.factory.problems, self.factory.closing = problems, closing
        self._metrics = Metrics(self.factory)
        self._monitor = Monitor(self.factory, self._metrics.metrics)

    def run(self) -> None:
        factory = self.factory
        self._monitor.listen(factory.settings.pool.metrics)
        factory.start()
        if not factory.setup.identity.collector:
            daemons.wait_until_ready(factory.tools)
        self._cycle()
        orders = Orders(factory)
        for_operator: list[Verb] = [self.close, self.open, orders.pause, orders.resume, orders.launcher]
        for_operator += [orders.start_probe, orders.probe, orders.stop_probe]
        for_operator += [
            orders.ban,
            orders.unban,
            orders.rotate_key,
            orders.issue_token,
            orders.revoke_token,
            self.attempts,
        ]
        answers = Answers(factory)
        for_users: list[Verb] = [
            self.ping,
            self.status,
            self.nodes,
            self.shares,
            answers.history,
            answers.past,
            answers.peek,
        ]
        for_users += [
            self._fresh(answers.tasks),
            self._fresh(answers.reasons),
            answers.changed,
            answers.preview,
            answers.attempts_of,
            factory.accounts.report,
            factory.accounts.load,
            self._metrics.metrics,
            *Library(factory).verbs(),
        ]
        api = Api(self.home, for_users, for_operator)
        log.info("ready")
        try:
            while not self.stopped:
                self._sleep()
                self._cycle()
        finally:
            self.home.factory_socket.unlink(missing_ok=True)
            api.server_close()
            factory.stop()
            log.info("stopped")

    def ping(self) -> None:
        pass

    def status(self, caller: int) -> dict[str, Any]:
        self._catch_up()
        return status_report.status(self.factory) | {"operator": caller in (0, os.getuid())}

    def _catch_up(self) -> None:
        """A small queue is looked at again first, if it may have changed; a large one is not waited for."""
        changed = self.factory.wake.is_set() or files.stamp(self.home.queue_log) != self._queue_stamp
        changed |= clock.now() - self._cycle_began > tuning.BUSY_GAP
        if changed and not self._is_large():
            asked = clock.now()
            self.factory.wake.set()
            with self._cycled:
                self._cycled.wait_for(lambda: self._cycle_began > asked, timeout=tuning.FRESHNESS)

    def _is_large(self) -> bool:
        """A slow cycle alone may only mean a busy machine, where resting would leave cores idle."""
        pilots = len(self.factory.last[1].all_pilots()) if self.factory.last else 0
        return self._cycle_took > tuning.QUICK_CYCLE and self.factory.demand.size() + 10 * pilots > tuning.LARGE_POOL

    def _fresh(self, verb: Verb) -> Verb:
        @functools.wraps(verb)
        def fresh(**arguments: Any) -> Any:
            self._catch_up()
            return verb(**arguments)

        return fresh

    def shares(self) -> list[dict[str, Any]]:
        self._catch_up()
        last = self.factory.last
        return self.factory.fairness.report(last[1], last[2].due) if last else []

    def nodes(self) -> list[dict[str, Any]]:
        return node_list.nodes(self.factory)

    def attempts(self, node: str, site: str | None, since: float, until: float) -> list[dict[str, Any]]:
        return status_report.attempts(self.factory, node, site, since, until)

    def close(self, how: str) -> None:
        with suppress(OSError):  # only a factory that is started again reads it, and the disk may be full
            files.write(self.home.closing, how)
        self.factory.closing = how
        self.factory.wake.set()

    def open(self) -> None:
        self._reload()
        self.close("")

    def _cycle(self) -> None:
        """Whatever goes wrong in one cycle, there is another."""
        began = clock.now()
        self.factory.wake.clear()
        stamp = files.stamp(self.home.queue_log)
        try:
            self._reload()
            if "HTCondor" in self.factory.problems and not self.factory.closing:
                setup.prepare(self.home, self.factory.settings)  # starts the daemons again if they have died
            self.factory.cycle()
            self.factory.problems.pop("factory", None)
        except Exception as error:
            if "factory" not in self.factory.problems:
                log.exception("the cycle failed")
            words = database.failure(error) if isinstance(error, DBAPIError) else str(error) or repr(error)
            self.factory.problems["factory"] = f"{words.splitlines()[0]} (see {self.home.factory_log})"
        with self._cycled:
            self._queue_stamp, self._cycle_began, self._cycle_took = stamp, began, clock.now() - began
            self._cycled.notify_all()

    def _sleep(self) -> None:
        """Until a pilot has news, the queue or the settings change, or it is time to look anyway."""
        began, rest = time.monotonic(), self.factory.rest()
        busy = self.factory.last and self.factory.last[1].running
        time.sleep(min(self._cycle_took / tuning.DUTY, tuning.REST) if self._is_large() else tuning.WATCH)
        while not self.stopped and not self.factory.wake.wait(tuning.WATCH):
            slept = time.monotonic() - began
            queue_changed = files.stamp(self.home.queue_log) != self._queue_stamp
            if slept >= (min(rest, tuning.BUSY_GAP if busy else tuning.MIN_GAP) if queue_changed else rest):
                return
            if files.stamp(self.home.settings) != self._settings_stamp:
                return

    def _reload(self) -> None:
        with self._reloading:
            stamp = files.stamp(self.home.settings)
            if stamp == self._settings_stamp:
                return
            time.sleep(tuning.WATCH)  # an editor may have emptied or moved the file, and not yet written it
            if stamp != files.stamp(self.home.settings):
                return
            before, self._settings_stamp = self._settings_stamp, stamp
            try:
                self.factory.configure(self._apply(self.home.settings)[1])
                self._monitor.listen(self.factory.settings.pool.metrics)
                self.factory.problems.pop("settings", None)
                log.info("settings reloaded")
            except GlidepoolError as error:
                self.factory.problems["settings"] = _kept(error)
            except OSError as error:  # as on a full disk, so they are tried again
                self._settings_stamp = before
                self.factory.problems["settings"] = f"not taken up: {error.strerror}"
                time.sleep(tuning.BUSY_GAP)

    def _apply(self, path: Path, progress: Progress = lambda *_: None) -> tuple[setup.Setup, Settings]:
        if path == self.home.settings:
            sites.require_settings(self.home)
        text = sites.settings_text(path)
        settings = sites.parse_settings(text, path)
        ready = setup.prepare(self.home, settings, progress)
        files.write(self.home.good_settings, text, 0o600)
        return ready, settings


def _kept(error: GlidepoolError) -> str:
    log.warning("settings: %s", error)
    return f"{error} (the last good settings stay in use)"


@contextmanager
def _sole_factory(home: Home) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(files.locked(home.factory_lock, wait=False))
        except BlockingIOError:
            raise GlidepoolError(f"a factory already runs for {home.path}. See: glidepool status") from None
        yield
