"""Tables as CSV. Text that a spreadsheet would take for a formula stays text."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TextIO

from glidepool.frontend.reports.core_hours import AMOUNTS, Report
from glidepool.pool.jobs import Attempt, Job

_OF_JOB = ("id", "task", "state", "vo", "user", "command", "submitted")
_OF_ATTEMPT = tuple(Attempt.__dataclass_fields__)
ATTEMPT_COLUMNS = (*_OF_JOB, "attempt", *_OF_ATTEMPT)


def attempt_rows(jobs: Iterable[Job]) -> Iterator[list[object]]:
    """A job that never ran has one row all the same."""
    for job in jobs:
        own = [getattr(job, name) for name in _OF_JOB]
        for number, attempt in enumerate(job.attempts or (), 1):
            yield [*own, number, *(getattr(attempt, name) for name in _OF_ATTEMPT)]
        if not job.attempts:
            yield [*own, 0, *[None] * len(_OF_ATTEMPT)]


def write_report(file: TextIO, report: Report, keys: Sequence[str]) -> None:
    columns = (*keys, *AMOUNTS)
    rows = (
        [report.since, report.until, *(row.get(name) for name in columns)] for row in report.rows
    )
    write_csv(file, ("since", "until", *columns), rows)


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%SZ")
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        else value
    )
