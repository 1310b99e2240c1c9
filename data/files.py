"""A dataset's files, and their replicas."""

import hashlib
import re
import string
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.places import NO_PLACE, SiteOrNode

ANYWHERE = NO_PLACE  # the place of a URL, and of a file on the pool's machine
_LOCATION = re.compile(r"(?:(?P<place>\w[\w-]*(?:/\w[\w.-]*)?):)?(?P<path>/.+)", re.ASCII)


class Replica(NamedTuple):
    """One copy of a file."""

    place: SiteOrNode
    """Where it can be read. ANYWHERE if any pilot can fetch it."""
    location: str
    """A path or a URL."""
    problem: str = ""
    """Why it is taken to be bad. It is then tried last."""
    stamp: str = ""
    """What its file system or server said when it was measured. A new content gives a new stamp."""
    updated: float = 0
    """When new content was taken in from it."""

    def __str__(self) -> str:
        return f"{self.place}:{self.location}" if self.place else self.location

    @property
    def is_url(self) -> bool:
        return not self.location.startswith("/")

    @classmethod
    def parse(cls, text: str) -> "Replica":
        if re.fullmatch(r"https?://[^\s/@]+/.*", text):
            return cls(ANYWHERE, quote(text, safe=string.punctuation))
        found = _LOCATION.fullmatch(text)
        if not found or found["path"].startswith("//"):
            raise GlidepoolError(
                f"{text!r} is not an HTTP(S) URL without a password, "
                "/path, SITE:/path or SITE/NODE:/path"
            )
        return cls(SiteOrNode.parse(found["place"] or ""), found["path"])


class File(NamedTuple):
    """A file of a dataset: its content's size and checksum, and the copies of it."""

    name: str
    size: int
    sha256: str
    events: int | None
    replicas: tuple[Replica, ...]

    def check(self) -> None:
        """Raise unless it is well formed. Its name will go into jobs' arguments and folders."""
        path = PurePosixPath(self.name)
        is_unsafe = not self.name.isprintable() or re.search(r"""["'$\\]""", self.name)
        if is_unsafe or len(self.name.encode()) > 1000:
            raise GlidepoolError(
                f"{self.name!r}: a file's name can have no quote, backslash, $ or control character"
            )
        if str(path) != self.name or path.is_absolute() or ".." in path.parts or not path.parts:
            raise GlidepoolError(f"{self.name!r} is not a plain relative name")
        if (
            not re.fullmatch("[0-9a-f]{64}", self.sha256)
            or not 0 <= self.size < 1 << 60
            or not 0 <= (self.events or 0) < 1 << 60
        ):
            raise GlidepoolError(
                f"{self.name}: needs a size and a number of events from 0 up, and a SHA-256 in hex"
            )
        for replica in self.replicas:
            Replica.parse(str(replica))

    def good_places(self) -> set[SiteOrNode]:
        return {replica.place for replica in self.replicas if not replica.problem}


class Suspect(NamedTuple):
    """A replica that may have changed, and what the catalogue has of it."""

    number: int
    location: str
    size: int
    sha256: str
    stamp: str


class ReplicaChange(NamedTuple):
    """A replica that has another stamp now, and what it holds."""

    number: int
    replica: str
    size: int
    sha256: str
    stamp: str
    is_real: bool
    """False if it was only touched."""


class Measurement(NamedTuple):
    """What reading a replica to its end has shown."""

    size: int
    sha256: str
    stamp: str


def measure(file: BinaryIO) -> tuple[int, str]:
    """The size and the SHA-256 of what is left to read."""
    size = 0
    digest = hashlib.sha256()
    while chunk := file.read(1 << 20):
        size += len(chunk)
        digest.update(chunk)
    return size, digest.hexdigest()
