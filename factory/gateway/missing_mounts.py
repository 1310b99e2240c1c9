"""Telling a site's lost replicas from one node that lacks the site's mount. It takes a second node's word."""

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


class _Doubt(NamedTuple):
    node: str
    until: float


class MissingMounts:
    def __init__(
        self, state: FactoryState, health: NodeHealth, sites: SiteThreads, ledger: Ledger
    ) -> None:
        self._state = state
        self._health = health
        self._sites = sites
        self._ledger = ledger
        self._lock = threading.Lock()
        self._doubts: dict[tuple[str, str, int], _Doubt] = {}
        """By site, ticket and part: the first node that saw nothing of its folder."""

    def confirms(self, pilot: Pilot, report: Staged, sees_no_folder: bool) -> bool:
        """Whether replicas whose folder this pilot cannot see are to be taken for lost."""
        site, node, now = pilot.site, pilot.node or "", clock.now()
        key = site, report.ticket, report.part
        with self._lock:
            first = self._doubts.get(key)
            if sees_no_folder and not first:
                self._doubts[key] = _Doubt(node, now + self._state.settings.pool.first_ban)
                if len(self._doubts) > tuning.ATTEMPTS_RECALLED:
                    del self._doubts[next(iter(self._doubts))]
        if not sees_no_folder:
            if first and first.node != node and report.local:
                self._ledger.attempts.blame(
                    [f"{report.task}.{report.part}"], site, first.node, Blame.NODE
                )
            return False
        # If the same node is back after its ban, no other has taken the part meanwhile.
        if self._sites.of(pilot).adapter.nodes() == (node,) or (
            first and (first.node != node or now > first.until)
        ):
            if first:
                self._health.lift(
                    lambda ban: (ban.site, ban.nodes, ban.until) == (site, first.node, first.until)
                )
            return True
        if report.unstaged and not self._health.bans.bars(report.user, site, node):
            until, evidence = (
                self._doubts[key].until,
                next(f.location for f in report.found if f.no_folder),
            )
            self._health.impose(
                Ban(site, node, report.user, BanCause.JOBS, REASON, now, until, evidence=evidence)
            )
        return False
