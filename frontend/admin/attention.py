"""What in a pool's status needs somebody's attention, and what they can do about it.

`glidepool status`, `glidepool doctor` and the dashboard all show this.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from glidepool.factory.causes import Cause
from glidepool.factory.protocol.status import Component, SiteStatus, Status, WaitingGroup
from glidepool.pool import units
from glidepool.pool.ledger.records import BanCause

LOW_DISK = 1024  # megabytes
STALE_AFTER = 300  # seconds for which the factory may go without a look at the pool
FRUITLESS = 5  # pilots in a row that finish no job
MOST_LISTED = 8  # of one site's failures, and of the groups of jobs that can never run
PAGES = ("sites", "nodes", "shares", "tasks")  # the topics that the dashboard has a page for
REPLACE_CREDENTIAL = "Write a new one to that file; it is read at once."
_NEXT = {
    Component.HTCONDOR: (
        "The factory starts its daemons again. If this stays, see their logs in condor/log."
    ),
    Component.SETTINGS: "",  # The text has the step, which depends on the fault.
    Component.FACTORY: "It tries again by itself.",
}


@dataclass(frozen=True)
class Concern:
    """One thing that needs attention, and the `next` step to take."""

    text: str
    next: str
    topic: str = "pool"
    """What it is about: one of `PAGES`, or the "pool", its "daemons", "settings" or "disk"."""
    grave: bool = False
    """Work is held up until somebody acts."""


def concerns(status: Status) -> list[Concern]:
    """All that needs attention, with the grave concerns first."""
    found = [*_of_pool(status), *_of_shares(status)]
    for site in status["sites"]:
        found += of_site(site, status["closing"])
    found += [*_of_jobs(status), *_of_bans(status)]
    return sorted(found, key=lambda concern: not concern.grave)


def problems(status: Status) -> Iterator[tuple[Component, str]]:
    """Each problem that the factory reports, with the part of the pool that has it."""
    return zip(status["failing_parts"], status["problems"], strict=True)


def standstill(status: Status) -> str:
    """Why no job can start anywhere, if that is so."""
    if status["closing"]:
        return "the pool is going down"
    sites = [site for site in status["sites"] if site["state"] != "removed"]
    if not sites:
        return "there is no site, so no job can run"
    if any(site["state"] == "ready" or site["busy_cores"] for site in sites):
        return ""
    states = [f"{site['name']} is {site['state']}" for site in sites]
    return f"no site can start a job: {units.listed(states)}"


def _of_pool(status: Status) -> Iterator[Concern]:
    stopped = standstill(status)
    if status["closing"]:
        yield Concern(stopped, "To carry on: glidepool up", grave=True)
    elif not status["sites"]:
        yield Concern(stopped, "Add a [sites.NAME] to the settings.", "sites", grave=True)
    elif stopped:
        is_intended = all(site["state"] in ("paused", "removed") for site in status["sites"])
        yield Concern(stopped, "See: glidepool site list", "sites", grave=not is_intended)
    for part, text in problems(status):
        topic = "settings" if part is Component.SETTINGS else "daemons"
        yield Concern(text, _NEXT[part], topic, grave=True)
    if status["age"] > STALE_AFTER:
        text = f"the factory has not looked at the pool for {units.duration(status['age'])}"
        step = f"See factory.log. To start it afresh: kill -9 {status['pid']}"
        yield Concern(text, step, grave=True)
    if status["disk_free"] < LOW_DISK:
        text = f"the pool's disk has {units.size(status['disk_free'])} free"
        step = "Make room: on a full disk no job is taken or started."
        yield Concern(text, step, "disk", grave=True)


def _of_shares(status: Status) -> Iterator[Concern]:
    for vo, starved in status["starved"].items():
        waited = units.duration(starved["seconds"])
        due = round(starved["due"], 2)
        text = f"{vo} has had jobs waiting and no core for {waited}; it is due {due:g} on average"
        reason = next((group["reason"] for group in status["waiting"] if group["vo"] == vo), "")
        if reason:
            text += f": {reason}"
        yield Concern(text, "See: glidepool share", "shares")


def of_site(site: SiteStatus, closing: str = "") -> Iterator[Concern]:
    """One site's concerns. While the pool is `closing`, it is none that the site is closed."""
    name = site["name"]
    if site["state"] == "banned":
        text = f"{name}: all its nodes are banned"
        yield Concern(text, "See: glidepool node list", "nodes", grave=True)
    yield from of_failures(site)
    if not closing:
        yield from _of_closures(site)
    if site["fruitless"] >= FRUITLESS:
        text = (
            f"{name}: {site['fruitless']:,} pilots in a row have come and gone, "
            "and no job has finished there"
        )
        step = "See how they ended in factory.log, and what jobs wait for in: glidepool q"
        yield Concern(text, step, "sites", grave=True)
    for warning in site["warnings"]:
        step = REPLACE_CREDENTIAL if warning in site["credential_warnings"] else ""
        yield Concern(f"{name}: {warning}", step, "sites")


def of_failures(site: SiteStatus) -> Iterator[Concern]:
    """The failures of a site's pilots that nothing has cleared yet."""
    is_grave = site["state"] == "failing"
    for failure in site["failures"][:MOST_LISTED]:
        ago = units.duration(age(failure["time"]))
        text = f"{site['name']}: {failure['message']} ({ago} ago)"
        yield Concern(text, _how_to_retest(site, failure["node"]), "sites", grave=is_grave)


def _of_closures(site: SiteStatus) -> Iterator[Concern]:
    name = site["name"]
    if site["shut"]:
        step = "It opens by itself."
        if site["paused"]:
            step = f"To open it: glidepool site resume {name}"
        for reason in closures(site):
            yield Concern(f"{name}: {reason}", step, "sites")
        return
    # A site that is closed for a failure which is listed already needs no second line.
    listed = {text for row in site["failures"] for text in (row["message"], row["output"])}
    unexplained = {
        vo: reason
        for vo, reason in site["closed"].items()
        if site["backed_off"].get(vo) not in listed
    }
    for reason in closures(site | {"closed": unexplained}):
        yield Concern(f"{name}: {reason}", _how_to_retest(site, None), "sites", grave=True)


def _how_to_retest(site: SiteStatus, node: str | None) -> str:
    if node and site["chooses_nodes"]:
        return f"Mend that, then try it: glidepool site test {site['name']} --node {node}"
    if node and site["state"] != "failing":
        return f"Have the site mend {node}. The next pilot that passes there clears this."
    return f"Mend that, then try it: glidepool site test {site['name']}"


def _of_jobs(status: Status) -> Iterator[Concern]:
    hopeless = [group for group in status["waiting"] if group["hopeless"]]
    for group in hopeless[:MOST_LISTED]:
        yield _of_hopeless_jobs(group, status["feeds"])
    if status["held"]:
        yield _of_held_jobs(status["held"], status["held_tasks"])


def _of_hopeless_jobs(group: WaitingGroup, feeds: bool) -> Concern:
    jobs = units.count(group["jobs"], "job")
    if group["cause"] is not Cause.NO_VO:
        step = "Remove them, or add a site that fits."
    elif feeds:
        step = f"Put [vos.{group['vo']}] back in the settings until they have run."
    else:
        step = (
            f'To carry them over, add aliases = ["{group["vo"]}"] '
            "under the [vos.NAME] that should have them."
        )
    return Concern(f"{jobs} of {group['user']} can never run: {group['reason']}", step, "tasks")


def _of_held_jobs(count: int, tasks: list[int]) -> Concern:
    text = f"{units.count(count, 'job')} held"
    if not tasks:
        return Concern(text, "See: condor_q -hold", "tasks")
    noun = "tasks" if len(tasks) > 1 else "task"
    text += f", in {noun} {units.listed(tasks)}"
    return Concern(text, f"See: glidepool why {tasks[0]}", "tasks")


def _of_bans(status: Status) -> Iterator[Concern]:
    """The nodes that are banned or suspect. The operator's own bans need no attention."""
    banned = set()
    suspect = set()
    for ban in status["barred"]:
        place = f"{ban['site']}/{ban['nodes']}"
        if ban["ground"] is BanCause.SUSPICION:
            suspect.add(place)
        elif ban["ground"] is not BanCause.OPERATOR:
            banned.add(place)
    for state, places in (("banned", banned), ("suspect", suspect)):
        if places:
            nodes = units.count(len(places), "node")
            verb = "are" if len(places) > 1 else "is"
            text = f"{nodes} {verb} {state}: {units.listed(sorted(places))}"
            yield Concern(text, "See: glidepool node list", "nodes")


def closures(site: SiteStatus) -> list[str]:
    """Why a site is closed: each reason once, with its VOs unless it holds for all."""
    vos_by_reason = defaultdict(list)
    for vo, reason in site["closed"].items():
        vos_by_reason[reason].append(vo)
    return [
        reason if vos == site["vos"] else f"{reason} (for {', '.join(vos)})"
        for reason, vos in vos_by_reason.items()
    ]


def age(moment: str | datetime) -> float:
    """The seconds since a time, which may be ISO 8601 text."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    return time.time() - moment.timestamp()
