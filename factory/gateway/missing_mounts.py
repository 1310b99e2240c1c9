"""Telling a site's lost replicas from one node that lacks the site's mount."""

import threading
from typing import NamedTuple

from glidepool.factory import tuning
from glidepool.factory.gateway.messages import Staged
from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.pilots.site_threads import SiteThreads
from glidepool.factory.state import FactoryState
from glidepool.pool import clock
from glidepool.pool.condor.attempt_records import Blame
from glidepool.pool.ledger.records import Ban, BanCause, Pilot
from glidepool.pool.ledger.store import Ledger

REASON = "it cannot see the folder in which the site keeps a dataset's files"


class _PartAtSite(NamedTuple):
    """One part of a split dataset, as the nodes of one site see it."""

    site: str
    ticket: str
    part: int


class _Doubt(NamedTuple):
    """The first node that could not see a part's folder, and when its ban for that ends."""

    node: str
    until: float


class MissingMounts:
    """Takes replicas for lost only once a second node cannot see their folder either.

    Meanwhile the first node is banned for the user, so that the part is tried on another.
    """

    def __init__(
        self, state: FactoryState, health: NodeHealth, sites: SiteThreads, ledger: Ledger
    ) -> None:
        self._state = state
        self._health = health
        self._sites = sites
        self._ledger = ledger
        self._lock = threading.Lock()
        self._doubts: dict[_PartAtSite, _Doubt] = {}
        """The oldest first."""

    def confirms(self, pilot: Pilot, report: Staged, sees_no_folder: bool) -> bool:
        """Whether replicas whose folder this pilot cannot see are to be taken for lost."""
        site = pilot.site
        node = pilot.node or ""
        now = clock.now()
        key = _PartAtSite(site, report.ticket, report.part)
        with self._lock:
            first = self._doubts.get(key)
            until = first.until if first else now + self._state.settings.pool.first_ban
            if sees_no_folder and not first:
                self._doubts[key] = _Doubt(node, until)
                if len(self._doubts) > tuning.ATTEMPTS_RECALLED:
                    oldest = next(iter(self._doubts))
                    del self._doubts[oldest]
        if not sees_no_folder:
            if first and first.node != node and report.local:
                # This node has read the files in place, so the fault was the first node's.
                job = f"{report.task}.{report.part}"
                self._ledger.attempts.blame([job], site, first.node, Blame.NODE)
            return False
        is_only_node = self._sites.of(pilot).adapter.nodes() == (node,)
        # If the same node is back after its ban, no other has taken the part meanwhile.
        is_second_opinion = first and (first.node != node or now > first.until)
        if is_only_node or is_second_opinion:
            if first:
                self._lift_ban(site, first)
            return True
        if report.unstaged and not self._health.bans.bars(report.user, site, node):
            evidence = next(found.location for found in report.found if found.no_folder)
            self._health.impose(
                Ban(site, node, report.user, BanCause.JOBS, REASON, now, until, evidence=evidence)
            )
        return False

    def _lift_ban(self, site: str, doubt: _Doubt) -> None:
        self._health.lift(
            lambda ban: ban.site == site and ban.nodes == doubt.node and ban.until == doubt.until
        )
