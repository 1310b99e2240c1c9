"""A VO's waiting jobs, in the order in which its groups' and users' shares will have them run."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from glidepool.factory.planner import shares
from glidepool.factory.planner.shares import Claim
from glidepool.factory.planner.snapshot import Snapshot
from glidepool.pool.demand import Account, Shape
from glidepool.pool.resources import Resources
from glidepool.pool.settings import VO

Load = dict[Shape, int]


@dataclass(slots=True)
class Claimant:
    """An account with jobs."""

    priority: int
    usage: float
    weight: float = 1
    held: float = 0
    """What its jobs cost that run, or have been found a place."""
    cost: float = 0
    cores: int = 0
    """These two are of all its jobs that run or could."""
    shapes: list[Shape] = field(default_factory=list)


class Line:
    def __init__(
        self, vo: VO, waiting: Mapping[Shape, int], running: Mapping[Shape, int], snapshot: Snapshot
    ) -> None:
        self.vo, self.running = vo, running
        self.limited = _over_limit(vo, waiting, running)
        # Large jobs first: small ones fill the gaps that they leave.
        by_size = sorted(waiting, key=lambda shape: shape.need, reverse=True)
        self.waiting = {
            shape: count
            for shape in by_size
            if (count := waiting[shape] - self.limited.get(shape, 0))
        }
        self.left = dict(self.waiting)
        self.cores_left = sum(shape.need.cores * count for shape, count in self.left.items())
        self.least = Resources(
            *map(min, zip(*[shape.need for shape in by_size] or [Resources(1, 0, 0)], strict=True))
        )
        self.claimants: dict[Account, Claimant] = {}
        self._charges: dict[Shape, tuple[Claimant, float]] = {}
        for jobs in (running, self.waiting):
            for shape, count in jobs.items():
                if not (claimant := self.claimants.get(account := shape.account)):
                    claimant = Claimant(
                        vo.group(shape.group).priority, snapshot.usage.get(account, 0)
                    )
                    self.claimants[account] = claimant
                self._charges[shape] = claimant, (cost := snapshot.costs.of(shape.need))
                claimant.cost += cost * count
                claimant.cores += shape.need.cores * count
                if jobs is running:
                    claimant.held += cost * count
                else:
                    claimant.shapes.append(shape)
        self.due: dict[Account, float] = {}
        self.too_small: set[Resources] = set()
        """Gaps in which no job that is left would fit."""

    def divide(self, cores: float) -> dict[Account, float]:
        """Give these cores to groups by priority and then by share, and each group's to its users."""
        if len(self.claimants) == 1:
            self.due = {
                account: min(cores, claimant.cores) for account, claimant in self.claimants.items()
            }
            return self.due
        tiers: dict[int, dict[str, dict[Account, Claimant]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        for account, claimant in self.claimants.items():
            tiers[claimant.priority][account.group][account] = claimant
        for priority in sorted(tiers, reverse=True):
            groups = tiers[priority]
            usage = {
                name: sum(claimant.usage for claimant in group.values())
                for name, group in groups.items()
            }
            weights = shares.weigh(
                {name: self.vo.group(name).share for name in groups}, usage, cores
            )
            parts = shares.divide(
                cores, {name: _claim(weights[name], *groups[name].values()) for name in groups}
            )
            for name, group in groups.items():
                usages = {account: claimant.usage for account, claimant in group.items()}
                own = shares.weigh(
                    {a: self.vo.weights.get(a.user, 1) for a in group}, usages, parts[name]
                )
                self.due |= shares.divide(
                    parts[name], {a: _claim(own[a], claimant) for a, claimant in group.items()}
                )
                whole = sum(own.values())
                for account, claimant in group.items():
                    claimant.weight = weights[name] * own[account] / whole
            cores = max(0, cores - sum(parts.values()))
        return self.due

    def take(self, shape: Shape, count: int) -> None:
        self.left[shape] -= count
        self.cores_left -= shape.need.cores * count
        claimant, cost = self._charges[shape]
        claimant.held += cost * count
        if not self.left[shape]:
            del self.left[shape]


class Picker:
    """The jobs of a line that suit one kind of pilot. Each shape is asked once, when its turn comes."""

    def __init__(self, line: Line, suits: Callable[[Shape], bool]) -> None:
        self._line, self._suits = line, suits
        self._suited: dict[Shape, bool] = {}
        self._heap = [
            (-c.priority, c.held / c.weight, n, c, c.shapes)
            for n, c in enumerate(line.claimants.values())
            if c.shapes
        ]
        heapq.heapify(self._heap)

    def first(self) -> Shape | None:
        return next(self._in_turn(), None)

    def skip(self, shape: Shape) -> None:
        self._suited[shape] = False

    def pack(self, free: Resources, suits: Callable[[Shape], bool] = lambda _: True) -> Load:
        """The jobs that a pilot with this much room would get. They stay in the line."""
        line = self._line
        load: Load = {}
        if not free.holds(line.least) or free in line.too_small:
            return load
        for shape in self._in_turn():
            if (
                (count := min(line.left[shape], free.holds(shape.need)))
                and self._is_open(shape)
                and suits(shape)
            ):
                load[shape] = count
                free = free.less(shape.need, count)
                if not free.holds(line.least) or free in line.too_small:
                    return load
        if not any(free.holds(shape.need) for shape in line.left):
            line.too_small.add(free)
        return load

    def _in_turn(self) -> Iterator[Shape]:
        """The first suits. The others have yet to be asked, which is spared those that are too large anyway."""
        heap = self._heap
        while heap:
            priority, level, number, claimant, shapes = heap[0]
            start = 0
            while start < len(shapes) and not self._is_open(shapes[start]):
                start += 1
            if start == len(shapes):
                heapq.heappop(heap)
            elif start or level != claimant.held / claimant.weight:
                heapq.heapreplace(
                    heap,
                    (priority, claimant.held / claimant.weight, number, claimant, shapes[start:]),
                )
            else:
                yield from filter(self._line.left.__contains__, shapes)
                for *_, others in sorted(heap)[1:]:
                    yield from filter(self._line.left.__contains__, others)
                return

    def _is_open(self, shape: Shape) -> bool:
        if shape not in self._line.left:
            return False
        if (suited := self._suited.get(shape)) is None:
            suited = self._suited[shape] = self._suits(shape)
        return suited


def _claim(weight: float, *claimants: Claimant) -> Claim:
    """A share is of cost, so jobs that cost more for each core get fewer cores."""
    cores = sum(claimant.cores for claimant in claimants)
    return Claim(weight * cores / sum(claimant.cost for claimant in claimants), cores)


def _over_limit(vo: VO, waiting: Mapping[Shape, int], running: Mapping[Shape, int]) -> Load:
    """The jobs that their group's limit would not let run. What it allows is spread evenly over its shapes."""
    over: Load = {}
    for name, group in vo.groups.items():
        if group.max_jobs is not None:
            allowed = max(
                0,
                group.max_jobs
                - sum(count for shape, count in running.items() if shape.group == name),
            )
            ours = Counter(
                {shape: count for shape, count in waiting.items() if shape.group == name}
            )
            for index, (shape, count) in enumerate(reversed(ours.most_common())):
                given = min(count, math.ceil(allowed / (len(ours) - index)))
                allowed -= given
                over |= {shape: count - given} if count > given else {}
    return over
