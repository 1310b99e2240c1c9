"""Telling failures apart by what the jobs said last: one exit code can have many causes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby

from glidepool.frontend.jobs import streams
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.jobs import FailureCause, Job
from glidepool.pool.task_files import stores

SAMPLED = 2000  # failed jobs whose last words are read
FEW = 5  # different last lines; more are taken to be alike if only numbers tell them apart
LONGEST = 200  # letters


def refine(home: Home, causes: Sequence[FailureCause], failed: Iterable[Job]) -> list[FailureCause]:
    """`causes` are by reason alone. Each one that results has `said`: the last line of its first job's error."""
    lines: dict[str, list[tuple[Job, str]]] = defaultdict(list)
    for job, line in _last_lines(home, failed):
        lines[job.reason].append((job, line))
    refined: list[FailureCause] = []
    for cause in causes:
        sample = lines[cause["reason"]]
        is_varied = len({line for _, line in sample}) > FEW
        groups: dict[str, list[tuple[Job, str]]] = defaultdict(list)
        for job, line in sample:
            groups[re.sub(r"\S*\d\S*", "", line) if is_varied else line].append((job, line))
        unread = cause["jobs"] - len(sample)
        if len(groups) <= 1:
            refined.append(cause | {"said": sample[0][1] if sample else ""})
            continue
        for (first, line), *others in groups.values():
            refined.append(cause | {"jobs": 1 + len(others), "first": first.id, "said": line})
        if unread > 0:
            refined.append(cause | {"jobs": unread, "said": ""})
    return sorted(refined, key=lambda cause: -cause["jobs"])


def _last_lines(home: Home, failed: Iterable[Job]) -> Iterable[tuple[Job, str]]:
    for (task, user), jobs in groupby(failed, lambda job: (job.task, job.user)):
        with stores.record_of(home, task, user) as record:
            for job in jobs:
                said = job.step.partition("\n")[2]
                with suppress(GlidepoolError, OSError):
                    said = said or streams.in_record(record, job, "error").tail(2000)
                line = said.strip().rpartition("\n")[2].strip()[:LONGEST]
                yield job, "".join(letter if letter.isprintable() else " " for letter in line)
