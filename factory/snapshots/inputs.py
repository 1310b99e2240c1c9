"""What a snapshot is made from, beside the pilots."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from glidepool.factory.health.ban_terms import ActiveBans
from glidepool.factory.pilots.site_backoff import SiteBackoff
from glidepool.factory.planner.usage import Usage
from glidepool.pool.demand import Demand
from glidepool.pool.ledger.records import Node
from glidepool.pool.settings import Settings


class Sites(Protocol):
    """What is known from dealing with each site."""

    def backoff(self, site: str, vo: str) -> SiteBackoff: ...

    def known_nodes(self, site: str) -> tuple[str, ...] | None:
        """All of its nodes, if they are known without asking it."""

    def chooses_nodes(self, site: str) -> bool:
        """Whether it can be asked for a pilot on one node."""


class Inputs(NamedTuple):
    """As of one moment."""

    now: float
    settings: Settings
    demand: Demand | None
    """None if the queue could not be read."""
    usage: Usage
    sites: Sites
    bans: ActiveBans
    nodes: Mapping[tuple[str, str], Node] = {}
    """By site and name."""
    pauses: Mapping[str, str] = {}
    """By site, the operator's reason."""
    is_closing: bool = False
