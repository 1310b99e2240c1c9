"""Sending the jobs of a pilot that is known to be dead back to the queue, without waiting out their lease."""

import logging
import re
from collections.abc import Callable, Container, Sequence
from contextlib import suppress

import psutil
from classad2 import quote

from glidepool.pool import files
from glidepool.pool.condor import daemons
from glidepool.pool.home import Home
from glidepool.pool.queue import selection
from glidepool.pool.queue.schedd import Schedd
from glidepool.pool.queue.selection import Selection

log = logging.getLogger(__name__)
LOG_READ = 10_000_000  # bytes, from the end of the shadows' log


def jobs_of(schedd: Schedd, tags: Sequence[str], has_result: Callable[[str], bool]) -> None:
    log.info("the jobs of dead pilots go back to the queue: %s", ", ".join(tags))
    on_them = Selection(f"stringListMember(MachineAttrGlidepoolPilot0, {quote(','.join(tags))})")
    stranded = selection.RUNNING & on_them
    ids = set(schedd.owners(stranded))
    # A shadow that has its job's result takes a while to give up on the pilot, and only then tells the schedd.
    if ended := [job for job in ids if has_result(job)]:
        ids.difference_update(ended)
        stranded &= ~selection.named(ended)
    schedd.tools.run("condor_vacate_job", "-fast", "-constraint", stranded.constraint, check=False)
    _kill_shadows(schedd.home, ids)


def _kill_shadows(home: Home, ids: Container[str]) -> None:
    """A shadow that cannot reach its startd sleeps until the lease ends, whatever it is told."""
    # A shadow goes on from job to job, and only its log tells which it has now.
    lines = files.tail(home.condor / "log/ShadowLog", LOG_READ)
    entries = re.findall(r"^\S+ \S+ \((\d+\.\d+)\) \((\d+)\):", lines, re.MULTILINE)
    job_of = {int(pid): job for job, pid in entries}
    master = daemons.master(home)
    if not master:
        return
    for process in master.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if job_of.get(process.pid, "") in ids and _is_shadow(process):
                process.kill()


def _is_shadow(process: psutil.Process) -> bool:
    return any(word.endswith("/condor_shadow") for word in process.cmdline())
