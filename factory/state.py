"""What the factory's threads share, beside the ledger. Each value is replaced whole, and never changed."""

import threading
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from glidepool.factory.planner.snapshot import Plan, Snapshot
from glidepool.factory.protocol.status import Closing, Component, Starved
from glidepool.pilot.protocol import NodeFacts
from glidepool.pool import clock
from glidepool.pool.demand import Demand, Shape
from glidepool.pool.resources import Width
from glidepool.pool.settings import Settings

PROBES_KEPT = 200
"""The probes whose facts are remembered. `site test` reads them within seconds of a probe's end."""


@dataclass(frozen=True)
class CycleResult:
    """What one cycle saw and decided. Nothing in it changes once it is published."""

    time: float
    snapshot: Snapshot
    plan: Plan
    demand: Demand = field(default_factory=Demand)
    """The queue as it was last read, which may have been in an earlier cycle."""
    read_at: float = 0
    """When that reading began."""
    reserved: Mapping[str, Width] = field(default_factory=dict)
    """By tag, the pilots that are kept for wide jobs."""
    changing_hands: Set[str] = frozenset()
    """The pilots that offer each core again after one job."""
    starved: Mapping[str, Starved] = field(default_factory=dict)
    """By VO."""
    fruitless: Mapping[str, int] = field(default_factory=dict)
    """By site, the pilots that have come and gone since a job finished there."""

    @classmethod
    def before_the_first(cls) -> "CycleResult":
        nothing = Snapshot(
            None, (), (), {}, accepts=lambda shape, host: False, asks_about_node=lambda shape: False
        )
        return cls(0, nothing, Plan())

    @property
    def is_queue_known(self) -> bool:
        return self.snapshot.waiting is not None

    @property
    def waiting(self) -> Mapping[Shape, int]:
        return self.snapshot.waiting or {}


class FactoryState:
    """A reader takes a value once, and works from that."""

    def __init__(self, settings: Settings, closing: Closing = "") -> None:
        self.started = clock.now()
        self.settings = settings
        """Written by whichever thread reloads them."""
        self.closing = closing
        """Written by the operator's commands."""
        self.last = CycleResult.before_the_first()
        """Written by the cycle. Its time is 0 until there has been one."""
        self.problems: Mapping[Component, str] = {}
        self.node_facts: Mapping[str, NodeFacts] = {}
        """By tag, what the latest probes have found on their nodes. Written by the gateway."""
        self.wake = threading.Event()
        """Set it to have a cycle soon."""
        self._lock = threading.Lock()

    def set_problem(self, part: Component, text: str) -> None:
        """Say what is wrong with a part; with no text, that it is well."""
        with self._lock:
            problems = {**self.problems, part: text}
            self.problems = {part: text for part, text in problems.items() if text}

    def set_node_facts(self, tag: str, facts: NodeFacts) -> None:
        with self._lock:
            by_tag = {**self.node_facts, tag: facts}
            self.node_facts = dict(list(by_tag.items())[-PROBES_KEPT:])

    def failing_parts(self) -> list[Component]:
        """Those that hold up work. Bad settings do not, since the last good ones stay in use."""
        return sorted(part for part in self.problems if part is not Component.SETTINGS)
