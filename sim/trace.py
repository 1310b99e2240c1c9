"""Reading jobs from the Standard Workload Format of the Parallel Workloads Archive."""

import gzip
import math
import zlib
from pathlib import Path
from typing import NamedTuple

from glidepool.pool.errors import GlidepoolError

MOST_JOBS = 5_000_000
LONGEST_LINE = 10_000
LATEST = 1e10  # seconds: later than any Unix time of a real job

# The format's columns, counted from 0.
_COLUMNS = 18
_SUBMIT = 1
_RUNTIME = 3
_CORES = 4
_CORES_ASKED = 7
_GROUP = 12


class Job(NamedTuple):
    """One job of a trace. Times are in seconds."""

    submit: float
    runtime: float
    cores: int
    group: int
    vo: str = ""
    """Empty until the job is fitted to a grid."""


def read(path: Path) -> tuple[list[Job], int]:
    """The jobs in the order of submission, from time 0; and how many never ran and are left out."""
    jobs = []
    never_ran = 0
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            lines = iter(lambda: file.readline(LONGEST_LINE), "")
            for number, line in enumerate(lines, 1):
                if not line.strip() or line.lstrip().startswith(";"):
                    continue
                if job := _parse(line, f"{path}, line {number}"):
                    jobs.append(job)
                else:
                    never_ran += 1
                if len(jobs) + never_ran > MOST_JOBS:
                    raise GlidepoolError(
                        f"{path} has more than {MOST_JOBS:,} jobs; replay a part of it"
                    )
    except (OSError, EOFError, zlib.error) as error:
        why = getattr(error, "strerror", None) or error
        raise GlidepoolError(f"cannot read {path}: {why}") from error
    if not jobs:
        raise GlidepoolError(f"{path} holds no job that ran")
    first = min(job.submit for job in jobs)
    return sorted(job._replace(submit=job.submit - first) for job in jobs), never_ran


def _parse(line: str, where: str) -> Job | None:
    """The job on a line, or None if it never ran."""
    try:
        fields = [float(field) for field in line.split()]
    except ValueError:
        fields = []
    in_range = all(math.isfinite(field) and field < LATEST for field in fields)
    if len(fields) != _COLUMNS or not in_range:
        text = f"{where}: not a job in the Standard Workload Format, which has {_COLUMNS} numbers"
        if line.startswith("\x1f"):
            text += ". A gzipped file's name must end in .gz"
        raise GlidepoolError(text)
    # The format writes -1 for a value that is missing.
    if fields[_SUBMIT] < 0 or fields[_RUNTIME] < 0:
        return None
    cores = int(fields[_CORES] if fields[_CORES] >= 1 else fields[_CORES_ASKED])
    return Job(fields[_SUBMIT], fields[_RUNTIME], max(cores, 1), int(fields[_GROUP]))
