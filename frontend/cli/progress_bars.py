"""Progress, on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from glidepool.frontend.cli.common import say
from glidepool.frontend.jobs.waiting import Tally

LINE_EVERY = 30  # seconds between lines, where there is no terminal

Step = Callable[[str, int, int], None]
"""It is told what is being done, how much of that is done, and the total or 0."""


def step_lines() -> Step:
    """Show each step as one line, when it begins."""
    said: set[str] = set()

    def show(what: str, done: int, total: int) -> None:
        if what not in said:
            said.add(what)
            say(f"{what}...")

    return show


@contextmanager
def steps() -> Iterator[Step]:
    """Show steps on a bar, or as lines where there is no terminal."""
    with _bar() as bar:
        row = bar.add_task("", total=None)

        def show(what: str, done: int, total: int) -> None:
            bar.tasks[0].total = total or None
            bar.update(row, description=what, completed=done)

        yield step_lines() if bar.disable else show


@contextmanager
def jobs(total: int) -> Iterator[Callable[[Tally], None]]:
    """Show how many jobs have ended. With a `total` of 0, it is the most seen in the queue."""
    noted: set[str] = set()
    last_line = time.monotonic()
    with _bar() as bar:
        row = bar.add_task("", total=total or None)

        def show(tally: Tally) -> None:
            nonlocal total, last_line
            left = tally.waiting + tally.running + tally.held
            total = max(total, left)
            words = f"{total - left}/{total} ended, {tally.running} running"
            if tally.held:
                words += f", {tally.held} held"
            bar.update(row, description=words, total=total, completed=total - left)
            for note in tally.notes:
                gist = tally.gists.get(note, note)
                if gist not in noted:
                    noted.add(gist)
                    bar.console.print(note, soft_wrap=True)
            if bar.disable and time.monotonic() - last_line > LINE_EVERY:
                last_line = time.monotonic()
                say(words)

        yield show


def _bar() -> Progress:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
    )
    return Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
