"""The queue of a pool that runs its own schedd and negotiator."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from classad2 import quote

from glidepool.pool import files
from glidepool.pool.condor import daemons, priorities
from glidepool.pool.demand import Account, Demand, Shape
from glidepool.pool.jobs import Job
from glidepool.pool.places import SiteOrNode
from glidepool.pool.queue import demand_ads, ended_pilots, probe_jobs, requeue, selection
from glidepool.pool.queue.interface import Queue
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.queue.selection import Selection


class OwnSchedd(Queue):
    """`domain` is the pool's name, which the negotiator adds to each account's."""

    shows_every_job = True
    shows_endings = True
    takes_probe_jobs = True
    longest_rest = math.inf

    def __init__(self, schedd: Schedd, domain: str) -> None:
        self._schedd = schedd
        self._tools = schedd.tools
        self._domain = domain

    def wait_until_ready(self) -> None:
        daemons.wait_until_ready(self._tools)

    def stamp(self) -> object:
        return files.stamp(self._schedd.home.queue_log)

    def read(self) -> Demand:
        return demand_ads.read(self._tools)

    def ended_since(self, time: float) -> list[Job]:
        return ended_since(self._schedd, time)

    def needs_ticket(self, ticket: str) -> bool:
        naming_it = Selection(f'regexp({quote(f"glidepool://{ticket}/")}, TransferInput ?: "")')
        return bool(self._schedd.find(naming_it, most=1))

    def negotiate(self) -> None:
        """The negotiator is asked itself, since a schedd ignores the request."""
        with suppress(FileNotFoundError):  # it is starting, and then has a cycle anyway
            lines = (self._schedd.home.condor / "log/.negotiator_address").read_text().splitlines()
            for address in lines[:1]:
                self._tools.run("condor_reschedule", "-addr", address, check=False)

    def refresh_offers(self, job: str) -> None:
        """Setting any job's priority, even to what it is, has that effect."""
        self._tools.run("condor_prio", "+0", job, check=False)

    def set_due(self, account: Account, cores: float) -> None:
        factor = str(priorities.factor(cores))
        self._tools.run("condor_userprio", "-setfactor", f"{account}@{self._domain}", factor)

    def set_estimate(self, task: int, seconds: float) -> None:
        which = selection.in_clusters([task]) & Selection(f"(GlidepoolEstimate ?: 0) < {seconds}")
        self._schedd.edit(which, {"GlidepoolEstimate": str(int(seconds))})

    def limit_guess(self, shape: Shape, seconds: float) -> None:
        which = _waiting_with(GlidepoolVO=shape.vo, GlidepoolUser=shape.user)
        which &= Selection(f"GlidepoolRuntime == {shape.runtime}")
        self._schedd.edit(which, {"GlidepoolLongest": str(int(seconds))})

    def allow_return(self, vo: str, user: str, place: SiteOrNode) -> None:
        which = _waiting_with(GlidepoolVO=vo, GlidepoolUser=user, GlidepoolAvoid=str(place))
        attribute = "GlidepoolMayReturnToNode" if place.node else "GlidepoolMayReturnToSite"
        self._schedd.edit(which, {attribute: quote(str(place))})

    def move_to_vo(self, account: Account, vo: str) -> None:
        which = _waiting_with(GlidepoolVO=account.vo, AccountingGroup=str(account))
        moved = account._replace(vo=vo)
        self._schedd.edit(which, {"GlidepoolVO": quote(vo), "AccountingGroup": quote(str(moved))})

    def bar_pilots(self, tags: Iterable[str]) -> None:
        ended_pilots.bar(self._tools, tags)

    def requeue(self, tags: Sequence[str], has_result: Callable[[str], bool]) -> None:
        requeue.jobs_of(self._schedd, tags, has_result)

    def submit_probe(self, tag: str, vo: str, script: str, patience: float) -> None:
        probe_jobs.submit(self._tools, tag, vo, script, patience)

    def probe_job(self, tag: str) -> Job | None:
        found = self._schedd.find(Selection(f"GlidepoolProbe =?= {quote(tag)}"))
        return found[0] if found else None


def ended_since(schedd: Schedd, time: float) -> list[Job]:
    """As `Queue.ended_since`, for a command that reads the history while the factory is down."""
    has_ended = selection.REMOVED | selection.COMPLETED | Selection("GlidepoolRetried")
    is_recent = Selection(f"EnteredCurrentStatus >= {time:.0f}")
    return schedd.find(selection.USERS_JOBS & has_ended & is_recent)


def _waiting_with(**texts: str) -> Selection:
    which = selection.WAITING
    for attribute, text in texts.items():
        which &= Selection(f"{attribute} =?= {quote(text)}")
    return which
