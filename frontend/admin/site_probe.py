"""Following a probe through its stages."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from glidepool.factory.protocol.calls import GetProbe, NodeFinding, StartProbe, StopProbe
from glidepool.factory.protocol.wire import Answerer
from glidepool.pilot.protocol import NodeFacts
from glidepool.pool import units


@dataclass(frozen=True)
class SiteTest:
    """The result of a probe: the stages that it passed, why it got no further, and what it found."""

    passed: list[str]
    failed: str | None = None
    """The stage at which it stopped."""
    problem: str = ""
    node: str | None = None
    """The one on which its pilot started."""
    findings: list[NodeFinding] = field(default_factory=list)
    """What the pilot found there, as far as it got, and what to change."""
    facts: NodeFacts = field(default_factory=NodeFacts)
    """The same, as the pilot told it."""


def run(
    backend: Answerer,
    site: str,
    vo: str | None,
    node: str | None,
    timeout: float | None,
    tick: Callable[[str, str], None],
) -> SiteTest:
    """Send a probe and follow it to its end. `tick` is told of each stage, with a remark."""
    tag = backend.ask(StartProbe(site, vo, node))
    began = time.monotonic()
    passed: list[str] = []
    try:
        while True:
            probe = backend.ask(GetProbe(site, tag))
            newly_passed = list(probe.passed.items())[len(passed) :]
            for stage, remark in newly_passed:
                passed.append(stage)
                tick(stage, remark)
            waited = time.monotonic() - began
            if probe.is_over or (timeout is not None and waited > timeout):
                break
            # A pilot may wait for hours in a site's queue, so we ask ever less often.
            time.sleep(min(0.2 + waited / 50, 5))
    finally:
        backend.ask(StopProbe(tag))
    passed = list(probe.passed)  # A site may have put a pilot that had started back in its queue.
    result = SiteTest(passed, node=probe.node, findings=probe.findings, facts=probe.facts)
    if len(passed) == len(probe.stages):
        return result
    problem = probe.problem or f"not reached in {units.duration(waited)}. {probe.note}".strip()
    return replace(result, failed=probe.stages[len(passed)], problem=problem)
