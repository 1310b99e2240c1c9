"""Jobs that the schedd has yet to make, since their task has `max_idle` or `max_materialize`.

Holding such a task also stops the making of its jobs, and only releasing the task starts it again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from glidepool.pool import jobs
from glidepool.pool.condor import hold_codes
from glidepool.pool.condor.tools import Tools
from glidepool.pool.jobs import Job, Target
from glidepool.pool.queue import job_ads, selection
from glidepool.pool.queue.job_ads import Ad
from glidepool.pool.queue.selection import JobStatus, Selection

_HELD_BY_PERSON = 1
PAUSED = (_HELD_BY_PERSON, -1)
"""The values of JobMaterializePaused with which a task is held: by a person, or for an error."""
_LIMITS = ("JobMaterializeMaxIdle", "JobMaterializeLimit")
_ATTRIBUTES = (
    *job_ads.ATTRIBUTES,
    *_LIMITS,
    *("JobMaterializeNextProcId", "JobMaterializePaused", "JobMaterializePauseReason"),
    *("TotalSubmitProcs", "JobsHeld", "Owner"),
)
_HAS_UNMADE = Selection("(JobMaterializeNextProcId ?: 0) < TotalSubmitProcs") & selection.among(
    "(JobMaterializePaused ?: 0)", (0, *PAUSED)
)


@dataclass(frozen=True)
class LateTask:
    """A task with jobs yet to be made."""

    _ad: Ad

    @property
    def owner(self) -> str:
        return str(self._ad["Owner"])

    @property
    def numbers(self) -> range:
        return range(self._ad.get("JobMaterializeNextProcId", 0), self._ad["TotalSubmitProcs"])

    @property
    def is_held(self) -> bool:
        return self._ad.get("JobMaterializePaused") in PAUSED

    @property
    def makes_more(self) -> bool:
        """It does not while it is held, or while held jobs take up all of its limit."""
        limits = [self._ad[name] for name in _LIMITS if self._ad.get(name, -1) >= 0]
        return not self.is_held and all(self._ad["JobsHeld"] < limit for limit in limits)

    def ids(self) -> list[str]:
        return [f"{self._ad['ClusterId']}.{number}" for number in self.numbers]

    def job(self, number: int) -> Job:
        """As far as it is known: what depends on its number is not."""
        ad = {**self._ad, "ProcId": number, "JobStatus": JobStatus.IDLE}
        for name in ("Args", "Arguments", "Out", "Err"):
            ad.pop(name, None)
        if self.is_held:
            ad["JobStatus"] = JobStatus.HELD
            ad["HoldReason"] = ad.get("JobMaterializePauseReason", "")
            if ad["JobMaterializePaused"] == _HELD_BY_PERSON:
                ad["HoldReasonCode"] = hold_codes.BY_PERSON
        return job_ads.read(ad)


def tasks(tools: Tools, which: Selection) -> list[LateTask]:
    query = ["-allusers", "-factory", "-constraint", (which & _HAS_UNMADE).constraint]
    return [LateTask(ad) for ad in tools.ads("condor_q", *query, attributes=_ATTRIBUTES)]


def named(tools: Tools, targets: Sequence[Target]) -> list[Job]:
    """The unmade jobs among these jobs, and those of these tasks."""
    found: list[Job] = []
    for batch in jobs.batches(targets):
        wanted = set(map(jobs.parse, batch))
        for task in tasks(tools, selection.in_clusters({cluster for cluster, _ in wanted})):
            cluster = task.job(0).task
            if (cluster, None) in wanted:
                numbers = list(task.numbers)
            else:
                numbers = [number for number in task.numbers if (cluster, number) in wanted]
            found += map(task.job, numbers)
    return found
