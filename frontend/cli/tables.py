"""Plain tables, quick at 100,000 rows."""

import shutil
import sys
from collections.abc import Sequence

import click


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Columns with numbers are aligned right. Only on a terminal are lines cut to fit."""
    cells = [[heading.upper() for heading in headings]]
    cells += [[_text(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [
        any(isinstance(row[index], int | float) for row in rows) for index in range(len(headings))
    ]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    lines = []
    for row in cells:
        padded = [
            cell.rjust(width) if is_numeric else cell.ljust(width)
            for cell, width, is_numeric in zip(row, widths, numeric, strict=True)
        ]
        line = "  ".join(padded).rstrip()
        if len(line) > room:
            line = line[: room - 1] + "…"
        lines.append(line)
    header, *body = lines
    click.echo("\n".join([click.style(header, bold=True), *body]))


def count_cell(count: int | None) -> int | str:
    """The cell for a count that may be unknown."""
    return "?" if count is None else count


def _text(value: object) -> str:
    """A cell's text, with no control character that a terminal would obey."""
    text = "" if value is None else str(value)
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else "?" for letter in text)
