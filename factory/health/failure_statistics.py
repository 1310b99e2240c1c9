"""Judging places by the jobs that they fail. No clock and no I/O; run time plays no part.

A place is a node or a whole site. Its *run* is one user's failures there since that user's last
success there. A failure is *confirmed* when the same job succeeds somewhere else, and *refuted*
when it fails somewhere else too. A *fluke* is a failure of a job that has also succeeded.

The test is Fisher's exact test, one-sided, of the run's confirmed failures against the user's
record elsewhere: how often a job that could succeed failed there. It must hold for the whole
record, and again for the time since the run began, because failures come in spells. Jobs that fail
everywhere are in neither count, so bad inputs convict nobody. Until the reruns come back, a run
that the user's other results do not explain only suspends the place.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import takewhile
from typing import Literal, NamedTuple

SIGNIFICANCE = 5e-6  # so a job that fails at random leads to a ban less than once in 200,000
ON_PROBATION = 1e-2  # a place that has been banned before needs less
SUSPICION = 1e-3
SHORTEST_RUN = 3
WINDOW = 2000  # a user's latest attempts stand for their work
WHOLE_SITE = "*"

_Kind = Literal["ok", "failed", "fluke"]


class NodeOrSite(NamedTuple):
    """A place that is judged. As in a ban, its node is WHOLE_SITE for all of a site."""

    site: str
    node: str

    def whole_site(self) -> "NodeOrSite":
        return NodeOrSite(self.site, WHOLE_SITE)


class JobResult(NamedTuple):
    """How one attempt at a job ended, and where."""

    job: str
    task: int
    place: NodeOrSite
    ok: bool


class Judgement(StrEnum):
    """A suspect place is suspended until the reruns tell. A guilty one is banned."""

    SUSPECT = "suspect"
    GUILTY = "guilty"


@dataclass(frozen=True)
class Assessment:
    """What a place's run of failures amounts to, with the evidence."""

    finding: Judgement
    jobs: tuple[str, ...]
    """The run: for a guilty place, those that then succeeded elsewhere."""
    successes_elsewhere: int
    failures_elsewhere: int
    p: float = 1


class _Baseline(NamedTuple):
    """How jobs that can succeed have fared away from the place that is judged."""

    successes: int
    flukes: int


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
    _tally: Counter[tuple[_Kind, int | None, NodeOrSite | None]] = field(default_factory=Counter)
    """Outcomes by kind, by task (None for all), and by place (None for everywhere)."""

    def add(self, outcome: JobResult) -> None:
        # A success turns the job's earlier failures into flukes, so the job is counted afresh.
        self._count(outcome.job, -1)
        self._window.append(outcome)
        self._of_job[outcome.job].append(outcome)
        self._count(outcome.job, 1)
        for place in (outcome.place, outcome.place.whole_site()):
            if outcome.ok:
                self._runs.pop(place, None)
            else:
                self._runs.setdefault(place, []).append(outcome)
        if len(self._window) > WINDOW:
            self._forget(self._window.popleft())

    def pardon(self, place: NodeOrSite) -> None:
        """Forget a run that has led to a ban, or that the operator has dismissed.

        It counts no further, either against this place or in favour of others.
        """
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

    def judge(
        self, on_probation: frozenset[NodeOrSite] = frozenset()
    ) -> dict[NodeOrSite, Assessment]:
        """The verdicts on all places. A site replaces its nodes once a run spans several."""
        verdicts = {}
        for place, run in self._runs.items():
            if place.node == WHOLE_SITE and len({outcome.place for outcome in run}) <= 1:
                continue
            if verdict := self._judge(place, run, place in on_probation):
                verdicts[place] = verdict
        judged_sites = {place.site for place in verdicts if place.node == WHOLE_SITE}
        return {
            place: verdict
            for place, verdict in verdicts.items()
            if place.node == WHOLE_SITE or place.site not in judged_sites
        }

    def _judge(
        self, place: NodeOrSite, run: list[JobResult], on_probation: bool
    ) -> Assessment | None:
        if len(run) < SHORTEST_RUN:
            return None
        # Both give each job's task. A refuted failure is in neither.
        confirmed: dict[str, int] = {}
        awaiting_rerun: dict[str, int] = {}
        for failure in run:
            elsewhere = [
                other.ok for other in self._of_job[failure.job] if not _covers(place, other.place)
            ]
            if any(elsewhere):
                confirmed[failure.job] = failure.task
            elif not elsewhere:
                awaiting_rerun[failure.job] = failure.task
        significance = ON_PROBATION if on_probation else SIGNIFICANCE
        guilty = self._conviction(place, run[0], tuple(confirmed), significance)
        return guilty or self._suspicion(place, confirmed | awaiting_rerun)

    def _conviction(
        self, place: NodeOrSite, first: JobResult, confirmed: tuple[str, ...], significance: float
    ) -> Assessment | None:
        """Test the confirmed failures against the whole record, then against that since `first`."""
        successes = self._elsewhere("ok", None, place)
        flukes = self._elsewhere("fluke", None, place)
        p = fisher(len(confirmed), flukes, successes)
        if len(confirmed) < SHORTEST_RUN or p > significance:
            return None
        meanwhile = self._meanwhile(first, place)
        p = max(p, fisher(len(confirmed), meanwhile.flukes, meanwhile.successes))
        if p > significance:
            return None
        return Assessment(Judgement.GUILTY, confirmed, meanwhile.successes, meanwhile.flukes, p)

    def _suspicion(self, place: NodeOrSite, unrefuted: dict[str, int]) -> Assessment | None:
        """Suspect a run that is too long for the rate at which the same tasks fail elsewhere."""
        tasks = set(unrefuted.values())
        successes = sum(self._elsewhere("ok", task, place) for task in tasks)
        failures = sum(self._elsewhere("failed", task, place) for task in tasks)
        if len(unrefuted) < SHORTEST_RUN or not successes:
            return None
        failure_rate = failures / (failures + successes)
        if failure_rate ** len(unrefuted) > SUSPICION:
            return None
        return Assessment(Judgement.SUSPECT, tuple(unrefuted), successes, failures)

    def _meanwhile(self, first: JobResult, place: NodeOrSite) -> _Baseline:
        """The record elsewhere since a run began with `first`.

        A failure whose rerun is still to come may be a fluke, and so counts as one.
        """
        successes = 0
        flukes = 0
        for outcome in takewhile(lambda outcome: outcome is not first, reversed(self._window)):
            if _covers(place, outcome.place):
                continue
            if outcome.ok:
                successes += 1
                continue
            tries = self._of_job[outcome.job]
            if len(tries) == 1 or any(other.ok for other in tries):
                flukes += 1
        return _Baseline(successes, flukes)

    def _elsewhere(self, kind: _Kind, task: int | None, place: NodeOrSite) -> int:
        return self._tally[kind, task, None] - self._tally[kind, task, place]

    def _count(self, job: str, sign: int) -> None:
        """Add all of a job's outcomes to the tally, or with a `sign` of -1 take them out."""
        outcomes = self._of_job.get(job, [])
        can_succeed = any(outcome.ok for outcome in outcomes)
        for outcome in outcomes:
            kinds: list[tuple[_Kind, int | None]]
            if outcome.ok:
                kinds = [("ok", None), ("ok", outcome.task)]
            elif can_succeed:
                kinds = [("failed", outcome.task), ("fluke", None)]
            else:
                kinds = [("failed", outcome.task)]
            places = (None, outcome.place, outcome.place.whole_site())
            for kind, task in kinds:
                for place in places:
                    self._tally[kind, task, place] += sign
                    if not self._tally[kind, task, place]:
                        del self._tally[kind, task, place]

    def _forget(self, oldest: JobResult) -> None:
        self._count(oldest.job, -1)
        self._of_job[oldest.job].pop(0)
        self._count(oldest.job, 1)
        if not self._of_job[oldest.job]:
            del self._of_job[oldest.job]
        for place in (oldest.place, oldest.place.whole_site()):
            if (run := self._runs.get(place)) and run[0] is oldest:
                del run[0]
                if not run:
                    del self._runs[place]


def _covers(place: NodeOrSite, other: NodeOrSite) -> bool:
    return place.site == other.site and place.node in (WHOLE_SITE, other.node)
