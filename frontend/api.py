"""The Python API. Each command of `glidepool` is a call to it."""

import os
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from glidepool.frontend import site_test, submission, waiting
from glidepool.frontend.site_test import SiteTest
from glidepool.frontend.submission import Task
from glidepool.frontend.waiting import Outcome, Tally
from glidepool.pool import control, daemons, jobs
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.jobs import Attempt, Job, JobState
from glidepool.pool.tools import Tools

__all__ = ["Attempt", "GlidepoolError", "Job", "JobState", "Outcome", "Pool", "SiteTest", "Tally", "Task"]

Target = str | int
"""A task, such as 12, or one of its jobs, such as "12.3"."""


class Pool:
    """The pool in the folder `home`; by default $GLIDEPOOL_HOME, or the user's state folder."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.home = Home(home)
        self._tools = Tools(self.home)

    def up(self, progress: Callable[[str, int, int], None] = lambda *_: None) -> None:
        """Start whatever is not running, and return when the pool takes jobs."""
        from glidepool.frontend import operation  # slow to import, and most callers never need it

        operation.up(self.home, progress)

    def down(self, drain: bool = False, now: bool = False, note: Callable[[str], None] = lambda _: None) -> bool:
        """Stop the pool, and say whether it was up. Running jobs finish with `drain`, or wait again with `now`."""
        from glidepool.frontend import operation

        return operation.down(self.home, drain, now, note)

    def submit(self, file: str | os.PathLike[str], *assignments: str, queue: str | None = None) -> Task:
        """Queue the jobs of a submit file. Assignments ("name=value") and `queue` are as for condor_submit."""
        return submission.submit(self._running(), Path(file), assignments, queue)

    def queue(self, *targets: Target) -> list[Job]:
        """The jobs that have not ended."""
        return jobs.queued(self._running(), jobs.constraint(targets))

    def history(self, *targets: Target) -> list[Job]:
        """The jobs that have ended, with their attempts. It works while the pool is down."""
        return jobs.ended(self._tools, jobs.constraint(targets), schedd_runs=bool(daemons.master(self.home)))

    def wait(
        self, *targets: Target, timeout: float | None = None, progress: Callable[[Tally], None] = lambda _: None
    ) -> Outcome:
        """Wait until each job has ended or is held. With no target, wait for the tasks now in the queue."""
        return waiting.wait(self._running(), targets, timeout, progress)

    def remove(self, *targets: Target) -> list[str]:
        """Remove jobs from the queue, stopping those that run, and return their ids."""
        if not targets:
            raise GlidepoolError("name the tasks or jobs to remove")
        which = jobs.constraint(targets)
        found = dict.fromkeys(job.id for job in self.queue(*targets))
        if not found:
            raise GlidepoolError(f"nothing of {' '.join(map(str, targets))} is in the queue. See: glidepool q")
        self._tools.run("condor_rm", "-reason", "by glidepool rm", "-constraint", which, check=False)
        # condor_rm passes over other users' jobs in silence.
        if kept := [job for job in self.queue(*targets) if job.id in found]:
            raise GlidepoolError(f"{len(kept)} of {len(found)} not removed: {kept[0].id} belongs to {kept[0].user}")
        return list(found)

    def status(self) -> dict[str, Any]:
        """Sites, pilots and waiting work as the factory last saw them; what `status --json` prints."""
        report: dict[str, Any] = control.ask(self.home, "status")
        return report

    def shares(self) -> list[dict[str, Any]]:
        """Each VO's target and delivered share, and its users'; what `share --json` prints."""
        return list(control.ask(self.home, "shares"))

    def reasons(self, *targets: Target) -> list[dict[str, Any]]:
        """Why jobs wait, each reason with its number of jobs. Nothing is known while the factory is down."""
        try:
            return list(control.ask(self.home, "reasons", which=jobs.constraint(targets)))
        except control.FactoryDown:
            return []

    def test_site(
        self,
        site: str,
        vo: str | None = None,
        timeout: float | None = None,
        tick: Callable[[str, str], None] = lambda stage, remark: None,
    ) -> SiteTest:
        """Send one pilot and one job to a site. `tick` is told of each stage that they pass."""
        return site_test.run(self.home, site, vo, timeout, tick)

    def pause_site(self, site: str, reason: str = "", drain: bool = False) -> None:
        """Send it no more pilots, and cancel its queued ones. With `drain`, running ones take no more jobs."""
        control.ask(self.home, "pause", site=site, reason=reason, drain=drain)

    def resume_site(self, site: str) -> None:
        control.ask(self.home, "resume", site=site)

    def pilot_script(self, site: str, vo: str | None = None, cores: int | None = None) -> str:
        """A launcher to run by hand, once, with that site's settings."""
        return str(control.ask(self.home, "launcher", site=site, vo=vo, cores=cores))

    def nodes(self) -> list[dict[str, Any]]:
        """The nodes that pilots have been on, with their bans; what `node list --json` prints."""
        return list(control.ask(self.home, "nodes"))

    def ban(
        self,
        nodes: str,
        site: str | None = None,
        user: str | None = None,
        reason: str = "",
        seconds: float | None = None,
    ) -> None:
        """Start no more jobs on a node, or on those that match a pattern. Running jobs finish."""
        control.ask(self.home, "ban", nodes=nodes, site=site, user=user, reason=reason, seconds=seconds)

    def unban(self, nodes: str, site: str | None = None) -> int:
        """Lift bans, automatic ones too, and return how many."""
        return int(control.ask(self.home, "unban", nodes=nodes, site=site))

    def attempts_on(
        self, node: str, site: str | None = None, since: datetime | None = None, until: datetime | None = None
    ) -> list[dict[str, Any]]:
        """Whose jobs ran on a node in that period."""
        period = {"since": since.timestamp() if since else 0, "until": until.timestamp() if until else 1e12}
        return list(control.ask(self.home, "attempts", node=node, site=site, **period))

    def rotate_key(self) -> str:
        """Replace the key that signs tokens, stopping no job, and return the new one's name."""
        return str(control.ask(self.home, "rotate_key"))

    def _running(self) -> Tools:
        daemons.require_running(self.home)
        return self._tools
