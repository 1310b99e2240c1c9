"""One true sentence on where a job or a task stands, and the next step."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from glidepool.factory.causes import Cause
from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import GetReasons
from glidepool.frontend.jobs import file_notices, lookup, streams
from glidepool.pilot import protocol
from glidepool.pool import files, jobs, units
from glidepool.pool.errors import FactoryDown, GlidepoolError
from glidepool.pool.jobs import HoldCause, Job, JobState, Target
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd

CAUSES_TOLD = 5  # of one task's failures, and of its holds
HELD_SAMPLED = 1000
_NOTHING = "Nothing to do."
_AGAIN = "Remove it with glidepool rm {0}, and submit it again"
_DAG_AGAIN = "Mend the cause, then submit the DAG again: it runs only what is left."
_NEXT = {
    Cause.MATCHING: _NOTHING,
    Cause.COMING: _NOTHING,
    Cause.MAKING_ROOM: _NOTHING,
    Cause.SCOUTING: _NOTHING,
    Cause.PARTS: _NOTHING,
    Cause.NOWHERE_ELSE: _NOTHING,
    Cause.CAP: "It starts as other jobs end. The operator can raise the cap.",
    Cause.SHARE: "It starts as other jobs end. See: glidepool share",
    Cause.LIMIT: "It starts as the group's other jobs end.",
    Cause.SITE_CLOSED: "It starts when the site opens. The operator sees more in: glidepool site list",
    Cause.BANNED: "It starts when the ban ends. See: glidepool node list",
    Cause.NO_VO: "It starts once the operator has made that name an alias of a VO. Or give it up: glidepool rm {0}",
    Cause.NO_SITE: "Ask the operator for a site, or give it up: glidepool rm {0}",
    Cause.TOO_LARGE: _AGAIN + " asking for less.",
    Cause.TOO_LONG: _AGAIN + " in shorter jobs.",
    Cause.REQUIREMENTS: _AGAIN + " without that requirement.",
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


def explain(schedd: Schedd, target: Target) -> Why:
    task, number = jobs.parse(target)
    if number is None:
        seen = lookup.overview(schedd, [task])
        findings, age = (
            [finding for row in seen.tasks for finding in _of_task(schedd, row)],
            seen.age,
        )
    else:
        job = lookup.find(schedd, str(target))
        findings, age = _of_job(schedd, job) + _of_files(schedd, job.task, job.user, job.id), 0
    with suppress(GlidepoolError):
        if not findings and number is None and lookup.find(schedd, f"{task}.0").dag_node:
            return explain(schedd, f"{task}.0")
    if not findings:
        raise jobs.unknown(target)
    return Why(findings[0].reason, findings[0].next, findings, age)


def _of_job(schedd: Schedd, job: Job) -> list[Finding]:
    where, since = (
        f"{job.site}/{job.node}",
        units.duration(max(0, time.time() - job.since.timestamp()) if job.since else 0),
    )
    match job.state:
        case JobState.WAITING:
            return _waiting(schedd, job.id, 1)
        case JobState.HELD:
            return [_held(schedd, job, 1, job.id)]
        case JobState.FAILED:
            return [_failed(schedd, job, 1, job.id)]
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
            return [Finding("removed", 1, text, "To run it, submit it again.", _said(schedd, job))]
    text = (
        f"{job.id} succeeded"
        + (f" on {where}" if job.site else "")
        + f", {since} ago{_tries(job)}."
    )
    earlier = streams.failed_attempts(schedd.home, job)[:1]
    return [
        Finding(
            "succeeded",
            1,
            text,
            _NOTHING,
            "".join(f"(first attempt)\n{_last_lines(said)}" for said in earlier),
        )
    ]


def _of_files(schedd: Schedd, task: int, user: str, job: str = "") -> list[Finding]:
    return [
        Finding(n.cause, n.jobs, f"{n.text}.", n.next)
        for n in file_notices.notices(schedd.home, task, user, job)
    ]


def _of_task(schedd: Schedd, row: jobs.Summary) -> Iterator[Finding]:
    task = str(row.task)
    if row.dag == JobState.SUCCEEDED:
        forgiven = (
            f", having forgiven {units.count(row.failed, 'job')} that failed" if row.failed else ""
        )
        yield Finding("succeeded", row.succeeded, f"The DAG succeeded{forgiven}.", _NOTHING)
        yield from _of_files(schedd, row.task, row.user)
        return
    if row.held:
        held = schedd.queued(selection.named([task]) & selection.HELD, HELD_SAMPLED)
        first = {_gist(job): job for job in reversed(held)}
        for gist, count in Counter(map(_gist, held)).most_common(CAUSES_TOLD):
            yield _held(schedd, first[gist], row.held if len(first) == 1 else count, task)
    if row.failed:
        for cause in lookup.past(schedd, [task], None).causes[:CAUSES_TOLD]:
            for job in lookup.history(schedd, [cause["first"]], attempts=False):
                yield _failed(schedd, job, cause["jobs"], task)
    if row.waiting:
        yield from _waiting(schedd, task, row.waiting)
    if row.dag:
        yield from _of_dag(schedd, row)
    yield from _of_files(schedd, row.task, row.user)
    for state in ("running", "removed", "succeeded"):
        if count := getattr(row, state):
            step = f"To follow them: glidepool watch {task}" if state == "running" else _NOTHING
            yield Finding(state, count, f"{units.count(count, 'job')} {state}.", step)


def _of_dag(schedd: Schedd, row: jobs.Summary) -> Iterator[Finding]:
    if row.dag == JobState.FAILED:
        dagman, said = lookup.find(schedd, f"{row.task}.0"), ""
        with suppress(OSError):
            log = files.tail(Path(dagman.error.removesuffix("lib.err") + "dagman.out"), 20_000)
            said = "\n".join(dict.fromkeys(re.findall(r"(?i)\bERROR:? (.*\w.*)", log)))
        yield Finding("failed", row.failed, "The DAG failed.", _DAG_AGAIN, _last_lines(said))
    elif not (row.waiting or row.running or row.held):
        yield Finding(row.dag, 0, f"The DAG is {row.dag}.", _NOTHING)


def _waiting(schedd: Schedd, target: str, count: int) -> list[Finding]:
    def subject(jobs: int) -> str:
        return f"{target} is waiting" if "." in target else f"{units.count(jobs, 'job')} waiting"

    try:
        reasons = client.ask(schedd.home, GetReasons([target]))
    except FactoryDown:
        text = f"{subject(count)}: the factory is not running, so no pilot is sent."
        return [Finding("factory-down", count, text, "The operator starts it with: glidepool up")]
    unseen = Finding(
        "unseen",
        count,
        f"{subject(count)}: the factory has not seen it yet.",
        "Ask again in a moment.",
    )
    return [
        Finding(
            r["cause"].value,
            r["jobs"],
            f"{subject(r['jobs'])}: {r['reason']}.",
            _NEXT[r["cause"]].format(target),
        )
        for r in sorted(reasons, key=lambda reason: not reason["hopeless"])
    ] or [unseen]


def _held(schedd: Schedd, job: Job, count: int, target: str) -> Finding:
    cause, step = "held", f"Mend that, then: glidepool release {target}"
    used = protocol.megabytes_used(job.reason)
    if job.hold is HoldCause.MEMORY and used:
        # It was stopped as it grew, so it may need more than that.
        cause, step = (
            "memory",
            f"Run it again with more: glidepool retry {target} --memory {_above(2 * used)}",
        )
    elif job.hold is HoldCause.DISK and used:
        cause, step = (
            "disk",
            f"If it needs that much, ask for it: glidepool retry {target} --disk {_above(used)}",
        )
    elif job.hold is HoldCause.INPUT:
        cause, step = "input", f"To run it on the file as it is now: glidepool retry {target}"
    elif problem := file_notices.undelivered(schedd.home, job.task, job.user, job.id):
        job = replace(job, reason=f"{job.reason}: {problem}")
    elif job.hold is HoldCause.DATA:
        cause = "data"
        step = f"See glidepool data show --task {job.task}; mend what is amiss, then: glidepool retry {job.task}"
    elif job.hold is HoldCause.WALLTIME:
        cause, step = (
            "walltime",
            f"Say how long it needs, as in: glidepool retry {target} --time 24h",
        )
    elif job.hold is HoldCause.PERSON:
        step = f"To let it run: glidepool release {target}"
    return Finding(
        cause,
        count,
        f"{_subject(job, count)} held: {job.reason.rstrip('.')}.",
        step,
        _said(schedd, job),
    )


def _above(megabytes: int) -> str:
    """The next power of two, as one word."""
    return units.size(1 << megabytes.bit_length()).replace(" ", "")


def _failed(schedd: Schedd, job: Job, count: int, target: str) -> Finding:
    command, _, output = job.step.partition("\n")
    where = f"on {job.site}/{job.node}" if job.site else f"as it ran {job.command}"
    text = f"{_subject(job, count)} failed {where}: {job.reason}" + (
        f", after {command}" if command else ""
    )
    output = _said(schedd, job, output)
    step = (
        _DAG_AGAIN
        if job.dag_node or job.is_dagman
        else f"Mend the cause, then: glidepool retry {target}"
    )
    with suppress(GlidepoolError):
        if step != _DAG_AGAIN and not schedd.find(selection.named([job.id])):
            step = "It has left the queue. Mend the cause, then submit it again."
    if not job.error and not output:
        step = f"{step.rstrip('.')}. To see what it says next time, add error = FILE to its submit file."
    return Finding("failed", count, f"{text}{_tries(job)}.", step, output)


def _tries(job: Job) -> str:
    return f", in the last of {job.starts} attempts" if job.starts > 1 else ""


def _said(schedd: Schedd, job: Job, last: str = "") -> str:
    """The end of what its last attempt printed; and of its first, which often has the real cause."""
    attempts = streams.failed_attempts(schedd.home, job)
    with suppress(GlidepoolError, OSError):
        last = last or "".join(attempts[-1:]) or streams.find(schedd.home, job, "error").tail(1500)
    if len(attempts) > 1 and _last_lines(attempts[0]) != _last_lines(attempts[-1]):
        return f"(first attempt)\n{_last_lines(attempts[0])}\n(last attempt)\n{_last_lines(last)}"
    return _last_lines(last)


def _last_lines(text: str) -> str:
    lines = text[-1500:].splitlines()[-10:]
    return "\n".join(
        "".join(letter if letter.isprintable() else " " for letter in line) for line in lines
    )


def _subject(job: Job, count: int) -> str:
    subject = job.id if count == 1 else f"{job.id}, like {units.count(count - 1, 'other')},"
    return f"{subject} is" if job.state is JobState.HELD else subject


def _gist(job: Job) -> str:
    return re.sub(r"\S*[\d/]\S*", "", job.reason)
