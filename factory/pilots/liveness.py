"""Holding the ledger's pilots against the collector's: who has joined, and who is lost."""

import random
from collections.abc import Collection, Mapping
from typing import NamedTuple

from glidepool.factory import tuning
from glidepool.factory.pilots.contacts import Contacts
from glidepool.pilot.endings import Ending
from glidepool.pool import clock, units
from glidepool.pool.condor.collector import Collector
from glidepool.pool.ledger.records import ENROLLED, Node, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.transitions import Change, Event


class _Update(NamedTuple):
    """A pilot's last update to the collector. That clock may jump, so only a change of its stamp counts."""

    stamp: float
    noticed: float
    """When we first saw that stamp."""


class Liveness:
    """`prefix` is how the tags of this pool's pilots begin. Only the cycle uses this."""

    def __init__(
        self, collector: Collector, ledger: Ledger, contacts: Contacts, prefix: str
    ) -> None:
        self._collector = collector
        self._ledger = ledger
        self._contacts = contacts
        self._prefix = prefix
        self._began = clock.now()
        self._checked_all_at = 0.0
        self._reminded_at = 0.0
        self._present: set[str] = set()
        self._updates: dict[str, _Update] = {}

    def awaits_a_pilot(self) -> bool:
        """Whether a pilot is about to show in the collector, which no event will announce."""
        return any(
            pilot.state is State.RUNNING and not pilot.joined for pilot in self._ledger.live()
        )

    def check(self, published: Collection[str], lost_after: float) -> None:
        """`published` names the attributes that checks set, which may change while a pilot runs."""
        now = clock.now()
        enrolled = {pilot.tag: pilot for pilot in self._ledger.live() if pilot.state in ENROLLED}
        is_due = now - self._checked_all_at >= tuning.REST
        is_settled = self._present == enrolled.keys() and all(
            pilot.joined for pilot in enrolled.values()
        )
        if is_settled and not is_due:
            return
        stamps = self._collector.joined()
        self._present = {tag for tag in stamps if tag.startswith(self._prefix)}
        if is_due:
            self._checked_all_at = now
        self._note_updates(enrolled, stamps, now)
        self._read_nodes(enrolled, published, now, of_older_too=is_due and bool(published))
        if dead := [tag for tag in self._present if not self._ledger.is_enrolled(tag)]:
            self._collector.withdraw(dead[: tuning.PILOTS_PER_QUERY])
        self._stop_the_silent(enrolled, lost_after, now)

    def remind(self, wanted: Collection[str]) -> None:
        """Have the pilots that jobs wait for advertise now, if a restart has emptied the collector."""
        now = clock.now()
        settled = {
            pilot.tag
            for pilot in filter(None, map(self._ledger.get, wanted))
            if pilot.state is State.RUNNING
            and pilot.joined
            and now - pilot.joined > tuning.READVERTISE
        }
        if settled and now - self._reminded_at >= tuning.READVERTISE:
            self._reminded_at = now
            self._contacts.remind(settled - self._collector.joined().keys())

    def _note_updates(
        self, enrolled: Collection[str], stamps: Mapping[str, float], now: float
    ) -> None:
        self._updates = {tag: update for tag, update in self._updates.items() if tag in enrolled}
        for tag, stamp in stamps.items():
            if tag not in self._updates or self._updates[tag].stamp != stamp:
                self._updates[tag] = _Update(stamp, now)

    def _read_nodes(
        self,
        enrolled: Mapping[str, Pilot],
        published: Collection[str],
        now: float,
        of_older_too: bool,
    ) -> None:
        """Store what new pilots say of their nodes, and mark them as joined."""
        present = list(self._present & enrolled.keys())
        newcomers = [tag for tag in present if not enrolled[tag].joined][: tuning.PILOTS_PER_QUERY]
        older = (
            random.sample(present, min(len(present), tuning.PILOTS_PER_QUERY))
            if of_older_too
            else []
        )
        if not (newcomers or older):
            return
        facts = self._collector.facts(newcomers + older, published)
        self._ledger.save_nodes(
            Node(enrolled[tag].site, enrolled[tag].node or "", facts[tag], now) for tag in facts
        )
        self._ledger.apply_all(
            Change(tag, Event.JOIN, {"joined": now}) for tag in newcomers if tag in facts
        )

    def _stop_the_silent(
        self, enrolled: Mapping[str, Pilot], lost_after: float, now: float
    ) -> None:
        detail = f"nothing was heard from it for {units.duration(lost_after)}"
        lost = [
            tag
            for tag, pilot in enrolled.items()
            if now - self._last_sign_of_life(pilot) > lost_after
        ]
        self._ledger.apply_all(
            Change(tag, Event.STOP, {"ending": Ending.LOST, "detail": detail}) for tag in lost
        )

    def _last_sign_of_life(self, pilot: Pilot) -> float:
        update = self._updates.get(pilot.tag)
        advertised = update.noticed if update else 0
        return max(self._contacts.last_heard(pilot.tag), advertised, self._began, pilot.since)
