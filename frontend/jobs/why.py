"""One true sentence on where a job or a task stands, and the next step."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from glidepool.factory.causes import Cause
from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import AskPilot, GetReasons
from glidepool.frontend.jobs import file_notices, lookup, streams
from glidepool.pilot import protocol
from glidepool.pool import files, jobs, units
from glidepool.pool.errors import FactoryDown, GlidepoolError
from glidepool.pool.jobs import HoldCause, Job, JobState, Target
from glidepool.pool.queue import late_jobs, selection
from glidepool.pool.queue.schedd import Schedd

CAUSES_TOLD = 5  # of one task's failures, and of its holds
HELD_SAMPLED = 1000
LETTERS_SHOWN = 1500  # from the end of a job's output
LINES_SHOWN = 10
_NOTHING = "Nothing to do."
_AGAIN = "Remove it with glidepool rm {0}, and submit it again"
_DAG_AGAIN = "Mend the cause, then submit the DAG again: it runs only what is left."
# What to do about each cause of waiting. The job or task takes the place of {0}.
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
    Cause.SITE_CLOSED: (
        "It starts when the site opens. The operator sees more in: glidepool site list"
    ),
    Cause.BANNED: "It starts when the ban ends. See: glidepool node list",
    Cause.NO_VO: (
        "It starts once the operator has made that name an alias of a VO. "
        "Or give it up: glidepool rm {0}"
    ),
    Cause.NO_SITE: "Ask the operator for a site, or give it up: glidepool rm {0}",
    Cause.TOO_LARGE: _AGAIN + " asking for less.",
    Cause.TOO_LONG: _AGAIN + " in shorter jobs.",
    Cause.REQUIREMENTS: _AGAIN + " without that requirement.",
}


@dataclass(frozen=True)
class Finding:
    """Jobs that are in one state for one cause: a sentence on why, and one on what to do."""

    cause: str
    jobs: int
    reason: str
    next: str
    output: str = ""
    """The end of what a failed job said."""

    @property
    def asks_for_action(self) -> bool:
        return self.next != _NOTHING


@dataclass(frozen=True)
class Why:
    """The findings on a job or a task.

    The first is the one that most needs attention, and `reason` and `next` are taken from it.
    """

    reason: str
    next: str
    findings: list[Finding]
    age: float
    """Seconds since the queue was looked at."""


def explain(schedd: Schedd, target: Target) -> Why:
    task, number = jobs.parse(target)
    if number is None:
        overview = lookup.overview(schedd, [task])
        findings = [finding for row in overview.tasks for finding in _of_task(schedd, row)]
        age = overview.age
    else:
        job = lookup.find(schedd, str(target))
        findings = _of_job(schedd, job) + _of_files(schedd, job.task, job.user, job.id)
        age = 0
    if not findings and number is None:
        # A DAG's node has a number of its own, but belongs to the task of its DAG.
        with suppress(GlidepoolError):
            if lookup.find(schedd, f"{task}.0").dag_node:
                return explain(schedd, f"{task}.0")
    if not findings:
        raise jobs.unknown(target)
    return Why(findings[0].reason, findings[0].next, findings, age)


def _of_job(schedd: Schedd, job: Job) -> list[Finding]:
    match job.state:
        case JobState.WAITING:
            return _waiting(schedd, job.id, 1)
        case JobState.HELD:
            return [_held(schedd, job, 1, job.id)]
        case JobState.FAILED:
            return [_failed(schedd, job, 1, job.id)]
        case JobState.RUNNING:
            return [_running(schedd, job)]
        case JobState.REMOVED:
            text = f"{job.id} was removed: {job.reason}."
            return [Finding("removed", 1, text, "To run it, submit it again.", _said(schedd, job))]
    return [_succeeded(schedd, job)]


def _running(schedd: Schedd, job: Job) -> Finding:
    step = f"To see its output: glidepool logs -f {job.id}"
    if not schedd.find(selection.named([job.id]) & selection.SENDING_OUTPUT):
        text = f"{job.id} has been running on {_place(job)} for {_time_in_state(job)}."
        return Finding("running", 1, text, step)
    text = f"{job.id}'s program has ended on {_place(job)}, and its output is being sent."
    # A pilot tells only the job's owner, and may not answer.
    with suppress(GlidepoolError):
        seen = client.ask(schedd.home, AskPilot(job.id, "inside"))
        if seen and seen.upload_failure:
            text += f" The last try failed for {seen.upload_failure}."
            step = f"The pilot tries again by itself. To give it up: glidepool rm {job.id}"
    return Finding("sending", 1, text, step)


def _of_files(schedd: Schedd, task: int, user: str, job: str = "") -> list[Finding]:
    return [
        Finding(notice.cause, notice.jobs, f"{notice.text}.", notice.next)
        for notice in file_notices.notices(schedd.home, task, user, job)
    ]


def _of_task(schedd: Schedd, row: jobs.Summary) -> Iterator[Finding]:
    """A task's findings, in the order in which they need attention."""
    task = str(row.task)
    if row.dag == JobState.SUCCEEDED:
        text = "The DAG succeeded"
        if row.failed:
            text += f", having forgiven {units.count(row.failed, 'job')} that failed"
        yield Finding("succeeded", row.succeeded, f"{text}.", _NOTHING)
        yield from _of_files(schedd, row.task, row.user)
        return
    yield from _of_held_jobs(schedd, task, row.held)
    if row.failed:
        for cause in lookup.past(schedd, [task], None).causes[:CAUSES_TOLD]:
            for job in lookup.history(schedd, [cause["first"]], attempts=False):
                yield _failed(schedd, job, cause["jobs"], task)
    if row.waiting:
        yield from _waiting(schedd, task, row.waiting)
    if row.dag:
        yield from _of_dag(schedd, row)
    yield from _of_files(schedd, row.task, row.user)
    counts = {"running": row.running, "removed": row.removed, "succeeded": row.succeeded}
    for state, count in counts.items():
        if count:
            step = f"To follow them: glidepool watch {task}" if state == "running" else _NOTHING
            yield Finding(state, count, f"{units.count(count, 'job')} {state}.", step)


def _of_held_jobs(schedd: Schedd, task: str, total: int) -> Iterator[Finding]:
    """The commonest reasons in a sample. If that has only one, it is taken to hold for all."""
    which = selection.named([task])
    sample = schedd.queued(which & selection.HELD, HELD_SAMPLED) if total else []
    if not sample:
        for late in late_jobs.tasks(schedd.tools, which):
            if late.is_held:
                yield _held(schedd, late.job(late.numbers[0]), len(late.numbers), task)
    first_by_gist = {_gist(job): job for job in reversed(sample)}
    for gist, count in Counter(map(_gist, sample)).most_common(CAUSES_TOLD):
        yield _held(schedd, first_by_gist[gist], total if len(first_by_gist) == 1 else count, task)


def _of_dag(schedd: Schedd, row: jobs.Summary) -> Iterator[Finding]:
    if row.dag == JobState.FAILED:
        dagman = lookup.find(schedd, f"{row.task}.0")
        errors = _last_lines(_errors_in_log(dagman))
        yield Finding("failed", row.failed, "The DAG failed.", _DAG_AGAIN, errors)
    elif not (row.waiting or row.running or row.held):
        yield Finding(row.dag, 0, f"The DAG is {row.dag}.", _NOTHING)


def _errors_in_log(dagman: Job) -> str:
    """The errors at the end of DAGMan's log, which lies beside its standard error."""
    try:
        log = files.tail(Path(dagman.error.removesuffix("lib.err") + "dagman.out"), 20_000)
    except OSError:
        return ""
    return "\n".join(dict.fromkeys(re.findall(r"(?i)\bERROR:? (.*\w.*)", log)))


def _waiting(schedd: Schedd, target: str, count: int) -> list[Finding]:
    """The factory's reasons for which jobs wait, the hopeless ones first."""

    def subject(jobs: int) -> str:
        return f"{target} is waiting" if "." in target else f"{units.count(jobs, 'job')} waiting"

    try:
        reasons = client.ask(schedd.home, GetReasons([target]))
    except FactoryDown:
        text = f"{subject(count)}: the factory is not running, so no pilot is sent."
        return [Finding("factory-down", count, text, "The operator starts it with: glidepool up")]
    if not reasons:
        text = f"{subject(count)}: the factory has not seen it yet."
        return [Finding("unseen", count, text, "Ask again in a moment.")]
    findings = []
    for reason in sorted(reasons, key=lambda reason: not reason["hopeless"]):
        text = f"{subject(reason['jobs'])}: {reason['reason']}."
        step = _NEXT[reason["cause"]].format(target)
        findings.append(Finding(reason["cause"].value, reason["jobs"], text, step))
    return findings


def _held(schedd: Schedd, job: Job, count: int, target: str) -> Finding:
    """The finding on `count` jobs that are held as this one is."""
    cause = "held"
    reason = job.reason
    step = f"Mend that, then: glidepool release {target}"
    used = protocol.megabytes_used(job.reason)
    if job.hold is HoldCause.MEMORY and used:
        cause = "memory"
        # It was stopped as it grew, so it may need more than it had used by then.
        step = f"Run it again with more: glidepool retry {target} --memory {_above(2 * used)}"
    elif job.hold is HoldCause.DISK and used:
        cause = "disk"
        step = f"If it needs that much, ask for it: glidepool retry {target} --disk {_above(used)}"
    elif job.hold is HoldCause.INPUT:
        cause = "input"
        step = f"To run it on the file as it is now: glidepool retry {target}"
    elif job.hold is HoldCause.UPLOAD:
        cause = "upload"
        reason += ". What was not sent has not been kept"
        step = f"Mend that, then run the job again from the start: glidepool retry {target}"
    elif problem := file_notices.undelivered(schedd.home, job.task, job.user, job.id):
        reason += f": {problem}"
    elif job.hold is HoldCause.DATA:
        cause = "data"
        step = (
            f"See glidepool data show --task {job.task}; "
            f"mend what is amiss, then: glidepool retry {job.task}"
        )
    elif job.hold is HoldCause.WALLTIME:
        cause = "walltime"
        step = f"Say how long it needs, as in: glidepool retry {target} --time 24h"
    elif job.hold is HoldCause.PERSON:
        step = f"To let it run: glidepool release {target}"
    text = f"{_subject(job, count)} held: {reason.rstrip('.')}."
    return Finding(cause, count, text, step, _said(schedd, job))


def _above(megabytes: int) -> str:
    """The next power of two, as one word."""
    return units.size(1 << megabytes.bit_length()).replace(" ", "")


def _failed(schedd: Schedd, job: Job, count: int, target: str) -> Finding:
    """The finding on `count` jobs that have failed as this one has."""
    command, _, step_output = job.step.partition("\n")
    where = f"on {_place(job)}" if job.site else f"as it ran {job.command}"
    text = f"{_subject(job, count)} failed {where}: {job.reason}"
    if command:
        text += f", after {command}"
    output = _said(schedd, job, step_output)
    step = _how_to_run_again(schedd, job, target)
    if not job.error and not output:
        advice = "To see what it says next time, add error = FILE to its submit file."
        step = f"{step.rstrip('.')}. {advice}"
    return Finding("failed", count, f"{text}{_tries(job)}.", step, output)


def _how_to_run_again(schedd: Schedd, job: Job, target: str) -> str:
    if job.dag_node or job.is_dagman:
        return _DAG_AGAIN
    with suppress(GlidepoolError):
        if not schedd.find(selection.named([job.id])):
            return "It has left the queue. Mend the cause, then submit it again."
    return f"Mend the cause, then: glidepool retry {target}"


def _succeeded(schedd: Schedd, job: Job) -> Finding:
    where = f" on {_place(job)}" if job.site else ""
    text = f"{job.id} succeeded{where}, {_time_in_state(job)} ago{_tries(job)}."
    failures = streams.failed_attempts(schedd.home, job)
    output = f"(first attempt)\n{_last_lines(failures[0])}" if failures else ""
    return Finding("succeeded", 1, text, _NOTHING, output)


def _place(job: Job) -> str:
    return f"{job.site}/{job.node}"


def _time_in_state(job: Job) -> str:
    seconds = time.time() - job.since.timestamp() if job.since else 0
    return units.duration(max(0, seconds))


def _tries(job: Job) -> str:
    return f", in the last of {job.starts} attempts" if job.starts > 1 else ""


def _said(schedd: Schedd, job: Job, step_output: str = "") -> str:
    """The end of what the last attempt printed; and the first, which often has the real cause."""
    attempts = streams.failed_attempts(schedd.home, job)
    last = step_output
    if not last and attempts:
        last = attempts[-1]
    if not last:
        with suppress(GlidepoolError, OSError):
            last = streams.find(schedd.home, job, "error").tail(LETTERS_SHOWN)
    if len(attempts) > 1 and _last_lines(attempts[0]) != _last_lines(attempts[-1]):
        return f"(first attempt)\n{_last_lines(attempts[0])}\n(last attempt)\n{_last_lines(last)}"
    return _last_lines(last)


def _last_lines(text: str) -> str:
    lines = text[-LETTERS_SHOWN:].splitlines()[-LINES_SHOWN:]
    return "\n".join(map(streams.printable, lines))


def _subject(job: Job, count: int) -> str:
    """What a sentence on `count` jobs like this one begins with."""
    subject = job.id if count == 1 else f"{job.id}, like {units.count(count - 1, 'other')},"
    return f"{subject} is" if job.state is JobState.HELD else subject


def _gist(job: Job) -> str:
    """The job's reason without the numbers and paths, which differ between jobs held alike."""
    return re.sub(r"\S*[\d/]\S*", "", job.reason)
