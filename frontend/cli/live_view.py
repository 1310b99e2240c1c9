"""The live view of tasks: redrawn on a terminal, and a line for each change elsewhere."""

import time
from collections import defaultdict, deque
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from glidepool.frontend.api import Pool, Summary
from glidepool.frontend.cli.common import say
from glidepool.pool import jobs, units

EVERY = 2  # seconds


class Pace:
    """How fast a task's jobs have lately been ending."""

    def __init__(self) -> None:
        self._changes: deque[tuple[float, int]] = deque(maxlen=100)

    def seconds_left(self, row: Summary, now: float) -> float | None:
        ended = row.succeeded + row.failed + row.removed
        if not self._changes or ended != self._changes[-1][1]:
            self._changes.append((now, ended))
        # The first entry is only when we began to look.
        if len(self._changes) < 3 or ended <= self._changes[1][1]:
            return None
        since, then = self._changes[1]
        return (row.waiting + row.running) * (now - since) / (ended - then)


def watch(pool: Pool, numbers: Sequence[int]) -> bool:
    """Returns whether every job succeeded."""
    numbers = numbers or [row.task for row in pool.tasks().tasks]
    if not numbers:
        say("The queue is empty.")
        return True
    console, paces, said = (
        Console(markup=False, highlight=False),
        defaultdict[int, Pace](Pace),
        set[object](),
    )
    with Live(console=console, auto_refresh=False) as live:
        while True:
            began = time.monotonic()
            rows = pool.tasks(*numbers).tasks
            if missing := set(numbers) - {row.task for row in rows}:
                raise jobs.unknown(min(missing))
            lines = {row: _words(row, paces[row.task].seconds_left(row, began)) for row in rows}
            if console.is_terminal:
                live.update(
                    _view(lines, [reason["reason"] for reason in pool.reasons(*numbers)][:3]),
                    refresh=True,
                )
            else:
                for row in lines.keys() - said:
                    console.print(f"task {row.task}: {lines[row]}", soft_wrap=True)
                said = set(lines)
            if not any(
                row.waiting or row.running or (row.dag == "running" and not row.held)
                for row in rows
            ):
                return all(
                    row.dag == "succeeded"
                    if row.dag
                    else not (row.failed or row.held or row.removed)
                    for row in rows
                )
            time.sleep(max(EVERY, 5 * (time.monotonic() - began)))


def _words(row: Summary, left: float | None) -> str:
    states = ("running", "waiting", "held", "succeeded", "failed", "removed")
    counts = ", ".join(
        f"{getattr(row, state):,} {state}" for state in states if getattr(row, state)
    )
    return counts + f"; about {units.duration(left or 0)} left" * bool(left)


def _view(lines: dict[Summary, str], reasons: list[str]) -> Group:
    table = Table.grid(padding=(0, 1))
    for row, words in lines.items():
        ended = row.succeeded + row.failed + row.removed
        bar = ProgressBar(ended + row.waiting + row.running + row.held, ended, width=16)
        table.add_row(str(row.task), bar, Text(words, "red" if row.failed or row.held else ""))
    return Group(table, *(Text(f"waiting: {reason}", "dim") for reason in reasons))
