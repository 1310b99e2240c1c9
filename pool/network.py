"""Addresses of both families: finding them, writing them down, and listening on them."""

import errno
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from glidepool.pool.errors import GlidepoolError

IP = IPv4Address | IPv6Address
_LOOPBACK = {4: ip_address("127.0.0.1"), 6: ip_address("::1")}


@dataclass(frozen=True)
class Addresses:
    """Where a pool is. Each field has at most one address of each family, with IPv4 first."""

    public: tuple[IP, ...]
    """What workers call."""
    bound: tuple[IP, ...]
    """What the pool listens on."""
    unserved: tuple[IP, ...] = ()
    """Those that its name leads to, of a family in which it does not listen."""

    @property
    def is_everywhere(self) -> bool:
        return any(ip.is_unspecified for ip in self.bound)

    @property
    def inside(self) -> tuple[IP, ...]:
        """What programs on this machine call. It may be unable to reach its public address."""
        return tuple(_LOOPBACK[ip.version] if ip.is_unspecified else ip for ip in self.bound)

    @property
    def differs_inside(self) -> bool:
        return self.inside != self.public


def find(address: str, listen: Sequence[str]) -> Addresses:
    """What the settings `pool.address` and `pool.listen` come to on this machine."""
    named = resolve(address, "pool.address")
    if listen:
        bound = _one_of_each_family(map(ip_address, listen))
        for ip in bound:
            if ip.is_unspecified and not is_own(_LOOPBACK[ip.version]):
                raise GlidepoolError(f"pool.listen: IPv{ip.version} is turned off on this machine")
            if not is_own(ip):
                raise GlidepoolError(f"pool.listen: {ip} is not an address of this machine")
        public = _one_of_each_family(named)
    else:
        public = bound = _one_of_each_family(filter(is_own, named))
        if not bound:
            everywhere = "0.0.0.0" if named[0].version == 4 else "::"
            raise GlidepoolError(
                f"pool.address: {named[0]} is not an address of this machine. If it is forwarded "
                "here, as a floating address or a container's host is, set listen under [pool] to "
                f'this machine\'s own address, or to "{everywhere}"'
            )
    families = {ip.version for ip in bound}
    unserved = _one_of_each_family(ip for ip in named if ip.version not in families)
    return Addresses(public, bound, unserved)


def resolve(host: str, key: str) -> list[IP]:
    """A host's addresses, with IPv4 first. `key` names the setting that it comes from."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or "it is no host's name"
        raise GlidepoolError(f"{key}: cannot find the address of {host}: {why}") from error
    ips = {ip_address(place[0]) for *_, place in found}
    # A machine's own name often has a link-local address too, which HTCondor cannot use.
    usable = [ip for ip in ips if ip.version == 4 or not ip.is_link_local]
    if not usable:
        raise GlidepoolError(f"{key}: {host} has only a link-local address")
    # A name server may rotate its answers, and every reading of the settings must choose alike.
    usable.sort(key=lambda ip: (ip.version, ip))
    # One loopback address serves as well as two, and HTCondor cannot pair 127.0.1.1 with another.
    return [ip for ip in usable if not ip.is_loopback] or usable[:1]


def own(host: str, key: str) -> tuple[IP, ...]:
    """Where to listen so as to be reached as `host`."""
    ips = _one_of_each_family(filter(is_own, resolve(host, key)))
    if not ips:
        raise GlidepoolError(f"{key}: {host} is not an address of this machine")
    return ips


def is_own(ip: IP) -> bool:
    """Whether this machine can listen there."""
    try:
        with socket.socket(_family(ip)) as probe:
            probe.bind((str(ip), 0))
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.EINVAL):
            return False
        raise
    return True


def server(ip: IP, port: int) -> socket.socket:
    """A listening socket. One of IPv6 takes no IPv4 connection."""
    return socket.create_server((str(ip), port), family=_family(ip))


def in_url(host: str | IP) -> str:
    """A host as it is written before a port: an IPv6 address in brackets."""
    return f"[{host}]" if ":" in str(host) else str(host)


def host_port(host: str | IP, port: int) -> str:
    return f"{in_url(host)}:{port}"


def split(place: str, default_port: int = 0) -> tuple[str, int]:
    """The host, without brackets, and the port of `host`, `host:port` or `[address]:port`."""
    if place.startswith("["):
        host, _, port = place[1:].replace("]:", "]").partition("]")
    else:
        host, _, port = place.partition(":")
    return host, int(port or default_port)


def _family(ip: IP) -> socket.AddressFamily:
    return socket.AF_INET if ip.version == 4 else socket.AF_INET6


def _one_of_each_family(ips: Iterable[IP]) -> tuple[IP, ...]:
    first: dict[int, IP] = {}
    for ip in ips:
        first.setdefault(ip.version, ip)
    return tuple(first[version] for version in sorted(first))
