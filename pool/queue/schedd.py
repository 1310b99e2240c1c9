"""Finding, counting and changing jobs in the pool's own schedd."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from glidepool.pool import jobs
from glidepool.pool.condor.tools import Tools
from glidepool.pool.jobs import Job, Target
from glidepool.pool.queue import job_ads, selection
from glidepool.pool.queue.job_ads import Ad
from glidepool.pool.queue.selection import JobStatus, Selection


class JobCounts(NamedTuple):
    """How many jobs are in each state before their end."""

    waiting: int
    running: int
    held: int


class RunningAt(NamedTuple):
    """Where a job runs, and for which Unix account."""

    pilot: str
    owner: str


class Schedd:
    """It is asked with the caller's rights. A query that fails raises ProgramError."""

    def __init__(self, tools: Tools) -> None:
        self.tools = tools
        self.home = tools.home

    # ---- Reading

    def find(self, which: Selection, most: int | None = None) -> list[Job]:
        """The jobs in order, with those that have ended and that the schedd still holds."""
        found = map(job_ads.read, self.ads(which, job_ads.ATTRIBUTES, most))
        return sorted(found, key=jobs.order)

    def queued(self, which: Selection, most: int | None = None) -> list[Job]:
        return self.find(which & selection.NOT_ENDED, most)

    def queued_of(self, targets: Sequence[Target]) -> list[Job]:
        """As `queued`, for any number of targets."""
        return [
            job for batch in jobs.batches(targets) for job in self.queued(selection.named(batch))
        ]

    def by_id(self, ids: Sequence[str]) -> list[Job]:
        if not ids:
            return []
        ads = self.tools.ads("condor_q", "-allusers", *ids, attributes=job_ads.ATTRIBUTES)
        return [job_ads.read(ad) for ad in ads]

    def count(self, which: Selection) -> JobCounts:
        """The schedd counts, so this is quick for any number of jobs."""
        constraint = (which & selection.NOT_ENDED).constraint
        said = self.tools.run("condor_q", "-allusers", "-totals", "-constraint", constraint).stdout
        totals = next(line for line in said.splitlines() if " jobs; " in line)
        counts = {word: int(number) for number, word in re.findall(r"(\d+) (\w+)", totals)}
        return JobCounts(counts["idle"], counts["running"] + counts["suspended"], counts["held"])

    def owners(self, which: Selection) -> dict[str, str]:
        """The ids of the jobs, in order, each with its Unix account."""
        said = self.tools.run(
            "condor_q", "-allusers", "-constraint", which.constraint, "-af:j", "Owner"
        )
        words = said.stdout.split()
        owners = dict(zip(words[::2], words[1::2], strict=True))
        return {job: owners[job] for job in sorted(owners, key=jobs.parse)}

    def claim_of(self, job: str) -> RunningAt | None:
        """None unless the job runs on a pilot."""
        wanted = ("JobStatus", "Owner", "MachineAttrGlidepoolPilot0")
        for ad in self.tools.ads("condor_q", "-allusers", job, attributes=wanted):
            if ad["JobStatus"] == JobStatus.RUNNING and (
                pilot := ad.get("MachineAttrGlidepoolPilot0")
            ):
                return RunningAt(pilot, ad["Owner"])
        return None

    # ---- Changing. Each says whether HTCondor reported success; it passes over others' jobs in silence.

    def hold(self, which: Selection, reason: str) -> bool:
        return self._act("condor_hold", which, "-reason", reason)

    def release(self, which: Selection) -> bool:
        return self._act("condor_release", which)

    def remove(self, which: Selection, reason: str) -> bool:
        return self._act("condor_rm", which, "-reason", reason)

    def release_task(self, task: int) -> None:
        """Release a task that was submitted on hold. By its number, that is quick in any queue."""
        self.tools.run("condor_release", str(task))

    # ---- For this package alone

    def ads(
        self, which: Selection, attributes: Sequence[str], most: int | None = None
    ) -> Sequence[Ad]:
        limit = ["-limit", str(most)] if most else []
        query = ["-allusers", *limit, "-constraint", which.constraint]
        return self.tools.ads("condor_q", *query, attributes=attributes)

    def edit(self, which: Selection, expressions: Mapping[str, str]) -> None:
        assignments = [f"{name}={text}" for name, text in expressions.items()]
        self._act("condor_qedit", which, *assignments)

    def _act(self, tool: str, which: Selection, *arguments: str) -> bool:
        done = self.tools.run(tool, "-constraint", which.constraint, *arguments, check=False)
        return done.returncode == 0
