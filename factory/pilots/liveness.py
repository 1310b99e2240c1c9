"""Holding the ledger's pilots against HTCondor's view of them: who has joined, and who is gone."""

import logging
import random
import re
from collections import Counter
from collections.abc import Collection, Mapping

from glidepool.factory import tuning
from glidepool.pilot.endings import Ending
from glidepool.pool import clock, units
from glidepool.pool.condor import slots
from glidepool.pool.condor.tools import Tools
from glidepool.pool.demand import Demand
from glidepool.pool.ledger.records import ENROLLED, Node, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.queue import ended_pilots, requeue
from glidepool.pool.setup import Setup

log = logging.getLogger(__name__)


class RollCall:
    def __init__(self, setup: Setup, ledger: Ledger, heard: Mapping[str, float]) -> None:
        self._tools, self._ledger, self._heard = Tools(setup.home), ledger, heard
        self._identity = setup.identity
        self._began, self._called, self._barred = clock.now(), 0.0, clock.now()
        self._present: set[str] = set()
        self.reminders: Counter[str] = Counter()
        """By tag, how often a pilot has been asked to advertise itself again."""
        self._reminded = 0.0
        self._advertised: dict[str, tuple[float, float]] = {}
        """By tag, the collector's stamp of its last update, and when we first saw that."""
        self._orphaned: dict[str, float] = {}
        self._unbarred = False
        """Whether a pilot with a token has ended since the schedd was last told."""
        ledger.listeners.append(self._pilot_changed)

    def is_expecting(self) -> bool:
        """Whether there is news to come that no event will announce."""
        return bool(self._orphaned) or any(p.state is State.RUNNING and not p.joined for p in self._ledger.live())

    def is_behind(self) -> bool:
        return self._unbarred

    def call(self, published: Collection[str], lost_after: float) -> None:
        """`published` names the attributes that checks set, which may change while a pilot runs."""
        now = clock.now()
        enrolled = {pilot.tag: pilot for pilot in self._ledger.live() if pilot.state in ENROLLED}
        due = now - self._called >= tuning.REST
        if self._present == enrolled.keys() and all(pilot.joined for pilot in enrolled.values()) and not due:
            return
        advertised = slots.joined(self._tools)
        self._present = {tag for tag in advertised if tag.startswith(f"{self._identity.name}-")}
        self._called = now if due else self._called
        # The collector's clock may jump, so only a change of its stamp counts.
        known = self._advertised
        self._advertised = {t: known[t] for t in enrolled.keys() & known.keys()}
        self._advertised |= {t: (at, now) for t, at in advertised.items() if at != known.get(t, (0, 0))[0]}
        newcomers = [tag for tag in self._present if tag in enrolled and not enrolled[tag].joined][:500]
        older = list(self._present & enrolled.keys()) if due and published else []
        if asked := newcomers + random.sample(older, min(len(older), 500)):
            facts = slots.facts(self._tools, asked, published)
            self._ledger.save_nodes(Node(enrolled[t].site, enrolled[t].node or "", f, now) for t, f in facts.items())
            self._ledger.update_all((tag, ENROLLED, {"joined": now}) for tag in facts if tag in newcomers)
        if dead := [tag for tag in self._present if not self._is_enrolled(tag)][:500]:
            slots.withdraw(self._tools, dead)
        detail = f"nothing was heard from it for {units.duration(lost_after)}"
        self._ledger.update_all(
            (tag, ENROLLED, {"state": State.LEAVING, "ending": Ending.LOST, "detail": detail})
            for tag, pilot in enrolled.items()
            if now - max(self._heard.get(tag, 0), self._advertised.get(tag, (0, 0))[1], self._began, pilot.since)
            > lost_after
        )

    def remind(self, wanted: Collection[str]) -> set[str]:
        """Of the pilots that jobs wait for, those that should advertise now, since a restart has emptied the collector.

        Left alone, they would at their next regular update.
        """
        now = clock.now()
        pilots = filter(None, map(self._ledger.get, wanted))
        settled = {
            p.tag for p in pilots if p.state is State.RUNNING and p.joined and now - p.joined > tuning.READVERTISE
        }
        if not settled or now - self._reminded < tuning.READVERTISE:
            return set()
        self._reminded = now
        missing = settled - slots.joined(self._tools).keys()
        self.reminders = Counter({tag: count for tag, count in self.reminders.items() if self._is_enrolled(tag)})
        self.reminders.update(missing)
        return missing

    def free_orphans(self, demand: Demand) -> None:
        """A job whose pilot is known to be dead need not wait for its lease to end."""
        if self._identity.collector:
            return  # those schedds are not ours to order about
        now = clock.now()
        ours = (tag for tag in demand.running if re.fullmatch(rf"{self._identity.name}-\w+", tag))
        before = self._orphaned
        self._orphaned = {tag: before.get(tag, now) for tag in ours if not self._is_enrolled(tag)}
        if self._orphaned.keys() - before.keys() or (self._unbarred and now - self._barred > tuning.BARRING_GAP):
            self._barred, self._unbarred = now, False
            ended_pilots.bar(self._tools, {*self._ledger.spent(now - tuning.TOKEN_SLACK), *self._orphaned})
        if due := [tag for tag, since in self._orphaned.items() if now - since > tuning.ORPHAN_GRACE][:500]:
            log.info("the jobs of dead pilots go back to the queue: %s", ", ".join(due))
            requeue.requeue(self._tools, self._ledger, due)
            self._orphaned |= dict.fromkeys(due, now)

    def _pilot_changed(self, pilot: Pilot) -> None:
        self._unbarred |= bool(pilot.granted) and pilot.state not in ENROLLED

    def _is_enrolled(self, tag: str) -> bool:
        pilot = self._ledger.get(tag)
        return pilot is not None and pilot.state in ENROLLED
