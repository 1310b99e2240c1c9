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
"""Jobs, counted by shape."""


def cores_of(jobs: Mapping[Shape, int]) -> int:
    return sum(shape.need.cores * count for shape, count in jobs.items())


@dataclass(slots=True)
class Claimant:
    """An account that has jobs, running or waiting."""

    priority: int
    usage: float
    weight: float = 1
    held: float = 0
    """The cost of its jobs that run or have been found a place."""
    cost: float = 0
    """The cost of all its jobs that run or could."""
    cores: int = 0
    """The cores of all its jobs that run or could."""
    shapes: list[Shape] = field(default_factory=list)
    """Those of its waiting jobs, largest first."""


_Groups = dict[str, dict[Account, Claimant]]
"""Claimants by the name of their group."""


class JobOrder:
    """One VO's jobs: which have no place yet, and how much each account has and is due."""

    def __init__(
        self, vo: VO, waiting: Mapping[Shape, int], running: Mapping[Shape, int], snapshot: Snapshot
    ) -> None:
        self.vo = vo
        self.running = running
        self.over_limit = _over_limit(vo, waiting, running)
        # Large jobs go first, since small ones can fill the gaps that they leave.
        by_size = sorted(waiting, key=lambda shape: shape.need, reverse=True)
        self.waiting: Load = {}
        """The waiting jobs that their groups' limits allow to run."""
        for shape in by_size:
            if count := waiting[shape] - self.over_limit.get(shape, 0):
                self.waiting[shape] = count
        self.unplaced = dict(self.waiting)
        self.unplaced_cores = cores_of(self.unplaced)
        self.least_need = _least_need(by_size)
        self.too_small: set[Resources] = set()
        """Gaps in which no unplaced job would fit."""
        self.due: dict[Account, float] = {}

        self.claimants: dict[Account, Claimant] = {}
        self._charges: dict[Shape, tuple[Claimant, float]] = {}
        """By shape, who pays for a job, and how much."""
        for shape, count in running.items():
            claimant, cost = self._register(shape, count, snapshot)
            claimant.held += cost * count
        for shape, count in self.waiting.items():
            claimant, _ = self._register(shape, count, snapshot)
            claimant.shapes.append(shape)

    def _register(self, shape: Shape, count: int, snapshot: Snapshot) -> tuple[Claimant, float]:
        """Add jobs to their account's totals. Returns its claimant and the cost of one job."""
        account = shape.account
        claimant = self.claimants.get(account)
        if claimant is None:
            claimant = Claimant(self.vo.group(shape.group).priority, snapshot.usage.get(account, 0))
            self.claimants[account] = claimant
        cost = snapshot.costs.of(shape.need)
        claimant.cost += cost * count
        claimant.cores += shape.need.cores * count
        self._charges[shape] = claimant, cost
        return claimant, cost

    def divide(self, cores: float) -> dict[Account, float]:
        """Give these cores to groups by priority and then share, and each group's to its users."""
        if len(self.claimants) == 1:
            self.due = {
                account: min(cores, claimant.cores) for account, claimant in self.claimants.items()
            }
            return self.due
        by_priority: dict[int, _Groups] = defaultdict(lambda: defaultdict(dict))
        for account, claimant in self.claimants.items():
            by_priority[claimant.priority][account.group][account] = claimant
        for priority in sorted(by_priority, reverse=True):
            given = self._divide_among_groups(cores, by_priority[priority])
            cores = max(0, cores - given)
        return self.due

    def _divide_among_groups(self, cores: float, groups: _Groups) -> float:
        """Divide cores among groups of one priority, and return how many they can use."""
        group_shares = {name: self.vo.group(name).share for name in groups}
        usage = {
            name: sum(claimant.usage for claimant in members.values())
            for name, members in groups.items()
        }
        weights = shares.weigh(group_shares, usage, cores)
        claims = {name: _claim(weights[name], *groups[name].values()) for name in groups}
        parts = shares.divide(cores, claims)
        for name, members in groups.items():
            self._divide_among_users(parts[name], members, weights[name])
        return sum(parts.values())

    def _divide_among_users(
        self, cores: float, members: dict[Account, Claimant], group_weight: float
    ) -> None:
        """Set the due and the weight of each member of one group."""
        user_shares = {account: self.vo.weights.get(account.user, 1) for account in members}
        usage = {account: claimant.usage for account, claimant in members.items()}
        weights = shares.weigh(user_shares, usage, cores)
        claims = {account: _claim(weights[account], members[account]) for account in members}
        self.due |= shares.divide(cores, claims)
        total_weight = sum(weights.values())
        for account, claimant in members.items():
            claimant.weight = group_weight * weights[account] / total_weight

    def take(self, shape: Shape, count: int) -> None:
        """Note that these jobs have been found a place, and charge their account."""
        self.unplaced[shape] -= count
        self.unplaced_cores -= shape.need.cores * count
        claimant, cost = self._charges[shape]
        claimant.held += cost * count
        if not self.unplaced[shape]:
            del self.unplaced[shape]


class JobSelector:
    """Selects, in fair-share order, those of a VO's unplaced jobs that suit one kind of pilot.

    `suits` is costly, so it is asked about a shape only once, and only when the shape's turn comes.
    """

    def __init__(self, order: JobOrder, suits: Callable[[Shape], bool]) -> None:
        self._order = order
        self._suits = suits
        self._verdicts: dict[Shape, bool] = {}
        # The highest priority goes first, and then the lowest level: what an account holds for its
        # weight. The number breaks ties. These are plain tuples, which are quickest to make.
        self._heap = [
            (-claimant.priority, claimant.held / claimant.weight, number, claimant, claimant.shapes)
            for number, claimant in enumerate(order.claimants.values())
            if claimant.shapes
        ]
        heapq.heapify(self._heap)

    def first(self) -> Shape | None:
        return next(self._in_turn(), None)

    def skip(self, shape: Shape) -> None:
        self._verdicts[shape] = False

    def pack(self, free: Resources, suits: Callable[[Shape], bool] = lambda _: True) -> Load:
        """The jobs that a pilot with this much room would get. They are not yet marked placed."""
        order = self._order
        load: Load = {}
        if not free.holds(order.least_need) or free in order.too_small:
            return load
        for shape in self._in_turn():
            count = min(order.unplaced[shape], free.holds(shape.need))
            if count and self._is_candidate(shape) and suits(shape):
                load[shape] = count
                free = free.less(shape.need, count)
                if not free.holds(order.least_need) or free in order.too_small:
                    return load
        if not any(free.holds(shape.need) for shape in order.unplaced):
            order.too_small.add(free)
        return load

    def _in_turn(self) -> Iterator[Shape]:
        """The unplaced shapes, in order.

        Only the first is known to suit. The caller checks the others, and so can spare itself
        those that are too large anyway.

        Placing jobs does not update the heap. It only ever raises a level, so it is enough to
        correct the top entry until one turns out to be up to date.
        """
        heap = self._heap
        while heap:
            priority, noted_level, number, claimant, shapes = heap[0]
            start = 0
            while start < len(shapes) and not self._is_candidate(shapes[start]):
                start += 1
            if start == len(shapes):
                heapq.heappop(heap)
                continue
            level = claimant.held / claimant.weight
            if start or level != noted_level:
                heapq.heapreplace(heap, (priority, level, number, claimant, shapes[start:]))
                continue
            is_unplaced = self._order.unplaced.__contains__
            yield from filter(is_unplaced, shapes)
            for *_, later_shapes in sorted(heap)[1:]:
                yield from filter(is_unplaced, later_shapes)
            return

    def _is_candidate(self, shape: Shape) -> bool:
        if shape not in self._order.unplaced:
            return False
        verdict = self._verdicts.get(shape)
        if verdict is None:
            verdict = self._suits(shape)
            self._verdicts[shape] = verdict
        return verdict


def _least_need(shapes: list[Shape]) -> Resources:
    """The least of each resource that any of these jobs needs."""
    if not shapes:
        return Resources(1, 0, 0)
    by_resource = zip(*(shape.need for shape in shapes), strict=True)
    return Resources(*map(min, by_resource))


def _claim(weight: float, *claimants: Claimant) -> Claim:
    """A claim to cores. A share is of cost, so jobs that cost more for each core get fewer."""
    cores = sum(claimant.cores for claimant in claimants)
    cost = sum(claimant.cost for claimant in claimants)
    return Claim(weight * cores / cost, most=cores)


def _over_limit(vo: VO, waiting: Mapping[Shape, int], running: Mapping[Shape, int]) -> Load:
    """The jobs that their group's limit would not let run.

    What a limit allows is spread evenly over the group's shapes. The rarest goes first, so that
    what it cannot use is left for the others.
    """
    over: Load = {}
    for name, group in vo.groups.items():
        if group.max_jobs is None:
            continue
        jobs_running = sum(count for shape, count in running.items() if shape.group == name)
        allowed = max(0, group.max_jobs - jobs_running)
        ours = Counter({shape: count for shape, count in waiting.items() if shape.group == name})
        for index, (shape, count) in enumerate(reversed(ours.most_common())):
            shapes_to_go = len(ours) - index
            given = min(count, math.ceil(allowed / shapes_to_go))
            allowed -= given
            if count > given:
                over[shape] = count - given
    return over
