"""What the factory tells users of their jobs: from the books, and its last snapshot, which is quick at any size."""

import threading
from collections import Counter
from dataclasses import asdict
from typing import Any

from glidepool.factory import tuning
from glidepool.factory.control import submit_check
from glidepool.factory.control.recounts import Recounts
from glidepool.factory.cycle import Factory
from glidepool.factory.planner.snapshot import Reason
from glidepool.pool import clock, demand, jobs
from glidepool.pool.demand import Queued, Shape
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import JobState, Target


class Answers:
    def __init__(self, factory: Factory) -> None:
        self._factory, self._lock = factory, threading.Lock()
        self._recounts = Recounts(factory.tools)
        self._commands: dict[int, str] = {}

    def tasks(self, numbers: list[int]) -> dict[str, Any]:
        """Those that are named, else those in the queue."""
        factory = self._factory
        if factory.last and factory.last[1].waiting is None:
            raise GlidepoolError(f"the queue is unknown: {factory.problems.get('HTCondor', 'it cannot be read')}")
        if numbers:
            factory.books.catch_up()
        queued = {task: row for task, row in self._current().items() if not numbers or task in numbers}
        with self._lock:
            self._commands = {
                task: self._commands[task] for task in self._commands.keys() & {*factory.demand.tasks, *queued}
            }
            unnamed = [row.first for task, row in queued.items() if task not in self._commands]
            self._commands |= {
                job.task: job.command for job in jobs.by_id(factory.tools, unnamed[: tuning.TASKS_NAMED])
            }
            commands = self._commands
        rows = {row.task: asdict(row) for row in factory.ledger.jobs.tasks(numbers or list(queued)[-20_000:])}
        for task, row in queued.items():
            counts = {"waiting": row.waiting.total() + row.unmade, "running": row.running, "held": row.held}
            rows[task] = rows.get(task, {}) | {"task": task, "vo": row.vo, "user": row.user, "dag": row.dag, **counts}
            rows[task].setdefault("command", commands.get(task, ""))
        age = clock.now() - factory.last[0] if factory.last else 0
        return {"age": age, "tasks": [rows[task] for task in sorted(rows)]}

    def changed(self, tasks: list[int]) -> None:
        """A command has changed these tasks, and its user will expect to see that."""
        self._recounts.note(map(int, tasks), clock.now())

    def _current(self) -> dict[int, Queued]:
        read_at = self._factory.read_at  # first: it is set after the demand
        return self._recounts.apply(self._factory.demand.tasks, read_at)

    def reasons(self, targets: list[Target]) -> list[dict[str, Any]]:
        """Why these jobs wait. Of jobs that are alike, the older ones are taken to start first."""
        factory = self._factory
        planned, tasks = factory.last[2].reasons if factory.last else {}, self._current()
        wanted = [jobs.parse(target) for target in targets]
        found: Counter[Reason] = Counter()
        ahead: Counter[Shape] = Counter()
        for task, row in sorted(tasks.items()):
            if not wanted or (task, None) in wanted:
                for shape, count in row.waiting.items():
                    found += _slice(planned.get(shape, {}), ahead[shape], count)
            else:
                for cluster, number in wanted:
                    if number is not None and cluster in row.clusters:
                        for shape in self._shapes(row, cluster, number):
                            place = min(max(0, number - row.first_waiting), row.waiting[shape] - 1)
                            found += _slice(planned.get(shape, {}), ahead[shape] + place, 1)
            ahead.update(row.waiting)
        return [
            {"cause": reason.cause, "reason": reason.text, "jobs": count, "hopeless": reason.cause.is_hopeless}
            for reason, count in found.most_common()
        ]

    def history(
        self, targets: list[Target], attempts: bool, state: str | None, most: int | None, skip: int
    ) -> list[jobs.Job]:
        self._factory.books.catch_up()
        return self._factory.ledger.jobs.find(targets, attempts, JobState(state) if state else None, most, skip)

    def attempts_of(self, job: str) -> list[jobs.Attempt]:
        self._factory.books.read_attempts()
        return self._factory.ledger.jobs.attempts(job)

    def past(self, targets: list[Target], most: int | None, causes: bool) -> dict[str, Any]:
        self._factory.books.catch_up()
        return self._factory.books.past(targets, most, causes)

    def preview(self, ads: list[tuple[str, str]]) -> list[dict[str, Any]]:
        factory = self._factory
        return (
            [submit_check.judge(text, user, factory.settings, factory.last[1]) for text, user in ads]
            if factory.last
            else []
        )

    def peek(self, job: str, what: str, offset: int, caller: int) -> dict[str, Any]:
        return self._factory.reception.peeks.ask(job, what, offset, caller, self._factory.gateway.wake)

    def _shapes(self, row: demand.Queued, cluster: int, number: int) -> list[Shape]:
        if len(row.waiting) <= 1:
            return list(row.waiting)
        return list(demand.read(self._factory.tools, f"ClusterId == {cluster} && ProcId == {number}").waiting)


def _slice(reasons: dict[Reason, int], skip: int, count: int) -> Counter[Reason]:
    found: Counter[Reason] = Counter()
    for reason, jobs_with_it in reasons.items():
        found[reason] = min(count, max(0, jobs_with_it - skip))
        skip, count = max(0, skip - jobs_with_it), count - found[reason]
    return found
