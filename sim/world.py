"""What happens to pilots and jobs, whichever policy sends the pilots: queues, matching, walltime."""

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
from glidepool.sim.results import HistoryImport
from glidepool.sim.trace import Job

OVERHEAD = 0.2  # seconds for which each job keeps its cores beyond its run time: its shadow, starter and sandbox


class Kind(NamedTuple):
    """All that a policy knows of a job."""

    vo: str
    cores: int
    asks: float = 0
    """Seconds that a pilot must have left, once the job has been cut short."""


class Waiting(NamedTuple):
    since: float
    job: Job
    waited: float = 0
    """Before attempts that were cut short."""


@dataclass(eq=False, slots=True)
class Pilot:
    number: int
    site: str
    vo: str
    cores: int
    """As asked for."""
    free: int
    created: float
    reserved: int = 0
    rank: float = 0
    granted: int = 0
    started: float | None = None
    deadline: float = 0
    idle_since: float = 0
    has_worked: bool = False
    retiring: bool = False
    gone: bool = False
    jobs: dict[int, tuple[float, Kind, Waiting]] = field(default_factory=dict)


class Policy(Protocol):
    period: float
    """The least time between two cycles."""
    rest: float
    """The longest, while jobs wait or pilots are queued and no job comes and no pilot goes."""

    def cycle(self) -> None: ...

    def linger(self, pilot: Pilot) -> float:
        """How long a pilot that has just fallen idle stays."""

    def rank(self, pilot: Pilot) -> float:
        """Of pilots with as many free cores, the one for which this was least when it started gets a job."""

    def takes(self, pilot: Pilot, kind: Kind) -> bool:
        """Whether the pilot has the time for such a job."""

    def asks_after_cut(self, kind: Kind, ran: float) -> float: ...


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
    def __init__(self, grid: Grid, seed: int) -> None:
        self.settings, self.sizes = grid.settings, grid.sizes
        self.now = 0.0
        self.sites = {name: Site() for name in grid.settings.sites}
        self.waiting: dict[Kind, deque[Waiting]] = {}
        self.open: dict[str, list[tuple[int, float, int, Pilot]]] = defaultdict(list)
        """By VO, running pilots with a free core: the fullest first, as HTCondor ranks them."""
        self.retiring: dict[int, Pilot] = {}
        self.changed: dict[int, Pilot] = {}
        """By number, the pilots whose state or jobs have changed. A policy may empty it."""
        self.books = HistoryImport()
        self.random = random.Random(seed)
        self._queues = grid.queues
        self._draws = {name: random.Random(f"{seed} {name}").expovariate for name in self.sites}
        self._ready: dict[str, deque[Pilot]] = defaultdict(deque)
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._numbers = itertools.count()
        self._cycled, self._cycle_due = -math.inf, math.inf

    def run(self, jobs: Sequence[Job], policy: Policy, progress: Callable[[int], None]) -> None:
        self.begin(policy, progress)
        for job in jobs:
            self.advance(job.submit)
            self.add(job)
        self.advance(math.inf)

    def begin(self, policy: Policy, progress: Callable[[int], None] = lambda ended: None) -> None:
        self._policy, self._progress = policy, progress

    def add(self, job: Job) -> None:
        self._enqueue(Kind(job.vo, job.cores), Waiting(self.now, job))

    def submit(
        self, site: str, vo: str, cores: int, reserved: int = 0, ideal: bool = False
    ) -> Pilot:
        """An `ideal` pilot has no wait and no walltime."""
        pilot, queue = (
            Pilot(next(self._numbers), site, vo, cores, cores, self.now, reserved),
            self._queues[site],
        )
        self.sites[site].queued[pilot.number] = self.changed[pilot.number] = pilot
        self.sites[site].held[vo] += cores
        self.books.pilots += 1
        if ideal:
            pilot.deadline = math.inf
            self._become_ready(pilot)
        else:
            self._at(
                self.now + queue.least + queue.mean * self._draws[site](1),
                self._become_ready,
                pilot,
            )
        return pilot

    def dismiss(self, pilot: Pilot) -> None:
        """Cancel it, or let it finish its jobs."""
        if not pilot.jobs:
            self._end(pilot)
        elif not pilot.retiring:
            self._unlist(pilot)
            pilot.retiring = True
            self.retiring[pilot.number] = self.changed[pilot.number] = pilot

    def reserve(self, pilot: Pilot, cores: int) -> None:
        pilot.reserved = cores
        if pilot.started is not None and not pilot.gone:
            self._unlist(pilot)
            self._fill(pilot)

    def advance(self, until: float) -> None:
        events = self._events
        while events and events[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(events)
            action(*arguments)
        self.now = until if until < math.inf else self.now

    def _at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._events, (time, next(self._numbers), action, arguments))

    def _wake_policy(self, after: float = 0) -> None:
        due = max(self.now, self._cycled + max(self._policy.period, after))
        if due < self._cycle_due:
            self._cycle_due = due
            self._at(due, self._cycle)

    def _cycle(self) -> None:
        if self.now == self._cycle_due:
            self._cycled, self._cycle_due = self.now, math.inf
            self._policy.cycle()
            if self._policy.rest and (
                self.waiting or any(site.queued for site in self.sites.values())
            ):
                self._wake_policy(self._policy.rest)

    def _enqueue(self, kind: Kind, waiting: Waiting) -> None:
        listed = self.open[kind.vo]
        for index in range(bisect.bisect_left(listed, (kind.cores,)), len(listed)):
            pilot = listed[index][-1]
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
        ready, site, settings = self._ready[name], self.sites[name], self.settings.sites[name]
        queue = self._queues[name]
        capacity = min(settings.max_cores, queue.capacity)
        while ready and (ready[0].gone or site.cores.total() + ready[0].cores <= capacity):
            if not (pilot := ready.popleft()).gone:
                site.running[pilot.number] = site.queued.pop(pilot.number)
                site.cores[pilot.vo] += pilot.cores
                self.changed[pilot.number] = pilot
                part = self.random.choice(queue.grants) if queue.grants[1:] else queue.grants[0]
                pilot.granted = pilot.free = math.ceil(pilot.cores * part)
                pilot.started = pilot.idle_since = self.now
                pilot.rank = self._policy.rank(pilot)
                if not pilot.deadline:
                    pilot.deadline = self.now + settings.walltime - tuning.margin(settings.walltime)
                    self._at(pilot.deadline, self._end, pilot)
                self._fill(pilot, fell_idle=True)

    def _fill(self, pilot: Pilot, fell_idle: bool = False) -> None:
        """The oldest job that fits goes first."""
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
        pilot.jobs[number] = self.now, kind, waiting
        pilot.free -= kind.cores
        pilot.has_worked = True
        self.changed[pilot.number] = pilot
        self.sites[pilot.site].busy[kind] += 1
        self._at(self.now + waiting.job.runtime + OVERHEAD, self._finish, pilot, number)

    def _finish(self, pilot: Pilot, number: int) -> None:
        if number in pilot.jobs:
            self._unlist(pilot)
            start, kind, waiting = pilot.jobs.pop(number)
            pilot.free += kind.cores
            self.changed[pilot.number] = pilot
            self.sites[pilot.site].busy[kind] -= 1
            self.books.job(waiting.job, waiting.waited + start - waiting.since, start, self.now)
            if not len(self.books) % 200:
                self._progress(len(self.books))
            self._fill(pilot, fell_idle=True)

    def _leave_if_idle(self, pilot: Pilot, since: float) -> None:
        if not pilot.jobs and pilot.idle_since == since:
            self._end(pilot)

    def _end(self, pilot: Pilot) -> None:
        if pilot.gone:
            return
        site, pilot.gone = self.sites[pilot.site], True
        self.changed[pilot.number] = pilot
        site.held[pilot.vo] -= pilot.cores
        if pilot.started is None:
            del site.queued[pilot.number]
            return
        self._unlist(pilot)
        del site.running[pilot.number]
        self.retiring.pop(pilot.number, None)
        site.cores[pilot.vo] -= pilot.cores
        self.books.pilot(pilot.cores, pilot.started, self.now)
        cut, pilot.jobs = pilot.jobs, {}
        for start, kind, waiting in cut.values():
            site.busy[kind] -= 1
            self.books.lost += kind.cores * (self.now - start)
            again = Waiting(self.now, waiting.job, waiting.waited + start - waiting.since)
            self._enqueue(
                kind._replace(asks=self._policy.asks_after_cut(kind, self.now - start)), again
            )
        self._schedule(pilot.site)
        if self.waiting:
            self._wake_policy()

    def _list(self, pilot: Pilot) -> None:
        if pilot.free and not pilot.retiring:
            bisect.insort(self.open[pilot.vo], (pilot.free, pilot.rank, pilot.number, pilot))

    def _unlist(self, pilot: Pilot) -> None:
        if pilot.free and not pilot.retiring:
            listed = self.open[pilot.vo]
            del listed[bisect.bisect_left(listed, (pilot.free, pilot.rank, pilot.number))]
