"""The thread that talks to one site, so that a slow site delays no other. It makes the site follow the ledger."""

import logging
import threading
import time
from collections.abc import Callable, Container

from glidepool.factory import lifecycle, tuning
from glidepool.factory.sites.adapter import Adapter, Condition, Request, Seen
from glidepool.factory.standing import Standing
from glidepool.pilot.endings import Ending
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import Ledger
from glidepool.pool.ledger.records import Pilot, State

log = logging.getLogger(__name__)
ANY = frozenset(State)


class Worker:
    def __init__(
        self, adapter: Adapter, ledger: Ledger, launcher: Callable[[Pilot], str], connected: Container[str]
    ) -> None:
        self.adapter = adapter
        self.standing = Standing()
        self._ledger, self._launcher, self._connected = ledger, launcher, connected
        self._wake, self._stopped = threading.Event(), False
        self._stirred, self._listed = time.time(), 0.0
        self._cancelled: dict[str, float] = {}
        self._thread = threading.Thread(target=self._run, name=f"site {adapter.name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def stir(self) -> None:
        """Something has happened to one of the site's pilots."""
        self._stirred = time.time()
        self._wake.set()

    def step(self) -> None:
        self._submit()
        if time.time() >= self._next_listing():
            self._follow()

    def _run(self) -> None:
        while not self._stopped:
            self._wake.clear()
            try:
                self.step()
            except Exception as error:
                log.exception("site %s", self.adapter.name)
                self.standing.unlisted = f"{type(error).__name__}: {error}"
                time.sleep(tuning.BACK_OFF)
            quiet = not self._ledger.live(self.adapter.name) and not self.standing.unlisted
            self._wake.wait(None if quiet else max(0, self._next_listing() - time.time()))

    def _next_listing(self) -> float:
        """Soon after something happened, and ever more seldom while nothing does."""
        soonest, latest = self.adapter.poll
        return self._listed + min(max(soonest, (self._listed - self._stirred) / 2), latest)

    def _submit(self) -> None:
        live = self._ledger.live(self.adapter.name)
        planned = [(p.tag, {State.PLANNED}, {"state": State.SUBMITTING}) for p in live if p.state is State.PLANNED]
        pending = {pilot.tag: pilot for pilot in self._ledger.update_all(planned)}
        if not pending:
            return
        began, avoid = time.time(), self._failing_nodes()
        try:
            for tag, site_id in self.adapter.submit([Request(p, self._launcher(p), avoid) for p in pending.values()]):
                del pending[tag]
                queued = (tag, {State.SUBMITTING}, {"state": State.QUEUED})
                self._ledger.update_all([(tag, ANY, {"site_id": site_id}), queued])
        except (GlidepoolError, OSError) as error:
            # They stay as they are until a listing tells whether the site has them after all.
            log.warning("site %s: %s", self.adapter.name, error)
            self.standing.fail(str(error), began, time.time())
            marks = {"since": time.time(), "detail": str(error)}
            self._ledger.update_all((tag, {State.SUBMITTING}, marks) for tag in pending)

    def _follow(self) -> None:
        pilots = [pilot for pilot in self._ledger.live(self.adapter.name) if pilot.state is not State.PLANNED]
        try:
            listing = self.adapter.list(pilots)
            self._advance(pilots, listing)
            self._cancel(listing)
        except (GlidepoolError, OSError) as error:
            if str(error) != self.standing.unlisted:
                log.warning("site %s: %s", self.adapter.name, error)
            self.standing.unlisted = str(error)
        else:
            self.standing.unlisted = ""
        finally:
            self._listed = time.time()

    def _advance(self, pilots: list[Pilot], listing: dict[str, Seen]) -> None:
        now, timeout = time.time(), self.adapter.settings.enrol_timeout
        updates, ended = [], []
        for pilot in pilots:
            changes = lifecycle.advance(pilot, listing.get(pilot.tag), pilot.tag in self._connected, timeout, now)
            if changes:
                updates.append((pilot.tag, {pilot.state}, changes))
            if changes.get("state") is State.ENDED:
                ended.append((pilot, changes))
        unexplained = {p.tag for p, changes in ended if lifecycle.needs_output(changes.get("ending", p.ending))}
        outputs = self.adapter.collect([pilot for pilot, _ in ended], unexplained) if ended else {}
        for pilot, changes in ended:
            if pilot.tag in unexplained:
                ending, detail = changes.get("ending", pilot.ending), changes.get("detail", pilot.detail)
                changes |= lifecycle.read_output(ending, detail, outputs.get(pilot.tag, ""))
        self._ledger.update_all(updates)

    def _cancel(self, listing: dict[str, Seen]) -> None:
        now = time.time()
        self._cancelled = {tag: at for tag, at in self._cancelled.items() if now - at < tuning.LEAVE_GRACE}
        due = [
            pilot
            for pilot in self._ledger.live(self.adapter.name)
            if lifecycle.is_due_for_cancelling(pilot, now) and pilot.tag not in self._cancelled
            if pilot.tag in listing and listing[pilot.tag].condition is not Condition.ENDED
        ]
        if due:
            self.adapter.cancel(due)
            self._cancelled |= {pilot.tag: now for pilot in due}
            self._stirred = time.time()

    def _failing_nodes(self) -> frozenset[str]:
        pilots = self._ledger.recent(self.adapter.name) + self._ledger.live(self.adapter.name)
        failed = (pilot for pilot in pilots if pilot.ending is Ending.CHECK)
        return frozenset(p.node for p in failed if p.node and time.time() - p.since < tuning.AVOID_NODE)
