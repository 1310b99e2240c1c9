"""The queue as the factory needs it: jobs grouped by shape, and what runs on each pilot.

The schedd does the grouping, so the answer grows with the number of shapes and not of jobs.
"""

import math
import re
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from glidepool.pool.condor import submit_dialects
from glidepool.pool.condor.classads import classad2
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.resources import Resources

REMEMBERED = 600  # seconds
PATIENCE = 600  # seconds; the schedd groups about 8,000 jobs in one
_REQUESTS = ("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs")
_GROUP_BY = (
    *_REQUESTS,
    *("JobStatus", "GlidepoolVO", "GlidepoolUser", "Requirements", "RequireGPUs", "MaxRuntime"),
    *("GlidepoolGroup", "GlidepoolRuntime", "MachineAttrGlidepoolPilot0", "GlidepoolTask"),
    *("GlidepoolNear", "GlidepoolData"),
    *("JobMaterializeNextProcId", "JobMaterializeLimit", "JobMaterializePaused", "TotalSubmitProcs"),
)
_BOOKKEEPING = re.compile(
    "Id|JobCount|JobIds|JobStatus|MachineAttrGlidepool.*|NumVacatesByReason|LastRemoteWallClockTime"
    "|JobMaterialize.*|TotalSubmitProcs|Glidepool(Task|Placed|Here|Near|Data|Endings|NoNewEnding)|MATCH_EXP_Glide.*"
    "|Glidepool(Requirements|Elsewhere|Avoid|Failed|Held.*|MayReturn.*|Runtime|Estimate|Longest|Guess|Cut)"
)
_WAITING, _HELD = 1, 5
_OF_DAGMAN = "OtherJobRemoveRequirements"  # an attribute by which its nodes go with it
# A request may be an expression over the slot. It is read against a modest one.
_MODEST_SLOT = classad2.ClassAd({"Cpus": 1, "Memory": 2048, "Disk": 1 << 20, "TotalSlotCpus": 1, "GPUs": 1})


class Account(NamedTuple):
    """Whose share a job is charged to."""

    vo: str
    group: str
    user: str

    def __str__(self) -> str:
        """As the negotiator knows it."""
        return ".".join(self)


class Shape(NamedTuple):
    """Jobs that any pilot treats alike."""

    vo: str
    user: str
    need: Resources
    runtime: float | None
    """Seconds that a pilot must have left for them, if anything is known."""
    ad: str
    """The jobs' requirements and all that those refer to."""
    avoids: str = ""
    """The site, or the "site/node", where they have just failed."""
    group: str = ""
    declared: float | None = None
    """The run time that they state themselves."""
    near: str = ""
    """The sites, or each "site/node", at which their data is, between commas. They run nowhere else."""

    @property
    def account(self) -> Account:
        return Account(self.vo, self.group, self.user)


@dataclass
class Queued:
    """What the queue holds of one task."""

    vo: str
    user: str
    first: str
    """The id of its first job there."""
    waiting: Counter[Shape] = field(default_factory=Counter)
    running: int = 0
    held: int = 0
    unmade: int = 0
    """Jobs that the schedd has yet to make, beyond those that are counted as waiting."""
    ticket: str = ""
    """Its parts in the catalogue, if it is over a dataset."""
    dag: str = ""
    """The state of its DAGMan, if it has one."""
    first_waiting: int = 1 << 40
    clusters: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class Demand:
    waiting: Counter[Shape] = field(default_factory=Counter)
    running: dict[str, Counter[Shape]] = field(default_factory=dict)
    """By the tag of the pilot."""
    held: int = 0
    problem: str = ""
    """Why some of it is not fresh."""
    tasks: dict[int, Queued] = field(default_factory=dict)

    def size(self) -> int:
        return self.waiting.total() + sum(jobs.total() for jobs in self.running.values()) + self.held


class OwnSchedd:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    def read(self) -> Demand:
        return read(self._tools)


class Schedds:
    """All the schedds of an existing pool. One that does not answer is taken to hold what it last did, for a while."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._last: dict[str, tuple[float, Demand]] = {}

    def read(self) -> Demand:
        listed = self._tools.ads("condor_status", "-schedd", attributes=["Name"])
        names = sorted({ad["Name"] for ad in listed} | self._last.keys())
        with ThreadPoolExecutor(8) as threads:
            problems = list(filter(None, threads.map(self._refresh, names)))
        self._last = {name: last for name, last in self._last.items() if time.monotonic() - last[0] < REMEMBERED}
        parts = [part for _, part in self._last.values()]
        running: dict[str, Counter[Shape]] = defaultdict(Counter)
        for part in parts:
            for tag, jobs in part.running.items():
                running[tag] += jobs
        waiting = sum((part.waiting for part in parts), Counter[Shape]())
        return Demand(waiting, dict(running), sum(part.held for part in parts), "; ".join(problems))

    def _refresh(self, name: str) -> str:
        try:
            self._last[name] = time.monotonic(), read(self._tools, schedd=name)
        except GlidepoolError as error:
            return f"schedd {name}: {error}"
        return ""


def read(tools: Tools, which: str = "", schedd: str = "") -> Demand:
    """One query gives both parts, so a job that starts meanwhile is counted exactly once."""
    # The schedd holds a constraint against the groups too, which lack the attributes that it may name.
    chosen = f" && (JobCount =!= undefined || ({which}))" if which else ""
    chosen += ' && GlidepoolProbe is undefined && ((GlidepoolVO ?: "") != "" || JobUniverse == 7)'
    grouping = ["-group-by", "-long", "-attributes", ",".join((*_GROUP_BY, "JobUniverse", _OF_DAGMAN))]
    wanted = f"member(JobStatus, {{1, 2, 5, 6, 7}}){chosen}"
    listed = tools.run(
        "condor_q", *["-name", schedd] * bool(schedd), "-allusers", *grouping, "-constraint", wanted, timeout=PATIENCE
    )
    running: dict[str, Counter[Shape]] = defaultdict(Counter)
    tasks: dict[int, Queued] = {}
    late: dict[int, tuple[int, int]] = {}
    for ad in classad2.parseAds(listed.stdout, classad2.Parser.Old):
        count, status, pilot = ad["JobCount"], ad["JobStatus"], ad.get("MachineAttrGlidepoolPilot0")
        ids = [(int(cluster), int(job)) for cluster, job in re.findall(r"(\d+)\.(\d+)", ad["JobIds"])]
        number = int(_number(ad, "GlidepoolTask") or ids[0][0])
        task = tasks.setdefault(number, Queued(str(ad.get("GlidepoolVO", "")), str(ad.get("GlidepoolUser", "")), ""))
        if not task.first or ids[0] < tuple(map(int, task.first.split("."))):
            task.first = "{}.{}".format(*ids[0])
        task.ticket = str(ad.get("GlidepoolData", ""))
        task.clusters.update(range(ids[0][0], ids[-1][0] + 1))
        if (made := _number(ad, "JobMaterializeNextProcId")) and not _number(ad, "JobMaterializePaused"):
            late[number] = (
                int((_number(ad, "TotalSubmitProcs") or 0) - made),
                int(_number(ad, "JobMaterializeLimit") or 1e9),
            )
        if ad["JobUniverse"] == 7 and _OF_DAGMAN in ad:
            task.dag = "held" if status == _HELD else "running"
        elif status == _HELD:
            task.held += count
        elif ad["JobUniverse"] != 5:  # it runs here
            task.running += count
        elif status == _WAITING:
            task.waiting[shape(ad)] += count
            task.first_waiting = min(task.first_waiting, ids[0][1])
        else:
            task.running += count
            running[str(pilot)][shape(ad)] += count
    for number, (unmade, limit) in late.items():
        _count_unmade(tasks[number], max(0, unmade), limit)
    waiting: Counter[Shape] = Counter()
    for task in tasks.values():
        waiting.update(task.waiting)
    return Demand(waiting, dict(running), sum(task.held for task in tasks.values()), tasks=tasks)


def _count_unmade(task: Queued, unmade: int, limit: int) -> None:
    """They are made as fast as those before them start, up to the task's limit, and taken to be like those."""
    ready = min(unmade, max(0, limit - task.waiting.total() - task.running - task.held)) if task.waiting else 0
    task.waiting.update({like: ready for like, _ in task.waiting.most_common(1)})
    task.unmade = unmade - ready


def shape(ad: classad2.ClassAd) -> Shape:
    cores, memory, disk, gpus = (_number(ad, name) or 0 for name in _REQUESTS)
    # As a startd rounds them up.
    need = Resources(
        max(1, math.ceil(cores)), max(1, math.ceil(memory / 128)) * 128, math.ceil(disk / 1024), math.ceil(gpus)
    )
    declared = _number(ad, "MaxRuntime")
    runtime = _number(ad, "GlidepoolRuntime") or declared
    avoids = ad.eval("GlidepoolAvoid") if "GlidepoolAvoid" in ad else ""
    near = ad.get("GlidepoolNear")
    # The user's own, and what their other attributes imply; the planner has its own word for the rest of ours.
    own = repr(ad.lookup("GlidepoolRequirements" if "GlidepoolRequirements" in ad else "Requirements"))
    implied = [clause for name, clause in submit_dialects.CLAUSES.items() if isinstance(ad.get(name), str) and ad[name]]
    own = own.replace("(GlidepoolPlaced)", "true")
    ad["Requirements"] = classad2.ExprTree(" && ".join([f"({own})", *implied]) if implied else own)
    for name in [name for name in ad if _BOOKKEEPING.fullmatch(name)]:
        del ad[name]
    text = "[" + "; ".join(f"{name} = {ad.lookup(name)!r}" for name in sorted(ad)) + "]"
    return Shape(
        str(ad.get("GlidepoolVO", "")),
        str(ad.get("GlidepoolUser", "")),
        need,
        runtime,
        text,
        avoids if isinstance(avoids, str) else "",
        str(ad.get("GlidepoolGroup", "")),
        declared,
        near if isinstance(near, str) else "",
    )


def _number(ad: classad2.ClassAd, name: str) -> float | None:
    value = classad2.ExprTree(name).eval(ad, _MODEST_SLOT)
    return value if type(value) in (int, float) and 0 <= value < 1e15 else None
