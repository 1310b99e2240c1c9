"""Live pilots, waiting jobs and a burst of enrolments, each beside a tenth of itself."""

import ast
import json
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from bench import memory, parts, pool, report, spread

from glidepool.pilot import protocol
from glidepool.pilot.bootstrap import Gateway
from glidepool.pool.condor.tools import Tools
from glidepool.pool.queue import demand_ads

SITE = '[sites.here]\nkind = "local"\nmemory_per_core = "128 MB"\npilots_per_minute = 500\nmax_cores = {}\n'
STEADY = 30  # seconds


def load(process: psutil.Process) -> float:
    """Its part of a core over the next while, with that of the tools that it runs."""
    before = sum(process.cpu_times()[:4])
    time.sleep(STEADY)
    return (sum(process.cpu_times()[:4]) - before) / STEADY


def pilots(count: int) -> None:
    with pool(SITE.format(count)) as ours:
        began, free = time.monotonic(), psutil.virtual_memory().available
        task = ours.run(["sh", "-c", "sleep 3000"], each=range(count)).task
        while ours.tasks(task).tasks[0].running < count:
            time.sleep(1)
        report(f"{count} pilots: until each runs a job (s)", f"{time.monotonic() - began:.0f}")
        report(
            f"{count} pilots: the factory's part of a core", f"{load(parts(ours)['factory']):.1%}"
        )
        report(f"{count} pilots: memory (MB)", memory(ours))
        shadows = [
            child.memory_full_info().pss
            for child in parts(ours)["schedd"].children()
            if "procd" not in child.name()
        ]
        report(f"{count} pilots: a job's shadow (MB)", f"{sum(shadows) / count / 2**20:.1f}")
        report(
            f"{count} pilots: all for one (MB)",
            f"{(free - psutil.virtual_memory().available) / count / 2**20:.0f}",
        )
        began = time.monotonic()
        ours.down(now=True)
        report(f"{count} pilots: down --now (s)", f"{time.monotonic() - began:.0f}")


def waiting(count: int) -> None:
    with pool(SITE.format(0)) as ours:
        Path("job.sub").write_text(
            f"executable = /bin/echo\narguments = $(Process)\nqueue {count}\n"
        )
        began = time.monotonic()
        ours.submit("job.sub")
        report(f"{count:,} jobs: submitting them (s)", f"{time.monotonic() - began:.0f}")
        while not ours.reasons():
            time.sleep(1)
        times = []
        for _ in range(3):
            began = time.monotonic()
            assert demand_ads.read(Tools(ours.home)).waiting.total() == count
            times.append(time.monotonic() - began)
        report(f"{count:,} jobs: the factory's reading of the queue (s)", spread(times))
        report(f"{count:,} jobs: memory (MB)", memory(ours))
        ours.down()
        began = time.monotonic()
        ours.up()
        report(f"{count:,} jobs: up again (s)", f"{time.monotonic() - began:.0f}")


def enrolments(count: int) -> None:
    """The pilot's own client makes its two calls, all at one moment. No node is checked, and no startd is started."""
    with pool(SITE.format(0)) as ours:
        texts = (
            re.findall(r"(?m)^start\(json.loads\((.*)\)\)$", ours.pilot_script("here"))[0]
            for _ in range(count)
        )
        gateways, gate = (
            [Gateway(json.loads(ast.literal_eval(text))) for text in texts],
            threading.Barrier(count),
        )

        def enrol(number: int) -> float:
            gate.wait()
            began, gateway, now = time.monotonic(), gateways[number], time.time()
            gateway.call("hello", {"node": f"n{number}"}, gateway.patience)
            offer = {"cores": 1, "memory": 128, "disk": 1, "gpus": 0, "now": now, "end": now + 3600}
            body = {**offer, "warning": "", "no_sandbox": "", "protocol": protocol.VERSION}
            assert "token" in gateway.call("enrol", body, gateway.patience)
            return time.monotonic() - began

        with ThreadPoolExecutor(count) as threads:
            report(
                f"{count:,} enrolments: each takes (s)",
                spread(list(threads.map(enrol, range(count))), 1),
            )
        report(f"{count:,} enrolments: memory (MB)", memory(ours))


if __name__ == "__main__":
    for measure, count in ((enrolments, 1000), (pilots, 100), (waiting, 200_000)):
        if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
            measure(count // 10)
            measure(count)
