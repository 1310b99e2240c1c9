"""Tables as CSV. Text that a spreadsheet would take for a formula stays text."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import TextIO

from glidepool.frontend.reports.core_hours import AMOUNTS, Report
from glidepool.pool.jobs import Attempt, Job

_JOB_FIELDS = ("id", "task", "state", "vo", "user", "command", "submitted")
_ATTEMPT_FIELDS = tuple(Attempt.__dataclass_fields__)
ATTEMPT_COLUMNS = (*_JOB_FIELDS, "attempt", *_ATTEMPT_FIELDS)
_FORMULA_STARTS = ("=", "+", "-", "@")


def attempt_rows(jobs: Iterable[Job]) -> Iterator[list[object]]:
    """A row for each attempt. A job that never ran has one all the same, as attempt 0."""
    for job in jobs:
        job_cells = [getattr(job, name) for name in _JOB_FIELDS]
        for number, attempt in enumerate(job.attempts or (), 1):
            yield [*job_cells, number, *(getattr(attempt, name) for name in _ATTEMPT_FIELDS)]
        if not job.attempts:
            yield [*job_cells, 0, *[None] * len(_ATTEMPT_FIELDS)]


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
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
