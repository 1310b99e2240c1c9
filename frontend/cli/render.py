"""Tables and summaries for people.

What users or nodes wrote is shown as text, and never read as markup.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

import click

from glidepool.factory.protocol.status import BanRow, NodeRow, SiteStatus, Status, WaitReason
from glidepool.frontend.admin import attention
from glidepool.frontend.api import Outcome, Overview, Past, Summary, Why
from glidepool.frontend.cli.common import say
from glidepool.frontend.cli.tables import count_cell, print_table
from glidepool.pool import units
from glidepool.pool.jobs import ENDED, FailureCause, Job, JobState
from glidepool.pool.ledger.records import BanCause

IN_QUEUE = (JobState.WAITING, JobState.RUNNING, JobState.HELD)
OUTCOMES = (*ENDED, JobState.HELD)
CAUSES_SHOWN = 8
IDS_SHOWN = 3  # of the jobs that have one reason
OUTPUT_SHOWN = 300  # letters, from the end of a failed check's output
WIDTH = 80  # columns of wrapped text


# ---- Jobs


def overview(seen: Overview, reasons: Sequence[WaitReason]) -> None:
    """Print the tasks in the queue, and why their jobs wait."""
    if not seen.tasks:
        say("The queue is empty. For jobs that have ended: glidepool history")
        return
    _print_tasks(seen.tasks, IN_QUEUE)
    _print_wait_reasons(reasons)
    holds = [
        f"{units.count(row.held, 'job')} held; see: glidepool why {row.task}"
        for row in seen.tasks
        if row.held
    ]
    for line in _first_few(holds):
        click.echo(line)
    _print_age(seen.age)


def queue(jobs: Sequence[Job], reasons: Sequence[WaitReason]) -> None:
    """Print jobs that are in the queue, and why they wait or are held."""
    if not jobs:
        say("No such job is in the queue. For those that have ended: glidepool history")
        return
    rows = [(job.id, job.state, job.vo, job.user, _where(job), job.command) for job in jobs]
    print_table(("job", "state", "vo", "user", "where", "command"), rows)
    _print_wait_reasons(reasons)
    _print_job_reasons(jobs)


def why(answer: Why) -> None:
    """Print each finding, with the job's last output and the next step."""
    for finding in answer.findings:
        _print_wrapped(finding.reason)
        for line in finding.output.splitlines():
            click.echo(click.style(f"  | {line}", dim=True))
        if len(answer.findings) == 1 or finding.asks_for_action:
            click.echo(f"  {finding.next}")
    _print_age(answer.age)


def past(seen: Past, most: int) -> None:
    """Print the `most` latest tasks that have ended jobs, and their failures by cause."""
    if not seen.tasks:
        say("No job has ended yet.")
        return
    _print_tasks(seen.tasks, ENDED)
    _print_failures(seen.causes)
    if len(seen.tasks) == most:
        say(f"These are the latest {most} tasks; --csv and --json have every job.")


def history(jobs: Sequence[Job]) -> None:
    """Print jobs that have ended, and why those that failed did."""
    if not jobs:
        say("No such job has ended.")
        return
    rows = []
    for job in jobs:
        attempts = len(job.attempts or ())
        rows.append(
            (job.id, job.state, job.exit_code, attempts, _ran_for(job), _where(job), job.command)
        )
    print_table(("job", "state", "exit", "attempts", "ran", "where", "command"), rows)
    _print_job_reasons(job for job in jobs if job.state is JobState.FAILED)


def outcome(result: Outcome, err: bool = False) -> None:
    """Print how the jobs that were waited for have ended; with `err`, on standard error."""
    click.echo(_outcome_headline(result), err=err)
    _print_failures(result.causes, err)
    _print_job_reasons((job for job in result.jobs if job.state is not JobState.FAILED), err)
    for dag in result.dags:
        click.echo(f"The DAG {dag.command} {_dag_verdict(dag)}.", err=err)
    for note in result.notes:
        say(note)
    troubled = [
        job
        for job in (*result.jobs, *result.dags)
        if job.state not in (JobState.SUCCEEDED, JobState.REMOVED)
    ]
    if troubled and not result.ok:
        say(f"To see more: glidepool why {troubled[0].task}")


def _outcome_headline(result: Outcome) -> str:
    counts = result.counts
    parts = [f"{counts[state]:,} {state}" for state in OUTCOMES if counts[state]]
    if parts:
        return f"{units.count(len(result.jobs), 'job')}: {', '.join(parts)}."
    if result.dags:
        return "No job ran."
    return "The queue is empty."


def _dag_verdict(dagman: Job) -> str:
    if dagman.state is JobState.REMOVED:
        return "was removed"
    if dagman.state in ENDED:
        return dagman.state
    return "cannot go on"


def _print_tasks(tasks: Sequence[Summary], states: Sequence[JobState]) -> None:
    rows = []
    for task in tasks:
        counts = [getattr(task, state) for state in states]
        title = f"{task.command} ({task.dag})" if task.dag else task.command
        rows.append((task.task, task.vo, task.user, *counts, title))
    print_table(("task", "vo", "user", *states, "command"), rows)


def _print_wait_reasons(reasons: Sequence[WaitReason]) -> None:
    lines = [
        f"{units.count(reason['jobs'], 'job')} waiting: {reason['reason']}" for reason in reasons
    ]
    for line in _first_few(lines):
        _print_wrapped(line)


def _print_failures(causes: Sequence[FailureCause], err: bool = False) -> None:
    lines = []
    for cause in causes:
        jobs = cause["first"]
        if cause["jobs"] > 1:
            jobs += f" and {cause['jobs'] - 1:,} more"
        parts = (f"{jobs} failed", cause["reason"], cause.get("said"))
        lines.append(": ".join(filter(None, parts)))
    for line in _first_few(lines):
        _print_wrapped(line, err)


def _print_job_reasons(jobs: Iterable[Job], err: bool = False) -> None:
    """Print a line for the jobs that have one state and one reason, the largest group first."""
    groups: dict[tuple[JobState, str], list[str]] = defaultdict(list)
    for job in jobs:
        if job.reason:
            groups[job.state, job.reason].append(job.id)
    lines = []
    for state, reason in sorted(groups, key=lambda key: -len(groups[key])):
        ids = units.listed(groups[state, reason], IDS_SHOWN)
        lines.append(f"{ids} {state}: {reason}")
    for line in _first_few(lines):
        _print_wrapped(line, err)


def _where(job: Job) -> str:
    return f"{job.site}/{job.node}" if job.site else ""


def _ran_for(job: Job) -> str:
    """How long its last attempt took, if that is known."""
    if not job.attempts:
        return ""
    last = job.attempts[-1]
    if not (last.start and last.end):
        return ""
    return units.duration((last.end - last.start).total_seconds())


# ---- The pool


def status(report: Status) -> None:
    """Print the sites, the waiting work, and what needs attention."""
    if text := attention.standstill(report):
        click.echo(click.style(f"{text[0].upper()}{text[1:]}.\n", bold=True))
    rows = [
        (
            site["name"],
            site["kind"],
            site["state"],
            site["queued"],
            site["starting"],
            site["running"],
            count_cell(site["busy_cores"]),
            site["cores"],
            site["max_cores"],
        )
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
    if not waiting:
        waiting = ["nothing" if report["queue_known"] else "unknown: the queue cannot be read"]
    _print_section("Waiting", _first_few(waiting))
    concerns = [f"{concern.text}. {concern.next}".strip() for concern in attention.concerns(report)]
    if concerns:
        _print_section("Needs attention", concerns)
    _print_age(report["age"])


def sites(listed: Sequence[SiteStatus]) -> None:
    """Print each site, and whether it takes pilots."""
    rows = [
        (
            site["name"],
            site["kind"],
            ",".join(site["vos"]),
            site["queued"],
            site["running"],
            _probes_passed(site),
            "; ".join(_site_state(site) + site["warnings"]),
        )
        for site in listed
    ]
    print_table(("site", "kind", "vos", "queued", "running", "probes", "state"), rows)


def _probes_passed(site: SiteStatus) -> str:
    if not site["probes"]:
        return ""
    passed = sum(probe["passed"] for probe in site["probes"])
    return f"{passed}/{len(site['probes'])}"


def _site_state(site: SiteStatus) -> list[str]:
    if site["state"] == "banned":
        return ["all its nodes are banned"]
    if closures := attention.closures(site):
        return closures
    state = "open" if site["state"] == "ready" else site["state"]
    if site["failures"]:
        return [f"{state}: {site['failures'][0]['message']}"]
    return [state]


def nodes(listed: Sequence[NodeRow]) -> None:
    """Print each node, and below the table the reasons for bans and failed checks."""
    if not listed:
        say("No pilot has been on a node yet.")
        return
    print_table(("node", "site", "state", "for", "ends in"), [_node_cells(node) for node in listed])
    reasons = [_ban_reason(ban) for node in listed for ban in node["bans"]]
    for node in listed:
        check = node["failed_check"]
        if check and node["state"] == "failing":
            output = " ".join(check["output"].split())[-OUTPUT_SHOWN:]
            reasons.append(f"{node['name']}: check {check['name']!r} failed: {output}")
    if reasons:
        # A ban by pattern comes with every node that it covers, and is told once.
        _print_section("Why", list(dict.fromkeys(reasons)))


def _node_cells(node: NodeRow) -> list[str]:
    state = node["state"] if node["known"] else "matches no known node"
    users = ""
    ends_in = ""
    if node["state"] in ("banned", "suspect"):
        users = ",".join(node["users"]) or "everybody"
        ends_in = "no end"
    if node["until"]:
        ends_in = units.duration(-attention.age(node["until"]))
    return [node["name"], node["site"], state, users, ends_in]


def _ban_reason(ban: BanRow) -> str:
    place = ban["site"] if ban["nodes"] == "*" else ban["nodes"]
    text = f"{place}: {ban['reason']}"
    if ban["ground"] == BanCause.CHECK or ban["evidence"] in ban["reason"]:
        return text
    return f"{text} ({ban['evidence']})"


# ---- Text


def _print_wrapped(text: str, err: bool = False) -> None:
    """Print a sentence, wrapped only on a terminal: in a pipe it stays one line."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    if sys.stdout.isatty():
        text = click.wrap_text(text, WIDTH, subsequent_indent="    ")
    click.echo(text, err=err)


def _print_section(title: str, lines: list[str]) -> None:
    click.echo(f"\n{click.style(title, bold=True)}")
    for line in lines:
        click.echo(click.wrap_text(line, WIDTH, initial_indent="  ", subsequent_indent="    "))


def _print_age(age: float) -> None:
    if age >= 1:
        say(f"As of {units.duration(age)} ago.")


def _first_few(lines: list[str]) -> list[str]:
    """The first lines, and one more that counts the rest."""
    left_out = len(lines) - CAUSES_SHOWN
    if left_out <= 0:
        return lines
    return [*lines[:CAUSES_SHOWN], f"and {left_out:,} more; --json shows all"]
