"""Start-up, short jobs, the command line and an idle factory, beside a bare HTCondor pool.

The bare pool is the same runtime with HTCondor's own personal-pool settings: a startd that is already there,
no CCB and no factory. Its jobs transfer files, as ours do.
"""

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

from glidepool.pool import daemons, identity, owner, runtime
from glidepool.pool.home import Home
from glidepool.pool.settings import PoolSettings
from glidepool.pool.tools import Tools

RUNS, SLOTS, SHORT_JOBS = 5, 16, 400
SITE = f'[sites.here]\nkind = "local"\ncores = {SLOTS}\nmax_cores = {SLOTS}\nmemory_per_core = "256 MB"\n'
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
NUM_CPUS = {slots}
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
        text = BARE.format(home=home, runtime=home.runtime, port=port, slots=SLOTS, account=owner.account())
        home.condor_config.write_text(text)
        try:
            owner.hand_over(home.condor, shared=False, choose=True)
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


def rate(tools: Tools) -> float:
    """Jobs a second, from the first job's start to the last one's."""
    Path("short.sub").write_text(
        "executable = /bin/date\narguments = +%s.%N\noutput = t.$(Process)\nshould_transfer_files = YES\n"
        f"request_disk = 10 MB\nlog = short.log\nqueue {SHORT_JOBS}\n"
    )
    tools.run("condor_submit", "short.sub")
    tools.run("condor_wait", "short.log", timeout=900)
    starts = [float(Path(f"t.{number}").read_text()) for number in range(SHORT_JOBS)]
    return (SHORT_JOBS - 1) / (max(starts) - min(starts))


def start_up() -> None:
    ours = []
    for _ in range(RUNS):
        with pool(SITE):
            time.sleep(3)
            ours.append(first_job([GLIDEPOOL, "submit"]))
    report("submit to first job running, empty pool (s)", spread(ours, 1))
    stock = []
    for _ in range(3):
        with bare_pool() as tools:
            stock.append(first_job(tools.command([tools.home.runtime / "bin/condor_submit"]), tools.environment()))
    report("  bare HTCondor, slot already idle (s)", spread(stock, 1))


def short_jobs() -> None:
    ours, bare = [], []
    for _ in range(3):
        with pool(SITE) as running:
            ours.append(rate(Tools(running.home)))
        with bare_pool() as tools:
            bare.append(rate(tools))
    report(f"{SHORT_JOBS} short jobs on {SLOTS} slots (jobs/s)", spread(ours, 1))
    report("  bare HTCondor (jobs/s)", spread(bare, 1))
    report("  ratio of the medians", f"{statistics.median(ours) / statistics.median(bare):.2f}")


def command_line() -> None:
    def timed(*command: str) -> float:
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    report("glidepool --help (s)", spread([timed(GLIDEPOOL, "--help") for _ in range(20)], 3))
    report("  python -c pass (s)", spread([timed(sys.executable, "-c", "pass") for _ in range(20)], 3))


def idle_factory() -> None:
    with pool(SITE) as running:
        factory = psutil.Process(running.status()["pid"])
        before = sum(factory.cpu_times()[:4])
        time.sleep(60)
        report(
            "idle factory with the tools it runs (% of a core)", f"{(sum(factory.cpu_times()[:4]) - before) / 0.6:.2f}"
        )
        report("idle factory (MB resident)", f"{factory.memory_info().rss / 2**20:.0f}")


if __name__ == "__main__":
    for benchmark in (start_up, short_jobs, command_line, idle_factory):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
