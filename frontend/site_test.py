"""Following a probe through its stages."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from glidepool.pool import control, units
from glidepool.pool.home import Home


@dataclass(frozen=True)
class SiteTest:
    passed: list[str]
    failed: str | None = None
    """The stage at which it stopped."""
    problem: str = ""


def run(home: Home, site: str, vo: str | None, timeout: float | None, tick: Callable[[str, str], None]) -> SiteTest:
    tag, began = control.ask(home, "start_probe", site=site, vo=vo), time.monotonic()
    passed: list[str] = []
    try:
        while True:
            probe = control.ask(home, "probe", site=site, tag=tag)
            for stage, remark in list(probe["passed"].items())[len(passed) :]:
                passed.append(stage)
                tick(stage, remark)
            waited = time.monotonic() - began
            if probe["over"] or (timeout is not None and waited > timeout):
                break
            time.sleep(min(0.2 + waited / 50, 5))
    finally:
        control.ask(home, "stop_probe", tag=tag)
    if len(passed) == len(probe["stages"]):
        return SiteTest(passed)
    problem = probe["problem"] or f"not reached in {units.duration(waited)}. {probe['note']}".strip()
    return SiteTest(passed, probe["stages"][len(passed)], problem)
