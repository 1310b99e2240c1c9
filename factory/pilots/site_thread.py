"""The thread that makes one site, under one identity, follow the ledger. A slow site therefore delays no other."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy.exc import OperationalError

from glidepool.factory import tuning
from glidepool.factory.pilots import site_reports
from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.pilots.site_backoff import SiteBackoff
from glidepool.factory.sites.adapter import Adapter, Request, Seen
from glidepool.pool import clock
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.transitions import Change, Event
from glidepool.pool.resources import Resources

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SiteThreadContext:
    """What every site's thread needs of the factory."""

    ledger: Ledger
    contacts: Contacts
    request: Callable[[Pilot], Request]
    """Makes what a site is given for a pilot."""


class SiteThread:
    """It submits the pilots that are planned, follows them in the site's listings, and cancels those that leave."""

    def __init__(
        self,
        site: str,
        adapter: Adapter,
        is_mine: Callable[[Pilot], bool],
        context: SiteThreadContext,
    ) -> None:
        self.site = site
        self.adapter = adapter
        """Replaced when the site's settings change. The thread takes it up between two steps."""
        self.backoff = SiteBackoff()
        self._is_mine = is_mine
        self._context = context
        self._ledger = context.ledger
        self._wake = threading.Event()
        self._is_stopped = False
        self._stirred_at = clock.now()
        self._listed_at = 0.0
        self._is_locked_out = False
        self._cancelled_at: dict[str, float] = {}
        self._thread = threading.Thread(target=self._run, name=f"site {site}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._is_stopped = True
        self._wake.set()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def stir(self) -> None:
        """Have the site looked at soon, since something has happened to one of its pilots."""
        self._stirred_at = clock.now()
        self._wake.set()

    def step(self, adapter: Adapter) -> None:
        """Do what is due."""
        self._tend_credential(adapter)
        self._submit(adapter)
        if self._has_work() and clock.now() >= self._next_listing():
            self._follow(adapter)

    def _run(self) -> None:
        adapter = self.adapter
        while not self._is_stopped:
            self._wake.clear()
            try:
                if adapter is not self.adapter:
                    previous, adapter = adapter, self.adapter
                    previous.close()
                self.step(adapter)
            except OperationalError:  # the ledger's fault, which the cycle reports
                time.sleep(tuning.BACK_OFF)
            except Exception as error:
                problem = f"{type(error).__name__}: {error}"
                if problem != self.backoff.unlisted:
                    log.exception("site %s", self.site, extra={"site": self.site})
                self.backoff.unlisted = problem
                time.sleep(tuning.BACK_OFF)
            pause = self._next_listing() - clock.now() if self._has_work() else tuning.TEND
            self._wake.wait(min(max(0, pause), tuning.TEND))
        adapter.close()

    def _tend_credential(self, adapter: Adapter) -> None:
        """A credential that is mended opens the site at once, however long the back-off had grown."""
        try:
            self.backoff.warning = adapter.tend()
        except GlidepoolError as error:
            self.backoff.warning = ""
            self.backoff.unlisted = str(error)
            self._is_locked_out = True
            return
        if self._is_locked_out:
            self._is_locked_out = False
            self.backoff.recover()
            self._stirred_at = clock.now()

    def _pilots(self) -> list[Pilot]:
        return [pilot for pilot in self._ledger.live(self.site) if self._is_mine(pilot)]

    def _has_work(self) -> bool:
        return bool(self.backoff.unlisted or self._pilots())

    def _next_listing(self) -> float:
        """Soon after something happened, and ever more seldom while nothing does."""
        soonest, latest = self.adapter.poll
        quiet_for = self._listed_at - self._stirred_at
        return self._listed_at + min(max(soonest, quiet_for / 2), latest)

    def _submit(self, adapter: Adapter) -> None:
        planned = [Change(pilot.tag, Event.SUBMIT) for pilot in self._pilots() if not pilot.site_id]
        pending = {pilot.tag: pilot for pilot in self._ledger.apply_all(planned)}
        if not pending:
            return
        began = clock.now()
        try:
            requests = [self._context.request(pilot) for pilot in pending.values()]
            for tag, site_id in adapter.submit(requests):
                del pending[tag]
                # The pilot may have called already. Its id is noted even so.
                self._ledger.apply_all(
                    [Change(tag, Event.NOTE, {"site_id": site_id}), Change(tag, Event.SITE_QUEUED)]
                )
        except (GlidepoolError, OSError) as error:
            log.warning("site %s: %s", self.site, error, extra={"site": self.site})
            now = clock.now()
            self.backoff.fail(str(error), began, now)
            # They stay as they are until a listing tells whether the site has them after all.
            self._ledger.apply_all(
                Change(
                    tag, Event.NOTE, {"since": now, "detail": str(error)}, only_in=State.SUBMITTING
                )
                for tag in pending
            )
        self._stirred_at = clock.now()

    def _follow(self, adapter: Adapter) -> None:
        pilots = [pilot for pilot in self._pilots() if pilot.state is not State.PLANNED]
        try:
            listing = adapter.list(pilots)
            self._advance(adapter, pilots, listing)
            self._cancel(adapter, listing)
        except (GlidepoolError, OSError) as error:
            if str(error) != self.backoff.unlisted:
                log.warning("site %s: %s", self.site, error, extra={"site": self.site})
            self.backoff.unlisted = str(error)
        else:
            self.backoff.unlisted = ""
        finally:
            self._listed_at = clock.now()

    def _advance(self, adapter: Adapter, pilots: list[Pilot], listing: dict[str, Seen]) -> None:
        now = clock.now()
        timeout = adapter.settings.enrol_timeout
        changes: dict[str, Change] = {}
        dropped = []
        for pilot in pilots:
            is_connected = self._context.contacts.is_connected(pilot.tag)
            if change := site_reports.advance(
                pilot, listing.get(pilot.tag), is_connected, timeout, now
            ):
                changes[pilot.tag] = change
                if change.event is Event.SITE_DROPPED:
                    dropped.append(pilot)
        unexplained = {p.tag: p for p in dropped if site_reports.needs_output(p, changes[p.tag])}
        outputs = adapter.collect(dropped, set(unexplained)) if dropped else {}
        for tag, pilot in unexplained.items():
            changes[tag] = site_reports.with_output(pilot, changes[tag], outputs.get(tag, ""))
        self._ledger.apply_all(changes.values())

    def _cancel(self, adapter: Adapter, listing: dict[str, Seen]) -> None:
        now = clock.now()
        self._cancelled_at = {
            tag: at for tag, at in self._cancelled_at.items() if now - at < tuning.LEAVE_GRACE
        }
        due = []
        for tag, seen in listing.items():
            if (
                seen.condition.is_over
                or tag in self._cancelled_at
                or not tag.startswith(adapter.prefix)
            ):
                continue
            pilot = self._ledger.get(tag)
            if not pilot:  # the site took it after all, long after it had seemed not to
                due.append(
                    Pilot(
                        tag,
                        self.site,
                        "",
                        Resources(0, 0, 0),
                        0,
                        now,
                        since=now,
                        site_id=seen.site_id,
                    )
                )
            elif (
                pilot.site == self.site
                and self._is_mine(pilot)
                and site_reports.is_due_for_cancelling(pilot, now)
            ):
                due.append(pilot)
        if due:
            adapter.cancel(due)
            self._cancelled_at |= {pilot.tag: now for pilot in due}
            self._stirred_at = clock.now()
