"""What the factory answers a pilot that brings a job its data: which files, from where, and when."""

import hashlib
import os
import pwd
import stat
import threading
from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import BinaryIO

from glidepool.data.catalogue import Catalogue, Split
from glidepool.data.files import ANYWHERE, File, Replica
from glidepool.factory import tuning
from glidepool.factory.fairshare.recorder import UsageRecorder
from glidepool.factory.gateway.callers import Refused
from glidepool.factory.gateway.messages import FileRequest, Lease, Stage, Staged
from glidepool.factory.gateway.missing_mounts import MissingMounts
from glidepool.factory.state import FactoryState
from glidepool.pilot.protocol import ListedFile, Nothing, Staging, Turn
from glidepool.pool import clock
from glidepool.pool.demand import Account
from glidepool.pool.identity import Identity
from glidepool.pool.ledger.records import ENROLLED, Pilot
from glidepool.pool.places import SiteOrNode
from glidepool.pool.security import unix_accounts


@dataclass
class _TaskProgress:
    """How a task is getting on, as far as fetching ahead needs to know."""

    caches: deque[str] = field(default_factory=lambda: deque(maxlen=tuning.STAGINGS_RECALLED))
    """Those into which its latest parts were staged."""
    furthest_part: int = -1


class DataStaging:
    """Each method takes the caller's row, which is None if that pilot has ended."""

    def __init__(
        self,
        identity: Identity,
        state: FactoryState,
        catalogue: Catalogue,
        mounts: MissingMounts,
        usage: UsageRecorder,
    ) -> None:
        self._is_shared = identity.shared
        self._state = state
        self._catalogue = catalogue
        self._mounts = mounts
        self._usage = usage
        self._lock = threading.Lock()
        self._leases: dict[str, dict[str, float]] = {}
        """By source and holder, when each turn ends."""
        self._progress: dict[str, _TaskProgress] = {}
        """By ticket, the least recently used first."""

    def stage(self, pilot: Pilot | None, message: Stage) -> Staging:
        pilot, split = self._authorise(pilot, message)
        ahead = self._part_to_fetch_ahead(split, message)
        return Staging(
            purpose=split.purpose,
            dataset=split.dataset,
            files=self._listed(split, message.part, pilot),
            ahead=[] if ahead is None else self._listed(split, ahead, pilot),
            ahead_part=ahead,
        )

    def lease(self, pilot: Pilot | None, message: Lease) -> Turn:
        """A turn at one source. It ends by itself, so a pilot that dies keeps nobody waiting for long."""
        now = clock.now()
        holder = f"{message.tag} {message.holder}"
        with self._lock:
            turns = self._leases.pop(message.source, {})
            turns = {who: until for who, until in turns.items() if until > now and who != holder}
            is_granted = (
                message.wanted and len(turns) < self._state.settings.pool.transfers_per_source
            )
            if is_granted:
                turns[holder] = now + tuning.LEASE
            if turns:
                self._leases[message.source] = turns
        return Turn(granted=is_granted)

    def staged(self, pilot: Pilot | None, message: Staged) -> Nothing:
        pilot, split = self._authorise(pilot, message)
        if notes := self._believed(pilot, split, message):
            self._catalogue.note(split.dataset, notes)
            self._state.wake.set()
        moved = {"local": message.local, "cached": message.cached, "fetched": message.fetched}
        self._catalogue.count(split.ticket, message.task, moved)
        self._usage.charge_for_staging(
            pilot.site, Account(pilot.vo, message.group, message.user), message.fetched
        )
        return {}

    def open_file(self, pilot: Pilot | None, message: FileRequest) -> tuple[BinaryIO, int]:
        """A file on this machine, opened with the rights of whoever added it; and the most of it to send."""
        _, split = self._authorise(pilot, message)
        file = self._files(split, message.part).get(message.number)
        if not file or not _has_replica(file, ANYWHERE, message.location):
            raise Refused("that is no file of this part")
        owner = self._catalogue.get(split.dataset).owner
        with (
            unix_accounts.reading_as(pwd.getpwuid(owner)) if owner != os.getuid() else nullcontext()
        ):
            opened = os.fdopen(os.open(message.location, os.O_RDONLY | os.O_NONBLOCK), "rb")
        about = os.fstat(opened.fileno())
        if not stat.S_ISREG(about.st_mode) or about.st_size != file.size:
            opened.close()
            raise OSError(0, "it has another size now")
        return opened, file.size

    def _authorise(self, pilot: Pilot | None, message: Stage) -> tuple[Pilot, Split]:
        split = self._catalogue.split(ticket=message.ticket)
        if not pilot or pilot.state not in ENROLLED or not split or message.part >= split.parts:
            raise Refused("there is no such part")
        dataset = self._catalogue.get(split.dataset)
        if dataset.vo not in ("", pilot.vo):
            raise Refused(f"the dataset belongs to the VO {dataset.vo}")
        # Any user of a shared pool can read the ticket in another's job.
        is_private = split.purpose == "software" and self._is_shared
        if is_private and pwd.getpwuid(dataset.owner).pw_name != message.user:
            raise Refused("that software is another user's")
        return pilot, split

    def _believed(self, pilot: Pilot, split: Split, report: Staged) -> list[tuple[int, Replica]]:
        """What the pilot has found out about replicas, as far as it can know. Each with its file's number."""
        files = self._files(split, report.part)
        # One node's word on a site's replica is taken only if that node can see the folder.
        doubted = [found for found in report.found if found.no_folder and found.place == pilot.site]
        is_confirmed = self._mounts.confirms(pilot, report, sees_no_folder=bool(doubted))
        if pilot.site not in self._state.settings.sites:
            return []
        notes = []
        for found in report.found:
            place = SiteOrNode.parse(found.place)
            if found.number not in files or place not in _within_reach(pilot):
                continue
            is_known = _has_replica(files[found.number], place, found.location)
            is_new_copy = split.purpose == "keep" and bool(place) and found.location.startswith("/")
            if (is_known or is_new_copy) and (is_confirmed or found not in doubted):
                notes.append((found.number, Replica(place, found.location, found.problem)))
        return notes

    def _files(self, split: Split, part: int) -> dict[int, File]:
        numbers = self._catalogue.parts(split.ticket, part)[part]
        return self._catalogue.files(split.dataset, numbers)

    def _listed(self, split: Split, part: int, pilot: Pilot) -> list[ListedFile]:
        """Each file's replicas that this pilot can reach: good before bad, and near before far."""
        within_reach = _within_reach(pilot)

        def rank(replica: Replica) -> tuple[bool, int, bool]:
            return bool(replica.problem), within_reach.index(replica.place), not replica.is_url

        owner = self._catalogue.get(split.dataset).owner if self._is_shared else None
        listed = []
        for number, file in self._files(split, part).items():
            reachable = sorted(
                (replica for replica in file.replicas if replica.place in within_reach), key=rank
            )
            listed.append(
                ListedFile(
                    number=number,
                    name=file.name,
                    size=file.size,
                    sha256=file.sha256,
                    key=_cache_key(file, owner),
                    replicas=[
                        (str(replica.place), replica.location, replica.problem)
                        for replica in reachable
                    ],
                )
            )
        return listed

    def _part_to_fetch_ahead(self, split: Split, message: Stage) -> int | None:
        """Jobs start in order, but anywhere. So fetching ahead pays only while all of a task's pilots share a cache."""
        if split.purpose != "read":
            return None
        with self._lock:
            progress = self._progress.pop(split.ticket, _TaskProgress())
            self._progress[split.ticket] = progress
            if len(self._progress) > tuning.TASKS_NAMED:
                del self._progress[next(iter(self._progress))]
            progress.caches.append(message.cache)
            is_furthest = message.part > progress.furthest_part
            progress.furthest_part = max(progress.furthest_part, message.part)
            has_one_cache = (
                len(progress.caches) >= tuning.STAGINGS_BEFORE_AHEAD
                and len(set(progress.caches)) == 1
            )
        if has_one_cache and is_furthest and message.part + 1 < split.parts:
            return message.part + 1
        return None


def _within_reach(pilot: Pilot) -> list[SiteOrNode]:
    """The nearest first."""
    return [SiteOrNode(pilot.site, pilot.node or ""), SiteOrNode(pilot.site), ANYWHERE]


def _has_replica(file: File, place: SiteOrNode, location: str) -> bool:
    return any(replica.place == place and replica.location == location for replica in file.replicas)


def _cache_key(file: File, owner: int | None) -> str:
    """In a shared pool each owner has their own entries in a cache, or knowing a checksum would open another's."""
    if owner is None:
        return file.sha256
    return hashlib.sha256(f"{owner} {file.sha256}".encode()).hexdigest()
