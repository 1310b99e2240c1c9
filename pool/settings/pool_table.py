"""The `[pool]` table."""

import re
from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from glidepool.pool.settings.section import Section
from glidepool.pool.settings.values import (
    HOST_PATTERN,
    IP,
    Count,
    Duration,
    Flag,
    FullPath,
    Host,
    Line,
    NameOrIP,
    Port,
    Several,
    matching,
    written,
)

_MetricsAddress = Annotated[
    str,
    matching(
        HOST_PATTERN + r":([1-5]?\d{1,4}|6[0-4]\d{3})",
        "an address such as 127.0.0.1:9622 or [::1]:9622",
    ),
]


def _without_port(address: object) -> object:
    if isinstance(address, str) and (found := re.fullmatch(r"(\[.+\]|[^:]+):(\d+)", address)):
        host, port = found.groups()
        raise ValueError(
            f'the port has a key of its own. Write address = "{host}" and port = {port}'
        )
    return address


def _callable(address: str) -> str:
    if address in ("0.0.0.0", "::"):
        raise ValueError(
            f"no worker can call {address}. Name what they call here, and set listen to {address!r}"
        )
    return address


def _bindable(listen: tuple[str, ...]) -> tuple[str, ...]:
    """HTCondor listens on one address of each family, or else on all."""
    ips = [ip_address(text) for text in listen]
    if len({ip.version for ip in ips}) < len(ips):
        raise ValueError("should have at most one IPv4 address and one IPv6 address")
    if len({ip.is_unspecified for ip in ips}) > 1:
        raise ValueError('should be two addresses of this machine, or ["0.0.0.0", "::"]')
    return listen


def _file_or_database(place: str) -> str:
    url = rf"postgres(ql)?://([^/@]*@)?{HOST_PATTERN}?(:\d+)?/.+"
    if "://" in place and not re.fullmatch(url, place):
        raise ValueError(
            "should be a file, or a URL such as postgresql://glidepool@db.example.org/ledger"
        )
    if re.search(r"://[^/@]*:[^/]*@|[?&]password=", place):
        raise ValueError("others can read this URL, so put the password in ~/.pgpass")
    return place


class ExistingPool(Section):
    """An HTCondor pool of someone else's, to which we only add pilots."""

    collector: Annotated[
        str, matching(HOST_PATTERN + r"(:\d+)?", "a host such as cm.example.org:9618")
    ]
    """Its central manager, as `host` or `host:port`."""
    trust_domain: Annotated[str, matching(r"\w[\w.:-]*", "a trust domain")]
    """What `condor_config_val TRUST_DOMAIN` prints there."""


class PoolSettings(Section):
    """The `[pool]` table: what holds for all sites and VOs."""

    address: Annotated[NameOrIP, BeforeValidator(_without_port), AfterValidator(_callable)] = (
        "127.0.0.1"
    )
    """The name, IPv4 address or IPv6 address that workers call. A name with addresses of both
    families serves both."""
    listen: Annotated[Several[IP], AfterValidator(_bindable)] = ()
    """Where to listen if `address` is forwarded to this machine: one of its own addresses, or one
    of each family. `"0.0.0.0"` and `"::"` are all of a family. Unset, `address` alone."""
    port: Port | None = None
    """HTCondor's one port. Unset ports are chosen once and remembered."""
    gateway_port: Port | None = None
    """Where pilots enrol and report, over HTTPS."""
    payload_port: Port | None = None
    """Where pilots fetch their payload, over HTTP so that a site's cache can keep it."""
    htcondor: FullPath | None = None
    """An HTCondor prefix, tarball or tarball's URL. Unset, HTCondor is found or fetched."""
    ledger: Annotated[FullPath, AfterValidator(_file_or_database)] | None = None
    """A file, or `postgresql://USER@HOST/DATABASE`. Unset, a file in the pool's folder. If that is
    on a network file system, the factory works on a local copy."""
    shared: Flag = False
    """For root: the machine's Unix accounts are the pool's users. Otherwise the pool is its owner's
    alone."""
    existing: ExistingPool | None = None
    """A table that names an HTCondor pool to feed, instead of starting one."""
    first_ban: Duration = written("5 min")
    """How long a node's first automatic ban lasts. Each one during its probation lasts four times
    as long."""
    lost_after: Annotated[Duration, Field(ge=90)] = written("15 min")
    """A pilot that is not heard from for this long is given up, and its jobs run elsewhere. At
    least 90 s."""
    starved_after: Duration = written("10 min")
    """A VO whose jobs have waited this long with no core, while it is due some, needs attention."""
    data_patience: Duration = written("10 min")
    """When none of a task's jobs has started near its data for this long, they run anywhere and
    fetch it."""
    transfers_per_source: Count = 8
    """How many files pilots fetch at a time from one server, or from this machine."""
    cvmfs: Several[Host] = ()
    """CVMFS repositories that pilots try, besides those that a node has mounted."""
    keep_failed: Duration = written("14 d")
    """How long a job that has failed stays in HTCondor's queue, and so can be retried."""
    keep_details: Annotated[Duration, Field(ge=86400)] = written("400 d")
    """How long the ledger keeps each job, attempt and pilot. Tasks' counts and core-hours are kept
    for ever."""
    metrics: _MetricsAddress | None = None
    """Where to serve `/metrics` and `/health`, as `host:port`, over HTTP and with no login. Unset,
    nowhere."""
    probe: Line = "true"
    """The shell command that a probe runs as its job."""
    default_runtime: Duration = written("1 h")
    """The time that a pilot must have left to start a job whose run time is unknown; at most half
    its life."""
