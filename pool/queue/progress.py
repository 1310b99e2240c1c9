"""What `wait` needs to know: whether jobs will yet run without anybody's help."""

from collections.abc import Sequence
from typing import NamedTuple

from glidepool.pool.queue import late_jobs, selection
from glidepool.pool.queue.job_ads import Ad
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.queue.selection import Selection, Universe

_NODES_AT_WORK = ("DAG_NodesReady", "DAG_NodesPrerun", "DAG_NodesPostrun")


class LiveJob(NamedTuple):
    """A job that runs, or is yet to."""

    is_of_dag: bool


def first_alive(schedd: Schedd, which: Selection) -> LiveJob | None:
    for ad in schedd.ads(which & selection.ALIVE, ("JobUniverse", "DAGManJobId"), most=1):
        return LiveJob(is_of_dag=ad["JobUniverse"] == Universe.SCHEDULER or "DAGManJobId" in ad)
    return None


def makes_more(schedd: Schedd, which: Selection) -> bool:
    """Whether a task with `max_idle` has jobs yet to make, and can."""
    return any(task.makes_more for task in late_jobs.tasks(schedd.tools, which))


def nodes_awaited(schedd: Schedd, which: Selection) -> int | None:
    """How many jobs the queue holds, if every DAGMan among these does nothing but wait for them."""
    wanted = (
        "ClusterId",
        "DAGManJobId",
        "JobUniverse",
        "QDate",
        "DAG_AdUpdateTime",
        "DAG_NodesQueued",
    )
    ads = schedd.ads(which & selection.NOT_ENDED, (*wanted, *_NODES_AT_WORK))
    dagmans = [ad for ad in ads if ad["JobUniverse"] == Universe.SCHEDULER]
    if all(_only_waits(dagman, ads) for dagman in dagmans):
        return len(ads) - len(dagmans)
    return None


def _only_waits(dagman: Ad, ads: Sequence[Ad]) -> bool:
    queued_at = {
        ad["ClusterId"]: ad["QDate"] for ad in ads if ad.get("DAGManJobId") == dagman["ClusterId"]
    }
    if not queued_at or dagman.get("DAG_AdUpdateTime", 0) <= max(queued_at.values()):
        return False  # its own counts may be out of date
    is_at_work = any(dagman.get(name) for name in _NODES_AT_WORK)
    return dagman.get("DAG_NodesQueued") == len(queued_at) and not is_at_work
