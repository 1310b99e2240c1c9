"""Plain tables, quick at 100,000 rows. On a terminal the last column is cut to fit; in a pipe nothing is."""

import shutil
import sys
from collections.abc import Sequence

import click


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[heading.upper() for heading in headings]] + [
        [_text(value) for value in row] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [
        any(isinstance(row[index], int | float) for row in rows) for index in range(len(headings))
    ]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    lines = []
    for row in cells:
        columns = zip(row, widths, numeric, strict=True)
        line = "  ".join(
            cell.rjust(width) if right else cell.ljust(width) for cell, width, right in columns
        ).rstrip()
        lines.append(line if len(line) <= room else line[: room - 1] + "…")
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))


def _text(value: object) -> str:
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
