"""Reading a whole queue as `Demand`.

The schedd does the grouping, so the answer grows with the number of shapes and not of jobs.
"""

import math
import re
from collections import Counter
from typing import NamedTuple

from glidepool.pool import jobs, places
from glidepool.pool.condor import submit_dialects
from glidepool.pool.condor.classads import classad2
from glidepool.pool.condor.tools import Tools
from glidepool.pool.demand import Demand, QueuedTask, RunningJobs, Shape
from glidepool.pool.jobs import JobState
from glidepool.pool.places import SiteOrNode
from glidepool.pool.queue import late_jobs, selection
from glidepool.pool.queue.selection import JobStatus, Selection, Universe
from glidepool.pool.resources import Resources

PATIENCE = 600  # seconds; the schedd groups about 8,000 jobs in one
MEMORY_STEP = 128  # megabytes, to which a startd rounds a request up
_PILOT = "MachineAttrGlidepoolPilot0"
_OF_DAGMAN = "OtherJobRemoveRequirements"  # an attribute by which its nodes go with it
_REQUESTS = ("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs")
_GROUP_BY = (
    *(*_REQUESTS, "Requirements", "RequireGPUs", "MaxRuntime", "GlidepoolRuntime"),
    *("GlidepoolVO", "GlidepoolGroup", "GlidepoolUser", "GlidepoolNear", "GlidepoolData"),
    *("JobStatus", "JobUniverse", "GlidepoolTask", _PILOT, _OF_DAGMAN),
    *(
        "JobMaterializeNextProcId",
        "JobMaterializeLimit",
        "JobMaterializePaused",
        "TotalSubmitProcs",
    ),
)
BOOKKEEPING = re.compile(
    "Id|JobCount|JobIds|JobStatus|MachineAttrGlidepool.*|NumVacatesByReason|LastRemoteWallClockTime"
    "|JobMaterialize.*|TotalSubmitProcs|Glidepool(Task|Placed|Here|Near|Data|Endings|NoNewEnding)|MATCH_EXP_Glide.*"
    "|Glidepool(Requirements|Elsewhere|Avoid|Failed|Held.*|MayReturn.*|Runtime|Estimate|Longest|Guess|Cut)"
)
"""The attributes of a group that must not tell one shape from another."""
_SERVED = selection.USERS_JOBS & Selection(
    f'(GlidepoolVO ?: "") != "" || JobUniverse == {Universe.SCHEDULER}'
)
# The schedd holds a constraint against the groups too, which lack the attributes that it may name.
_IS_GROUP = Selection("JobCount =!= undefined")
# A request may be an expression over the slot. It is read against a modest one.
_MODEST_SLOT = classad2.ClassAd(
    {"Cpus": 1, "Memory": 2048, "Disk": 1 << 20, "TotalSlotCpus": 1, "GPUs": 1}
)


class _Unmade(NamedTuple):
    """Of a task whose jobs the schedd makes late."""

    jobs: int
    limit: int
    """On the jobs that it may have in the queue at once."""
    is_held: bool


def read(tools: Tools, which: Selection | None = None, schedd: str = "") -> Demand:
    """One query gives waiting and running jobs, so a job that starts meanwhile is counted exactly once."""
    wanted = selection.NOT_ENDED & _SERVED
    if which:
        wanted &= _IS_GROUP | which
    named = ["-name", schedd] if schedd else []
    grouping = ["-group-by", "-long", "-attributes", ",".join(_GROUP_BY)]
    query = [*named, "-allusers", *grouping, "-constraint", wanted.constraint]
    listed = tools.run("condor_q", *query, timeout=PATIENCE)
    reading = _Reading()
    for group in classad2.parseAds(listed.stdout, classad2.Parser.Old):
        reading.add(group)
    return reading.finish()


class _Reading:
    """Sums the schedd's groups of jobs by task and by pilot."""

    def __init__(self) -> None:
        self._tasks: dict[int, QueuedTask] = {}
        self._running = RunningJobs()
        self._unmade: dict[int, _Unmade] = {}

    def add(self, group: classad2.ClassAd) -> None:
        # The schedd lists only the first few ids of a group, and its last.
        ids = re.findall(r"(\d+)\.(\d+)", group["JobIds"])
        cluster, first_number = map(int, ids[0])
        last_cluster, _ = map(int, ids[-1])
        number = int(_number(group, "GlidepoolTask") or cluster)
        first = f"{cluster}.{first_number}"
        if number not in self._tasks:
            self._tasks[number] = QueuedTask(
                _text(group, "GlidepoolVO"), _text(group, "GlidepoolUser"), first
            )
        task = self._tasks[number]
        task.first = min(task.first, first, key=jobs.parse)
        task.ticket = _text(group, "GlidepoolData")
        task.clusters.update(range(cluster, last_cluster + 1))
        if unmade := _unmade(group):
            self._unmade[number] = unmade
        self._count(group, task, first_number)

    def finish(self) -> Demand:
        for number, unmade in self._unmade.items():
            _count_unmade(self._tasks[number], unmade)
        waiting: Counter[Shape] = Counter()
        for task in self._tasks.values():
            waiting.update(task.waiting)
        held = sum(task.held for task in self._tasks.values())
        return Demand(waiting, self._running, held, tasks=self._tasks)

    def _count(self, group: classad2.ClassAd, task: QueuedTask, first_number: int) -> None:
        count = group["JobCount"]
        status = group["JobStatus"]
        if group["JobUniverse"] == Universe.SCHEDULER and _OF_DAGMAN in group:
            task.dag = JobState.HELD.value if status == JobStatus.HELD else JobState.RUNNING.value
        elif status == JobStatus.HELD:
            task.held += count
        elif group["JobUniverse"] != Universe.VANILLA:  # it runs on the schedd's machine
            task.running += count
        elif status == JobStatus.IDLE:
            task.waiting[shape(group)] += count
            task.first_waiting = min(task.first_waiting, first_number)
        else:
            task.running += count
            pilot = str(group.get(_PILOT))
            self._running.add(pilot, shape(group), count)


def _unmade(group: classad2.ClassAd) -> _Unmade | None:
    made = _number(group, "JobMaterializeNextProcId")
    paused = _number(group, "JobMaterializePaused")
    is_held = paused in late_jobs.PAUSED
    if not made or (paused and not is_held):
        return None
    left = int((_number(group, "TotalSubmitProcs") or 0) - made)
    return _Unmade(max(0, left), int(_number(group, "JobMaterializeLimit") or 1e9), is_held)


def _count_unmade(task: QueuedTask, unmade: _Unmade) -> None:
    """Unmade jobs count as waiting, up to the task's limit: they are made as fast as others start."""
    if unmade.is_held:
        task.held += unmade.jobs
        return
    ready = 0
    for commonest, _ in task.waiting.most_common(1):
        room = unmade.limit - task.waiting.total() - task.running - task.held
        ready = min(unmade.jobs, max(0, room))
        task.waiting[commonest] += ready
    task.unmade = unmade.jobs - ready


def shape(ad: classad2.ClassAd) -> Shape:
    """The shape of a job or a group of jobs. The ad is stripped in the making."""
    need = _need(ad)
    declared = _number(ad, "MaxRuntime")
    runtime = _number(ad, "GlidepoolRuntime") or declared
    avoids = ad.eval("GlidepoolAvoid") if "GlidepoolAvoid" in ad else ""
    near = ad.get("GlidepoolNear")
    ad["Requirements"] = _own_requirements(ad)
    for name in [name for name in ad if BOOKKEEPING.fullmatch(name)]:
        del ad[name]
    return Shape(
        vo=_text(ad, "GlidepoolVO"),
        user=_text(ad, "GlidepoolUser"),
        need=need,
        runtime=runtime,
        ad="[" + "; ".join(f"{name} = {ad.lookup(name)!r}" for name in sorted(ad)) + "]",
        avoids=SiteOrNode.parse(avoids if isinstance(avoids, str) else ""),
        group=_text(ad, "GlidepoolGroup"),
        declared=declared,
        near=places.parse_list(near if isinstance(near, str) else ""),
    )


def _need(ad: classad2.ClassAd) -> Resources:
    """The requests, rounded up as a startd does."""
    cores, memory, kilobytes, gpus = (_number(ad, name) or 0 for name in _REQUESTS)
    return Resources(
        cores=max(1, math.ceil(cores)),
        memory=max(1, math.ceil(memory / MEMORY_STEP)) * MEMORY_STEP,
        disk=math.ceil(kilobytes / 1024),
        gpus=math.ceil(gpus),
    )


def _own_requirements(ad: classad2.ClassAd) -> classad2.ExprTree:
    """The user's requirements, and what their other attributes imply. The planner applies ours itself."""
    name = "GlidepoolRequirements" if "GlidepoolRequirements" in ad else "Requirements"
    own = repr(ad.lookup(name)).replace("(GlidepoolPlaced)", "true")
    implied = [
        clause
        for attribute, clause in submit_dialects.CLAUSES.items()
        if isinstance(ad.get(attribute), str) and ad[attribute]
    ]
    return classad2.ExprTree(" && ".join([f"({own})", *implied]) if implied else own)


def _text(ad: classad2.ClassAd, name: str) -> str:
    return str(ad.get(name, ""))


def _number(ad: classad2.ClassAd, name: str) -> float | None:
    value = classad2.ExprTree(name).eval(ad, _MODEST_SLOT)
    return value if type(value) in (int, float) and 0 <= value < 1e15 else None
