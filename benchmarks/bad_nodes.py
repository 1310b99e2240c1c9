"""False bans and caught black holes, over the outcomes of a real workload: bad_nodes.py TRACE.swf.gz

Each job of the trace starts at its recorded time on a free processor of 70 two-way nodes, runs for its recorded time,
and has its recorded outcome. Cancelled jobs are neither successes nor failures. As in the pool, a quick failure gets
one more attempt on another node, and a user's jobs keep off a node that is barred for that user. A task is one user's
jobs of one day. A trace cannot tell whether a failed job would fail again, so both extremes and the middle are run.
"""

import gzip
import heapq
import random
import statistics
import sys
from collections import Counter, defaultdict, deque
from itertools import count
from typing import NamedTuple

from bench import report

from glidepool.factory.health import ban_terms
from glidepool.factory.health.failure_statistics import (
    WHOLE_SITE,
    JobResult,
    Judgement,
    NodeOrSite,
    TrackRecord,
)
from glidepool.pool.condor.config import QUICK_FAILURE
from glidepool.pool.ledger.records import Ban, BanCause
from glidepool.pool.settings import PoolSettings

NODES, WAYS, HOLES = 70, 2, 200
FIRST_BAN = PoolSettings().first_ban


class Job(NamedTuple):
    start: float
    runs: float
    user: str
    ok: bool | None


def read(path: str) -> list[Job]:
    with gzip.open(path, "rt", errors="replace") as file:
        rows = [line.split() for line in file if line.strip() and not line.startswith(";")]
    outcomes = {"1": True, "0": False}
    return sorted(
        Job(int(r[1]) + max(0, int(r[2])), max(1, int(r[3])), r[11], outcomes.get(r[10]))
        for r in rows
    )


class Replay:
    def __init__(self, jobs: list[Job], lucky_again: float, holes: int) -> None:
        self.jobs, self.lucky_again, self.dice = jobs, lucky_again, random.Random(1)
        self.records: dict[str, TrackRecord] = defaultdict(TrackRecord)
        self.bans: dict[tuple[str, int], Ban] = {}
        self.suspended: dict[str, dict[int, float]] = defaultdict(dict)
        self.last_failure: dict[tuple[str, int], float] = {}
        self.free = deque(self.dice.sample(list(range(NODES)) * WAYS, NODES * WAYS))
        self.breaks_at = set(self.dice.sample(range(len(jobs)), holes))
        self.hole: int | None = None
        self.eaten: Counter[str] = Counter()
        self.to_catch: list[int] = []
        self.last_ten: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=10))
        self.to_catch_in_all: list[int] = []
        self.false = Counter[str]()
        self.events: list[tuple[float, int, int, int, bool | None, bool, bool]] = []
        self.order = count()

    def run(self) -> "Replay":
        for number, job in enumerate(self.jobs):
            while self.events and self.events[0][0] <= job.start:
                self.end(*heapq.heappop(self.events))
            self.start(number, job.start, avoid=None, breaks=number in self.breaks_at)
        return self

    def start(self, number: int, now: float, avoid: int | None, breaks: bool = False) -> None:
        job = self.jobs[number]
        allowed = (
            node for node in self.free if node != avoid and not self.barred(job.user, node, now)
        )
        # A black hole is always free, and so is offered first.
        if (
            self.hole is not None
            and self.hole != avoid
            and not self.barred(job.user, self.hole, now)
        ):
            node = self.hole
        elif (node := next(allowed, None)) is not None:  # type: ignore[assignment]
            self.free.remove(node)
        else:
            return
        if breaks and self.hole is None:
            self.hole = node
            self.free.append(node)
            self.eaten.clear()
        in_hole, again = node == self.hole, avoid is not None
        ok = (
            False
            if in_hole
            else job.ok
            or (again and job.ok is False and self.dice.random() < self.lucky_again)
            or job.ok
        )
        heapq.heappush(
            self.events,
            (
                now + (1 if in_hole else job.runs),
                next(self.order),
                number,
                node,
                ok,
                in_hole,
                again,
            ),
        )

    def barred(self, user: str, node: int, now: float) -> bool:
        ban = self.bans.get((user, node))
        return bool(ban and ban.holds(now)) or now < self.suspended[user].get(node, 0)

    def end(
        self,
        now: float,
        _: int,
        number: int,
        node: int,
        ok: bool | None,
        in_hole: bool,
        again: bool,
    ) -> None:
        job = self.jobs[number]
        if in_hole:
            self.eaten[job.user] += node == self.hole
        else:
            self.free.append(node)
        self.ospool(node, job.runs)
        if ok is None:
            return
        self.records[job.user].add(
            JobResult(str(number), int(job.start // 86400), NodeOrSite("", str(node)), ok)
        )
        if not ok:
            self.last_failure[job.user, node] = now
        self.judge(job.user, now)
        if not ok and not again and (in_hole or job.runs < QUICK_FAILURE):
            self.start(number, now, avoid=node)

    def judge(self, user: str, now: float) -> None:
        tried = (
            NodeOrSite("", str(n))
            for (u, n), ban in self.bans.items()
            if u == user and ban_terms.on_probation(ban, now)
        )
        before, self.suspended[user] = self.suspended[user], {}
        for place, verdict in self.records[user].judge(frozenset(tried)).items():
            if place.node == WHOLE_SITE:
                continue
            node = int(place.node)
            if verdict.finding is Judgement.GUILTY:
                self.records[user].pardon(place)
                earlier = self.bans.get((user, node))
                self.bans[user, node] = ban_terms.sentence(
                    earlier, "", "", user, BanCause.JOBS, "", FIRST_BAN, now
                )
            else:
                self.suspended[user][node] = self.last_failure[user, node] + FIRST_BAN
            if node == self.hole:
                self.caught(user, node)
            elif verdict.finding is Judgement.GUILTY or node not in before:
                self.false[verdict.finding] += 1

    def caught(self, user: str, node: int) -> None:
        """The node is repaired at once, so that the next can break."""
        self.to_catch.append(self.eaten[user])
        self.to_catch_in_all.append(self.eaten.total())
        self.hole = None
        for record in self.records.values():
            record.pardon(NodeOrSite("", str(node)))

    def ospool(self, node: int, ran: float) -> None:
        last = self.last_ten[node]
        last.append(ran)
        if len(last) == 10 and statistics.mean(last) < 180:
            last.clear()
            self.false["ospool"] += 1


def ospool_catches(jobs: list[Job]) -> list[int]:
    """Failures until the old rule fires on a node that breaks after ten of the trace's jobs."""
    dice, counts = random.Random(1), []
    for first in dice.sample(range(len(jobs) - 10), HOLES):
        before = [job.runs for job in jobs[first : first + 10]]
        counts.append(next(n for n in range(1, 11) if (sum(before[n:]) + n) / 10 < 180))
    return counts


def main(path: str) -> None:
    jobs = read(path)
    per = 100_000 / len(jobs)
    for lucky, label in ((0, "always"), (0.5, "half the time"), (1, "never")):
        false = Replay(jobs, lucky, holes=0).run().false
        figures = f"{false[Judgement.GUILTY] * per:.2f} bans, {false[Judgement.SUSPECT] * per:.1f} suspensions"
        report(f"healthy nodes, a failed job fails again {label}", f"{figures} in 100,000 jobs")
        if not lucky:
            report("  the OSPool's old rule", f"{false['ospool'] * per:.0f} bans in 100,000 jobs")
    holes = Replay(jobs, 0, HOLES).run()
    catches = {
        "of the user": holes.to_catch,
        "of all users": holes.to_catch_in_all,
        "(old rule)": ospool_catches(jobs),
    }
    for label, counts in catches.items():
        ninetieth = statistics.quantiles(counts, n=10)[-1]
        report(
            f"{len(counts)} black holes: failures {label} until barred",
            f"median {statistics.median(counts):g}, 90% by {ninetieth:.0f}",
        )


if __name__ == "__main__":
    main(sys.argv[1])
