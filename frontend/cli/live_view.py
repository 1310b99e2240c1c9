"""The live view of tasks: redrawn on a terminal, and a line for each change elsewhere."""

import time
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from glidepool.frontend.api import Pool, Summary
from glidepool.frontend.cli.common import say
from glidepool.pool import jobs, units

EVERY = 2  # seconds
REASONS_SHOWN = 3
_STATES = ("running", "waiting", "held", "succeeded", "failed", "removed")


class _Sample(NamedTuple):
    """How many of a task's jobs had ended at some time."""

    time: float
    ended: int


class Pace:
    """How fast a task's jobs have lately been ending."""

    def __init__(self) -> None:
        self._changes: deque[_Sample] = deque(maxlen=100)

    def seconds_left(self, row: Summary, now: float) -> float | None:
        """Take in the task's counts, and estimate its time left if enough has been seen."""
        ended = _ended(row)
        if not self._changes or ended != self._changes[-1].ended:
            self._changes.append(_Sample(now, ended))
        if len(self._changes) < 3:
            return None
        # The first sample has the time when we began to look, not one when a job ended.
        start = self._changes[1]
        if ended <= start.ended:
            return None
        return (row.waiting + row.running) * (now - start.time) / (ended - start.ended)


def watch(pool: Pool, numbers: Sequence[int]) -> bool:
    """Show these tasks, or all in the queue, until they are done. Say if every job succeeded."""
    numbers = numbers or [row.task for row in pool.tasks().tasks]
    if not numbers:
        say("The queue is empty.")
        return True
    console = Console(markup=False, highlight=False)
    paces: dict[int, Pace] = defaultdict(Pace)
    printed: set[Summary] = set()
    with Live(console=console, auto_refresh=False) as live:
        while True:
            began = time.monotonic()
            rows = pool.tasks(*numbers).tasks
            if missing := set(numbers) - {row.task for row in rows}:
                raise jobs.unknown(min(missing))
            lines = {row: _describe(row, paces[row.task].seconds_left(row, began)) for row in rows}
            if console.is_terminal:
                reasons = [reason["reason"] for reason in pool.reasons(*numbers)]
                live.update(_view(lines, reasons[:REASONS_SHOWN]), refresh=True)
            else:
                for row in lines.keys() - printed:
                    console.print(f"task {row.task}: {lines[row]}", soft_wrap=True)
                printed = set(lines)
            if not any(map(_is_active, rows)):
                return all(map(_has_succeeded, rows))
            # A pool that is slow to answer is asked less often.
            asking = time.monotonic() - began
            time.sleep(max(EVERY, 5 * asking))


def _ended(row: Summary) -> int:
    return row.succeeded + row.failed + row.removed


def _is_active(row: Summary) -> bool:
    """Whether the task goes on by itself. A DAG may have no job in the queue between two nodes."""
    if row.waiting or row.running:
        return True
    return row.dag == "running" and not row.held


def _has_succeeded(row: Summary) -> bool:
    if row.dag:
        return row.dag == "succeeded"
    return not (row.failed or row.held or row.removed)


def _describe(row: Summary, seconds_left: float | None) -> str:
    counts = {state: getattr(row, state) for state in _STATES}
    text = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    if seconds_left:
        text += f"; about {units.duration(seconds_left)} left"
    return text


def _view(lines: dict[Summary, str], reasons: list[str]) -> Group:
    table = Table.grid(padding=(0, 1))
    for row, text in lines.items():
        ended = _ended(row)
        bar = ProgressBar(ended + row.waiting + row.running + row.held, ended, width=16)
        style = "red" if row.failed or row.held else ""
        table.add_row(str(row.task), bar, Text(text, style))
    return Group(table, *(Text(f"waiting: {reason}", "dim") for reason in reasons))
