"""Judging places by the jobs that they fail. No clock and no I/O; run time plays no part.

A place is a node or a whole site. Its *run* is one user's failures there since that user's last success there. A
failure is *confirmed* when the same job succeeds somewhere else, and *refuted* when it fails somewhere else too.

The test is Fisher's exact test, one-sided, of the run's confirmed failures against the user's record elsewhere: how
often a job that could succeed failed there. It must hold for the whole record, and again for the time since the run
began, because failures come in spells. Jobs that fail everywhere are in neither count, so bad inputs convict
nobody. Until the reruns come back, a run that the user's other results do not explain only suspends the place.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import takewhile
from typing import NamedTuple

SIGNIFICANCE = 5e-6  # so a job that fails at random leads to a ban less than once in 200,000
ON_PROBATION = 1e-2  # a place that has been banned before needs less
SUSPICION = 1e-3
SHORTEST_RUN = 3
WINDOW = 2000  # a user's latest attempts stand for their work
WHOLE_SITE = "*"


class NodeOrSite(NamedTuple):
    site: str
    node: str


class JobResult(NamedTuple):
    job: str
    task: int
    place: NodeOrSite
    ok: bool


class Judgement(StrEnum):
    SUSPECT = "suspect"
    GUILTY = "guilty"


@dataclass(frozen=True)
class Verdict:
    finding: Judgement
    jobs: tuple[str, ...]
    """The run: for a guilty place, those that then succeeded elsewhere."""
    successes_elsewhere: int
    failures_elsewhere: int
    p: float = 1


def fisher(run: int, failures: int, successes: int) -> float:
    """The chance that `run` attempts, drawn from these and themselves, are all failures."""
    chance = 1.0
    for drawn in range(1, run + 1):
        chance *= (failures + drawn) / (failures + successes + drawn)
    return chance


@dataclass
class TrackRecord:
    """One user's latest outcomes, kept so that adding one and judging take little time."""

    _window: deque[JobResult] = field(default_factory=deque)
    _of_job: dict[str, list[JobResult]] = field(default_factory=lambda: defaultdict(list))
    _runs: dict[NodeOrSite, list[JobResult]] = field(default_factory=dict)
    _tally: Counter[tuple[object, ...]] = field(default_factory=Counter)
    """Outcomes by what they count as, by task (None for all), and by place (None for everywhere)."""

    def add(self, outcome: JobResult) -> None:
        self._count(outcome.job, -1)
        self._window.append(outcome)
        self._of_job[outcome.job].append(outcome)
        self._count(outcome.job, 1)
        for place in (outcome.place, NodeOrSite(outcome.place.site, WHOLE_SITE)):
            if outcome.ok:
                self._runs.pop(place, None)
            else:
                self._runs.setdefault(place, []).append(outcome)
        if len(self._window) > WINDOW:
            self._forget(self._window.popleft())

    def pardon(self, place: NodeOrSite) -> None:
        """A run that has led to a ban, or that the operator has dismissed, counts no further, for or against."""
        gone = {
            id(outcome)
            for other, run in self._runs.items()
            if _covers(place, other)
            for outcome in run
        }
        if not gone:
            return
        kept = [outcome for outcome in self._window if id(outcome) not in gone]
        for part in (self._window, self._of_job, self._runs, self._tally):
            part.clear()
        for outcome in kept:
            self.add(outcome)

    def judge(self, on_probation: frozenset[NodeOrSite] = frozenset()) -> dict[NodeOrSite, Verdict]:
        """A site is judged in place of its nodes once a run spans several of them."""
        verdicts = {}
        for place, run in self._runs.items():
            several = place.node != WHOLE_SITE or len({outcome.place for outcome in run}) > 1
            if several and (verdict := self._judge(place, run, place in on_probation)):
                verdicts[place] = verdict
        sites = {place.site for place in verdicts if place.node == WHOLE_SITE}
        return {
            p: verdict
            for p, verdict in verdicts.items()
            if p.node == WHOLE_SITE or p.site not in sites
        }

    def _judge(self, place: NodeOrSite, run: list[JobResult], on_probation: bool) -> Verdict | None:
        if len(run) < SHORTEST_RUN:
            return None
        confirmed, open_ = {}, {}
        for failure in run:
            elsewhere = [
                other.ok for other in self._of_job[failure.job] if not _covers(place, other.place)
            ]
            if any(elsewhere):
                confirmed[failure.job] = failure.task
            elif not elsewhere:
                open_[failure.job] = failure.task
        successes, flukes = (
            self._elsewhere("ok", None, place),
            self._elsewhere("fluke", None, place),
        )
        p = fisher(len(confirmed), flukes, successes)
        enough = ON_PROBATION if on_probation else SIGNIFICANCE
        if len(confirmed) >= SHORTEST_RUN and p <= enough:
            successes, flukes = self._meanwhile(run[0], place)
            if (p := max(p, fisher(len(confirmed), flukes, successes))) <= enough:
                return Verdict(Judgement.GUILTY, tuple(confirmed), successes, flukes, p)
        unrefuted = confirmed | open_
        tasks = set(unrefuted.values())
        successes, failures = (
            sum(self._elsewhere(kind, task, place) for task in tasks) for kind in ("ok", "failed")
        )
        if (
            len(unrefuted) >= SHORTEST_RUN
            and successes
            and (failures / (failures + successes)) ** len(unrefuted) <= SUSPICION
        ):
            return Verdict(Judgement.SUSPECT, tuple(unrefuted), successes, failures)
        return None

    def _meanwhile(self, first: JobResult, place: NodeOrSite) -> tuple[int, int]:
        """Successes and flukes elsewhere since a run began. A failure whose rerun is still to come may be a fluke."""
        since = takewhile(lambda outcome: outcome is not first, reversed(self._window))
        elsewhere = [outcome for outcome in since if not _covers(place, outcome.place)]
        failures = (self._of_job[outcome.job] for outcome in elsewhere if not outcome.ok)
        flukes = sum(len(tries) == 1 or any(other.ok for other in tries) for tries in failures)
        return sum(outcome.ok for outcome in elsewhere), flukes

    def _elsewhere(self, kind: str, task: int | None, place: NodeOrSite) -> int:
        return self._tally[kind, task, None] - self._tally[kind, task, place]

    def _count(self, job: str, sign: int) -> None:
        """A fluke is a failure of a job that has also succeeded."""
        outcomes = self._of_job.get(job, [])
        can_succeed = any(outcome.ok for outcome in outcomes)
        for outcome in outcomes:
            kinds = (
                [("ok", None), ("ok", outcome.task)] if outcome.ok else [("failed", outcome.task)]
            )
            for kind, task in kinds + [("fluke", None)] * (can_succeed and not outcome.ok):
                for place in (None, outcome.place, NodeOrSite(outcome.place.site, WHOLE_SITE)):
                    self._tally[kind, task, place] += sign
                    if not self._tally[kind, task, place]:
                        del self._tally[kind, task, place]

    def _forget(self, oldest: JobResult) -> None:
        self._count(oldest.job, -1)
        self._of_job[oldest.job].pop(0)
        self._count(oldest.job, 1)
        if not self._of_job[oldest.job]:
            del self._of_job[oldest.job]
        for place in (oldest.place, NodeOrSite(oldest.place.site, WHOLE_SITE)):
            if (run := self._runs.get(place)) and run[0] is oldest:
                del run[0]
                if not run:
                    del self._runs[place]


def _covers(place: NodeOrSite, other: NodeOrSite) -> bool:
    return place.site == other.site and place.node in (WHOLE_SITE, other.node)
