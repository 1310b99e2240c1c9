"""Finding a dataset's files that have changed, at their path or URL, since they were added."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from glidepool.data import listing
from glidepool.data.files import ANYWHERE, Replica, ReplicaChange, Suspect
from glidepool.pool.errors import GlidepoolError

ASKED_AT_ONCE = 8  # of servers
NOTED_AT_ONCE = 2000  # in one call to the factory


def find(sources: Sequence[Suspect], most_changed: int | None = None) -> list[ReplicaChange]:
    """Measure again each source with a new stamp, until `most_changed` have new content.

    `sources` are from the catalogue: all URLs, and the paths that it has found to have another
    stamp.
    """
    silent_servers: set[str] = set()

    def is_in_doubt(source: Suspect) -> bool:
        replica = Replica(ANYWHERE, source.location)
        if not replica.is_url:
            return True
        if (server := urlsplit(replica.location).netloc) in silent_servers:
            return False
        try:
            return listing.stamp_of_url(replica.location) not in ("", source.stamp)
        except OSError:  # a server that is down changes nothing
            silent_servers.add(server)
            return False

    with ThreadPoolExecutor(ASKED_AT_ONCE) as threads:
        doubts = list(threads.map(is_in_doubt, sources))
    changes = []
    really_changed = 0
    for source, in_doubt in zip(sources, doubts, strict=True):
        if not in_doubt:
            continue
        try:
            size, digest, stamp = listing.examine(Replica(ANYWHERE, source.location))
        except GlidepoolError as error:
            raise GlidepoolError(
                f"{source.location} may have changed since it was added: {error}"
            ) from error
        is_real = (size, digest) != (source.size, source.sha256)
        changes.append(ReplicaChange(source.number, source.location, size, digest, stamp, is_real))
        if is_real:
            really_changed += 1
        if really_changed == most_changed:
            break
    return changes
