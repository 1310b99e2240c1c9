"""What is known of each node: its last check, its pilots' failures, its attempts, and the bans that cover it."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from glidepool.factory.health import ban_terms
from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.pilots import site_reports
from glidepool.factory.pilots.site_threads import SiteThreads
from glidepool.factory.protocol.calls import GetAttemptsOnNode, GetNodes
from glidepool.factory.protocol.status import (
    AttemptRow,
    BanRow,
    FailedCheck,
    FailureRow,
    NodeRow,
    NodeState,
)
from glidepool.factory.state import FactoryState
from glidepool.pilot.endings import Ending
from glidepool.pool import clock
from glidepool.pool.clock import iso, iso_if_any
from glidepool.pool.condor import slots
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Ban, BanCause, Node, Origin, Pilot
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.places import SiteOrNode

FAILURES_SHOWN_FOR = 86400  # seconds
ATTEMPTS_SHOWN = 100_000  # the latest


@dataclass(frozen=True)
class NodeList:
    """It only reads."""

    state: FactoryState
    ledger: Ledger
    sites: SiteThreads
    health: NodeHealth

    def site_names(self) -> set[str]:
        """A site that has left the settings counts until its last pilot has."""
        return {*self.state.settings.sites, *(pilot.site for pilot in self.ledger.live())}

    def known(self) -> set[SiteOrNode]:
        """Each node that a pilot has been on, or that a site's settings name."""
        sites = self.site_names()
        named = {
            SiteOrNode(site, node) for site in sites for node in self.sites.known_nodes(site) or ()
        }
        return self._visited(sites) | named

    def bans(self) -> list[Ban]:
        """Those in force, except at sites that are gone."""
        sites = self.site_names()
        return [ban for ban in self.health.bans.bans if ban.site == "*" or ban.site in sites]

    def are_all_banned(self, site: str) -> bool:
        """Whether no node of the site takes anybody's jobs."""
        bans = self.health.bans
        if bans.for_everybody(site, ""):
            return True
        nodes = self.sites.known_nodes(site) or ()
        return bool(nodes) and all(bans.for_everybody(site, node) for node in nodes)

    def nodes(self, call: GetNodes) -> list[NodeRow]:
        """Each node that a pilot has been on or that is banned, and each ban that covers none of those."""
        now = clock.now()
        sites = self.site_names()
        known = self.known()
        visited = self._visited(sites)
        covering = {node: self.health.bans.on(*node) for node in known}
        covering = {node: bans for node, bans in covering.items() if bans or node in visited}
        shown = {ban for bans in covering.values() for ban in bans}
        for ban in self.bans():
            if ban not in shown:
                covering.setdefault(SiteOrNode(ban.site, ban.nodes), []).append(ban)
        failed_checks = {
            SiteOrNode(site, pilot.node or ""): pilot
            for site in sites
            for pilot in self._unmended(self.ledger.history(site))
            if pilot.ending is Ending.CHECK
        }
        on_probation = {
            (ban.site, ban.nodes)
            for ban in self.ledger.bans.all
            if ban_terms.on_probation(ban, now)
        }
        stored = self.ledger.nodes()
        return [
            self._row(
                place,
                sorted(bans, key=_gravity),
                stored.get(place),
                failed_checks.get(place),
                is_known=place in known or place.node == "*",
                is_on_probation=place in on_probation,
            )
            for place, bans in sorted(covering.items())
        ]

    def failures(self, pilots: Sequence[Pilot]) -> list[FailureRow]:
        """Of one site's pilots, the latest failure of each kind on each node; the newest first."""
        alike: dict[tuple[object, ...], list[Pilot]] = {}
        for pilot in self._unmended(pilots):
            if clock.now() - pilot.since < FAILURES_SHOWN_FOR:
                alike.setdefault((pilot.node, pilot.ending, pilot.step), []).append(pilot)
        newest_first = sorted(alike.values(), key=lambda group: -self.health.failed_at(group[-1]))
        return [
            FailureRow(
                node=last.node,
                check=last.step if last.ending is Ending.CHECK else None,
                output=last.detail,
                message=site_reports.describe(last),
                time=iso(self.health.failed_at(last)),
                pilots=len(earlier) + 1,
            )
            for *earlier, last in newest_first
        ]

    def attempts(self, call: GetAttemptsOnNode) -> list[AttemptRow]:
        names = {
            name
            for site, name in self.ledger.nodes()
            if call.site in (None, site) and fnmatchcase(name, call.node)
        }
        if not names:
            raise GlidepoolError(
                f"no pilot has joined from a node {call.node!r}. See: glidepool node list"
            )
        if call.until < call.since:
            raise GlidepoolError("the period ends before it begins")
        return [
            AttemptRow(
                job=f"{attempt.task}.{attempt.number}",
                user=attempt.user,
                vo=attempt.vo,
                site=attempt.site,
                node=attempt.node,
                exit_code=attempt.exit_code,
                blame=attempt.blame,
                reason=attempt.reason,
                start=iso_if_any(attempt.start),
                end=iso_if_any(attempt.end),
            )
            for attempt in self.ledger.attempts.on(
                call.site, names, call.since, call.until, ATTEMPTS_SHOWN
            )
        ]

    def _visited(self, sites: set[str]) -> set[SiteOrNode]:
        joined = {SiteOrNode(site, node) for site, node in self.ledger.nodes() if site in sites}
        pilots = (pilot for site in sites for pilot in self.ledger.history(site))
        return joined | {SiteOrNode(pilot.site, pilot.node) for pilot in pilots if pilot.node}

    def _row(
        self,
        place: SiteOrNode,
        bans: list[Ban],
        node: Node | None,
        failed: Pilot | None,
        is_known: bool,
        is_on_probation: bool,
    ) -> NodeRow:
        """`bans` has the gravest first. `failed` is the pilot whose check it has failed, if it has."""
        state = _state(bans, has_failed=failed is not None, is_on_probation=is_on_probation)
        passed_at = node.seen if node else None
        gravest = bans[0] if bans else None
        users = {ban.user for ban in bans}
        return NodeRow(
            name=place.node,
            site=place.site,
            known=is_known,
            hardware=slots.describe(node.facts) if node else "",
            checked=iso_if_any(self.health.failed_at(failed) if failed else passed_at),
            failed_check=FailedCheck(name=failed.step, output=failed.detail) if failed else None,
            banned=state == "banned",
            state=state,
            users=[] if ban_terms.EVERYBODY in users else sorted(users),
            reason=gravest.reason if gravest else "",
            evidence=gravest.evidence if gravest else "",
            pattern=gravest.nodes if gravest else "",
            until=iso_if_any(gravest.until) if gravest else None,
            bans=[ban_row(ban) for ban in bans],
        )

    def _unmended(self, pilots: Sequence[Pilot]) -> list[Pilot]:
        """Those of one site that failed, oldest first, unless a later pilot has done well on the same node."""
        # By node, and under None for the whole site: when the last pilot that did well was sent, and joined.
        sent: dict[str | None, float] = {}
        joined: dict[str | None, float] = {}
        taken: dict[str, float] = {}  # by VO, when the last pilot that the site took was sent
        failed = []
        for pilot in pilots:
            if pilot.site_id and pilot.origin is not Origin.HAND:
                taken[pilot.vo] = max(taken.get(pilot.vo, 0), pilot.created)
            if site_reports.has_failed(pilot):
                failed.append(pilot)
            elif pilot.joined:
                for node in (pilot.node, None):
                    sent[node] = max(sent.get(node, 0), pilot.created)
                    joined[node] = max(joined.get(node, 0), pilot.joined)

        def is_mended(pilot: Pilot) -> bool:
            if pilot.joined:  # it was well at first, as its neighbours then were
                return joined.get(pilot.node, 0) > self.health.failed_at(pilot)
            is_untaken = pilot.ending is Ending.REFUSED and not pilot.site_id
            if is_untaken and taken.get(pilot.vo, 0) > pilot.created:
                return True
            return sent.get(pilot.node, 0) > pilot.created

        return sorted(
            (pilot for pilot in failed if not is_mended(pilot)), key=self.health.failed_at
        )


def ban_row(ban: Ban) -> BanRow:
    return BanRow(
        site=ban.site,
        nodes=ban.nodes,
        user=ban.user,
        ground=ban.ground,
        reason=ban.reason,
        evidence=ban.evidence,
        until=iso_if_any(ban.until),
    )


def _gravity(ban: Ban) -> tuple[bool, bool, float]:
    """A ban goes before a suspension, one for everybody before one for a user, and then the longest first."""
    return ban.ground is BanCause.SUSPICION, bool(ban.user), -(ban.until or 1e12)


def _state(bans: Sequence[Ban], has_failed: bool, is_on_probation: bool) -> NodeState:
    if any(ban.ground is not BanCause.SUSPICION for ban in bans):
        return "banned"
    if bans:
        return "suspect"
    if has_failed:
        return "failing"
    return "probation" if is_on_probation else "ok"
