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
    Assessment,
    JobResult,
    Judgement,
    NodeOrSite,
    TrackRecord,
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
# A probe that passes on the node lifts a ban with one of these causes.
_TESTABLE = (BanCause.CHECK, BanCause.PROBE, BanCause.PILOTS)


class NodeHealth:
    """Bans nodes and sites that fail jobs or pilots, and publishes the bans in force.

    It has attempts read in a thread of its own, because a bad node fails jobs faster than the
    factory cycles.
    """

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
        """By user."""
        self._last_failure: dict[tuple[str, NodeOrSite], float] = {}
        """By user and place."""
        self._last_breakdown: dict[str, float] = {}
        """By site, when an attempt was last cut off through the fault of a node or the site."""
        self._suspensions: dict[str, list[Ban]] = {}
        """By user. They rest on suspicion alone, and are not kept in the ledger."""
        self._failed_check_at: dict[str, float] = {}
        """By tag."""
        self._judged: set[str] = set()
        """Live pilots whose failure has been dealt with."""

    def start(self) -> None:
        self._weigh(self._ledger.attempts.latest(tuning.ATTEMPTS_RECALLED))
        threading.Thread(target=self._run, name="health", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def settings_changed(self, before: Settings, settings: Settings) -> None:
        """Give nodes that failed a check another chance, if the checks or their site changed."""
        same = {name for name, site in settings.sites.items() if before.sites.get(name) == site}

        def is_outdated(ban: Ban) -> bool:
            if ban.ground is not BanCause.CHECK:
                return False
            return ban.site not in same or before.checks != settings.checks

        self.lift(is_outdated)

    def failed_at(self, pilot: Pilot) -> float:
        """When the pilot failed. After a failed check it may run for hours, until its jobs end."""
        return self._failed_check_at.get(pilot.tag, pilot.since)

    def is_usable(self, place: SiteOrNode) -> bool:
        """Whether a pilot could go there."""
        if place.site not in self._state.settings.sites:
            return False
        if self.bans.for_everybody(place.site, place.node):
            return False
        known = self._sites.known_nodes(place.site)
        return not place.node or not known or place.node in known

    def impose(self, ban: Ban) -> None:
        with self._lock:
            self._ledger.bans.put(ban)
            about = {"site": ban.site, "node": ban.nodes, "user": ban.user}
            whom = ban.user or "everybody"
            log.warning(
                "banned %s/%s for %s: %s", ban.site, ban.nodes, whom, ban.reason, extra=about
            )
            self._publish()

    def lift(self, which: Callable[[Ban], bool]) -> list[Ban]:
        """End these bans and suspensions, and forget the evidence for them."""
        with self._lock:
            lifted = self._ledger.bans.drop(which)
            lifted += [ban for ban in self._all_suspensions() if which(ban)]
            for ban in lifted:
                if ban.holds(clock.now()):
                    about = {"site": ban.site, "node": ban.nodes}
                    log.info("unbanned %s/%s", ban.site, ban.nodes, extra=about)
                if ban.user:
                    self._records[ban.user].pardon(NodeOrSite(ban.site, ban.nodes))
                    suspensions = self._suspensions.get(ban.user, [])
                    self._suspensions[ban.user] = [kept for kept in suspensions if not which(kept)]
            self._publish()
            return lifted

    def turns_away(self, pilot: Pilot, node: str) -> Ban | None:
        """The ban that keeps this pilot off the node, if any.

        A probe runs nobody's jobs, so it is let in to find out whether a node that was banned
        automatically is mended.
        """
        for ban in self.bans.on(pilot.site, node):
            may_test = pilot.origin is Origin.PROBE and ban.ground in _TESTABLE
            if ban.user == EVERYBODY and not may_test:
                return ban
        return None

    def site_is_failing(self, site: str) -> bool:
        """Whether so many nodes fail that the cause is the site's.

        The site is then backed off, and its nodes are not banned.
        """
        enough = tuning.NODES_FAILING
        if known := self._sites.known_nodes(site):
            enough = min(enough, len(known))
        return len(ban_terms.failing_nodes(self._ledger.history(site))) >= enough

    def nodes_to_avoid(self, pilot: Pilot, waiting: Iterable[Shape]) -> frozenset[str]:
        """The nodes that are of no use to anybody whom the pilot is for."""
        site = pilot.site
        history = self._ledger.history(site)
        lately = [other for other in history if clock.now() - other.since < tuning.AVOID_NODE]
        failing = ban_terms.failing_nodes(lately) if self.site_is_failing(site) else set()
        known = {other.node for other in history if other.node}
        known.update(self._sites.of(pilot).adapter.nodes() or ())
        shapes = [shape for shape in waiting if shape.vo == pilot.vo]
        useless = self.bans.useless(site, known, shapes)
        return frozenset((failing | useless) - {pilot.node})

    def _run(self) -> None:
        """Have new attempts read as they appear, and drop bans as they expire."""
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
        # We may read of an attempt's start, or of its being cut off, after its pilot has ended.
        unfinished = {attempt.pilot for attempt in attempts if attempt.exit_code is None}
        for site in {attempt.site for attempt in attempts}:
            for pilot in self._ledger.recent(site):
                if pilot.tag in unfinished:
                    self._close_attempts(pilot)
        self._weigh(attempts)

    def _weigh(self, attempts: Iterable[AttemptRecord]) -> None:
        """Add ended attempts to their users' track records, and judge those records again."""
        with self._lock:
            users = set()
            for attempt in attempts:
                if not attempt.end or not attempt.began:
                    continue
                succeeded = attempt.blame is Blame.NOBODY and attempt.exit_code is not None
                if not succeeded and not self._is_evidence(attempt, attempt.end):
                    continue
                job = f"{attempt.task}.{attempt.number}"
                place = NodeOrSite(attempt.site, attempt.node)
                self._records[attempt.user].add(JobResult(job, attempt.task, place, succeeded))
                users.add(attempt.user)
                if not succeeded:
                    self._last_failure[attempt.user, place] = attempt.end
                    self._last_failure[attempt.user, place.whole_site()] = attempt.end
            for user in users:
                self._judge(user, clock.now())
            self._publish()

    def _is_evidence(self, attempt: AttemptRecord, end: float) -> bool:
        """Whether an attempt that did not succeed counts against its node and its site.

        Attempts that one breakdown cuts off together count once. A failure from before the end
        of a ban does not count, because that ban has answered for it already.
        """
        if attempt.exit_code is None and attempt.blame in (Blame.NODE, Blame.SITE):
            if attempt.start < self._last_breakdown.get(attempt.site, 0):
                return False
            self._last_breakdown[attempt.site] = end
        if attempt.blame in (None, Blame.NOBODY):
            return False
        for nodes in (attempt.node, WHOLE_SITE):
            for user in (attempt.user, EVERYBODY):
                ban = self._ledger.bans.find(attempt.site, nodes, user)
                if ban and (not ban.until or end < int(ban.until)):
                    return False
        return True

    def _judge(self, user: str, now: float) -> None:
        """Ban the places that the user's record convicts, and suspend those that it suspects."""
        on_probation = frozenset(
            NodeOrSite(ban.site, ban.nodes)
            for ban in self._ledger.bans.all
            if ban.user in (user, EVERYBODY) and ban_terms.on_probation(ban, now)
        )
        suspensions = []
        for place, verdict in self._records[user].judge(on_probation).items():
            if verdict.finding is Judgement.GUILTY:
                self._convict(user, place, verdict, now)
            else:
                suspensions.append(self._suspension(user, place, verdict, now))
        self._suspensions[user] = suspensions

    def _suspension(self, user: str, place: NodeOrSite, verdict: Assessment, now: float) -> Ban:
        failed = len(verdict.jobs)
        return Ban(
            place.site,
            place.node,
            user,
            BanCause.SUSPICION,
            reason=f"it failed {failed} jobs of {user} in a row, while others succeed elsewhere",
            since=now,
            until=self._last_failure[user, place] + self._state.settings.pool.first_ban,
            evidence=_evidence(verdict),
        )

    def _convict(self, user: str, place: NodeOrSite, verdict: Assessment, now: float) -> None:
        """Ban a place for one user, and for everybody once it has failed a second user."""
        is_whole_site = place.node == WHOLE_SITE
        if is_whole_site:
            self._ledger.attempts.blame(verdict.jobs, place.site, None, Blame.SITE)
        else:
            self._ledger.attempts.blame(verdict.jobs, place.site, place.node, Blame.NODE)
        self._records[user].pardon(place)
        if is_whole_site:
            self._drop_node_bans(place.site, user)
        evidence = _evidence(verdict)
        failed = len(verdict.jobs)
        reason = f"it failed {failed} jobs of {user} in a row that then succeeded elsewhere"
        self._sentence(place, user, BanCause.JOBS, reason, evidence)
        accusers = self._accusers(place, now)
        if len(accusers) > 1:
            names = " and ".join(sorted(accusers))
            reason = f"it failed jobs of {names} that then succeeded elsewhere"
            self._sentence(place, EVERYBODY, BanCause.JOBS, reason, evidence)

    def _drop_node_bans(self, site: str, user: str) -> None:
        """Drop the bans on single nodes that a user's ban from their whole site supersedes."""

        def is_superseded(ban: Ban) -> bool:
            is_for_a_node = ban.site == site and ban.nodes != WHOLE_SITE
            return is_for_a_node and ban.user == user and ban.ground == BanCause.JOBS

        self._ledger.bans.drop(is_superseded)

    def _accusers(self, place: NodeOrSite, now: float) -> set[str]:
        """The users for whose failed jobs the place is banned, or on probation."""
        return {
            ban.user
            for ban in self._ledger.bans.all
            if ban.user and ban.ground == BanCause.JOBS and NodeOrSite(ban.site, ban.nodes) == place
            if ban.holds(now) or ban_terms.on_probation(ban, now)
        }

    def pilot_changed(self, pilot: Pilot) -> None:
        with self._lock:
            if pilot.joined and not pilot.ending:
                self._sites.of(pilot).backoff.recover()
            # A pilot that never called home is explained only once it has ended.
            is_explained = (
                pilot.ending is not Ending.SILENT or pilot.detail or pilot.state is State.ENDED
            )
            if pilot.ending and is_explained and pilot.tag not in self._judged:
                self._judged.add(pilot.tag)
                if site_reports.has_failed(pilot):
                    self._note_failure(pilot)
                    self._pilot_failed(pilot)
                elif pilot.ending is Ending.PROBED:
                    self._probe_passed(pilot)
            if pilot.state is State.ENDED:
                self._judged.discard(pilot.tag)
                self._close_attempts(pilot)

    def _probe_passed(self, probe: Pilot) -> None:
        def is_disproved(ban: Ban) -> bool:
            return ban.site == probe.site and ban.nodes == probe.node and ban.ground in _TESTABLE

        self.lift(is_disproved)

    def _note_failure(self, pilot: Pilot) -> None:
        """Remember when a pilot that had joined failed a check, for `failed_at`."""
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
        """Ban the pilot's node, or else back off from its site unless the pilot was only lost."""
        description = site_reports.describe(pilot)
        is_lost = pilot.ending is Ending.LOST
        is_banned = False
        if pilot.node and not is_lost and self.site_is_failing(pilot.site):
            self._clear_failing_nodes(pilot.site)
        elif pilot.node:
            is_banned = self._ban_for(pilot, pilot.node, description)
        if not is_banned and not is_lost:
            self._sites.of(pilot).backoff.fail(description, pilot.created, clock.now())

    def _clear_failing_nodes(self, site: str) -> None:
        """Lift the bans for failed checks, now that the fault has turned out to be the site's."""
        failing = ban_terms.failing_nodes(self._ledger.history(site))
        self.lift(
            lambda ban: ban.site == site and ban.nodes in failing and ban.ground is BanCause.CHECK
        )

    def _ban_for(self, pilot: Pilot, node: str, description: str) -> bool:
        """Ban the node if this failure is reason enough. Returns whether it is banned now."""
        earlier = self._ledger.bans.find(pilot.site, node, EVERYBODY)
        if earlier and earlier.holds(clock.now()):
            return True
        since = earlier.since if earlier else 0
        killed = ban_terms.pilots_killed(self._ledger.history(pilot.site), node, since)
        place = NodeOrSite(pilot.site, node)
        if pilot.ending is Ending.CHECK:
            self._sentence(place, EVERYBODY, BanCause.CHECK, description, pilot.detail)
        elif pilot.origin is Origin.PROBE and pilot.step == Step.JOB:
            reason = f"a probe's job {pilot.detail}"
            self._sentence(place, EVERYBODY, BanCause.PROBE, reason, pilot.tag)
        elif killed >= tuning.PILOTS_KILLED and self._sites.of(pilot).adapter.nodes() != (node,):
            reason = f"it killed {units.count(killed, 'pilot')} in a row"
            self._sentence(place, EVERYBODY, BanCause.PILOTS, reason, description)
        else:
            return False
        return True

    def _sentence(
        self, place: NodeOrSite, user: str, ground: BanCause, reason: str, evidence: str
    ) -> None:
        """Impose a ban for its due term, unless the same one holds already."""
        earlier = self._ledger.bans.find(place.site, place.node, user)
        now = clock.now()
        if earlier and earlier.holds(now):
            return
        term = self._state.settings.pool.first_ban
        ban = ban_terms.sentence(earlier, place.site, place.node, user, ground, reason, term, now)
        self.impose(replace(ban, evidence=evidence))

    def _all_suspensions(self) -> list[Ban]:
        return [ban for bans in self._suspensions.values() for ban in bans]

    def _publish(self) -> None:
        with self._lock:
            before = self.bans
            self.bans = ActiveBans((*self._ledger.bans.all, *self._all_suspensions()), clock.now())
            if _who_and_where(before) != _who_and_where(self.bans):
                self._enforce()

    def _enforce(self) -> None:
        """Act on changed bans at once, without waiting for the next cycle.

        A ban for everybody retires the pilots on its nodes. The other pilots learn whom to bar.
        """
        for pilot in self._ledger.live():
            if pilot.state is State.RUNNING and (ban := self.turns_away(pilot, pilot.node or "")):
                dispatch.dismiss(self._ledger, [pilot], f"its node is banned: {ban.reason}")
        self._contacts.wake_all()
        self._state.wake.set()


def _who_and_where(active: ActiveBans) -> set[tuple[str, str, str]]:
    return {(ban.site, ban.nodes, ban.user) for ban in active.bans}


def _evidence(verdict: Assessment) -> str:
    text = (
        f"jobs {', '.join(verdict.jobs[:10])}; {verdict.successes_elsewhere} successes "
        f"and {verdict.failures_elsewhere} failures elsewhere"
    )
    if verdict.finding is Judgement.GUILTY:
        text += f"; p = {verdict.p:.1g}"
    return text
