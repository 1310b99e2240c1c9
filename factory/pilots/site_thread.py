"""The thread that makes one site, under one identity, follow the ledger. A slow site therefore delays no other."""

import logging
import math
import threading
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace

from sqlalchemy.exc import OperationalError

from glidepool.factory import tuning
from glidepool.factory.pilots import site_reports
from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.pilots.site_backoff import SiteBackoff
from glidepool.factory.pilots.site_pace import SitePace
from glidepool.factory.planner import site_terms
from glidepool.factory.sites.adapter import Adapter, NotSubmitted, QueueFull, Request, Seen
from glidepool.pilot.endings import Ending
from glidepool.pool import clock
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import ENROLLED, Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.transitions import Change, Event, Facts
from glidepool.pool.resources import Resources

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SiteThreadContext:
    """What every site's thread needs of the factory."""

    ledger: Ledger
    contacts: Contacts
    request: Callable[[Pilot], Request]
    """Makes what a site is given for a pilot."""
    is_closing: Callable[[], bool] = lambda: False
    """Whether the pool is going down."""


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
        self._listings = SitePace(clock.now())
        self._retries = SitePace(clock.now())
        """Of submissions, while the site's queue is full."""
        self._full_with = 0
        """How many of our pilots the site had when its queue became full."""
        self._hung_up: set[str] = set()
        self._is_locked_out = False
        self._was_refused = False
        """Whether the last submission failed."""
        self._is_untried = False
        """Whether the site has taken no pilot since its failures were forgotten."""
        self._owes_listing = False
        """Whether the operator is waiting to learn how the site stands."""
        self._cancelled_at: dict[str, float] = {}
        self._thread = threading.Thread(target=self._run, name=f"site {site}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._is_stopped = True
        self._wake.set()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def pilot_changed(self, pilot: Pilot) -> None:
        """A pilot has been planned, or is leaving."""
        if pilot.state is State.LEAVING:
            self._listings.stir(clock.now())
            self._retries.stir(clock.now())
        self._wake.set()

    def pilot_hung_up(self, tag: str) -> None:
        self._hung_up.add(tag)
        self._listings.stir(clock.now())
        self._wake.set()

    def recover(self) -> None:
        """Forget the site's failures, and look at it again soon."""
        self.backoff.recover()
        self._is_untried = True
        self._listings.renew(clock.now())
        self._retries = SitePace(clock.now())
        self._wake.set()

    def step(self, adapter: Adapter) -> None:
        """Do what is due."""
        self._tend_credential(adapter)
        if not self.backoff.full or clock.now() >= self._next_retry():
            self._submit(adapter)
        if clock.now() >= self._next_listing():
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
            self._wake.wait(self._pause())
        adapter.close()

    def _pause(self) -> float:
        due = min(self._next_listing(), self._next_retry() if self.backoff.full else math.inf)
        # Nothing wakes us if the pool goes down while all pilots are leaving already.
        longest = self.adapter.poll[0] if _are_all_leaving(self._pilots()) else tuning.TEND
        return min(max(0, due - clock.now()), longest)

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
            self.recover()

    def _pilots(self) -> list[Pilot]:
        return [pilot for pilot in self._ledger.live(self.site) if self._is_mine(pilot)]

    def _next_listing(self) -> float:
        pilots = self._pilots()
        is_asked = bool(self.backoff.unlisted) or self._owes_listing
        if not (pilots or is_asked):
            return math.inf
        if self._context.is_closing() and _are_all_leaving(pilots):
            return self._listings.earliest(self.adapter)
        is_awaited = is_asked or any(map(self._awaits_listing, pilots))
        return self._listings.next_call(self.adapter, is_awaited)

    def _awaits_listing(self, pilot: Pilot) -> bool:
        """Whether something is held up by what only the site can tell of this pilot."""
        if pilot.state in ENROLLED:
            return pilot.tag in self._hung_up and not self._context.contacts.is_connected(pilot.tag)
        if pilot.state is State.LEAVING:
            return not site_terms.has_left(pilot)
        if pilot.origin is Origin.PROBE and pilot.state is not State.PLANNED:
            return not pilot.instance
        return pilot.state is State.SUBMITTING

    def _next_retry(self) -> float:
        """When a full queue is tried again: soon, if one of our pilots has made room in it."""
        return self._retries.next_call(self.adapter, self._count_at_site() < self._full_with)

    def _count_at_site(self) -> int:
        return sum(bool(p.site_id) and p.state is not State.LEAVING for p in self._pilots())

    def _submit(self, adapter: Adapter) -> None:
        planned = [Change(pilot.tag, Event.SUBMIT) for pilot in self._pilots() if not pilot.site_id]
        pending = {pilot.tag: pilot for pilot in self._ledger.apply_all(planned)}
        if not pending:
            self.backoff.full = ""
            return
        if any(pilot.origin is Origin.PROBE for pilot in pending.values()):
            self._listings.renew(clock.now())
        began = clock.now()
        try:
            requests = [self._context.request(pilot) for pilot in pending.values()]
            for tag, site_id in adapter.submit(requests):
                del pending[tag]
                self.backoff.full = ""
                # The pilot may have called already. Its id is noted even so.
                self._ledger.apply_all(
                    [Change(tag, Event.NOTE, {"site_id": site_id}), Change(tag, Event.SITE_QUEUED)]
                )
        except QueueFull as error:
            self._note_full(adapter, str(error))
            self._ledger.apply_all(Change(tag, Event.SITE_FULL) for tag in pending)
        except (GlidepoolError, OSError) as error:
            log.warning("site %s: %s", self.site, error, extra={"site": self.site})
            now = clock.now()
            self.backoff.full = ""
            self.backoff.fail(str(error), began, now)
            in_doubt = error.in_doubt if isinstance(error, NotSubmitted) else pending.keys()
            self._note_refusal(pending, in_doubt, str(error))
        else:
            self._note_acceptance()
        self._listings.stir(clock.now())

    def _note_refusal(self, tags: Iterable[str], in_doubt: Container[str], words: str) -> None:
        """Pilots `in_doubt` stay until a listing tells whether the site has them. The others end."""
        self._was_refused = True
        self._owes_listing = True
        noted = Facts(since=clock.now(), detail=words)
        refused = Facts(ending=Ending.REFUSED, detail=words)
        changes = []
        for tag in tags:
            if tag in in_doubt:
                changes.append(Change(tag, Event.NOTE, noted, only_in=State.SUBMITTING))
            else:
                changes.append(Change(tag, Event.SITE_DROPPED, refused, only_in=State.SUBMITTING))
                # It may have been cancelled meanwhile.
                changes.append(Change(tag, Event.SITE_DROPPED, only_in=State.LEAVING))
        self._ledger.apply_all(changes)

    def _note_acceptance(self) -> None:
        """A refusal is over once the site takes pilots again, however long they then wait."""
        if self._was_refused:
            self.backoff.recover()
        if self._was_refused or self._is_untried:
            self._owes_listing = True
            self._listings.renew(clock.now())
        self._was_refused = False
        self._is_untried = False

    def _note_full(self, adapter: Adapter, words: str) -> None:
        if not self.backoff.full:
            log.info("site %s: its queue is full: %s", self.site, words, extra={"site": self.site})
            self._full_with = self._count_at_site()
            self._retries.renew(clock.now())
        self.backoff.full = words
        self._retries.called(adapter, clock.now())

    def _follow(self, adapter: Adapter) -> None:
        pilots = [pilot for pilot in self._pilots() if pilot.state is not State.PLANNED]
        self._owes_listing = False
        try:
            listing = adapter.list(pilots)
            warnings = {listing[p.tag].warning for p in pilots if p.tag in listing}
            self.backoff.delays = tuple(sorted(warnings - {""}))
            self._advance(adapter, pilots, listing)
            self._cancel(adapter, listing)
        except (GlidepoolError, OSError) as error:
            if str(error) != self.backoff.unlisted:
                log.warning("site %s: %s", self.site, error, extra={"site": self.site})
            self.backoff.unlisted = str(error)
        else:
            self.backoff.unlisted = ""
        finally:
            self._listings.called(adapter, clock.now())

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
        self._hung_up -= {pilot.tag for pilot in dropped}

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
                due.append(replace(pilot, site_id=seen.site_id))
        if due:
            adapter.cancel(due)
            self._cancelled_at |= {pilot.tag: now for pilot in due}
            self._listings.stir(clock.now())


def _are_all_leaving(pilots: list[Pilot]) -> bool:
    return bool(pilots) and all(pilot.state is State.LEAVING for pilot in pilots)
