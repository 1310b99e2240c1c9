"""What `Pool` puts its calls to on the pool's own machine. A remote user's calls end up here too."""

import os
from collections.abc import Sequence
from contextlib import suppress

from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import TasksChanged
from glidepool.factory.protocol.wire import Call, Result, Router
from glidepool.frontend import calls, submission
from glidepool.frontend.jobs import changes, lookup, output, streams, waiting, why
from glidepool.pool import files, jobs
from glidepool.pool.condor import daemons
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.jobs import Job, Overview, Past, Target
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd


class LocalBackend:
    """It carries out the calls of `frontend.calls`, and passes all others to the factory."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._schedd = Schedd(Tools(home))
        self._last_count: tuple[object, waiting.Tally | None] = (None, None)
        self._router = Router(
            [
                *(self._submit, self._queue, self._tasks, self._job, self._history, self._past),
                *(self._count, self._outcome, self._explain, self._output, self._inside),
                *(self._hold, self._release, self._remove, self._retry),
            ]
        )

    def ask(self, call: Call[Result]) -> Result:
        if self._router.handles(call):
            return self._router.answer(call, os.getuid())
        return client.ask(self._home, call)

    def _submit(self, call: calls.Submit) -> submission.Task:
        task = submission.submit(self._running().tools, call.given)
        self._tell_factory([] if call.given.dry_run else [task.task])
        return task

    def _queue(self, call: calls.ListQueue) -> list[Job]:
        schedd = self._running()
        wanted = selection.in_state(call.state) & ~selection.DAGMAN
        found = []
        for batch in jobs.batches(call.targets):
            found += schedd.queued(selection.named(batch) & wanted, call.most)
        return found[: call.most]

    def _tasks(self, call: calls.ListTasks) -> Overview:
        return lookup.overview(self._running(), call.numbers)

    def _job(self, call: calls.FindJob) -> Job:
        (job,) = streams.located(self._home, [lookup.find(self._running(), call.job)])
        return lookup.with_attempts(self._home, job)

    def _history(self, call: calls.ListHistory) -> list[Job]:
        ended = lookup.history(
            self._schedd, call.targets, state=call.state, most=call.most, skip=call.skip
        )
        return streams.located(self._home, ended)

    def _past(self, call: calls.SumUpHistory) -> Past:
        return lookup.past(self._schedd, call.targets, call.most, call.causes)

    def _count(self, call: calls.CountJobs) -> waiting.Tally | None:
        """An answer serves until the queue's file changes, since asking the schedd is costly.

        `wait` asks for notes every few seconds, and those are always fresh.
        """
        schedd = self._running()
        question = (call.targets, files.stamp(self._home.queue_log))
        last_question, tally = self._last_count
        if call.with_notes or question != last_question or not tally:
            tally = waiting.tally(schedd, call.targets, call.with_notes)
            self._last_count = (question, tally)
        return tally

    def _outcome(self, call: calls.GetOutcome) -> waiting.Outcome:
        return waiting.outcome(self._running(), call.targets)

    def _explain(self, call: calls.Explain) -> why.Why:
        return why.explain(self._running(), call.target)

    def _output(self, call: calls.ReadOutput) -> output.Output:
        return output.output(self._running(), call.job, call.error, call.offset)

    def _inside(self, call: calls.LookInside) -> output.Inside:
        return output.inside(self._running(), call.job)

    def _hold(self, call: calls.Hold) -> list[str]:
        return self._changed(call.targets, changes.hold(self._running(), call.targets))

    def _release(self, call: calls.Release) -> list[str]:
        return self._changed(call.targets, changes.release(self._running(), call.targets))

    def _remove(self, call: calls.Remove) -> list[str]:
        return self._changed(call.targets, changes.remove(self._running(), call.targets))

    def _retry(self, call: calls.Retry) -> list[str]:
        return self._changed(call.targets, changes.retry(self._running(), call.targets, call.needs))

    def _changed(self, targets: Sequence[Target], ids: list[str]) -> list[str]:
        self._tell_factory([task for task, _ in map(jobs.parse, targets)])
        return ids

    def _tell_factory(self, tasks: list[int]) -> None:
        """It reads a large queue seldom, and would go on showing these tasks as they were."""
        with suppress(GlidepoolError):
            client.ask(self._home, TasksChanged(tasks))

    def _running(self) -> Schedd:
        daemons.require_running(self._home)
        return self._schedd
