"""Turning what happens to attempts and pilots into bans."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from glidepool.factory import tuning
from glidepool.factory.health import ban_terms
from glidepool.factory.health.ban_terms import EVERYBODY, ActiveBans
from glidepool.factory.health.failure_statistics import (
    WHOLE_SITE,
    JobResult,
    Judgement,
    NodeOrSite,
    TrackRecord,
    Verdict,
)
from glidepool.factory.pilots import dispatch, site_reports
from glidepool.factory.pilots.contacts import Contacts
from glidepool.factory.pilots.site_threads import SiteThreads
from glidepool.factory.state import FactoryState
from glidepool.pilot.endings import Ending, Step
from glidepool.pool import clock, units
from glidepool.pool.condor.attempt_records import AttemptRecord, Blame
from glidepool.pool.demand import Shape
from glidepool.pool.ledger.history_import import HistoryImport
from glidepool.pool.ledger.records import Ban, BanCause, Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.places import SiteOrNode
from glidepool.pool.settings import Settings

log = logging.getLogger(__name__)
_TESTABLE = (
    BanCause.CHECK,
    BanCause.PROBE,
    BanCause.PILOTS,
)  # a probe that passes on the node lifts such a ban


class NodeHealth:
    """It has attempts read in a thread of its own, because a bad node eats jobs faster than the factory cycles."""

    def __init__(
        self,
        state: FactoryState,
        ledger: Ledger,
        history: HistoryImport,
        sites: SiteThreads,
        contacts: Contacts,
    ) -> None:
        self.bans = ActiveBans(ledger.bans.all, clock.now())
        """Replaced whole, so any thread may read it."""
        self._state = state
        self._ledger = ledger
        self._history = history
        self._sites = sites
        self._contacts = contacts
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._records: dict[str, TrackRecord] = defaultdict(TrackRecord)
        self._last_failure: dict[tuple[str, NodeOrSite], float] = {}
        self._last_breakdown: dict[str, float] = {}
        self._suspensions: dict[str, list[Ban]] = {}
        self._failed_check_at: dict[str, float] = {}
        self._judged: set[str] = set()
        """Live pilots whose failure has been dealt with."""

    def start(self) -> None:
        self._weigh(self._ledger.attempts.latest(tuning.ATTEMPTS_RECALLED))
        threading.Thread(target=self._run, name="health", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def settings_changed(self, before: Settings, settings: Settings) -> None:
        """Nodes that failed a check get another chance when the checks or their site's settings change."""
        same = {name for name, site in settings.sites.items() if before.sites.get(name) == site}
        self.lift(
            lambda ban: (
                ban.ground is BanCause.CHECK
                and (ban.site not in same or before.checks != settings.checks)
            )
        )

    def failed_at(self, pilot: Pilot) -> float:
        """A pilot that fails a check may go on for hours, until its jobs have ended."""
        return self._failed_check_at.get(pilot.tag, pilot.since)

    def is_usable(self, place: SiteOrNode) -> bool:
        """Whether a pilot could go there."""
        if place.site not in self._state.settings.sites or self.bans.for_everybody(*place):
            return False
        known = self._sites.known_nodes(place.site)
        return not place.node or not known or place.node in known

    def impose(self, ban: Ban) -> None:
        with self._lock:
            self._ledger.bans.put(ban)
            about = {"site": ban.site, "node": ban.nodes, "user": ban.user}
            log.warning(
                "banned %s/%s for %s: %s",
                ban.site,
                ban.nodes,
                ban.user or "everybody",
                ban.reason,
                extra=about,
            )
            self._publish()

    def lift(self, which: Callable[[Ban], bool]) -> list[Ban]:
        """End these bans and suspensions, and forget the evidence for them."""
        with self._lock:
            lifted = self._ledger.bans.drop(which)
            lifted += [ban for bans in self._suspensions.values() for ban in bans if which(ban)]
            for ban in lifted:
                if ban.holds(clock.now()):
                    log.info(
                        "unbanned %s/%s",
                        ban.site,
                        ban.nodes,
                        extra={"site": ban.site, "node": ban.nodes},
                    )
                if ban.user:
                    self._records[ban.user].pardon(NodeOrSite(ban.site, ban.nodes))
                    self._suspensions[ban.user] = [
                        b for b in self._suspensions.get(ban.user, []) if not which(b)
                    ]
            self._publish()
            return lifted

    def turns_away(self, pilot: Pilot, node: str) -> Ban | None:
        """A probe runs nobody's jobs, so it may find out whether a node that was banned by itself is mended."""
        for ban in self.bans.on(pilot.site, node):
            if ban.user == EVERYBODY and not (
                pilot.origin is Origin.PROBE and ban.ground in _TESTABLE
            ):
                return ban
        return None

    def site_is_failing(self, site: str) -> bool:
        """So many nodes fail that the cause is the site's. It is then backed off, and its nodes are not banned."""
        known = self._sites.known_nodes(site)
        enough = min(tuning.NODES_FAILING, len(known or ()) or tuning.NODES_FAILING)
        return len(ban_terms.failing_nodes(self._ledger.history(site))) >= enough

    def nodes_to_avoid(self, pilot: Pilot, waiting: Iterable[Shape]) -> frozenset[str]:
        """Those that are of no use to anybody whom the pilot is for."""
        site, history = pilot.site, self._ledger.history(pilot.site)
        lately = [other for other in history if clock.now() - other.since < tuning.AVOID_NODE]
        failing = ban_terms.failing_nodes(lately) if self.site_is_failing(site) else set()
        known = {
            *(other.node for other in history if other.node),
            *(self._sites.of(pilot).adapter.nodes() or ()),
        }
        useless = self.bans.useless(site, known, [s for s in waiting if s.vo == pilot.vo])
        return frozenset((failing | useless) - {pilot.node})

    def _run(self) -> None:
        seen = None
        while not self._stopped.wait(tuning.HEALTH_WATCH):
            try:
                stamp = self._history.attempts_stamp()
                if stamp != seen:
                    self._history.read_attempts()
                seen = stamp
                if not all(ban.holds(clock.now()) for ban in self.bans.bans):
                    self._publish()
            except Exception:
                log.exception("reading attempts")
                self._stopped.wait(tuning.REST)

    def attempts_read(self, attempts: list[AttemptRecord]) -> None:
        for site, tag in {(a.site, a.pilot) for a in attempts if a.end and a.exit_code is None}:
            for pilot in self._ledger.recent(site):
                if pilot.tag == tag:
                    self._close_attempts(pilot)
        self._weigh(attempts)

    def _weigh(self, attempts: Iterable[AttemptRecord]) -> None:
        with self._lock:
            users = set()
            for attempt in attempts:
                ok = attempt.blame is Blame.NOBODY and attempt.exit_code is not None
                if (
                    attempt.end
                    and attempt.began
                    and (ok or self._is_evidence(attempt, attempt.end))
                ):
                    place = NodeOrSite(attempt.site, attempt.node)
                    self._records[attempt.user].add(
                        JobResult(f"{attempt.task}.{attempt.number}", attempt.task, place, ok)
                    )
                    users.add(attempt.user)
                    for at_fault in () if ok else (place, NodeOrSite(attempt.site, WHOLE_SITE)):
                        self._last_failure[attempt.user, at_fault] = attempt.end
            for user in users:
                self._judge(user, clock.now())
            self._publish()

    def _is_evidence(self, attempt: AttemptRecord, end: float) -> bool:
        """A failure is, unless a ban has answered for it already. Attempts that go down together count once."""
        if attempt.exit_code is None and attempt.blame in (Blame.NODE, Blame.SITE):
            if attempt.start < self._last_breakdown.get(attempt.site, 0):
                return False
            self._last_breakdown[attempt.site] = end
        places = (
            (nodes, user)
            for nodes in (attempt.node, WHOLE_SITE)
            for user in (attempt.user, EVERYBODY)
        )
        bans = filter(
            None, (self._ledger.bans.find(attempt.site, nodes, user) for nodes, user in places)
        )
        return attempt.blame not in (None, Blame.NOBODY) and all(
            ban.until and end >= int(ban.until) for ban in bans
        )

    def _judge(self, user: str, now: float) -> None:
        bans = self._ledger.bans.all
        tried = (
            ban
            for ban in bans
            if ban.user in (user, EVERYBODY) and ban_terms.on_probation(ban, now)
        )
        suspensions = []
        for place, verdict in (
            self._records[user].judge(frozenset(NodeOrSite(b.site, b.nodes) for b in tried)).items()
        ):
            if verdict.finding is Judgement.GUILTY:
                self._convict(user, place, verdict, now)
            else:
                reason = f"it failed {len(verdict.jobs)} jobs of {user} in a row, while others succeed elsewhere"
                until = self._last_failure[user, place] + self._state.settings.pool.first_ban
                suspensions.append(
                    Ban(
                        *place,
                        user,
                        BanCause.SUSPICION,
                        reason,
                        now,
                        until,
                        evidence=_evidence(verdict),
                    )
                )
        self._suspensions[user] = suspensions

    def _convict(self, user: str, place: NodeOrSite, verdict: Verdict, now: float) -> None:
        whole = place.node == WHOLE_SITE
        blame = Blame.SITE if whole else Blame.NODE
        self._ledger.attempts.blame(verdict.jobs, place.site, None if whole else place.node, blame)
        self._records[user].pardon(place)
        if whole:
            superseded = place.site, user, BanCause.JOBS
            self._ledger.bans.drop(
                lambda b: (b.site, b.user, b.ground) == superseded and b.nodes != WHOLE_SITE
            )
        reason = (
            f"it failed {len(verdict.jobs)} jobs of {user} in a row that then succeeded elsewhere"
        )
        self._sentence(*place, user, BanCause.JOBS, reason, _evidence(verdict))
        accusers = {
            ban.user
            for ban in self._ledger.bans.all
            if (ban.site, ban.nodes, ban.ground) == (*place, BanCause.JOBS) and ban.user
            if ban.holds(now) or ban_terms.on_probation(ban, now)
        }
        if len(accusers) > 1:
            reason = (
                f"it failed jobs of {' and '.join(sorted(accusers))} that then succeeded elsewhere"
            )
            self._sentence(*place, EVERYBODY, BanCause.JOBS, reason, _evidence(verdict))

    def pilot_changed(self, pilot: Pilot) -> None:
        with self._lock:
            if pilot.joined and not pilot.ending:
                self._sites.of(pilot).backoff.recover()
            # A pilot that never called home is explained only once it has ended.
            known = pilot.ending is not Ending.SILENT or pilot.detail or pilot.state is State.ENDED
            if pilot.ending and known and pilot.tag not in self._judged:
                self._judged.add(pilot.tag)
                if pilot.ending.is_failure or pilot.ending is Ending.LOST:
                    self._note_failure(pilot)
                    self._pilot_failed(pilot)
                elif pilot.ending is Ending.PROBED:
                    self.lift(
                        lambda ban: (
                            (ban.site, ban.nodes) == (pilot.site, pilot.node)
                            and ban.ground in _TESTABLE
                        )
                    )
            if pilot.state is State.ENDED:
                self._judged.discard(pilot.tag)
                self._close_attempts(pilot)

    def _note_failure(self, pilot: Pilot) -> None:
        if pilot.ending is Ending.CHECK and pilot.joined:
            now = clock.now()
            kept = {
                tag: at for tag, at in self._failed_check_at.items() if now - at < tuning.PROBATION
            }
            self._failed_check_at = kept | {pilot.tag: now}

    def _close_attempts(self, pilot: Pilot) -> None:
        if pilot.granted:
            blame = Blame.NODE if pilot.ending is Ending.LOST else Blame.NOBODY
            self._ledger.attempts.close(pilot.tag, pilot.since, blame, "its pilot was lost")

    def _pilot_failed(self, pilot: Pilot) -> None:
        what, banned = site_reports.describe(pilot), False
        if pilot.node and pilot.ending is not Ending.LOST and self.site_is_failing(pilot.site):
            failing = ban_terms.failing_nodes(self._ledger.history(pilot.site))
            self.lift(
                lambda ban: (
                    ban.site == pilot.site and ban.nodes in failing and ban.ground is BanCause.CHECK
                )
            )
        elif pilot.node:
            banned = self._ban_for(pilot, pilot.node, what)
        if not banned and pilot.ending is not Ending.LOST:
            self._sites.of(pilot).backoff.fail(what, pilot.created, clock.now())

    def _ban_for(self, pilot: Pilot, node: str, what: str) -> bool:
        earlier = self._ledger.bans.find(pilot.site, node, EVERYBODY)
        if earlier and earlier.holds(clock.now()):
            return True
        killed = ban_terms.pilots_killed(
            self._ledger.history(pilot.site), node, since=earlier.since if earlier else 0
        )
        if pilot.ending is Ending.CHECK:
            self._sentence(pilot.site, node, EVERYBODY, BanCause.CHECK, what, pilot.detail)
        elif pilot.origin is Origin.PROBE and pilot.step == Step.JOB:
            self._sentence(
                pilot.site,
                node,
                EVERYBODY,
                BanCause.PROBE,
                f"a probe's job {pilot.detail}",
                pilot.tag,
            )
        elif killed >= tuning.PILOTS_KILLED and self._sites.of(pilot).adapter.nodes() != (node,):
            self._sentence(
                pilot.site,
                node,
                EVERYBODY,
                BanCause.PILOTS,
                f"it killed {units.count(killed, 'pilot')} in a row",
                what,
            )
        else:
            return False
        return True

    def _sentence(
        self, site: str, nodes: str, user: str, ground: BanCause, reason: str, evidence: str
    ) -> None:
        earlier, now = self._ledger.bans.find(site, nodes, user), clock.now()
        if not (earlier and earlier.holds(now)):
            ban = ban_terms.sentence(
                earlier, site, nodes, user, ground, reason, self._state.settings.pool.first_ban, now
            )
            self.impose(replace(ban, evidence=evidence))

    def _publish(self) -> None:
        with self._lock:
            suspended = (ban for bans in self._suspensions.values() for ban in bans)
            before, self.bans = (
                self.bans,
                ActiveBans((*self._ledger.bans.all, *suspended), clock.now()),
            )
            if _gist(before) != _gist(self.bans):
                self._enforce()

    def _enforce(self) -> None:
        """At once, and not at the next cycle: a ban for everybody retires pilots, and the others learn whom to bar."""
        for pilot in self._ledger.live():
            if pilot.state is State.RUNNING and (ban := self.turns_away(pilot, pilot.node or "")):
                dispatch.dismiss(self._ledger, [pilot], f"its node is banned: {ban.reason}")
        self._contacts.wake_all()
        self._state.wake.set()


def _gist(barriers: ActiveBans) -> set[tuple[str, str, str]]:
    return {(ban.site, ban.nodes, ban.user) for ban in barriers.bans}


def _evidence(verdict: Verdict) -> str:
    test = f"; p = {verdict.p:.1g}" if verdict.finding is Judgement.GUILTY else ""
    elsewhere = f"{verdict.successes_elsewhere} successes and {verdict.failures_elsewhere} failures elsewhere"
    return f"jobs {', '.join(verdict.jobs[:10])}; {elsewhere}{test}"
