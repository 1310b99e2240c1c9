"""What a pool of some size needs of its machine, and what the machine allows.

A daemon sets its limit on open files once, as it starts. So that sites can grow without a restart,
the daemons start with room for more than one factory carries.
"""

import math
import os
import resource
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from glidepool.pool.condor import daemons
from glidepool.pool.home import Home
from glidepool.pool.settings import Settings

ROOMY = 1 << 17
"""Open files: enough for 34,000 pilots of one core. Far more would cost each shadow memory."""
USABLE = 0.8  # of its limit on open files, beyond which a daemon turns connections down
SPARE = 500  # open files, or processes and threads, for all but pilots and jobs
SHADOW_MEMORY = 2  # megabytes for each running job


@dataclass(frozen=True)
class Needs:
    """What the pool's machine carries when every site is full of its smallest pilots and jobs."""

    pilots: int
    jobs: int

    @property
    def open_files(self) -> int:
        """Those of the process that has most.

        The collector has two sockets for each pilot and one for each job. The schedd may have two
        for each job that starts, as may the shared port. The factory has one for each pilot.
        """
        return math.ceil(max(2 * self.pilots + self.jobs, 2 * self.jobs) / USABLE) + SPARE

    @property
    def processes(self) -> int:
        """Each running job has a shadow."""
        return self.jobs + SPARE

    @property
    def memory(self) -> int:
        return self.jobs * SHADOW_MEMORY


def needs(settings: Settings) -> Needs:
    pilots = cores = 0
    for site in settings.sites.values():
        pilots += min(site.max_pilots, site.max_cores // min(site.cores))
        cores += min(site.max_cores, site.max_pilots * max(site.cores))
    return Needs(pilots, cores)


def open_files_for_daemons(home: Home, settings: Settings) -> int:
    """The limit to give them. It is within the hard one, or a daemon of root's might not start."""
    wanted = max(ROOMY, needs(settings).open_files)
    if master := daemons.master(home):
        with suppress(FileNotFoundError, ProcessLookupError):
            return min(wanted, open_files_of(master.pid)[1])
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < wanted and os.getuid() == 0:
        # The master inherits it. Root may lack the right, as in a container.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, wanted))
    return min(wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def open_files_of(pid: int) -> tuple[int, int]:
    """The soft and the hard limit of a process, which may be another account's."""
    soft, hard = _limit(pid, "Max open files")
    return int(soft), int(hard)


def processes_of(pid: int, cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """How many processes the kernel, the account's limit and its cgroups let it have."""
    limits = [Path("/proc/sys/kernel/pid_max").read_text(), _limit(pid, "Max processes")[0]]
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "pids"):
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError):
                    limits.append((cgroups / controllers / group / "pids.max").read_text())
    return min(int(limit) for limit in limits if limit.strip().isdigit())


def _limit(pid: int, title: str) -> list[str]:
    lines = Path(f"/proc/{pid}/limits").read_text().splitlines()
    return next(line for line in lines if line.startswith(title)).removeprefix(title).split()[:2]
