"""Looking up jobs and tasks: through the factory, and more slowly without it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import GetAttempts, GetEndedJobs, GetEndedTasks, GetTasks
from glidepool.frontend.jobs import failure_causes
from glidepool.pool import jobs
from glidepool.pool.condor import daemons
from glidepool.pool.demand import summaries
from glidepool.pool.errors import FactoryDown, GlidepoolError, LedgerDown
from glidepool.pool.home import Home
from glidepool.pool.jobs import Job, JobState, Overview, Past, Target
from glidepool.pool.queue import late_jobs
from glidepool.pool.queue.schedd import Schedd

if TYPE_CHECKING:
    from glidepool.pool.ledger.store import Ledger


def overview(schedd: Schedd, numbers: Sequence[int]) -> Overview:
    """These tasks; with none, those in the queue."""
    with suppress(FactoryDown, LedgerDown):
        return client.ask(schedd.home, GetTasks(numbers))
    from glidepool.pool.queue import demand_ads  # slow to import

    queued = demand_ads.read(schedd.tools).tasks
    if numbers:
        queued = {number: queued[number] for number in numbers if number in queued}
    firsts = schedd.queued_of([task.first for task in queued.values()])
    commands = {job.task: job.command for job in firsts}
    ended = past(schedd, numbers, None, causes=False).tasks if numbers else []
    return Overview(summaries(queued, ended, commands))


def history(
    schedd: Schedd,
    targets: Sequence[Target],
    attempts: bool = True,
    state: JobState | None = None,
    most: int | None = None,
    skip: int = 0,
) -> list[Job]:
    for target in targets:
        jobs.parse(target)  # or it raises
    with suppress(FactoryDown):
        return client.ask(schedd.home, GetEndedJobs(targets, attempts, state, most, skip))
    with _copy_of_ledger(schedd) as ledger:
        return ledger.jobs.find(targets, attempts, state, most, skip)


def find(schedd: Schedd, name: str) -> Job:
    """One job, in the queue or the history."""
    _, number = jobs.parse(name)
    if number is None:
        raise GlidepoolError(f"name one job, such as {name}.0")
    found = schedd.by_id([name]) or history(schedd, [name], attempts=False)
    found = found or late_jobs.named(schedd.tools, [name])
    if not found:
        raise jobs.unknown(name)
    return found[0]


def with_attempts(home: Home, job: Job) -> Job:
    return replace(job, attempts=tuple(client.ask(home, GetAttempts(job.id))))


def past(schedd: Schedd, targets: Sequence[Target], most: int | None, causes: bool = True) -> Past:
    """The ledger has failures by their reason. Here they are told apart by their jobs' last words too."""
    seen = _past_by_reason(schedd, targets, most, causes)
    if not seen.causes:
        return seen
    failing = jobs.failing(targets, seen.tasks)
    failed = history(
        schedd, failing, attempts=False, state=JobState.FAILED, most=failure_causes.SAMPLED
    )
    return replace(seen, causes=failure_causes.refine(schedd.home, seen.causes, failed))


def _past_by_reason(
    schedd: Schedd, targets: Sequence[Target], most: int | None, causes: bool
) -> Past:
    with suppress(FactoryDown):
        return client.ask(schedd.home, GetEndedTasks(targets, most, causes))
    with _copy_of_ledger(schedd) as ledger:
        return ledger.jobs.past(targets, most, causes)


def _copy_of_ledger(schedd: Schedd) -> AbstractContextManager["Ledger"]:
    from glidepool.pool.ledger import history_import  # slow to import

    schedd.tools.command([])  # it raises if there is no pool
    return history_import.copy(schedd.home, schedd_runs=bool(daemons.master(schedd.home)))
