"""One true sentence on where a job or a task stands, and the next step."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from glidepool.factory.protocol import client
from glidepool.frontend.jobs import file_notices, lookup, streams
from glidepool.pool import files, jobs, units
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import Job, JobState, Target

CAUSES_TOLD = 5  # of one task's failures, and of its holds
HELD_SAMPLED = 1000
_NOTHING = "Nothing to do."
_AGAIN = "Remove it with glidepool rm {0}, and submit it again"
_DAG_AGAIN = "Mend the cause, then submit the DAG again: it runs only what is left."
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
    "no-vo": "It starts once the operator has made that name an alias of a VO. Or give it up: glidepool rm {0}",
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
        seen = lookup.overview(tools, [task])
        findings, age = [finding for row in seen.tasks for finding in _of_task(tools, row)], seen.age
    else:
        job = lookup.find(tools, str(target))
        findings, age = _of_job(tools, job) + _of_files(tools, job.task, job.user, job.id), 0
    with suppress(GlidepoolError):
        if not findings and number is None and lookup.find(tools, f"{task}.0").dag_node:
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
            return [_held(tools, job, 1, job.id)]
        case JobState.FAILED:
            return [_failed(tools, job, 1, job.id)]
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
            text = f"{job.id} was removed: {job.reason}."
            return [Finding("removed", 1, text, "To run it, submit it again.", _said(tools, job))]
    text = f"{job.id} succeeded" + (f" on {where}" if job.site else "") + f", {since} ago{_tries(job)}."
    earlier = streams.failed_attempts(tools.home, job)[:1]
    return [
        Finding("succeeded", 1, text, _NOTHING, "".join(f"(first attempt)\n{_last_lines(said)}" for said in earlier))
    ]


def _of_files(tools: Tools, task: int, user: str, job: str = "") -> list[Finding]:
    return [Finding(n.cause, n.jobs, f"{n.text}.", n.next) for n in file_notices.notices(tools.home, task, user, job)]


def _of_task(tools: Tools, row: jobs.Summary) -> Iterator[Finding]:
    task = str(row.task)
    if row.dag == JobState.SUCCEEDED:
        forgiven = f", having forgiven {units.count(row.failed, 'job')} that failed" if row.failed else ""
        yield Finding("succeeded", row.succeeded, f"The DAG succeeded{forgiven}.", _NOTHING)
        yield from _of_files(tools, row.task, row.user)
        return
    if row.held:
        held = jobs.queued(tools, f"{jobs.constraint([task])} && JobStatus == 5", HELD_SAMPLED)
        first = {_gist(job): job for job in reversed(held)}
        for gist, count in Counter(map(_gist, held)).most_common(CAUSES_TOLD):
            yield _held(tools, first[gist], row.held if len(first) == 1 else count, task)
    if row.failed:
        for cause in lookup.past(tools, [task], None).causes[:CAUSES_TOLD]:
            for job in lookup.history(tools, [cause["first"]], attempts=False):
                yield _failed(tools, job, cause["jobs"], task)
    if row.waiting:
        yield from _waiting(tools, task, row.waiting)
    if row.dag:
        yield from _of_dag(tools, row)
    yield from _of_files(tools, row.task, row.user)
    for state in ("running", "removed", "succeeded"):
        if count := getattr(row, state):
            step = f"To follow them: glidepool watch {task}" if state == "running" else _NOTHING
            yield Finding(state, count, f"{units.count(count, 'job')} {state}.", step)


def _of_dag(tools: Tools, row: jobs.Summary) -> Iterator[Finding]:
    if row.dag == JobState.FAILED:
        dagman, said = lookup.find(tools, f"{row.task}.0"), ""
        with suppress(OSError):
            log = files.tail(Path(dagman.error.removesuffix("lib.err") + "dagman.out"), 20_000)
            said = "\n".join(dict.fromkeys(re.findall(r"(?i)\bERROR:? (.*\w.*)", log)))
        yield Finding("failed", row.failed, "The DAG failed.", _DAG_AGAIN, _last_lines(said))
    elif not (row.waiting or row.running or row.held):
        yield Finding(row.dag, 0, f"The DAG is {row.dag}.", _NOTHING)


def _waiting(tools: Tools, target: str, count: int) -> list[Finding]:
    def subject(jobs: int) -> str:
        return f"{target} is waiting" if "." in target else f"{units.count(jobs, 'job')} waiting"

    try:
        reasons = client.ask(tools.home, "reasons", targets=[target])
    except client.FactoryDown:
        text = f"{subject(count)}: the factory is not running, so no pilot is sent."
        return [Finding("factory-down", count, text, "The operator starts it with: glidepool up")]
    unseen = Finding("unseen", count, f"{subject(count)}: the factory has not seen it yet.", "Ask again in a moment.")
    return [
        Finding(r["cause"], r["jobs"], f"{subject(r['jobs'])}: {r['reason']}.", _NEXT[r["cause"]].format(target))
        for r in sorted(reasons, key=lambda reason: not reason["hopeless"])
    ] or [unseen]


def _held(tools: Tools, job: Job, count: int, target: str) -> Finding:
    cause, step = "held", f"Mend that, then: glidepool release {target}"
    if used := re.search(r"it used (\d+) MB of memory", job.reason):
        # It was stopped as it grew, so it may need more than that.
        enough = units.size(1 << (int(used[1]) * 2).bit_length()).replace(" ", "")
        cause, step = "memory", f"Run it again with more: glidepool retry {target} --memory {enough}"
    elif used := re.search(r"it used (\d+) MB of disk", job.reason):
        enough = units.size(1 << int(used[1]).bit_length()).replace(" ", "")
        cause, step = "disk", f"If it needs that much, ask for it: glidepool retry {target} --disk {enough}"
    elif job.reason.endswith("has changed since the task was submitted"):
        cause, step = "input", f"To run it on the file as it is now: glidepool retry {target}"
    elif problem := file_notices.undelivered(tools.home, job.task, job.user, job.id):
        job = replace(job, reason=f"{job.reason}: {problem}")
    elif job.reason.startswith(("no good copy", "nothing is merged", "cannot get", "cannot unpack")):
        cause, step = (
            "data",
            f"See glidepool data show --task {job.task}; mend what is amiss, then: glidepool retry {job.task}",
        )
    elif "walltime" in job.reason:
        cause, step = "walltime", f"Say how long it needs, as in: glidepool retry {target} --time 24h"
    elif re.match("by glidepool hold|via condor_hold|submitted on hold", job.reason):
        step = f"To let it run: glidepool release {target}"
    return Finding(cause, count, f"{_subject(job, count)} held: {job.reason.rstrip('.')}.", step, _said(tools, job))


def _failed(tools: Tools, job: Job, count: int, target: str) -> Finding:
    command, _, output = job.step.partition("\n")
    where = f"on {job.site}/{job.node}" if job.site else f"as it ran {job.command}"
    text = f"{_subject(job, count)} failed {where}: {job.reason}" + (f", after {command}" if command else "")
    output = _said(tools, job, output)
    step = _DAG_AGAIN if job.dag_node or job.is_dagman else f"Mend the cause, then: glidepool retry {target}"
    with suppress(GlidepoolError):
        if step != _DAG_AGAIN and not jobs.in_schedd(tools, jobs.constraint([job.id])):
            step = "It has left the queue. Mend the cause, then submit it again."
    if not job.error and not output:
        step = f"{step.rstrip('.')}. To see what it says next time, add error = FILE to its submit file."
    return Finding("failed", count, f"{text}{_tries(job)}.", step, output)


def _tries(job: Job) -> str:
    return f", in the last of {job.starts} attempts" if job.starts > 1 else ""


def _said(tools: Tools, job: Job, last: str = "") -> str:
    """The end of what its last attempt printed; and of its first, which often has the real cause."""
    attempts = streams.failed_attempts(tools.home, job)
    with suppress(GlidepoolError, OSError):
        last = last or "".join(attempts[-1:]) or streams.find(tools.home, job, "error").tail(1500)
    if len(attempts) > 1 and _last_lines(attempts[0]) != _last_lines(attempts[-1]):
        return f"(first attempt)\n{_last_lines(attempts[0])}\n(last attempt)\n{_last_lines(last)}"
    return _last_lines(last)


def _last_lines(text: str) -> str:
    lines = text[-1500:].splitlines()[-10:]
    return "\n".join("".join(letter if letter.isprintable() else " " for letter in line) for line in lines)


def _subject(job: Job, count: int) -> str:
    subject = job.id if count == 1 else f"{job.id}, like {units.count(count - 1, 'other')},"
    return f"{subject} is" if job.state is JobState.HELD else subject


def _gist(job: Job) -> str:
    return re.sub(r"\S*[\d/]\S*", "", job.reason)
