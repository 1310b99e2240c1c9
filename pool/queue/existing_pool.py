"""The queue of an existing pool, which we only feed with pilots."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from glidepool.pool import clock
from glidepool.pool.condor.tools import Tools
from glidepool.pool.demand import Account, Demand, RunningJobs, Shape
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import Job
from glidepool.pool.places import SiteOrNode
from glidepool.pool.queue import demand_ads
from glidepool.pool.queue.interface import Queue

REMEMBERED = (
    600  # seconds for which a schedd that does not answer is taken to hold what it last did
)
READ_AT_ONCE = 8  # schedds


class _LastAnswer(NamedTuple):
    """The last answer of one schedd."""

    time: float
    demand: Demand


class ExistingSchedds(Queue):
    """All its schedds together. They and its negotiator are not ours to order about, so we change nothing."""

    shows_every_job = False  # it may have schedds that we do not see
    shows_endings = False
    takes_probe_jobs = False
    longest_rest = 2.0

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._readings: dict[str, _LastAnswer] = {}

    def read(self) -> Demand:
        listed = self._tools.ads("condor_status", "-schedd", attributes=["Name"])
        names = sorted({ad["Name"] for ad in listed} | self._readings.keys())
        with ThreadPoolExecutor(READ_AT_ONCE) as threads:
            problems = [problem for problem in threads.map(self._refresh, names) if problem]
        now = clock.now()
        self._readings = {
            name: last for name, last in self._readings.items() if now - last.time < REMEMBERED
        }
        return _together([last.demand for last in self._readings.values()], "; ".join(problems))

    def negotiate(self) -> None:
        for ad in self._tools.ads("condor_status", "-negotiator", attributes=["MyAddress"]):
            self._tools.run("condor_reschedule", "-addr", ad["MyAddress"], check=False)

    def stamp(self) -> object:
        return None

    def ended_since(self, time: float) -> list[Job]:
        return []

    def needs_ticket(self, ticket: str) -> bool:
        return True

    def probe_job(self, tag: str) -> Job | None:
        return None

    def wait_until_ready(self) -> None:
        pass

    def refresh_offers(self, job: str) -> None:
        pass

    def set_due(self, account: Account, cores: float) -> None:
        pass

    def set_estimate(self, task: int, seconds: float) -> None:
        pass

    def limit_guess(self, shape: Shape, seconds: float) -> None:
        pass

    def allow_return(self, vo: str, user: str, place: SiteOrNode) -> None:
        pass

    def move_to_vo(self, account: Account, vo: str) -> None:
        pass

    def bar_pilots(self, tags: Iterable[str]) -> None:
        pass

    def requeue(self, tags: Sequence[str], has_result: Callable[[str], bool]) -> None:
        pass

    def submit_probe(self, tag: str, vo: str, script: str, patience: float) -> None:
        pass

    def _refresh(self, name: str) -> str:
        """Read one schedd, and return what went wrong, if anything."""
        began = clock.now()
        try:
            self._readings[name] = _LastAnswer(began, demand_ads.read(self._tools, schedd=name))
        except GlidepoolError as error:
            return f"schedd {name}: {error}"
        return ""


def _together(parts: Sequence[Demand], problem: str) -> Demand:
    """The sum has no tasks, since two schedds may use one number."""
    waiting: Counter[Shape] = Counter()
    running = RunningJobs()
    for part in parts:
        waiting.update(part.waiting)
        for tag, jobs in part.running.on.items():
            for shape, count in jobs.items():
                running.add(tag, shape, count)
    return Demand(waiting, running, sum(part.held for part in parts), problem)
