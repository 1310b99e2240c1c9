"""Following a probe through its stages."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from glidepool.factory.protocol.calls import GetProbe, StartProbe, StopProbe
from glidepool.factory.protocol.wire import Answerer
from glidepool.pool import units


@dataclass(frozen=True)
class SiteTest:
    """The result of a probe: the stages that it passed, and why it got no further."""

    passed: list[str]
    failed: str | None = None
    """The stage at which it stopped."""
    problem: str = ""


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
    if len(passed) == len(probe.stages):
        return SiteTest(passed)
    problem = probe.problem or f"not reached in {units.duration(waited)}. {probe.note}".strip()
    return SiteTest(passed, failed=probe.stages[len(passed)], problem=problem)
