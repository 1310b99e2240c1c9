"""What the factory tells users of their jobs: from the ledger and its last cycle, which is quick at any size."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping

from glidepool.factory import tuning
from glidepool.factory.causes import Reason
from glidepool.factory.control import submit_check
from glidepool.factory.control.recounts import Recounts
from glidepool.factory.gateway.job_inspection import JobInspection
from glidepool.factory.protocol import calls
from glidepool.factory.protocol.status import Component, WaitReason
from glidepool.factory.state import CycleResult, FactoryState
from glidepool.pool import clock, jobs
from glidepool.pool.demand import QueuedTask, Shape, summaries
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import Attempt, Job, Overview, Past
from glidepool.pool.ledger.history_import import HistoryImport
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.queue import demand_ads, selection
from glidepool.pool.queue.schedd import Schedd

TASKS_WITH_ENDED_JOBS = 20_000  # the latest in the queue, which are looked up in the ledger


class JobQueries:
    """Commands' threads call it, several at once."""

    def __init__(
        self,
        state: FactoryState,
        ledger: Ledger,
        schedd: Schedd,
        history: HistoryImport,
        inspection: JobInspection,
    ) -> None:
        self._state = state
        self._ledger = ledger
        self._schedd = schedd
        self._history = history
        self._inspection = inspection
        self._recounts = Recounts(schedd)
        self._lock = threading.Lock()
        self._commands: dict[int, str] = {}
        """By task, the command of its first job."""

    def handlers(self) -> list[Callable[..., object]]:
        """Those that need no fresh cycle, as `tasks` and `reasons` do."""
        return [
            self.changed,
            self.ended_jobs,
            self.ended_tasks,
            self.attempts,
            self.judge,
            self._inspection.ask,
        ]

    def tasks(self, call: calls.GetTasks) -> Overview:
        last = self._state.last
        if last.time and not last.is_queue_known:
            why = self._state.problems.get(Component.HTCONDOR, "it cannot be read")
            raise GlidepoolError(f"the queue is unknown: {why}")
        queued = self._recounts.apply(last.demand.tasks, last.read_at)
        if call.numbers:
            self._history.catch_up()
            queued = {number: queued[number] for number in call.numbers if number in queued}
        commands = self._commands_of(queued, last)
        ended = self._ledger.jobs.tasks(call.numbers or list(queued)[-TASKS_WITH_ENDED_JOBS:])
        age = clock.now() - last.time if last.time else 0
        return Overview(summaries(queued, ended, commands), age)

    def changed(self, call: calls.TasksChanged) -> None:
        self._recounts.note(call.numbers, clock.now())

    def reasons(self, call: calls.GetReasons) -> list[WaitReason]:
        """Of jobs that are alike, the older ones are taken to start first."""
        last = self._state.last
        planned = last.plan.reasons
        wanted = [jobs.parse(target) for target in call.targets]
        found: Counter[Reason] = Counter()
        ahead: Counter[Shape] = Counter()
        for number, task in sorted(self._recounts.apply(last.demand.tasks, last.read_at).items()):
            if not wanted or (number, None) in wanted:
                for shape, count in task.waiting.items():
                    found += _slice(planned.get(shape, {}), ahead[shape], count)
            else:
                for cluster, job in wanted:
                    if job is not None and cluster in task.clusters:
                        for shape in self._shapes_of(task, f"{cluster}.{job}"):
                            position = min(
                                max(0, job - task.first_waiting), task.waiting[shape] - 1
                            )
                            found += _slice(planned.get(shape, {}), ahead[shape] + position, 1)
            ahead.update(task.waiting)
        return [_wait_reason(reason, count) for reason, count in found.most_common()]

    def ended_jobs(self, call: calls.GetEndedJobs) -> list[Job]:
        self._history.catch_up()
        return self._ledger.jobs.find(call.targets, call.attempts, call.state, call.most, call.skip)

    def ended_tasks(self, call: calls.GetEndedTasks) -> Past:
        self._history.catch_up()
        return self._ledger.jobs.past(call.targets, call.most, call.causes)

    def attempts(self, call: calls.GetAttempts) -> list[Attempt]:
        self._history.read_attempts()
        return self._ledger.jobs.attempts(call.job)

    def judge(self, call: calls.JudgeJobs) -> list[calls.Verdict]:
        last = self._state.last
        if not last.time:
            return []
        return [
            submit_check.judge(text, user, self._state.settings, last.snapshot)
            for text, user in call.ads
        ]

    def _commands_of(self, tasks: Mapping[int, QueuedTask], last: CycleResult) -> Mapping[int, str]:
        """The schedd is asked only once for each task."""
        with self._lock:
            known = self._commands
            commands = {
                number: known[number] for number in known.keys() & {*last.demand.tasks, *tasks}
            }
            unnamed = [task.first for number, task in tasks.items() if number not in commands]
            commands |= {
                job.task: job.command for job in self._schedd.by_id(unnamed[: tuning.TASKS_NAMED])
            }
            self._commands = commands
        return commands

    def _shapes_of(self, task: QueuedTask, job: str) -> list[Shape]:
        """The job's shape, if it waits."""
        if len(task.waiting) <= 1:
            return list(task.waiting)
        return list(demand_ads.read(self._schedd.tools, selection.named([job])).waiting)


def _wait_reason(reason: Reason, count: int) -> WaitReason:
    cause = reason.cause
    row = WaitReason(cause=cause, reason=reason.text, jobs=count, hopeless=cause.is_hopeless)
    if reason.gist:
        row["gist"] = reason.gist
    return row


def _slice(reasons: Mapping[Reason, int], skip: int, count: int) -> Counter[Reason]:
    """The reasons of `count` jobs, after the first `skip`."""
    found: Counter[Reason] = Counter()
    for reason, jobs_with_it in reasons.items():
        found[reason] = min(count, max(0, jobs_with_it - skip))
        skip = max(0, skip - jobs_with_it)
        count -= found[reason]
    return found
