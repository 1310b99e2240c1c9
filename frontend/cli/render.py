"""Tables and summaries for people. What users or nodes wrote is shown as text, never read as markup."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

import click

from glidepool.factory.protocol.status import BanRow, NodeRow, SiteStatus, Status, WaitReason
from glidepool.frontend.admin import attention
from glidepool.frontend.api import Outcome, Overview, Past, Summary, Why
from glidepool.frontend.cli.common import say
from glidepool.frontend.cli.tables import print_table
from glidepool.pool import units
from glidepool.pool.jobs import ENDED, FailureCause, Job, JobState

IN_QUEUE = (JobState.WAITING, JobState.RUNNING, JobState.HELD)
OUTCOMES = (*ENDED, JobState.HELD)
CAUSES_SHOWN = 8


def overview(seen: Overview, reasons: Sequence[WaitReason]) -> None:
    if not seen.tasks:
        say("The queue is empty. For jobs that have ended: glidepool history")
        return
    _tasks(seen.tasks, IN_QUEUE)
    _waits(reasons)
    for line in _few(
        [
            f"{units.count(row.held, 'job')} held; see: glidepool why {row.task}"
            for row in seen.tasks
            if row.held
        ]
    ):
        click.echo(line)
    _stale(seen.age)


def queue(jobs: Sequence[Job], reasons: Sequence[WaitReason]) -> None:
    if not jobs:
        say("No such job is in the queue. For those that have ended: glidepool history")
        return
    rows = [(job.id, job.state, job.vo, job.user, _where(job), job.command) for job in jobs]
    print_table(("job", "state", "vo", "user", "where", "command"), rows)
    _waits(reasons)
    _causes(jobs)


def why(answer: Why) -> None:
    for finding in answer.findings:
        _wrapped(finding.reason)
        for line in finding.output.splitlines():
            click.echo(click.style(f"  | {line}", dim=True))
        if len(answer.findings) == 1 or finding.next != "Nothing to do.":
            click.echo(f"  {finding.next}")
    _stale(answer.age)


def past(seen: Past, most: int) -> None:
    if not seen.tasks:
        say("No job has ended yet.")
        return
    _tasks(seen.tasks, ENDED)
    _failures(seen.causes)
    if len(seen.tasks) == most:
        say(f"These are the latest {most} tasks; --csv and --json have every job.")


def history(jobs: Sequence[Job]) -> None:
    if not jobs:
        say("No such job has ended.")
        return
    rows = [
        (j.id, j.state, j.exit_code, len(j.attempts or ()), _ran_for(j), _where(j), j.command)
        for j in jobs
    ]
    print_table(("job", "state", "exit", "attempts", "ran", "where", "command"), rows)
    _causes(job for job in jobs if job.state is JobState.FAILED)


def outcome(result: Outcome, err: bool = False) -> None:
    parts = [f"{result.counts[state]:,} {state}" for state in OUTCOMES if result.counts[state]]
    click.echo(
        f"{units.count(len(result.jobs), 'job')}: {', '.join(parts)}."
        if parts
        else "No job ran."
        if result.dags
        else "The queue is empty.",
        err=err,
    )
    _failures(result.causes, err)
    _causes((job for job in result.jobs if job.state is not JobState.FAILED), err)
    for dag in result.dags:
        verdict = dag.state if dag.state in ENDED else "cannot go on"
        click.echo(
            f"The DAG {dag.command} {'was removed' if verdict == JobState.REMOVED else verdict}.",
            err=err,
        )
    for note in result.notes:
        say(note)
    amiss = [
        job
        for job in (*result.jobs, *result.dags)
        if job.state not in (JobState.SUCCEEDED, JobState.REMOVED)
    ]
    if amiss and not result.ok:
        say(f"To see more: glidepool why {amiss[0].task}")


def _failures(causes: Sequence[FailureCause], err: bool = False) -> None:
    lines = []
    for cause in causes:
        jobs = cause["first"] + (f" and {cause['jobs'] - 1:,} more" if cause["jobs"] > 1 else "")
        lines.append(
            ": ".join(filter(None, (f"{jobs} failed", cause["reason"], cause.get("said"))))
        )
    for line in _few(lines):
        _wrapped(line, err)


def status(report: Status) -> None:
    if text := attention.standstill(report):
        click.echo(click.style(f"{text[0].upper()}{text[1:]}.\n", bold=True))
    columns = (
        "name",
        "kind",
        "state",
        "queued",
        "starting",
        "running",
        "busy_cores",
        "cores",
        "max_cores",
    )
    rows = [
        ["?" if site.get(column) is None else site.get(column) for column in columns]
        for site in report["sites"]
    ]
    print_table(
        ("site", "kind", "state", "queued", "starting", "running", "busy cores", "cores", "max"),
        rows,
    )
    waiting = [
        f"{units.count(group['jobs'], 'job')} of {group['user']} ({group['vo']}): {group['reason']}"
        for group in report["waiting"]
    ]
    _section(
        "Waiting",
        waiting or ["nothing" if report["queue_known"] else "unknown: the queue cannot be read"],
    )
    if lines := [
        f"{concern.text}. {concern.next}".strip() for concern in attention.concerns(report)
    ]:
        _section("Needs attention", lines, most=len(lines))
    _stale(report["age"])


def sites(listed: Sequence[SiteStatus]) -> None:
    rows = [
        (
            s["name"],
            s["kind"],
            ",".join(s["vos"]),
            s["queued"],
            s["running"],
            f"{sum(probe['passed'] for probe in s['probes'])}/{len(s['probes'])}"
            * bool(s["probes"]),
            "; ".join(_site_state(s) + s["warnings"]),
        )
        for s in listed
    ]
    print_table(("site", "kind", "vos", "queued", "running", "probes", "state"), rows)


def _site_state(site: SiteStatus) -> list[str]:
    if site["state"] == "banned":
        return ["all its nodes are banned"]
    word = "open" if site["state"] == "ready" else site["state"]
    return (
        attention.closures(site)
        or [f"{word}: {failure['message']}" for failure in site["failures"][:1]]
        or [word]
    )


def nodes(listed: Sequence[NodeRow]) -> None:
    if not listed:
        say("No pilot has been on a node yet.")
        return
    rows = []
    for node in listed:
        barred = node["state"] in ("banned", "suspect")
        left = units.duration(-attention.age(node["until"])) if node["until"] else "no end" * barred
        state = node["state"] if node["known"] else "matches no known node"
        rows.append(
            (
                node["name"],
                node["site"],
                state,
                (",".join(node["users"]) or "everybody") * barred,
                left,
            )
        )
    print_table(("node", "site", "state", "for", "ends in"), rows)
    why = [_ban(ban) for node in listed for ban in node["bans"]]
    for node in listed:
        if node["state"] == "failing" and node["failed_check"]:
            why.append(
                f"{node['name']}: check {node['failed_check']['name']!r} failed: {_end(node['failed_check']['output'])}"
            )
    if why:
        _section("Why", list(dict.fromkeys(why)), most=len(why))


def _ban(ban: BanRow) -> str:
    text = f"{ban['site'] if ban['nodes'] == '*' else ban['nodes']}: {ban['reason']}"
    return (
        text
        if ban["ground"] == "check" or ban["evidence"] in ban["reason"]
        else f"{text} ({ban['evidence']})"
    )


def _end(output: str) -> str:
    return " ".join(output.split())[-300:]


def _tasks(tasks: Sequence[Summary], states: Sequence[JobState]) -> None:
    rows = [
        (row.task, row.vo, row.user, *(getattr(row, state) for state in states), _title(row))
        for row in tasks
    ]
    print_table(("task", "vo", "user", *states, "command"), rows)


def _title(row: Summary) -> str:
    return f"{row.command} ({row.dag})" if row.dag else row.command


def _waits(reasons: Sequence[WaitReason]) -> None:
    for line in _few(
        [f"{units.count(reason['jobs'], 'job')} waiting: {reason['reason']}" for reason in reasons]
    ):
        _wrapped(line)


def _wrapped(text: str, err: bool = False) -> None:
    """Only on a terminal: in a pipe a sentence stays one line."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    click.echo(
        click.wrap_text(text, 80, subsequent_indent="    ") if sys.stdout.isatty() else text,
        err=err,
    )


def _stale(age: float) -> None:
    if age >= 1:
        say(f"As of {units.duration(age)} ago.")


def _causes(jobs: Iterable[Job], err: bool = False) -> None:
    groups: dict[tuple[JobState, str], list[str]] = defaultdict(list)
    for job in jobs:
        if job.reason:
            groups[job.state, job.reason].append(job.id)
    lines = [
        f"{', '.join(ids[:3])}{f' and {len(ids) - 3:,} more' * (len(ids) > 3)} {state}: {reason}"
        for (state, reason), ids in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    for line in _few(lines):
        _wrapped(line, err)


def _section(title: str, lines: list[str], most: int = CAUSES_SHOWN) -> None:
    click.echo(f"\n{click.style(title, bold=True)}")
    for line in _few(lines, most):
        click.echo(click.wrap_text(line, 80, initial_indent="  ", subsequent_indent="    "))


def _few(lines: list[str], most: int = CAUSES_SHOWN) -> list[str]:
    return lines[:most] + [f"and {len(lines) - most:,} more; --json shows all"] * (
        len(lines) > most
    )


def _where(job: Job) -> str:
    return f"{job.site}/{job.node}" if job.site else ""


def _ran_for(job: Job) -> str:
    last = job.attempts[-1] if job.attempts else None
    return (
        units.duration((last.end - last.start).total_seconds())
        if last and last.start and last.end
        else ""
    )
