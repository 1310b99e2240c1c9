"""Following a probe through its stages."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from glidepool.factory.protocol.calls import GetProbe, StartProbe, StopProbe
from glidepool.factory.protocol.wire import Answerer
from glidepool.pool import units


@dataclass(frozen=True)
class SiteTest:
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
    tag, began = backend.ask(StartProbe(site, vo, node)), time.monotonic()
    passed: list[str] = []
    try:
        while True:
            probe = backend.ask(GetProbe(site, tag))
            for stage, remark in list(probe.passed.items())[len(passed) :]:
                passed.append(stage)
                tick(stage, remark)
            waited = time.monotonic() - began
            if probe.is_over or (timeout is not None and waited > timeout):
                break
            time.sleep(min(0.2 + waited / 50, 5))
    finally:
        backend.ask(StopProbe(tag))
    if len(passed) == len(probe.stages):
        return SiteTest(passed)
    problem = probe.problem or f"not reached in {units.duration(waited)}. {probe.note}".strip()
    return SiteTest(passed, probe.stages[len(passed)], problem)
