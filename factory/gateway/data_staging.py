"""What the factory answers a pilot that brings a job its data: which files, from where, and when."""

import hashlib
import os
import pwd
import stat
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from glidepool.data.catalogue import Catalogue, Split
from glidepool.data.files import ANYWHERE, File, Replica
from glidepool.factory import tuning
from glidepool.factory.gateway.enrolment import Reception, Refused, Reply
from glidepool.factory.gateway.messages import Lease, Origin, Stage, Staged
from glidepool.factory.gateway.missing_mounts import Mounts
from glidepool.pool.demand import Account
from glidepool.pool.ledger.records import ENROLLED, Pilot
from glidepool.pool.security import unix_accounts


@dataclass
class _Reading:
    """How a task is getting on, as far as fetching ahead needs to know."""

    caches: deque[str] = field(default_factory=lambda: deque(maxlen=tuning.STAGINGS_RECALLED))
    furthest: int = -1


class Depot:
    def __init__(self, catalogue: Catalogue, reception: Reception, mounts: Mounts, changed: Callable[[], None]) -> None:
        self._mounts = mounts
        self._catalogue, self._reception, self._changed = catalogue, reception, changed
        self._lock = threading.Lock()
        self._leases: dict[str, dict[str, float]] = defaultdict(dict)
        self._readings: dict[str, _Reading] = {}
        self.staged_bytes: deque[tuple[str, Account, int]] = deque()
        """By site, for fair share to take."""

    def stage(self, message: Stage) -> Reply:
        pilot, split = self._authorise(message)
        ahead = self._next_part(split, message)
        return {
            "purpose": split.purpose,
            "dataset": split.dataset,
            "files": self._listed(split, message.part, pilot),
            "ahead": [] if ahead is None else self._listed(split, ahead, pilot),
            "ahead_part": ahead,
        }

    def lease(self, message: Lease) -> Reply:
        """A turn at one source. It ends by itself, so a pilot that dies keeps nobody waiting for long."""
        self._reception.identify(message)
        now, holder = time.monotonic(), f"{message.tag} {message.holder}"
        with self._lock:
            held = {
                who: until
                for who, until in self._leases.pop(message.source, {}).items()
                if until > now and who != holder
            }
            granted = message.wanted and len(held) < self._reception.settings.pool.transfers_per_source
            if held := held | ({holder: now + tuning.LEASE} if granted else {}):
                self._leases[message.source] = held
        return {"granted": granted}

    def staged(self, message: Staged) -> Reply:
        pilot, split = self._authorise(message)
        files, site = self._files(split, message.part), self._reception.settings.sites.get(pilot.site)
        reachable = {ANYWHERE, pilot.site, f"{pilot.site}/{pilot.node}"}
        notes = []
        # One node's word on a site's replica is taken only if that node can see the folder.
        is_doubted = any(found.no_folder and found.place == pilot.site for found in message.found)
        is_confirmed = self._mounts.confirms(pilot, message, is_doubted)
        for found in message.found:
            replica = Replica(found.place, found.location, found.problem)
            known = found.number in files and replica[:2] in (other[:2] for other in files[found.number].replicas)
            is_copy = (
                split.purpose == "keep" and found.number in files and found.place and found.location.startswith("/")
            )
            is_believed = is_confirmed or not (found.no_folder and found.place == pilot.site)
            if site and found.place in reachable and (known or is_copy) and is_believed:
                notes.append((found.number, replica))
        if notes:
            self._catalogue.note(split.dataset, notes)
            self._changed()
        self._catalogue.count(
            split.ticket, message.task, {"local": message.local, "cached": message.cached, "fetched": message.fetched}
        )
        self.staged_bytes.append((pilot.site, Account(pilot.vo, message.group, message.user), message.fetched))
        return {}

    def origin(self, message: Origin) -> tuple[BinaryIO, int]:
        """A file on this machine, opened with the rights of whoever added it; and the most of it to send."""
        _, split = self._authorise(message)
        file = self._files(split, message.part).get(message.number)
        if not file or (ANYWHERE, message.location) not in (replica[:2] for replica in file.replicas):
            raise Refused("that is no file of this part")
        uid = self._catalogue.get(split.dataset).owner
        with unix_accounts.reading_as(pwd.getpwuid(uid)) if uid != os.getuid() else nullcontext():
            opened = os.fdopen(os.open(message.location, os.O_RDONLY | os.O_NONBLOCK), "rb")
        about = os.fstat(opened.fileno())
        if not stat.S_ISREG(about.st_mode) or about.st_size != file.size:
            opened.close()
            raise OSError(0, "it has another size now")
        return opened, file.size

    def _authorise(self, message: Stage) -> tuple[Pilot, Split]:
        pilot, split = self._reception.identify(message), self._catalogue.split(ticket=message.ticket)
        if not pilot or pilot.state not in ENROLLED or not split or message.part >= split.parts:
            raise Refused("there is no such part")
        dataset = self._catalogue.get(split.dataset)
        if dataset.vo not in ("", pilot.vo):
            raise Refused(f"the dataset belongs to the VO {dataset.vo}")
        # Any user of a shared pool can read the ticket in another's job.
        is_private = split.purpose == "software" and self._reception.setup.identity.shared
        if is_private and pwd.getpwuid(dataset.owner).pw_name != message.user:
            raise Refused("that software is another user's")
        return pilot, split

    def _files(self, split: Split, part: int) -> dict[int, File]:
        return self._catalogue.files(split.dataset, self._catalogue.parts(split.ticket, part)[part])

    def _listed(self, split: Split, part: int, pilot: Pilot) -> list[dict[str, Any]]:
        """Each file's replicas that this pilot can reach: good before bad, and near before far."""
        order = [f"{pilot.site}/{pilot.node}", pilot.site, ANYWHERE]

        def rank(replica: Replica) -> tuple[bool, int, bool]:
            return bool(replica.problem), order.index(replica.place), not replica.is_url

        # In a shared pool each user has their own entries in a cache, or knowing a checksum would open another's.
        is_shared = self._reception.setup.identity.shared
        user = self._catalogue.get(split.dataset).owner if is_shared else None
        listed = []
        for number, file in self._files(split, part).items():
            replicas = sorted((replica for replica in file.replicas if replica.place in order), key=rank)
            key = hashlib.sha256(f"{user} {file.sha256}".encode()).hexdigest() if is_shared else file.sha256
            reachable = [(replica.place, replica.location, replica.problem) for replica in replicas]
            listed.append({"number": number, **file._asdict(), "replicas": reachable, "key": key})
        return listed

    def _next_part(self, split: Split, message: Stage) -> int | None:
        """Jobs start in order, but anywhere. So fetching ahead pays only while all of a task's pilots share a cache."""
        if split.purpose != "read":
            return None
        with self._lock:
            reading = self._readings[split.ticket] = self._readings.pop(split.ticket, _Reading())
            if len(self._readings) > tuning.TASKS_NAMED:
                del self._readings[next(iter(self._readings))]
            reading.caches.append(message.cache)
            is_furthest, reading.furthest = message.part > reading.furthest, max(reading.furthest, message.part)
            one_cache = len(reading.caches) >= tuning.STAGINGS_BEFORE_AHEAD and set(reading.caches) == {message.cache}
        return message.part + 1 if one_cache and is_furthest and message.part + 1 < split.parts else None
