"""One true sentence on where a job or a task stands, and the next step."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from glidepool.frontend import records
from glidepool.pool import control, files, jobs, units
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import Job, JobState, Target
from glidepool.pool.tools import Tools

CAUSES_TOLD = 3  # of one task's failures, and of its holds
HELD_SAMPLED = 1000
_NOTHING = "Nothing to do."
_AGAIN = "Remove it with glidepool rm {0}, and submit it again"
_NEXT = {
    "matching": _NOTHING,
    "coming": _NOTHING,
    "making-room": _NOTHING,
    "scouting": _NOTHING,
    "parts": _NOTHING,
    "nowhere-else": _NOTHING,
    "cap": "It starts as other jobs end. The operator can raise the cap.",
    "share": "It starts as other jobs end. See: glidepool share",
    "limit": "It starts as the group's other jobs end.",
    "site-closed": "It starts when the site opens. The operator sees more in: glidepool site list",
    "banned": "It starts when the ban ends. See: glidepool node list",
    "no-site": "Ask the operator for a site, or give it up: glidepool rm {0}",
    "too-large": _AGAIN + " asking for less.",
    "too-long": _AGAIN + " in shorter jobs.",
    "requirements": _AGAIN + " without that requirement.",
}


@dataclass(frozen=True)
class Finding:
    cause: str
    jobs: int
    reason: str
    next: str
    output: str = ""
    """The end of what a failed job said."""


@dataclass(frozen=True)
class Why:
    """The first finding is the one that most needs attention; `reason` and `next` are its."""

    reason: str
    next: str
    findings: list[Finding]
    age: float
    """Seconds since the queue was looked at."""


def explain(tools: Tools, target: Target) -> Why:
    task, number = jobs.parse(target)
    if number is None:
        seen = records.overview(tools, [task])
        findings, age = [finding for row in seen.tasks for finding in _of_task(tools, row)], seen.age
    else:
        findings, age = _of_job(tools, records.find(tools, str(target))), 0
    with suppress(GlidepoolError):
        if not findings and number is None and records.find(tools, f"{task}.0").dag_node:
            return explain(tools, f"{task}.0")
    if not findings:
        raise jobs.unknown(target)
    return Why(findings[0].reason, findings[0].next, findings, age)


def _of_job(tools: Tools, job: Job) -> list[Finding]:
    where, since = (
        f"{job.site}/{job.node}",
        units.duration(max(0, time.time() - job.since.timestamp()) if job.since else 0),
    )
    match job.state:
        case JobState.WAITING:
            return _waiting(tools, job.id, 1)
        case JobState.HELD:
            return [_held(job, 1, job.id)]
        case JobState.FAILED:
            return [_failed(job, 1, job.id)]
        case JobState.RUNNING:
            return [
                Finding(
                    "running",
                    1,
                    f"{job.id} has been running on {where} for {since}.",
                    f"To see its output: glidepool logs -f {job.id}",
                )
            ]
        case JobState.REMOVED:
            return [Finding("removed", 1, f"{job.id} was removed: {job.reason}.", "To run it, submit it again.")]
    return [Finding("succeeded", 1, f"{job.id} succeeded{f' on {where}' * bool(job.site)}, {since} ago.", _NOTHING)]


def _of_task(tools: Tools, row: jobs.Summary) -> Iterator[Finding]:
    task = str(row.task)
    if row.held:
        held = jobs.queued(tools, f"{jobs.constraint([task])} && JobStatus == 5", HELD_SAMPLED)
        first = {_gist(job): job for job in reversed(held)}
        for gist, count in Counter(map(_gist, held)).most_common(CAUSES_TOLD):
            yield _held(first[gist], row.held if len(first) == 1 else count, task)
    if row.failed:
        for cause in records.past(tools, [task], None).causes[:CAUSES_TOLD]:
            for job in records.history(tools, [cause["first"]], attempts=False):
                yield _failed(job, cause["jobs"], task)
    if row.waiting:
        yield from _waiting(tools, task, row.waiting)
    for state in ("running", "removed", "succeeded"):
        if count := getattr(row, state):
            step = f"To follow them: glidepool watch {task}" if state == "running" else _NOTHING
            yield Finding(state, count, f"{units.count(count, 'job')} {state}.", step)


def _waiting(tools: Tools, target: str, count: int) -> list[Finding]:
    def subject(jobs: int) -> str:
        return f"{target} is waiting" if "." in target else f"{units.count(jobs, 'job')} waiting"

    try:
        reasons = control.ask(tools.home, "reasons", targets=[target])
    except control.FactoryDown:
        text = f"{subject(count)}: the factory is not running, so no pilot is sent."
        return [Finding("factory-down", count, text, "The operator starts it with: glidepool up")]
    unseen = Finding("unseen", count, f"{subject(count)}: the factory has not seen it yet.", "Ask again in a moment.")
    return [
        Finding(r["cause"], r["jobs"], f"{subject(r['jobs'])}: {r['reason']}.", _NEXT[r["cause"]].format(target))
        for r in sorted(reasons, key=lambda reason: not reason["hopeless"])
    ] or [unseen]


def _held(job: Job, count: int, target: str) -> Finding:
    cause, step = "held", f"Mend that, then: glidepool release {target}"
    if used := re.search(r"it used (\d+) MB of memory", job.reason):
        # It was stopped as it grew, so it may need more than that.
        enough = units.size(1 << (int(used[1]) * 2).bit_length()).replace(" ", "")
        cause, step = "memory", f"Run it again with more: glidepool retry {target} --memory {enough}"
    elif job.reason.startswith(("no good copy", "nothing is merged", "cannot get", "cannot unpack")):
        cause, step = (
            "data",
            f"See glidepool data show --task {job.task}; mend what is amiss, then: glidepool retry {job.task}",
        )
    elif "walltime" in job.reason:
        cause, step = "walltime", f"Say how long it needs, as in: glidepool retry {target} --time 24h"
    elif re.match("by glidepool hold|via condor_hold|submitted on hold", job.reason):
        step = f"To let it run: glidepool release {target}"
    return Finding(cause, count, f"{_subject(job, count)} held: {job.reason.rstrip('.')}.", step)


def _failed(job: Job, count: int, target: str) -> Finding:
    command, _, output = job.step.partition("\n")
    where = f"on {job.site}/{job.node}" if job.site else f"as it ran {job.command}"
    text = f"{_subject(job, count)} failed {where}: {job.reason}" + f", after {command}" * bool(command)
    with suppress(OSError):
        if job.error.endswith(".dag.lib.err"):
            said = files.tail(Path(job.error.removesuffix("lib.err") + "dagman.out"), 20_000)
            output = "\n".join(dict.fromkeys(re.findall(r"(?i)\bERROR:? (.*\w.*)", said)))
        output = output or (files.tail(Path(job.error), 1500) if job.error and Path(job.error).is_file() else "")
    step = f"Mend the cause, then: glidepool retry {target}"
    if job.dag_node or job.command.endswith(".dag"):
        step = "Mend the cause, then submit the DAG again: it runs only what is left."
    step += ". To see what it says next time, add error = FILE to its submit file." * (not job.error and not output)
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in output.splitlines()[-10:])
    return Finding("failed", count, f"{text}.", step, "\n".join(lines))


def _subject(job: Job, count: int) -> str:
    subject = job.id if count == 1 else f"{job.id}, like {units.count(count - 1, 'other')},"
    return f"{subject} is" if job.state is JobState.HELD else subject


def _gist(job: Job) -> str:
    return re.sub(r"\S*[\d/]\S*", "", job.reason)
