"""The Python API. Each command of `glidepool` is a call to it."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from glidepool.factory.protocol import calls as factory
from glidepool.factory.protocol.calls import NodeFinding
from glidepool.factory.protocol.status import (
    AttemptRow,
    JobLoad,
    NodeRow,
    Status,
    VoShare,
    WaitReason,
)
from glidepool.factory.protocol.wire import Answerer, Call, Result
from glidepool.frontend import calls
from glidepool.frontend.admin import factory_process, site_probe
from glidepool.frontend.admin.site_probe import SiteTest
from glidepool.frontend.jobs.output import Inside, Output
from glidepool.frontend.jobs.waiting import Outcome, Tally
from glidepool.frontend.jobs.why import Finding, Why
from glidepool.frontend.local_backend import LocalBackend
from glidepool.frontend.reports import core_hours
from glidepool.frontend.reports.core_hours import Report
from glidepool.frontend.submission import Task, dag, from_command, submit_text
from glidepool.frontend.submission.from_command import Needs, Over
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool import jobs
from glidepool.pool.condor import daemons
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import FactoryDown, GlidepoolError, Unreachable
from glidepool.pool.home import Home
from glidepool.pool.jobs import ENDED, Attempt, Job, JobState, Overview, Past, Summary, Target
from glidepool.pool.queue.retrying import NewNeeds

if TYPE_CHECKING:
    from glidepool.frontend.admin.doctor import Diagnosis
    from glidepool.frontend.datasets import Datasets
    from glidepool.frontend.remote.client import RemoteBackend

__all__ = [
    "Attempt",
    "Finding",
    "GlidepoolError",
    "Job",
    "JobState",
    "Needs",
    "NodeFinding",
    "Outcome",
    "Output",
    "Overview",
]
__all__ += ["Over", "Past", "Pool", "Report", "SiteTest", "Summary", "Tally", "Task", "Why"]

FAR_FUTURE = 1e12  # seconds since 1970
FOLLOW_EVERY = 0.5  # seconds; twice that while a job prints nothing
NOTE_EVERY = 2  # seconds
UNREACHABLE_FOR = (
    600  # seconds for which `wait` bears with a pool on another machine that has answered before
)


def _pause(waited: float, asking: float) -> float:
    """Seconds until `wait` asks again: few at first, and then never so few that asking burdens the schedd."""
    if waited < 2:
        return max(0.02, waited / 10)
    return min(max(0.25, waited / 60, asking * 10), 5)


class Pool:
    """The pool in the folder `home`, or the one that it is logged in to; by default $GLIDEPOOL_HOME.

    A target is a task, such as 12, or one of its jobs, such as "12.3".
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.home = Home(home)

    @property
    def is_remote(self) -> bool:
        return os.access(self.home.login, os.R_OK)

    # ---- Jobs

    def submit(
        self,
        file: str | os.PathLike[str],
        *assignments: str,
        queue: str | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Task:
        """Queue the jobs of a submit file or a DAG. Assignments ("name=value") and `queue` are as for condor_submit.

        Jobs that no site could ever run are refused, unless by `force`.
        """
        if Path(file).suffix.lower() != ".dag":
            return self._ask(
                calls.Submit(
                    Source(
                        str(file), submit_text.read(Path(file)), assignments, queue, force, dry_run
                    )
                )
            )
        if self.is_remote:
            raise GlidepoolError("a DAG can be submitted only on the pool's own machine")
        if assignments or queue:
            raise GlidepoolError("a DAG takes no name=value or --queue")
        daemons.require_running(self.home)
        return dag.submit(Tools(self.home), Path(file), force, dry_run)

    def run(
        self,
        words: Sequence[str],
        each: Sequence[object] | None = None,
        inputs: Sequence[str] = (),
        needs: Needs | None = None,
        over: Over | None = None,
        force: bool = False,
        dry_run: bool = False,
        into: str | os.PathLike[str] | None = None,
    ) -> Task:
        """Run a command once, `over` a dataset, or for `each` item, which takes the place of {} or comes last.

        Files that the words name travel with it, as do `inputs`. Its output arrives in task-N/, and each job's
        files in task-N/J/, or `into` one folder.
        """
        if over and each is not None:
            raise GlidepoolError("a task is over a dataset or over items, not both")
        lines = (needs or Needs()).lines() + from_command.gathering(into)
        text = (
            from_command.over(words, over, inputs, lines)
            if over
            else from_command.describe(words, each, inputs, lines)
        )
        return self._ask(
            calls.Submit(Source(submit_text.RUN, text, force=force, dry_run=dry_run, is_run=True))
        )

    def tasks(self, *numbers: int) -> Overview:
        """How many jobs of these tasks are in each state; with none, of the tasks in the queue. Quick at any size."""
        return self._ask(calls.ListTasks(numbers))

    def queue(
        self, *targets: Target, state: JobState | None = None, most: int | None = None
    ) -> list[Job]:
        """The jobs that have not ended."""
        return self._ask(calls.ListQueue(targets, state, most))

    def job(self, name: str) -> Job:
        """One job in any state, with its attempts so far."""
        return self._ask(calls.FindJob(name))

    def history(
        self,
        *targets: Target,
        state: JobState | None = None,
        most: int | None = None,
        skip: int = 0,
    ) -> list[Job]:
        """The jobs that have ended, with their attempts. It works while the pool is down."""
        return self._ask(calls.ListHistory(targets, state, most, skip))

    def past(self, *targets: Target, most: int | None = None, causes: bool = True) -> Past:
        """Ended jobs summed up by task, the `most` latest, and their failures by cause."""
        return self._ask(calls.SumUpHistory(targets, most, causes))

    def why(self, target: Target) -> Why:
        """Where a job or a task stands, and what to do."""
        return self._ask(calls.Explain(target))

    def reasons(self, *targets: Target) -> list[WaitReason]:
        """Why jobs wait, each reason with its number of jobs. Nothing is known while the factory is down."""
        try:
            return self._ask(factory.GetReasons(targets))
        except FactoryDown:
            return []

    def wait(
        self,
        *targets: Target,
        timeout: float | None = None,
        progress: Callable[[Tally], None] = lambda _: None,
    ) -> Outcome:
        """Wait until each job has ended or is held. With no target, wait for the tasks now in the queue."""
        targets = targets or tuple(row.task for row in self.tasks().tasks)
        began = heard = time.monotonic()
        noted = 0.0
        while targets:
            asked = time.monotonic()
            noted = asked if asked - noted > NOTE_EVERY else noted
            try:
                if tally := self._ask(calls.CountJobs(targets, noted == asked)):
                    if tally.done:
                        return self._ask(calls.GetOutcome(targets))
                    progress(tally)
                heard = asked
            except Unreachable:  # its factory may be restarting, which disturbs no job
                if heard == began or asked - heard > UNREACHABLE_FOR:
                    raise
            now = time.monotonic()
            if timeout is not None and now - began > timeout:
                raise GlidepoolError(
                    f"still not done after {timeout:g} s; the jobs stay in the queue"
                )
            time.sleep(_pause(now - began, now - asked))
        return Outcome([])

    def logs(self, job: str, error: bool = False, follow: bool = False) -> Iterator[Output]:
        """A job's standard output or error, in pieces; of one that runs, from near its end. `follow` waits for more."""
        offset = None
        while True:
            piece = self._ask(calls.ReadOutput(job, error, offset))
            yield piece
            # An attempt that starts afresh starts its output afresh.
            offset = 0 if piece.state is JobState.WAITING else piece.offset + len(piece.data)
            if not (piece.more or (follow and piece.state not in (*ENDED, JobState.HELD))):
                return
            if piece.state not in ENDED:
                time.sleep(FOLLOW_EVERY)
            if not piece.data:
                time.sleep(FOLLOW_EVERY)

    def tail(self, job: str, error: bool = False) -> bytes:
        """The last 40 KB of its standard output or error."""
        return self._ask(calls.ReadOutput(job, error, -1)).data

    def inspect(self, job: str) -> Inside:
        """A running job's `processes` and `files`."""
        return self._ask(calls.LookInside(job))

    def hold(self, *targets: Target) -> list[str]:
        """Keep jobs from running, stopping those that do. This and the next three return the jobs' ids."""
        return self._ask(calls.Hold(targets))

    def release(self, *targets: Target) -> list[str]:
        return self._ask(calls.Release(targets))

    def remove(self, *targets: Target) -> list[str]:
        return self._ask(calls.Remove(targets))

    def retry(
        self,
        *targets: Target,
        memory: int | None = None,
        seconds: float | None = None,
        disk: int | None = None,
    ) -> list[str]:
        """Run again the jobs that failed or that a fault has held, if wanted with more megabytes or time."""
        if retried := self._ask(calls.Retry(targets, NewNeeds(memory, disk, seconds))):
            return retried
        if not (failed := self.history(*targets, state=JobState.FAILED, most=1)):
            self.why(targets[0])  # is there such a task?
            return []
        how = (
            "submit the DAG again"
            if failed[0].dag_node or failed[0].is_dagman
            else "submit it again"
        )
        raise GlidepoolError(
            f"{failed[0].id} has left HTCondor's queue, and so cannot be retried: {how}"
        )

    @property
    def data(self) -> "Datasets":
        from glidepool.frontend.datasets import Datasets  # slow to import

        return Datasets(self._backend, self.is_remote)

    # ---- From another machine

    def log_in(self, token: str) -> str:
        """Make this folder stand for the pool that issued the token, and say who and where that is."""
        from glidepool.frontend.remote import client

        self.__dict__.pop("_backend", None)
        return client.log_in(self.home, token)

    def fetch(self, task: int, to: str | os.PathLike[str] = ".", remove: bool = False) -> list[str]:
        """Copy here the outputs that a task has so far, and return their names. `remove` then frees their space."""
        if not self.is_remote:
            raise GlidepoolError(
                "this pool is on this machine, so outputs arrive where the task was submitted"
            )
        number, _ = jobs.parse(task)
        return self._remote_backend().fetch(number, Path(to), remove, self.home)

    def issue_token(self, user: str | None, seconds: float) -> str:
        return self._ask(factory.IssueToken(user, seconds))

    def revoke_token(self, user: str | None) -> None:
        self._ask(factory.RevokeToken(user))

    # ---- The pool

    def up(self, progress: Callable[[str, int, int], None] = lambda *_: None) -> None:
        """Start whatever is not running, and return when the pool takes jobs."""
        from glidepool.frontend.admin import start  # slow to import, and most callers never need it

        start.up(self.home, progress)

    def down(
        self, drain: bool = False, now: bool = False, note: Callable[[str], None] = lambda _: None
    ) -> bool:
        """Stop the pool, and say whether it was up. Running jobs finish with `drain`, or wait again with `now`."""
        return factory_process.down(self.home, drain, now, note)

    def back_up(self, file: str | os.PathLike[str]) -> None:
        """Write the pool's settings, keys, queue and ledger to one archive. The pool may be running."""
        from glidepool.pool import backup

        factory_process.require_operator(self.home)
        backup.write(self.home, Path(file))

    def restore(self, file: str | os.PathLike[str]) -> None:
        """Into this pool's folder, which must be new or empty."""
        from glidepool.pool import backup

        backup.restore(self.home, Path(file))

    def ping(self) -> None:
        """Raise unless the factory answers."""
        self._ask(factory.Ping())

    def status(self) -> Status:
        """Sites, pilots and waiting work as the factory last saw them; what `status --json` prints."""
        return self._ask(factory.GetStatus())

    def shares(self) -> list[VoShare]:
        """Each VO's target and delivered share, and its users'; what `share --json` prints."""
        return self._ask(factory.GetShares())

    def report(
        self, since: datetime, until: datetime | None = None, by: Sequence[str] = ("vo",)
    ) -> Report:
        """What became of the core-hours that sites gave in that period, `by` any of "site", "vo" and "user"."""
        found = self._ask(
            factory.GetCoreHours(since.timestamp(), until.timestamp() if until else FAR_FUTURE, by)
        )
        since = datetime.fromtimestamp(found.since, UTC)
        until = datetime.fromtimestamp(found.until, UTC)
        return Report(since, until, found.rows, core_hours.totals(found.rows))

    def load(self, seconds: float) -> JobLoad:
        """The `times` of the last `seconds`, and `series` of `jobs` by `vo` and `site`; waiting ones have no site.

        `known` says for each time whether the queue was being read. Where it was not, `jobs` has None.
        """
        return self._ask(factory.GetLoad(seconds))

    def metrics(self) -> str:
        """In Prometheus's text format."""
        return self._ask(factory.GetMetrics())

    def doctor(self) -> list["Diagnosis"]:
        """Check the pool and its machine. It works while the pool is down."""
        from glidepool.frontend.admin import doctor

        factory_process.require_operator(self.home)
        return list(doctor.examine(self.home))

    def test_site(
        self,
        site: str,
        vo: str | None = None,
        timeout: float | None = None,
        tick: Callable[[str, str], None] = lambda stage, remark: None,
        node: str | None = None,
    ) -> SiteTest:
        """Send one pilot and one job to a site, or to one `node` of it. `tick` is told of each stage that they pass."""
        return site_probe.run(self._backend, site, vo, node, timeout, tick)

    def pause_site(self, site: str, reason: str = "", drain: bool = False) -> None:
        """Send it no more pilots, and cancel its queued ones. With `drain`, running ones take no more jobs."""
        self._ask(factory.PauseSite(site, reason, drain))

    def resume_site(self, site: str) -> None:
        self._ask(factory.ResumeSite(site))

    def pilot_script(self, site: str, vo: str | None = None, cores: int | None = None) -> str:
        """A launcher to run by hand, once, with that site's settings."""
        return self._ask(factory.MakeLauncher(site, vo, cores))

    def nodes(self) -> list[NodeRow]:
        """The nodes that pilots have been on, with their bans; what `node list --json` prints."""
        return self._ask(factory.GetNodes())

    def ban(
        self,
        nodes: str,
        site: str | None = None,
        user: str | None = None,
        reason: str = "",
        seconds: float | None = None,
    ) -> list[str]:
        """Start no more jobs on a node, or on those that match a pattern; returns the known ones, as "site/node"."""
        return self._ask(factory.BanNodes(nodes, site, user, reason, seconds))

    def unban(self, nodes: str, site: str | None = None, exact: bool = False) -> int:
        """Lift bans, automatic ones too, and return how many. If `exact`, a pattern lifts only its own ban."""
        return self._ask(factory.UnbanNodes(nodes, site, exact))

    def attempts_on(
        self,
        node: str,
        site: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[AttemptRow]:
        """Whose jobs ran on a node in that period."""
        start = since.timestamp() if since else 0
        end = until.timestamp() if until else FAR_FUTURE
        return self._ask(factory.GetAttemptsOnNode(node, site, start, end))

    def rotate_key(self) -> str:
        """Replace the key that signs tokens, stopping no job, and return the new one's name."""
        return self._ask(factory.RotateKey())

    def _ask(self, call: Call[Result]) -> Result:
        return self._backend.ask(call)

    @cached_property
    def _backend(self) -> Answerer:
        return self._remote_backend() if self.is_remote else LocalBackend(self.home)

    def _remote_backend(self) -> "RemoteBackend":
        from glidepool.frontend.remote.client import RemoteBackend  # slow to import

        return RemoteBackend(self.home.login.read_text())
