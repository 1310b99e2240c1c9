"""Keeping pilots for wide jobs that find no room: cores come free one at a time, and narrow jobs would take each."""

from collections import Counter, defaultdict

from glidepool.factory import tuning
from glidepool.factory.causes import Cause, Reason
from glidepool.factory.planner import shares
from glidepool.factory.planner.draft import Draft
from glidepool.factory.planner.job_order import Line
from glidepool.factory.planner.shares import Claim
from glidepool.factory.planner.snapshot import PilotView
from glidepool.pool.demand import Account, Shape
from glidepool.pool.ledger.records import State
from glidepool.pool.resources import ANY_WIDTH, Width


def for_wide_jobs(draft: Draft) -> None:
    for vo, line in draft.lines.items():
        if line.left:
            _reserve(draft, vo, line)


def _reserve(draft: Draft, vo: str, line: Line) -> None:
    narrowest = min(map(draft.width, line.waiting))
    budgets = {width: cores for width, cores in _budgets(draft, line).items() if width > narrowest}
    pilots = [
        p
        for room in draft.rooms_of[vo]
        for p in draft.everyone[room.site.name, vo]
        if p.state is State.RUNNING
    ]
    claimed = [
        pilot
        for pilot in pilots
        if pilot.tag in draft.plan.wanted and _now(draft, pilot) != ANY_WIDTH
    ]
    free = {pilot.tag: pilot for pilot in pilots if pilot.size.cores > 1}
    for pilot in claimed:
        free.pop(pilot.tag, None)  # one core may have the memory for a wide job
    reserved = Counter[Width]()
    for pilot in claimed:
        reserved[_now(draft, pilot)] += pilot.size.cores
    for width in sorted(budgets, reverse=True):
        budget = budgets[width] - reserved[width]
        shapes = [shape for shape in line.left if draft.width(shape) == width]
        if budget > 0 and shapes:
            budget = _set_aside(draft, line, width, budget, shapes, free)
        if budget > 0 and any(shape in line.left for shape in shapes):
            draft.starved[vo, width] = int(budget)
    for pilot in free.values():
        if pilot.reserved > narrowest:
            draft.reserve(pilot, ANY_WIDTH)


def _set_aside(
    draft: Draft,
    line: Line,
    width: Width,
    budget: int,
    shapes: list[Shape],
    free: dict[str, PilotView],
) -> int:
    """Those that are reserved already, and then those that are nearest to empty. Returns the cores still lacking."""
    large = [pilot for pilot in free.values() if pilot.size.cores >= width.cores]
    left, reason = list(shapes), None
    for pilot in sorted(large, key=lambda pilot: (pilot.reserved != width, -pilot.free.cores)):
        for shape in left:
            if (count := min(line.left[shape], pilot.size.holds(shape.need))) and draft.suits(
                shape, pilot
            ):
                reason = reason or Reason(
                    Cause.MAKING_ROOM,
                    f"a pilot at {pilot.site} is kept for it, once its jobs have ended",
                )
                draft.place({shape: count}, reason)
                draft.reserve(free.pop(pilot.tag), width)
                draft.plan.wanted.add(pilot.tag)
                budget -= count * width.cores
                if shape not in line.left:
                    left.remove(shape)
                break
        if budget <= 0 or not left:
            break
    return budget


def _now(draft: Draft, pilot: PilotView) -> Width:
    return draft.plan.reserve.get(pilot.tag, pilot.reserved)


def _budgets(draft: Draft, line: Line) -> Counter[Width]:
    """Each account's due, divided evenly among the widths of its jobs. A part of a job is had by taking turns."""
    wants: dict[Account, Counter[Width]] = defaultdict(Counter)
    jobs: list[tuple[Shape, int]] = [*line.running.items(), *line.waiting.items()]
    for shape, count in jobs:
        width = draft.width(shape)
        wants[shape.account][width] += max(1, width.cores) * count
    claimants = line.claimants.values()
    usual = sum(claimant.usage for claimant in claimants) / sum(
        claimant.weight for claimant in claimants
    )
    budgets: Counter[Width] = Counter()
    for account, widths in wants.items():
        claimant = line.claimants[account]
        behind = claimant.usage / claimant.weight <= usual * 1.0001
        for width, cores in shares.divide(
            line.due[account], {w: Claim(1, n) for w, n in widths.items()}
        ).items():
            whole, part = divmod(round(cores, 1), max(1, width.cores))
            budgets[width] += (
                int(
                    whole
                    + (behind and part > (width.cores * (1 - tuning.WHOLE_PILOT) if whole else 0))
                )
                * width.cores
            )
    return budgets
