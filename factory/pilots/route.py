"""The addresses by which one pilot reaches its pool."""

from dataclasses import dataclass

from glidepool.pool import network
from glidepool.pool.identity import Identity
from glidepool.pool.ledger.records import Origin, Pilot
from glidepool.pool.settings import Site


@dataclass(frozen=True)
class Route:
    """What a pilot calls. Hosts are names or addresses, without brackets."""

    host: str
    """That of the gateway and the payload."""
    collectors: tuple[str, ...]
    """The collector's hosts, of which the node chooses one that it reaches."""
    collector_port: int
    is_inside: bool = False
    """Whether it stays within the pool's machine, in the place of a public address."""


def of(pilot: Pilot, site: Site, identity: Identity) -> Route:
    addresses = identity.addresses
    # A launcher that is run by hand may be on any machine, whatever its site.
    is_here = site.is_this_machine and pilot.origin is not Origin.HAND
    is_inside = is_here and addresses.differs_inside
    host = str(addresses.inside[0]) if is_inside else identity.address
    if identity.feeds_existing_pool:
        collector, port = network.split(identity.collector, default_port=9618)
        return Route(host, (collector,), port)
    if is_inside:
        return Route(host, (host,), identity.port, is_inside=True)
    # By number, since the schedd will name these when it asks to be called back. A name may lead a
    # node to others, as DNS64 does.
    return Route(host, tuple(map(str, addresses.public)), identity.port)
