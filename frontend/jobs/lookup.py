"""Reading the books and the queue's summary: through the factory, and more slowly without it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from glidepool.factory.protocol import client
from glidepool.frontend.jobs import failure_causes as by_last_words
from glidepool.pool import jobs
from glidepool.pool.condor import daemons
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import Attempt, Job, JobState, Summary, Target


@dataclass(frozen=True)
class Overview:
    tasks: list[Summary]
    age: float = 0
    """Seconds since the queue was looked at."""


@dataclass(frozen=True)
class Past:
    tasks: list[Summary]
    causes: list[dict[str, Any]]
    """Why jobs failed, the commonest first: `reason`, `jobs`, the `first` of them, and what that `said` last."""


def overview(tools: Tools, numbers: Sequence[int]) -> Overview:
    """These tasks; with none, those in the queue."""
    with suppress(client.FactoryDown, client.LedgerDown):
        seen = client.ask(tools.home, "tasks", numbers=numbers)
        return Overview([Summary(**row) for row in seen["tasks"]], seen["age"])
    rows = {row.task: row for row in past(tools, numbers, None, causes=False).tasks} if numbers else {}
    queued = jobs.queued_of(tools, numbers)
    counts = Counter((job.task, job.state.value) for job in queued if not job.is_dagman)
    for job in queued:
        rows.setdefault(job.task, Summary(job.task, job.vo, job.user, job.command))
        if job.is_dagman and not job.dag_node:
            rows[job.task] = replace(rows[job.task], dag=job.state.value)
    for (task, state), count in counts.items():
        rows[task] = replace(rows[task], **{state: count})  # type: ignore[arg-type]
    return Overview([rows[task] for task in sorted(rows)])


def history(
    tools: Tools,
    targets: Sequence[Target],
    attempts: bool = True,
    state: JobState | None = None,
    most: int | None = None,
    skip: int = 0,
) -> list[Job]:
    for target in targets:
        jobs.parse(target)
    with suppress(client.FactoryDown):
        return list(
            map(
                _job,
                client.ask(
                    tools.home, "history", targets=targets, attempts=attempts, state=state, most=most, skip=skip
                ),
            )
        )
    with _copy(tools) as books:
        found: list[Job] = books.ledger.jobs.find(targets, attempts, state, most, skip)
        return found


def find(tools: Tools, name: str) -> Job:
    """One job, in the queue or the books."""
    if jobs.parse(name)[1] is None:
        raise GlidepoolError(f"name one job, such as {name}.0")
    for job in jobs.by_id(tools, [name]) or history(tools, [name], attempts=False):
        return job
    raise jobs.unknown(name)


def with_attempts(tools: Tools, job: Job) -> Job:
    return replace(job, attempts=_attempts(client.ask(tools.home, "attempts_of", job=job.id)))


def past(tools: Tools, targets: Sequence[Target], most: int | None, causes: bool = True) -> Past:
    seen = _past(tools, targets, most, causes)
    if not seen.causes:
        return seen
    failing = targets or [row.task for row in seen.tasks if row.failed][-500:]
    failed = history(tools, failing, attempts=False, state=JobState.FAILED, most=by_last_words.SAMPLED)
    return replace(seen, causes=by_last_words.refine(tools.home, seen.causes, failed))


def _past(tools: Tools, targets: Sequence[Target], most: int | None, causes: bool) -> Past:
    with suppress(client.FactoryDown):
        seen = client.ask(tools.home, "past", targets=targets, most=most, causes=causes)
        return Past([Summary(**row) for row in seen["tasks"]], seen["causes"])
    with _copy(tools) as books:
        return Past(**books.past(targets, most, causes))


def _copy(tools: Tools) -> Any:
    from glidepool.pool.ledger import history_import  # slow to import

    tools.command([])  # is there a pool?
    return history_import.copy(tools.home, bool(daemons.master(tools.home)))


def _job(row: dict[str, Any]) -> Job:
    runs = row["attempts"]
    changed: dict[str, Any] = {"state": JobState(row["state"]), "attempts": None if runs is None else _attempts(runs)}
    return Job(**_dated(row, "submitted", "since") | changed)


def _attempts(rows: list[dict[str, Any]]) -> tuple[Attempt, ...]:
    return tuple(Attempt(**_dated(row, "arrived", "start", "end")) for row in rows)


def _dated(row: dict[str, Any], *names: str) -> dict[str, Any]:
    return row | {name: datetime.fromisoformat(row[name]) for name in names if row[name]}
