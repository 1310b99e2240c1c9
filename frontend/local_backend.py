"""What a user can ask of a pool on this machine. Each is one call, so that it can also be made from another."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from glidepool.factory.protocol import client
from glidepool.frontend import submission
from glidepool.frontend.jobs import changes, lookup, output, streams, waiting, why
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool import jobs
from glidepool.pool.condor import daemons
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.jobs import Job, JobState, Target


class Desk:
    def __init__(self, home: Home) -> None:
        self._home, self._tools = home, Tools(home)

    def submit(self, given: Source) -> submission.Task:
        task = submission.submit(self._running(), given)
        self._tell_factory([] if given.dry_run else [task.task])
        return task

    def queue(self, targets: Sequence[Target], state: JobState | None, most: int | None) -> list[Job]:
        tools, wanted = self._running(), f"{jobs.in_state(state)} && !({jobs.IS_DAGMAN})"
        batches = (jobs.queued(tools, f"{jobs.constraint(batch)} && {wanted}", most) for batch in jobs.batches(targets))
        return [job for batch in batches for job in batch][:most]

    def job(self, name: str) -> Job:
        (job,) = streams.located(self._home, [lookup.find(self._running(), name)])
        return lookup.with_attempts(self._tools, job)

    def overview(self, numbers: Sequence[int]) -> lookup.Overview:
        return lookup.overview(self._running(), numbers)

    def history(self, targets: Sequence[Target], state: JobState | None, most: int | None, skip: int) -> list[Job]:
        return streams.located(self._home, lookup.history(self._tools, targets, True, state, most, skip))

    def past(self, targets: Sequence[Target], most: int | None, causes: bool) -> lookup.Past:
        return lookup.past(self._tools, targets, most, causes)

    def tally(self, targets: Sequence[Target], notes: bool) -> waiting.Tally | None:
        return waiting.tally(self._running(), targets, notes)

    def outcome(self, targets: Sequence[Target]) -> waiting.Outcome:
        return waiting.outcome(self._running(), targets)

    def why(self, target: Target) -> why.Why:
        return why.explain(self._running(), target)

    def hold(self, targets: Sequence[Target]) -> list[str]:
        return self._change(changes.hold, targets)

    def release(self, targets: Sequence[Target]) -> list[str]:
        return self._change(changes.release, targets)

    def remove(self, targets: Sequence[Target]) -> list[str]:
        return self._change(changes.remove, targets)

    def retry(
        self, targets: Sequence[Target], memory: int | None, seconds: float | None, disk: int | None
    ) -> list[str]:
        return self._change(partial(changes.retry, memory=memory, seconds=seconds, disk=disk), targets)

    def output(self, job: str, error: bool, offset: int | None) -> output.Output:
        return output.output(self._running(), job, error, offset)

    def inside(self, job: str) -> dict[str, Any]:
        return output.inside(self._running(), job)

    def ask(self, verb: str, arguments: dict[str, Any]) -> Any:
        """The factory, which knows who is asking."""
        return client.ask(self._home, verb, **arguments)

    def _change(self, action: Callable[[Tools, Sequence[Target]], list[str]], targets: Sequence[Target]) -> list[str]:
        ids = action(self._running(), targets)
        self._tell_factory([jobs.parse(target)[0] for target in targets])
        return ids

    def _tell_factory(self, tasks: list[int]) -> None:
        """It reads a large queue seldom, and would go on showing these tasks as they were."""
        with suppress(GlidepoolError):
            client.ask(self._home, "changed", tasks=tasks)

    def _running(self) -> Tools:
        daemons.require_running(self._home)
        return self._tools
