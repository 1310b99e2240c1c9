"""What in a pool's status needs somebody's attention, the gravest first, and what they can do."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from glidepool.pool import units

LOW_DISK = 1024  # megabytes
TOLD = 8  # of one site's failures, and of the jobs that can never run
_NEXT = {
    "HTCondor": "The factory starts its daemons again. If this stays: glidepool doctor",
    "settings": "Mend the file; it is read again at once.",
    "factory": "It tries again by itself. If this stays: glidepool doctor",
}


@dataclass(frozen=True)
class Concern:
    text: str
    next: str
    topic: str = ""
    """The dashboard's page that has more."""
    grave: bool = False
    """Work is held up until somebody acts."""


def concerns(status: dict[str, Any]) -> list[Concern]:
    found = [Concern(text, _NEXT[text.partition(":")[0]], grave=True) for text in status["problems"]]
    if status["closing"]:
        found.append(Concern("the pool is going down", "To carry on: glidepool up", grave=True))
    if status["disk_free"] < LOW_DISK:
        text = f"the pool's disk has {units.size(status['disk_free'])} free"
        found.append(Concern(text, "Make room: on a full disk no job is taken or started.", grave=True))
    for site in status["sites"]:
        found += of_site(site)
    for group in [group for group in status["waiting"] if group["hopeless"]][:TOLD]:
        text = f"{units.count(group['jobs'], 'job')} of {group['user']} can never run: {group['reason']}"
        found.append(Concern(text, "Remove them, or add a site that fits.", "tasks"))
    if status["held"]:
        found.append(Concern(f"{units.count(status['held'], 'job')} held", "See: glidepool q", "tasks"))
    if status["bans"]:
        found.append(Concern("nodes are banned or suspect", "See: glidepool node list", "nodes"))
    return sorted(found, key=lambda concern: not concern.grave)


def of_site(site: dict[str, Any]) -> Iterator[Concern]:
    name, told = site["name"], tuple(failure["message"] for failure in site["failures"])
    test = f"Mend that, then try it: glidepool site test {name}"
    is_stuck = bool(site["closed"]) and not site["shut"]
    for failure in site["failures"][:TOLD]:
        when = units.duration(age(failure["time"]))
        yield Concern(f"{name}: {failure['message']} ({when} ago)", test, "sites", is_stuck)
    for line in closures(site):
        if not line.startswith(told):
            step = f"To open it: glidepool site resume {name}" if site["paused"] else "It opens by itself."
            yield Concern(f"{name}: {line}", test if is_stuck else step, "sites", is_stuck)
    for line in site["warnings"]:
        step = "Write a new one to that file; it is read at once." * line.startswith("the credential")
        yield Concern(f"{name}: {line}", step, "sites")


def closures(site: dict[str, Any]) -> list[str]:
    """Each reason once, with the VOs that it holds for unless it holds for all."""
    vos = defaultdict(list)
    for vo, why in site["closed"].items():
        vos[why].append(vo)
    return [why if names == site["vos"] else f"{why} (for {', '.join(names)})" for why, names in vos.items()]


def age(moment: str | datetime) -> float:
    return time.time() - (datetime.fromisoformat(moment) if isinstance(moment, str) else moment).timestamp()
