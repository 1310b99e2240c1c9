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
_SUBMIT, _RUNTIME, _CORES, _CORES_ASKED, _GROUP = 1, 3, 4, 7, 12


class Job(NamedTuple):
    submit: float
    runtime: float
    cores: int
    group: int
    vo: str = ""


def read(path: Path) -> tuple[list[Job], int]:
    """The jobs in the order of their submission, from time 0; and how many were left out for never having run."""
    jobs, unknown = [], 0
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig", errors="replace"
        ) as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
                if line.strip() and not line.lstrip().startswith(";"):
                    job = _job(line, f"{path}, line {number}")
                    jobs += [job] if job else []
                    unknown += not job
                    if len(jobs) + unknown > MOST_JOBS:
                        raise GlidepoolError(
                            f"{path} has more than {MOST_JOBS:,} jobs; replay a part of it"
                        )
    except (OSError, EOFError, zlib.error) as error:
        raise GlidepoolError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from error
    if not jobs:
        raise GlidepoolError(f"{path} holds no job that ran")
    first = min(job.submit for job in jobs)
    return sorted(job._replace(submit=job.submit - first) for job in jobs), unknown


def _job(line: str, where: str) -> Job | None:
    try:
        fields = [float(field) for field in line.split()]
    except ValueError:
        fields = []
    if len(fields) != 18 or not all(math.isfinite(field) and field < LATEST for field in fields):
        hint = ". A gzipped file's name must end in .gz" * line.startswith("\x1f")
        raise GlidepoolError(
            f"{where}: not a job in the Standard Workload Format, which has 18 numbers{hint}"
        )
    cores = int(fields[_CORES] if fields[_CORES] >= 1 else fields[_CORES_ASKED])
    if fields[_SUBMIT] < 0 or fields[_RUNTIME] < 0:  # -1 stands for a value that is missing
        return None
    return Job(fields[_SUBMIT], fields[_RUNTIME], max(cores, 1), int(fields[_GROUP]))
