"""Telling failures apart by what the jobs said last: one exit code can have many causes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from glidepool.frontend.jobs import streams
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.jobs import FailureCause, Job
from glidepool.pool.task_files import stores

SAMPLED = 2000  # failed jobs whose last words are read
FEW = 5  # different last lines; more are taken to be alike if only numbers tell them apart
LONGEST = 200  # letters


class _Failure(NamedTuple):
    """A failed job, and the last line that it printed."""

    job: Job
    said: str


def refine(home: Home, causes: Sequence[FailureCause], failed: Iterable[Job]) -> list[FailureCause]:
    """Divide `causes`, which are by reason alone, by the last lines of the `failed` jobs.

    Each cause that results has `said`: the last line of its first job's error.
    """
    by_reason: dict[str, list[_Failure]] = defaultdict(list)
    for failure in _with_last_lines(home, failed):
        by_reason[failure.job.reason].append(failure)
    refined: list[FailureCause] = []
    for cause in causes:
        sample = by_reason[cause["reason"]]
        groups = _alike(sample)
        if len(groups) <= 1:
            refined.append(cause | {"said": sample[0].said if sample else ""})
            continue
        for group in groups:
            first = group[0]
            refined.append(cause | {"jobs": len(group), "first": first.job.id, "said": first.said})
        unread = cause["jobs"] - len(sample)
        if unread > 0:
            refined.append(cause | {"jobs": unread, "said": ""})
    return sorted(refined, key=lambda cause: -cause["jobs"])


def _alike(failures: Sequence[_Failure]) -> list[list[_Failure]]:
    """Group failures by their last lines. If those vary much, words with digits are ignored."""
    is_varied = len({failure.said for failure in failures}) > FEW
    groups: dict[str, list[_Failure]] = defaultdict(list)
    for failure in failures:
        gist = re.sub(r"\S*\d\S*", "", failure.said) if is_varied else failure.said
        groups[gist].append(failure)
    return list(groups.values())


def _with_last_lines(home: Home, failed: Iterable[Job]) -> Iterator[_Failure]:
    """The line is that of the step that failed, or else of the job's standard error."""
    for (task, user), jobs in groupby(failed, lambda job: (job.task, job.user)):
        with stores.record_of(home, task, user) as record:
            for job in jobs:
                _, _, said = job.step.partition("\n")
                if not said:
                    with suppress(GlidepoolError, OSError):
                        said = streams.in_record(record, job, "error").tail(2000)
                _, _, last_line = said.strip().rpartition("\n")
                yield _Failure(job, streams.printable(last_line.strip()[:LONGEST]))
