"""Reserving running pilots for wide jobs that find no room.

Cores come free one at a time, and without a reservation a narrow job would take each.
"""

from collections import Counter, defaultdict

from glidepool.factory import tuning
from glidepool.factory.causes import Cause, Reason
from glidepool.factory.planner import shares
from glidepool.factory.planner.draft import Draft
from glidepool.factory.planner.job_order import JobOrder
from glidepool.factory.planner.shares import Claim
from glidepool.factory.planner.snapshot import PilotView
from glidepool.pool.demand import Account, Shape
from glidepool.pool.ledger.records import State
from glidepool.pool.resources import ANY_WIDTH, Width

_USAGE_TOLERANCE = 1.0001  # Rounding must not put an account with average usage above the average.


def reserve_pilots(draft: Draft) -> None:
    for vo, order in draft.job_orders.items():
        if order.unplaced:
            _reserve_for_vo(draft, vo, order)


def _reserve_for_vo(draft: Draft, vo: str, order: JobOrder) -> None:
    """Reserve pilots up to each width's budget, the widest first, and release the others."""
    # The narrowest jobs need no reservation, since no other job can slip in before them.
    narrowest = min(map(draft.width, order.waiting))
    budgets = {width: cores for width, cores in _budgets(draft, order).items() if width > narrowest}
    running = [
        pilot
        for capacity in draft.capacities_of[vo]
        for pilot in draft.all_pilots[capacity.site.name, vo]
        if pilot.state is State.RUNNING
    ]
    available = {pilot.tag: pilot for pilot in running if pilot.size.cores > 1}

    # Reserved pilots on which jobs have been placed already count against the budgets.
    reserved: Counter[Width] = Counter()
    for pilot in running:
        if pilot.tag in draft.plan.wanted:
            width = draft.plan.reserve.get(pilot.tag, pilot.reserved)
            if width != ANY_WIDTH:
                reserved[width] += pilot.size.cores
                # It may be missing, since a pilot of one core can have the memory for a wide job.
                available.pop(pilot.tag, None)

    for width in sorted(budgets, reverse=True):
        budget = budgets[width] - reserved[width]
        shapes = [shape for shape in order.unplaced if draft.width(shape) == width]
        if budget > 0 and shapes:
            budget = _reserve_for_width(draft, order, width, budget, shapes, available)
        if budget > 0 and any(shape in order.unplaced for shape in shapes):
            draft.starved[vo, width] = int(budget)
    for pilot in available.values():
        if pilot.reserved > narrowest:
            draft.reserve(pilot, ANY_WIDTH)


def _reserve_for_width(
    draft: Draft,
    order: JobOrder,
    width: Width,
    budget: int,
    shapes: list[Shape],
    available: dict[str, PilotView],
) -> int:
    """Reserve pilots for these shapes, taking them from `available`. Returns the budget left.

    Pilots that are reserved already go first, and then those that are nearest to empty.
    """
    large = [pilot for pilot in available.values() if pilot.size.cores >= width.cores]
    large.sort(key=lambda pilot: (pilot.reserved != width, -pilot.free.cores))
    unplaced = list(shapes)
    reason = None
    for pilot in large:
        for shape in unplaced:
            count = min(order.unplaced[shape], pilot.size.holds(shape.need))
            if not count or not draft.suits(shape, pilot):
                continue
            if reason is None:
                text = f"a pilot at {pilot.site} is kept for it, once its jobs have ended"
                reason = Reason(Cause.MAKING_ROOM, text)
            draft.place({shape: count}, reason)
            draft.reserve(available.pop(pilot.tag), width)
            draft.plan.wanted.add(pilot.tag)
            budget -= count * width.cores
            if shape not in order.unplaced:
                unplaced.remove(shape)
            break
        if budget <= 0 or not unplaced:
            break
    return budget


def _budgets(draft: Draft, order: JobOrder) -> Counter[Width]:
    """The cores that may be reserved for each width.

    Each account's due is divided evenly among the widths of its jobs, and rounded to whole jobs.
    """
    demand: dict[Account, Counter[Width]] = defaultdict(Counter)
    for jobs in (order.running, order.waiting):
        for shape, count in jobs.items():
            width = draft.width(shape)
            demand[shape.account][width] += max(1, width.cores) * count
    total_usage = sum(claimant.usage for claimant in order.claimants.values())
    total_weight = sum(claimant.weight for claimant in order.claimants.values())
    average_usage = total_usage / total_weight

    budgets: Counter[Width] = Counter()
    for account, cores_by_width in demand.items():
        claimant = order.claimants[account]
        is_behind = claimant.usage / claimant.weight <= average_usage * _USAGE_TOLERANCE
        claims = {width: Claim(1, most=cores) for width, cores in cores_by_width.items()}
        for width, cores in shares.divide(order.due[account], claims).items():
            budgets[width] += _whole_jobs(cores, width, is_behind) * width.cores
    return budgets


def _whole_jobs(cores: float, width: Width, is_behind: bool) -> int:
    """How many jobs of this width an account may run on a due of so many cores.

    A fraction of a job is had by taking turns: it is rounded up while the account has used no more
    than the average. Any fraction will do for a first job, but a sliver earns no further one.
    """
    jobs, remainder = divmod(round(cores, 1), max(1, width.cores))
    sliver = width.cores * (1 - tuning.WHOLE_PILOT) if jobs else 0
    if is_behind and remainder > sliver:
        jobs += 1
    return int(jobs)
