"""What happens to pilots and jobs under any policy: queues, matching and walltime."""

import bisect
import heapq
import itertools
import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from glidepool.factory import tuning
from glidepool.sim.grid import Grid
from glidepool.sim.results import History
from glidepool.sim.trace import Job

OVERHEAD = 0.2
"""Seconds for which a job keeps its cores beyond its run time, for shadow, starter and sandbox."""
JOBS_PER_REPORT = 200
"""Progress is reported whenever this many more jobs have ended."""


class Kind(NamedTuple):
    """All that a policy knows of a job."""

    vo: str
    cores: int
    asks: float = 0
    """Seconds that a pilot must have left, once the job has been cut short."""


class Waiting(NamedTuple):
    """A job in the pool's queue."""

    since: float
    job: Job
    waited: float = 0
    """The seconds that it waited before earlier attempts, which were cut short."""


class Attempt(NamedTuple):
    """A job that runs on a pilot."""

    start: float
    kind: Kind
    waiting: Waiting

    def total_wait(self) -> float:
        return self.waiting.waited + self.start - self.waiting.since


@dataclass(eq=False, slots=True)
class Pilot:
    """A simulated pilot, from its submission to its end."""

    number: int
    site: str
    vo: str
    cores: int
    """As asked for."""
    free: int
    created: float
    reserved: int = 0
    """It takes only jobs with at least this many cores."""
    rank: float = 0
    granted: int = 0
    started: float | None = None
    deadline: float = 0
    idle_since: float = 0
    has_worked: bool = False
    retiring: bool = False
    gone: bool = False
    jobs: dict[int, Attempt] = field(default_factory=dict)


class Policy(Protocol):
    """What decides when pilots are sent and dismissed, and how they behave."""

    period: float
    """The least time between two cycles."""
    rest: float
    """The longest time between two cycles while jobs wait or pilots are queued; 0 for no limit."""

    def cycle(self) -> None: ...

    def linger(self, pilot: Pilot) -> float:
        """How long a pilot that has just fallen idle stays."""

    def rank(self, pilot: Pilot) -> float:
        """Asked when a pilot starts. Of pilots with as many free cores, the lowest gets a job."""

    def takes(self, pilot: Pilot, kind: Kind) -> bool:
        """Whether the pilot has the time for such a job."""

    def asks_after_cut(self, kind: Kind, ran: float) -> float:
        """The seconds that a job asks for after a pilot's end has cut it short."""


class Site:
    """A site as anybody can see it."""

    def __init__(self) -> None:
        self.queued: dict[int, Pilot] = {}
        self.running: dict[int, Pilot] = {}
        self.held: Counter[str] = Counter()
        """Cores by VO, queued ones too."""
        self.busy: Counter[Kind] = Counter()
        self.cores: Counter[str] = Counter()
        """Cores by VO that run."""


class World:
    """A discrete-event simulation of the sites and of the pool's matching."""

    def __init__(self, grid: Grid, seed: int) -> None:
        self.settings = grid.settings
        self.sizes = grid.sizes
        self.now = 0.0
        self.sites = {name: Site() for name in grid.settings.sites}
        self.waiting: dict[Kind, deque[Waiting]] = {}
        self.open: dict[str, list[tuple[int, float, int, Pilot]]] = defaultdict(list)
        """By VO, running pilots with a free core: the fullest first, as HTCondor ranks them.

        An entry has the pilot's free cores, rank and number, by which it sorts, and then the pilot.
        """
        self.retiring: dict[int, Pilot] = {}
        self.changed: dict[int, Pilot] = {}
        """By number, the pilots whose state or jobs have changed. A policy may empty it."""
        self.history = History()
        self.random = random.Random(seed)
        self._queues = grid.queues
        self._draws = {name: random.Random(f"{seed} {name}").expovariate for name in self.sites}
        self._ready: dict[str, deque[Pilot]] = defaultdict(deque)
        """By site, the pilots that have sat out their wait and lack only free cores."""
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._numbers = itertools.count()
        self._last_cycle = -math.inf
        self._cycle_due = math.inf

    def run(self, jobs: Sequence[Job], policy: Policy, progress: Callable[[int], None]) -> None:
        self.begin(policy, progress)
        for job in jobs:
            self.advance(job.submit)
            self.add(job)
        self.advance(math.inf)

    def begin(self, policy: Policy, progress: Callable[[int], None] = lambda ended: None) -> None:
        self._policy = policy
        self._progress = progress

    def add(self, job: Job) -> None:
        self._enqueue(Kind(job.vo, job.cores), Waiting(self.now, job))

    def submit(
        self, site: str, vo: str, cores: int, reserved: int = 0, ideal: bool = False
    ) -> Pilot:
        """Queue a pilot at a site. An `ideal` pilot has no wait and no walltime."""
        number = next(self._numbers)
        pilot = Pilot(number, site, vo, cores, free=cores, created=self.now, reserved=reserved)
        self.sites[site].queued[number] = pilot
        self.sites[site].held[vo] += cores
        self.changed[number] = pilot
        self.history.pilots_submitted += 1
        if ideal:
            pilot.deadline = math.inf
            self._become_ready(pilot)
        else:
            queue = self._queues[site]
            ready_at = self.now + queue.least + queue.mean * self._draws[site](1)
            self._at(ready_at, self._become_ready, pilot)
        return pilot

    def dismiss(self, pilot: Pilot) -> None:
        """End a pilot: at once if it has no job, else when its jobs have finished."""
        if not pilot.jobs:
            self._end(pilot)
        elif not pilot.retiring:
            self._unlist(pilot)
            pilot.retiring = True
            self.retiring[pilot.number] = pilot
            self.changed[pilot.number] = pilot

    def reserve(self, pilot: Pilot, cores: int) -> None:
        pilot.reserved = cores
        if pilot.started is not None and not pilot.gone:
            self._unlist(pilot)
            self._fill(pilot)

    def advance(self, until: float) -> None:
        """Let all events happen that are due by this time."""
        events = self._events
        while events and events[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(events)
            action(*arguments)
        if until < math.inf:
            self.now = until

    def _at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._events, (time, next(self._numbers), action, arguments))

    def _wake_policy(self, after: float = 0) -> None:
        due = max(self.now, self._last_cycle + max(self._policy.period, after))
        if due < self._cycle_due:
            self._cycle_due = due
            self._at(due, self._cycle)

    def _cycle(self) -> None:
        if self.now != self._cycle_due:
            return  # An earlier cycle has taken this one's place.
        self._last_cycle = self.now
        self._cycle_due = math.inf
        self._policy.cycle()
        rest = self._policy.rest
        if rest and (self.waiting or any(site.queued for site in self.sites.values())):
            self._wake_policy(rest)

    def _enqueue(self, kind: Kind, waiting: Waiting) -> None:
        """Start a job on the fullest pilot that will take it, or else let it wait."""
        listed = self.open[kind.vo]
        for index in range(bisect.bisect_left(listed, (kind.cores,)), len(listed)):
            _, _, _, pilot = listed[index]
            if kind.cores >= pilot.reserved and self._policy.takes(pilot, kind):
                self._unlist(pilot)
                self._start(pilot, kind, waiting)
                self._list(pilot)
                return
        self.waiting.setdefault(kind, deque()).append(waiting)
        self._wake_policy()

    def _become_ready(self, pilot: Pilot) -> None:
        self._ready[pilot.site].append(pilot)
        self._schedule(pilot.site)

    def _schedule(self, name: str) -> None:
        """Start the site's ready pilots, strictly in order, while it has the cores."""
        ready = self._ready[name]
        site = self.sites[name]
        capacity = min(self.settings.sites[name].max_cores, self._queues[name].capacity)
        while ready and (ready[0].gone or site.cores.total() + ready[0].cores <= capacity):
            pilot = ready.popleft()
            if not pilot.gone:
                self._start_pilot(pilot)

    def _start_pilot(self, pilot: Pilot) -> None:
        site = self.sites[pilot.site]
        site.running[pilot.number] = site.queued.pop(pilot.number)
        site.cores[pilot.vo] += pilot.cores
        self.changed[pilot.number] = pilot
        grants = self._queues[pilot.site].grants
        part = self.random.choice(grants) if len(grants) > 1 else grants[0]
        pilot.granted = math.ceil(pilot.cores * part)
        pilot.free = pilot.granted
        pilot.started = self.now
        pilot.idle_since = self.now
        pilot.rank = self._policy.rank(pilot)
        if not pilot.deadline:
            walltime = self.settings.sites[pilot.site].walltime
            pilot.deadline = self.now + walltime - tuning.margin(walltime)
            self._at(pilot.deadline, self._end, pilot)
        self._fill(pilot, fell_idle=True)

    def _fill(self, pilot: Pilot, fell_idle: bool = False) -> None:
        """Start waiting jobs on an unlisted pilot, the oldest that fits first, and list it."""
        while pilot.free and self.waiting and not pilot.retiring:
            heads = [
                (jobs[0].since, kind)
                for kind, jobs in self.waiting.items()
                if kind.vo == pilot.vo
                and pilot.reserved <= kind.cores <= pilot.free
                and self._policy.takes(pilot, kind)
            ]
            if not heads:
                break
            _, kind = min(heads)
            self._start(pilot, kind, self.waiting[kind].popleft())
            if not self.waiting[kind]:
                del self.waiting[kind]
        self._list(pilot)
        if fell_idle and not pilot.jobs:
            pilot.idle_since = self.now
            stay = 0 if pilot.retiring else self._policy.linger(pilot)
            self._at(self.now + stay, self._leave_if_idle, pilot, self.now)
        if pilot.free and self.waiting:
            self._wake_policy()

    def _start(self, pilot: Pilot, kind: Kind, waiting: Waiting) -> None:
        number = next(self._numbers)
        pilot.jobs[number] = Attempt(self.now, kind, waiting)
        pilot.free -= kind.cores
        pilot.has_worked = True
        self.changed[pilot.number] = pilot
        self.sites[pilot.site].busy[kind] += 1
        self._at(self.now + waiting.job.runtime + OVERHEAD, self._finish, pilot, number)

    def _finish(self, pilot: Pilot, number: int) -> None:
        if number not in pilot.jobs:
            return  # The pilot's end has cut the job short.
        self._unlist(pilot)
        attempt = pilot.jobs.pop(number)
        pilot.free += attempt.kind.cores
        self.changed[pilot.number] = pilot
        self.sites[pilot.site].busy[attempt.kind] -= 1
        self.history.add_job(attempt.waiting.job, attempt.total_wait(), attempt.start, self.now)
        if self.history.jobs_ended % JOBS_PER_REPORT == 0:
            self._progress(self.history.jobs_ended)
        self._fill(pilot, fell_idle=True)

    def _leave_if_idle(self, pilot: Pilot, since: float) -> None:
        if not pilot.jobs and pilot.idle_since == since:
            self._end(pilot)

    def _end(self, pilot: Pilot) -> None:
        if pilot.gone:
            return
        pilot.gone = True
        site = self.sites[pilot.site]
        self.changed[pilot.number] = pilot
        site.held[pilot.vo] -= pilot.cores
        if pilot.started is None:
            del site.queued[pilot.number]
            return
        self._unlist(pilot)
        del site.running[pilot.number]
        self.retiring.pop(pilot.number, None)
        site.cores[pilot.vo] -= pilot.cores
        self.history.add_pilot(pilot.cores, pilot.started, self.now)
        cut_short = pilot.jobs
        pilot.jobs = {}
        for attempt in cut_short.values():
            site.busy[attempt.kind] -= 1
            self._requeue(attempt)
        self._schedule(pilot.site)
        if self.waiting:
            self._wake_policy()

    def _requeue(self, attempt: Attempt) -> None:
        """Count an attempt that was cut short as lost, and have its job run again."""
        ran = self.now - attempt.start
        self.history.lost_core_seconds += attempt.kind.cores * ran
        kind = attempt.kind._replace(asks=self._policy.asks_after_cut(attempt.kind, ran))
        self._enqueue(kind, Waiting(self.now, attempt.waiting.job, attempt.total_wait()))

    def _list(self, pilot: Pilot) -> None:
        """Enter a pilot in `open`. It must be unlisted again before its free cores change."""
        if pilot.free and not pilot.retiring:
            bisect.insort(self.open[pilot.vo], (pilot.free, pilot.rank, pilot.number, pilot))

    def _unlist(self, pilot: Pilot) -> None:
        if pilot.free and not pilot.retiring:
            listed = self.open[pilot.vo]
            del listed[bisect.bisect_left(listed, (pilot.free, pilot.rank, pilot.number))]
