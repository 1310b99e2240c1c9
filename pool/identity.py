"""What a pool chooses once and remembers: its name, its ports and its sort."""

import json
import secrets
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from ipaddress import ip_address
from typing import TYPE_CHECKING

from glidepool.pool import files, network
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home

if TYPE_CHECKING:
    from glidepool.pool.settings import PoolSettings  # slow to import


@dataclass(frozen=True)
class Identity:
    name: str
    """HTCondor's trust domain. Every pilot's tag starts with it, so pools that share a site stay apart."""
    address: str
    port: int
    gateway_port: int
    payload_port: int
    shared: bool = False
    collector: str = ""
    """That of the existing pool which this one feeds, if it does."""
    trust_domain: str = ""
    ledger: str = ""
    listen: tuple[str, ...] = ()

    @cached_property
    def addresses(self) -> network.Addresses:
        """Looked up once, so that a factory tells pilots the addresses that it has started with."""
        return network.find(self.address, self.listen)

    @property
    def tag_prefix(self) -> str:
        return f"{self.name}-"

    @property
    def feeds_existing_pool(self) -> bool:
        return bool(self.collector)

    @property
    def has_several_users(self) -> bool:
        """Whether pilots run the jobs of people who must be kept apart."""
        return self.shared or self.feeds_existing_pool

    @property
    def collector_address(self) -> str:
        return self.collector or network.host_port(self.address, self.port)


def recall(home: Home) -> Identity | None:
    if not home.identity.exists():
        return None
    kept = json.loads(home.identity.read_text())
    return Identity(**kept | {"listen": tuple(kept.get("listen", ()))})


def choose(home: Home, pool: "PoolSettings") -> Identity:
    """What the settings say, else what was chosen before, else something free."""
    port, gateway_port, payload_port = _free_ports(3)
    known = recall(home) or Identity(
        f"gp{secrets.token_hex(3)}", pool.address, port, gateway_port, payload_port
    )
    return Identity(
        known.name,
        pool.address,
        pool.port or known.port,
        pool.gateway_port or known.gateway_port,
        pool.payload_port or known.payload_port,
        pool.shared,
        pool.existing.collector if pool.existing else "",
        pool.existing.trust_domain if pool.existing else "",
        pool.ledger or "",
        pool.listen,
    )


def doubts(pool: "PoolSettings") -> list[str]:
    """What is most likely a mistake in `address` and `listen`, though a pool can start with it."""
    if not pool.listen:
        return []
    listen = " and ".join(pool.listen)
    if not all(ip_address(ip).is_loopback for ip in pool.listen):
        if "address" in pool.model_fields_set:
            return []
        return [
            f"the pool listens on {listen}, but tells workers to call {pool.address}, "
            "since address under [pool] is not set"
        ]
    with suppress(GlidepoolError):  # starting the pool reports a name that leads nowhere
        if not network.resolve(pool.address, "pool.address")[0].is_loopback:
            return [
                f"workers call {pool.address}, but the pool listens only on {listen}. That works "
                "only if a port forwarder on this machine passes their connections on"
            ]
    return []


def remember(home: Home, identity: Identity) -> None:
    files.write(home.identity, json.dumps(asdict(identity), indent=2) + "\n")


def _free_ports(count: int) -> list[int]:
    """Ports below the kernel's range for outgoing connections, which could take one while the pool is down."""
    ports: set[int] = set()
    while len(ports) < count:
        port = 10000 + secrets.randbelow(22000)
        with socket.socket() as probe:
            try:
                probe.bind(("", port))
            except OSError:
                continue
        ports.add(port)
    return list(ports)
