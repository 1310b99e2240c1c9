"""Start-up, short jobs, the command line and an idle factory, beside a bare HTCondor pool.

The bare pool is the same runtime with HTCondor's own personal-pool settings: a startd that is already there,
no CCB and no factory. Its jobs transfer files, as ours do.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import psutil
from bench import GLIDEPOOL, pool, report, spread

from glidepool.pool import identity
from glidepool.pool.condor import daemons, runtime
from glidepool.pool.condor.tools import Tools
from glidepool.pool.home import Home
from glidepool.pool.security import unix_accounts
from glidepool.pool.settings import PoolSettings

RUNS, WARM_RUNS = 5, 21
SHORT_JOBS, SHORT_JOBS_OF_PEER = 600, 100  # so that each takes about half a minute
DEFAULTS = None  # no settings file: one site, with this machine's cores
BARE = """
use ROLE : Personal
use SECURITY : recommended
LOCAL_DIR = {home.condor}
RELEASE_DIR = {runtime}
ETC = $(LOCAL_DIR)
SBIN = $(BIN)
LIBEXEC = $(BIN)
LOCAL_DISK_LOCK_DIR = $(LOG)/locks
SEC_PASSWORD_DIRECTORY = $(LOG)
SEC_TOKEN_DIRECTORY = $(LOG)
ALLOW_WRITE = {account}@*
ALLOW_DAEMON = {account}@*, condor@*
ALLOW_ADMINISTRATOR = $(ALLOW_DAEMON)
ALLOW_NEGOTIATOR = $(ALLOW_DAEMON)
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
COLLECTOR_HOST = 127.0.0.1:{port}
SHARED_PORT_PORT = {port}
FILETRANSFER_PLUGINS = $(BIN)/curl_plugin, $(BIN)/data_plugin
RUNBENCHMARKS = false
DOCKER =
JAVA =
"""


@contextmanager
def bare_pool() -> Iterator[Tools]:
    with tempfile.TemporaryDirectory(prefix="gpb") as root, chdir(root):
        home = Home(root)
        for name in ("log", "spool", "execute"):
            (home.condor / name).mkdir(parents=True)
        home.runtime.symlink_to(runtime.find(None, lambda *_: None))
        port = identity.choose(home, PoolSettings()).port
        text = BARE.format(
            home=home, runtime=home.runtime, port=port, account=unix_accounts.account()
        )
        home.condor_config.write_text(text)
        try:
            unix_accounts.hand_over(home.condor, shared=False, choose=True)
            tools = Tools(home)
            daemons.launch(tools)
            while "slot1" not in tools.run("condor_status", check=False).stdout:
                time.sleep(0.5)
            yield tools
        finally:
            daemons.stop(home)


def first_job(submit: list[str], env: dict[str, str] | None = None) -> float:
    """Seconds from typing the command to the job's first instruction."""
    Path("now.sub").write_text("executable = /bin/date\narguments = +%s.%N\noutput = now\nqueue\n")
    began = time.time()
    subprocess.run([*submit, "now.sub"], check=True, capture_output=True, env=env)
    while not (Path("now").exists() and Path("now").read_text()):
        time.sleep(0.1)
    return float(Path("now").read_text()) - began


def rate(submit: list[str], tools: Tools, jobs: int) -> float:
    """Jobs a second, from the first start to the last. Each makes a file that the submit file does not name."""
    Path("short.sh").write_text("#!/bin/sh\ndate +%s.%N > made.$1\n")
    Path("short.sh").chmod(0o755)
    Path("short.sub").write_text(
        "executable = short.sh\narguments = $(Process)\noutput = out.$(Process)\nshould_transfer_files = YES\n"
        f"request_disk = 10 MB\nlog = short.log\nqueue {jobs}\n"
    )
    subprocess.run([*submit, "short.sub"], check=True, capture_output=True, env=tools.environment())
    tools.run("condor_wait", "short.log", timeout=900)
    starts = [float(Path(f"made.{number}").read_text()) for number in range(jobs)]
    return (jobs - 1) / (max(starts) - min(starts))


def stock_submit(tools: Tools) -> list[str]:
    return tools.command([tools.home.runtime / "bin/condor_submit"])


def timed(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def start_up() -> None:
    ours = []
    for _ in range(RUNS):
        with pool(DEFAULTS):
            time.sleep(3)
            ours.append(first_job([GLIDEPOOL, "submit"]))
    report("submit to first job running, empty pool (s)", spread(ours, 1))
    stock = []
    for _ in range(3):
        with bare_pool() as tools:
            stock.append(first_job(stock_submit(tools), tools.environment()))
    report("  bare HTCondor, slot already idle (s)", spread(stock, 1))


def short_jobs() -> None:
    ours, bare = [], []
    for _ in range(3):
        with pool(DEFAULTS) as running:
            ours.append(rate([GLIDEPOOL, "submit"], Tools(running.home), SHORT_JOBS))
        with bare_pool() as tools:
            bare.append(rate(stock_submit(tools), tools, SHORT_JOBS_OF_PEER))
    report(f"short jobs on {os.cpu_count()} cores (jobs/s)", spread(ours, 1))
    report("  bare HTCondor (jobs/s)", spread(bare, 1))
    report("  ratio of the medians", f"{statistics.median(ours) / statistics.median(bare):.2f}")


def warm_run() -> None:
    with pool(DEFAULTS):
        times = [timed(GLIDEPOOL, "run", "--wait", "--", "true") for _ in range(1 + WARM_RUNS)]
    report("run --wait -- true, on a warm pilot (s)", spread(times[1:]))


def command_line() -> None:
    report("glidepool --help (s)", spread([timed(GLIDEPOOL, "--help") for _ in range(20)], 3))
    report(
        "  python -c pass (s)", spread([timed(sys.executable, "-c", "pass") for _ in range(20)], 3)
    )


def idle_factory() -> None:
    with pool(DEFAULTS) as running:
        factory = psutil.Process(running.status()["pid"])
        before = sum(factory.cpu_times()[:4])
        time.sleep(60)
        report(
            "idle factory with the tools it runs (% of a core)",
            f"{(sum(factory.cpu_times()[:4]) - before) / 0.6:.2f}",
        )
        report("idle factory (MB resident)", f"{factory.memory_info().rss / 2**20:.0f}")


if __name__ == "__main__":
    for benchmark in (start_up, short_jobs, warm_run, command_line, idle_factory):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
