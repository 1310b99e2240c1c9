"""The thread that makes one site, under one identity, follow the ledger. A slow site therefore delays no other."""

import logging
import threading
import time
from collections.abc import Callable, Container
from dataclasses import dataclass

from sqlalchemy.exc import OperationalError

from glidepool.factory import tuning
from glidepool.factory.pilots import site_reports
from glidepool.factory.pilots.site_backoff import Standing
from glidepool.factory.sites.adapter import Adapter, Request, Seen
from glidepool.pool import clock
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.resources import Resources

log = logging.getLogger(__name__)
ANY = frozenset(State)


@dataclass(frozen=True)
class Office:
    """What every worker needs of the factory."""

    ledger: Ledger
    request: Callable[[Pilot], Request]
    connected: Container[str]
    """The pilots that the gateway is talking to."""


class Worker:
    def __init__(self, site: str, adapter: Adapter, mine: Callable[[Pilot], bool], office: Office) -> None:
        self.site, self.adapter = site, adapter
        self.standing = Standing()
        self._mine, self._office, self._ledger = mine, office, office.ledger
        self._wake, self._stopped = threading.Event(), False
        self._stirred, self._listed = clock.now(), 0.0
        self._locked_out = False
        self._cancelled: dict[str, float] = {}
        self._thread = threading.Thread(target=self._run, name=f"site {site}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def stir(self) -> None:
        """Something has happened to one of its pilots."""
        self._stirred = clock.now()
        self._wake.set()

    def _run(self) -> None:
        adapter = self.adapter
        while not self._stopped:
            self._wake.clear()
            try:
                if adapter is not self.adapter:
                    previous, adapter = adapter, self.adapter
                    previous.close()
                self._tend(adapter)
                self._submit(adapter)
                if self._has_work() and clock.now() >= self._next_listing():
                    self._follow(adapter)
            except OperationalError:  # no fault of the site's, and the factory's cycle reports it
                time.sleep(tuning.BACK_OFF)
            except Exception as error:
                if self.standing.unlisted != (problem := f"{type(error).__name__}: {error}"):
                    log.exception("site %s", self.site, extra={"site": self.site})
                self.standing.unlisted = problem
                time.sleep(tuning.BACK_OFF)
            pause = self._next_listing() - clock.now() if self._has_work() else tuning.TEND
            self._wake.wait(min(max(0, pause), tuning.TEND))
        adapter.close()

    def _tend(self, adapter: Adapter) -> None:
        """A credential that is mended opens the site at once, however long the back-off had grown."""
        try:
            self.standing.warning = adapter.tend()
        except GlidepoolError as error:
            self.standing.warning, self.standing.unlisted, self._locked_out = "", str(error), True
        else:
            if self._locked_out:
                self._locked_out = False
                self.standing.recover()
                self._stirred = clock.now()

    def _pilots(self) -> list[Pilot]:
        return [pilot for pilot in self._ledger.live(self.site) if self._mine(pilot)]

    def _has_work(self) -> bool:
        return bool(self.standing.unlisted or self._pilots())

    def _next_listing(self) -> float:
        """Soon after something happened, and ever more seldom while nothing does."""
        soonest, latest = self.adapter.poll
        return self._listed + min(max(soonest, (self._listed - self._stirred) / 2), latest)

    def _submit(self, adapter: Adapter) -> None:
        planned = [(p.tag, {State.PLANNED}, {"state": State.SUBMITTING}) for p in self._pilots() if not p.site_id]
        pending = {pilot.tag: pilot for pilot in self._ledger.update_all(planned)}
        if not pending:
            return
        began = clock.now()
        try:
            for tag, site_id in adapter.submit([self._office.request(pilot) for pilot in pending.values()]):
                del pending[tag]
                queued = (tag, {State.SUBMITTING}, {"state": State.QUEUED})
                self._ledger.update_all([(tag, ANY, {"site_id": site_id}), queued])
        except (GlidepoolError, OSError) as error:
            # They stay as they are until a listing tells whether the site has them after all.
            log.warning("site %s: %s", self.site, error, extra={"site": self.site})
            self.standing.fail(str(error), began, clock.now())
            marks = {"since": clock.now(), "detail": str(error)}
            self._ledger.update_all((tag, {State.SUBMITTING}, marks) for tag in pending)
        self._stirred = clock.now()

    def _follow(self, adapter: Adapter) -> None:
        pilots = [pilot for pilot in self._pilots() if pilot.state is not State.PLANNED]
        try:
            listing = adapter.list(pilots)
            self._advance(adapter, pilots, listing)
            self._cancel(adapter, listing)
        except (GlidepoolError, OSError) as error:
            if str(error) != self.standing.unlisted:
                log.warning("site %s: %s", self.site, error, extra={"site": self.site})
            self.standing.unlisted = str(error)
        else:
            self.standing.unlisted = ""
        finally:
            self._listed = clock.now()

    def _advance(self, adapter: Adapter, pilots: list[Pilot], listing: dict[str, Seen]) -> None:
        now, timeout = clock.now(), adapter.settings.enrol_timeout
        updates, ended = [], []
        for pilot in pilots:
            seen, connected = listing.get(pilot.tag), pilot.tag in self._office.connected
            if changes := site_reports.advance(pilot, seen, connected, timeout, now):
                updates.append((pilot.tag, {pilot.state}, changes))
            if changes.get("state") is State.ENDED:
                ended.append((pilot, changes))
        unexplained = {p.tag for p, changes in ended if site_reports.needs_output(changes.get("ending", p.ending))}
        outputs = adapter.collect([pilot for pilot, _ in ended], unexplained) if ended else {}
        for pilot, changes in ended:
            if pilot.tag in unexplained:
                ending, detail = changes.get("ending", pilot.ending), changes.get("detail", pilot.detail)
                changes |= site_reports.read_output(ending, detail, pilot.started, outputs.get(pilot.tag, ""))
        self._ledger.update_all(updates)

    def _cancel(self, adapter: Adapter, listing: dict[str, Seen]) -> None:
        now, due = clock.now(), []
        self._cancelled = {tag: at for tag, at in self._cancelled.items() if now - at < tuning.LEAVE_GRACE}
        for tag, seen in listing.items():
            if seen.condition.is_over or tag in self._cancelled or not tag.startswith(adapter.prefix):
                continue
            pilot = self._ledger.get(tag)
            if not pilot:  # the site took it after all, long after it had seemed not to
                due.append(Pilot(tag, self.site, "", Resources(0, 0, 0), 0, now, since=now, site_id=seen.site_id))
            elif pilot.site == self.site and self._mine(pilot) and site_reports.is_due_for_cancelling(pilot, now):
                due.append(pilot)
        if due:
            adapter.cancel(due)
            self._cancelled |= {pilot.tag: now for pilot in due}
            self._stirred = clock.now()
