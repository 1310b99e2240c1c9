"""The factory as a process: one to a pool, until it is told to stop."""

import functools
import gc
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

from sqlalchemy.exc import DBAPIError

from glidepool.factory import logs, sites, supervisor, tuning, wiring
from glidepool.factory.control import server
from glidepool.factory.http_loop import HttpLoop
from glidepool.factory.monitoring.server import MonitoringServer
from glidepool.factory.pacing import Pacing
from glidepool.factory.protocol.calls import ClosePool, OpenPool, Ping
from glidepool.factory.protocol.status import Closing, Component
from glidepool.factory.protocol.wire import Router
from glidepool.factory.state import FactoryState
from glidepool.pool import files, setup
from glidepool.pool.condor import daemons
from glidepool.pool.condor.runtime.sources import Progress
from glidepool.pool.errors import GlidepoolError, NeedsRestart
from glidepool.pool.home import Home
from glidepool.pool.ledger import database
from glidepool.pool.ledger.keeper import Keeper
from glidepool.pool.settings import Settings

log = logging.getLogger(__name__)
_P = ParamSpec("_P")
_T = TypeVar("_T")


def serve(
    home: Home,
    progress: Progress = lambda *_: None,
    echo: bool = False,
    is_supervised: bool = False,
) -> None:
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
        service = Service(home, progress)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: service.stop())
        service.run()
        _put_ledger_back(home)


class Service:
    """It starts the factory's parts, runs its cycles, and takes up changes to the settings."""

    def __init__(self, home: Home, progress: Progress) -> None:
        self._home = home
        self._is_stopped = False
        self._settings_stamp = files.stamp(home.settings)
        self._reloading = threading.Lock()
        closing = supervisor.closing(home)
        problem = ""
        try:
            ready, settings = self._apply(home.settings, progress)
        except GlidepoolError as error:
            # Bad settings keep a pool from starting, but not its factory from coming back.
            was_up = closing or daemons.master(home) or supervisor.last_words(home)
            if not (was_up and home.good_settings.exists()):
                raise
            ready, settings = self._apply(home.good_settings, progress)
            problem = _kept(error)
        setup.take_ledger(home)
        self._state = FactoryState(settings, closing)
        self._state.set_problem(Component.SETTINGS, problem)
        self._http = HttpLoop()
        self._factory = wiring.build(ready, self._state, self._http)
        file = ready.ledger_file
        self._keeper = Keeper(self._factory.core.ledger.engine, file, home.path) if file else None
        self._pacing = Pacing(self._state, self._factory.core.queue)
        self._monitoring = MonitoringServer(self._http, self._state, self._factory.metrics)

    def run(self) -> None:
        with self._keeper or nullcontext():
            self._run()

    def _run(self) -> None:
        self._start()
        log.info("ready")
        try:
            while not self._is_stopped:
                self._pacing.sleep(self._factory.cycle.rest(), self._must_wake)
                self._cycle()
        finally:
            self._finish()
            log.info("stopped")

    def stop(self) -> None:
        self._is_stopped = True

    def ping(self, call: Ping) -> None:
        pass

    def open(self, call: OpenPool) -> None:
        self._reload()
        self._set_closing("")

    def close(self, call: ClosePool) -> None:
        self._set_closing(call.how)

    def _start(self) -> None:
        """Commands are answered only after the first cycle, so that `up` returns once the pool works."""
        core = self._factory.core
        self._monitoring.listen(self._state.settings.pool.metrics)
        core.sites.configure(self._state.settings)
        self._factory.gateway.start()
        core.health.start()
        core.queue.wait_until_ready()
        self._cycle()
        server.listen(self._http, self._home, self._router())

    def _finish(self) -> None:
        """Pilots and jobs carry on."""
        core, cycle = self._factory.core, self._factory.cycle
        self._home.factory_socket.unlink(missing_ok=True)
        core.health.stop()
        self._http.close_all()
        core.sites.stop()
        cycle.usage.save()
        core.history.catch_up(schedd_runs=Component.HTCONDOR not in self._state.problems)
        core.ledger.events.flush()

    def _router(self) -> Router:
        factory = self._factory
        from_a_fresh_cycle: list[Callable[..., object]] = [
            factory.status.status,
            factory.status.shares,
            factory.jobs.tasks,
            factory.jobs.reasons,
        ]
        return Router(
            [
                *(self.ping, self.open, self.close),
                *map(self._refreshed, from_a_fresh_cycle),
                *(factory.nodes.nodes, factory.nodes.attempts),
                *(
                    factory.cycle.accounting.core_hours,
                    factory.cycle.accounting.load,
                    factory.metrics.answer,
                ),
                *factory.jobs.handlers(),
                *factory.datasets.handlers(),
                *factory.operator.handlers(),
            ]
        )

    def _refreshed(self, handler: Callable[_P, _T]) -> Callable[_P, _T]:
        @functools.wraps(handler)
        def answer(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
            self._pacing.refresh()
            return handler(*arguments, **keywords)

        return answer

    def _set_closing(self, how: Closing) -> None:
        with suppress(
            OSError
        ):  # only a factory that is started again reads it, and the disk may be full
            files.write(self._home.closing, how)
        self._state.closing = how
        self._state.wake.set()

    def _must_wake(self) -> bool:
        return self._is_stopped or files.stamp(self._home.settings) != self._settings_stamp

    def _cycle(self) -> None:
        """Whatever goes wrong in one cycle, there is another."""
        state = self._state
        with self._pacing.cycle():
            try:
                self._reload()
                if Component.HTCONDOR in state.problems and not state.closing:
                    setup.prepare(
                        self._home, state.settings
                    )  # starts the daemons again if they have died
                self._factory.cycle.run()
                state.set_problem(Component.FACTORY, self._keeper.problem if self._keeper else "")
            except Exception as error:
                if Component.FACTORY not in state.problems:
                    log.exception("the cycle failed")
                words = (
                    database.failure(error)
                    if isinstance(error, DBAPIError)
                    else str(error) or repr(error)
                )
                state.set_problem(
                    Component.FACTORY, f"{words.splitlines()[0]} (see {self._home.factory_log})"
                )

    def _reload(self) -> None:
        with self._reloading:
            stamp = files.stamp(self._home.settings)
            if stamp == self._settings_stamp:
                return
            time.sleep(
                tuning.WATCH
            )  # an editor may have emptied or moved the file, and not yet written it
            if stamp != files.stamp(self._home.settings):
                return
            before, self._settings_stamp = self._settings_stamp, stamp
            try:
                _, settings = self._apply(self._home.settings)
                self._take_up(settings)
            except GlidepoolError as error:
                self._state.set_problem(Component.SETTINGS, _kept(error))
            except OSError as error:  # as on a full disk, so they are tried again
                self._settings_stamp = before
                self._state.set_problem(Component.SETTINGS, f"not taken up: {error.strerror}")
                time.sleep(tuning.BUSY_GAP)

    def _take_up(self, settings: Settings) -> None:
        core = self._factory.core
        core.sites.configure(settings)  # first, so that every site in the settings has its threads
        before, self._state.settings = self._state.settings, settings
        core.health.settings_changed(before, settings)
        core.contacts.wake_all()  # there may be more to hide from jobs
        self._monitoring.listen(settings.pool.metrics)
        self._state.set_problem(Component.SETTINGS, "")
        log.info("settings reloaded")

    def _apply(
        self, path: Path, progress: Progress = lambda *_: None
    ) -> tuple[setup.Setup, Settings]:
        """Read the settings, bring HTCondor into line with them, and keep them as the last good ones."""
        if path == self._home.settings:
            sites.require_settings(self._home)
        text = sites.settings_text(path)
        settings = sites.parse_settings(text, path)
        ready = setup.prepare(self._home, settings, progress)
        files.write(self._home.good_settings, text, 0o600)
        return ready, settings


def _put_ledger_back(home: Home) -> None:
    try:
        setup.put_ledger_back(home)
    except (GlidepoolError, OSError) as error:
        log.warning("the ledger stays in its working copy on this machine: %s", error)


def _kept(error: GlidepoolError) -> str:
    log.warning("settings: %s", error)
    if isinstance(error, NeedsRestart):
        return f"the last good settings stay in use, since {error}"
    return f"{error} (the last good settings stay in use). Mend the file; it is read again at once"


@contextmanager
def _sole_factory(home: Home) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(files.locked(home.factory_lock, wait=False))
        except BlockingIOError:
            raise GlidepoolError(
                f"a factory already runs for {home.path}. See: glidepool status"
            ) from None
        yield
