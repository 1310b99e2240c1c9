"""What in a pool's status needs somebody's attention, and what they can do. `status`, `doctor` and pages show this."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from glidepool.factory.causes import Cause
from glidepool.factory.protocol.status import Part, SiteStatus, Status
from glidepool.pool import units
from glidepool.pool.ledger.records import BanCause

LOW_DISK = 1024  # megabytes
OLD = 300  # seconds after which the factory's last look at the pool is a fault
FRUITLESS = 5  # pilots in a row
TOLD = 8  # of one site's failures, and of the jobs that can never run
PAGES = ("sites", "nodes", "shares", "tasks")  # the topics that the dashboard has a page for
_NEXT = {
    Part.HTCONDOR: "The factory starts its daemons again. If this stays, see their logs in condor/log.",
    Part.SETTINGS: "Mend the file; it is read again at once.",
    Part.FACTORY: "It tries again by itself.",
}


@dataclass(frozen=True)
class Concern:
    text: str
    next: str
    topic: str = "pool"
    """What it is about: one of `PAGES`, or the "pool", its "daemons", "settings" or "disk"."""
    grave: bool = False
    """Work is held up until somebody acts."""


def concerns(status: Status) -> list[Concern]:
    """The gravest first."""
    found = [*_of_pool(status), *_of_shares(status)]
    for site in status["sites"]:
        found += of_site(site, status["closing"])
    found += [*_of_jobs(status), *_of_bans(status)]
    return sorted(found, key=lambda concern: not concern.grave)


def problems(status: Status) -> Iterator[tuple[Part, str]]:
    return zip(status["failing_parts"], status["problems"], strict=True)


def standstill(status: Status) -> str:
    """Why no job can start anywhere, if that is so."""
    sites = [site for site in status["sites"] if site["state"] != "removed"]
    if status["closing"]:
        return "the pool is going down"
    if not sites:
        return "there is no site, so no job can run"
    if all(site["state"] != "ready" for site in sites) and not any(
        site["busy_cores"] for site in sites
    ):
        states = [f"{site['name']} is {site['state']}" for site in sites]
        return f"no site can start a job: {units.listed(states)}"
    return ""


def _of_pool(status: Status) -> Iterator[Concern]:
    if status["closing"]:
        yield Concern(standstill(status), "To carry on: glidepool up", grave=True)
    elif not status["sites"]:
        yield Concern(
            standstill(status), "Add a [sites.NAME] to the settings.", "sites", grave=True
        )
    elif text := standstill(status):
        is_meant = all(site["state"] in ("paused", "removed") for site in status["sites"])
        yield Concern(text, "See: glidepool site list", "sites", grave=not is_meant)
    for part, text in problems(status):
        yield Concern(
            text, _NEXT[part], "settings" if part is Part.SETTINGS else "daemons", grave=True
        )
    if status["age"] > OLD:
        text = f"the factory has not looked at the pool for {units.duration(status['age'])}"
        yield Concern(
            text, f"See factory.log. To start it afresh: kill -9 {status['pid']}", grave=True
        )
    if status["disk_free"] < LOW_DISK:
        text = f"the pool's disk has {units.size(status['disk_free'])} free"
        yield Concern(
            text, "Make room: on a full disk no job is taken or started.", "disk", grave=True
        )


def _of_shares(status: Status) -> Iterator[Concern]:
    for vo, starved in status["starved"].items():
        waited, due = units.duration(starved["seconds"]), round(starved["due"], 2)
        text = f"{vo} has had jobs waiting and no core for {waited}; it is due {due:g} on average"
        reason = next((group["reason"] for group in status["waiting"] if group["vo"] == vo), "")
        yield Concern(f"{text}: {reason}" if reason else text, "See: glidepool share", "shares")


def of_site(site: SiteStatus, closing: str = "") -> Iterator[Concern]:
    name = site["name"]
    if site["state"] == "banned":
        yield Concern(
            f"{name}: all its nodes are banned", "See: glidepool node list", "nodes", grave=True
        )
    yield from of_failures(site)
    # A site that is closed for a failure which has just been told needs no second line.
    told = {failure["message"] for failure in site["failures"]}
    untold = {
        vo: why
        for vo, why in site["closed"].items()
        if site["shut"] or site["backed_off"].get(vo) not in told
    }
    for line in () if closing else closures(site | {"closed": untold}):
        if site["shut"]:
            step = (
                f"To open it: glidepool site resume {name}"
                if site["paused"]
                else "It opens by itself."
            )
            yield Concern(f"{name}: {line}", step, "sites")
        else:
            yield Concern(f"{name}: {line}", _test(site, None), "sites", grave=True)
    if site["fruitless"] >= FRUITLESS:
        text = f"{name}: {site['fruitless']:,} pilots in a row have come and gone, and no job has finished there"
        yield Concern(
            text,
            "See how they ended in factory.log, and what jobs wait for in: glidepool q",
            "sites",
            True,
        )
    for line in site["warnings"]:
        step = (
            "Write a new one to that file; it is read at once."
            if line in site["credential_warnings"]
            else ""
        )
        yield Concern(f"{name}: {line}", step, "sites")


def of_failures(site: SiteStatus) -> Iterator[Concern]:
    for failure in site["failures"][:TOLD]:
        text = f"{site['name']}: {failure['message']} ({units.duration(age(failure['time']))} ago)"
        yield Concern(text, _test(site, failure["node"]), "sites", grave=site["state"] == "failing")


def _test(site: SiteStatus, node: str | None) -> str:
    if node and site["chooses_nodes"]:
        return f"Mend that, then try it: glidepool site test {site['name']} --node {node}"
    if node and site["state"] != "failing":
        return f"Have the site mend {node}. The next pilot that passes there clears this."
    return f"Mend that, then try it: glidepool site test {site['name']}"


def _of_jobs(status: Status) -> Iterator[Concern]:
    for group in [group for group in status["waiting"] if group["hopeless"]][:TOLD]:
        text = f"{units.count(group['jobs'], 'job')} of {group['user']} can never run: {group['reason']}"
        if group["cause"] is not Cause.NO_VO:
            step = "Remove them, or add a site that fits."
        elif status["feeds"]:
            step = f"Put [vos.{group['vo']}] back in the settings until they have run."
        else:
            step = f'To carry them over, add aliases = ["{group["vo"]}"] under the [vos.NAME] that should have them.'
        yield Concern(text, step, "tasks")
    if status["held"]:
        tasks = status["held_tasks"]
        where = f", in {'tasks' if tasks[1:] else 'task'} {units.listed(tasks)}" if tasks else ""
        step = f"See: glidepool why {tasks[0]}" if tasks else "See: condor_q -hold"
        yield Concern(f"{units.count(status['held'], 'job')} held{where}", step, "tasks")


def _of_bans(status: Status) -> Iterator[Concern]:
    """The operator's own bans need no attention."""
    for word in ("banned", "suspect"):
        places = {
            f"{ban['site']}/{ban['nodes']}"
            for ban in status["barred"]
            if ban["ground"] is not BanCause.OPERATOR
            and (ban["ground"] is BanCause.SUSPICION) == (word == "suspect")
        }
        if places:
            text = f"{units.count(len(places), 'node')} {'are' if len(places) > 1 else 'is'} {word}"
            yield Concern(
                f"{text}: {units.listed(sorted(places))}", "See: glidepool node list", "nodes"
            )


def closures(site: SiteStatus) -> list[str]:
    """Each reason once, with the VOs that it holds for unless it holds for all."""
    vos = defaultdict(list)
    for vo, why in site["closed"].items():
        vos[why].append(vo)
    return [
        why if names == site["vos"] else f"{why} (for {', '.join(names)})"
        for why, names in vos.items()
    ]


def age(moment: str | datetime) -> float:
    return (
        time.time()
        - (datetime.fromisoformat(moment) if isinstance(moment, str) else moment).timestamp()
    )
