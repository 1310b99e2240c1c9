"""Sending the jobs of a pilot that is known to be dead back to the queue, without waiting out their lease."""

import re
from contextlib import suppress

import classad2
import psutil

from glidepool.pool import files
from glidepool.pool.condor import daemons
from glidepool.pool.condor.tools import Tools
from glidepool.pool.jobs import constraint
from glidepool.pool.ledger.store import Ledger


def requeue(tools: Tools, ledger: Ledger, tags: list[str]) -> None:
    """A shadow that cannot reach its startd sleeps until the lease ends, whatever it is told. So it is killed."""
    pilots = classad2.quote(",".join(tags))
    stranded = f"member(JobStatus, {{2, 6, 7}}) && stringListMember(MachineAttrGlidepoolPilot0, {pilots})"
    jobs = set(tools.run("condor_q", "-allusers", "-constraint", stranded, "-af:j", "JobStatus").stdout.split()[::2])
    # A shadow that has its job's result takes a while to give up on the pilot, and only then tells the schedd.
    if ended := [job for job in jobs if any(last.exit_code is not None for last in ledger.jobs.attempts(job)[-1:])]:
        jobs, stranded = jobs.difference(ended), f"{stranded} && !({constraint(ended)})"
    tools.run("condor_vacate_job", "-fast", "-constraint", stranded, check=False)
    # A shadow goes on from job to job, and only its log tells which it has now.
    log = files.tail(tools.home.condor / "log/ShadowLog", 10_000_000)
    latest = {int(pid): job for job, pid in re.findall(r"^\S+ \S+ \((\d+\.\d+)\) \((\d+)\):", log, re.MULTILINE)}
    master = daemons.master(tools.home)
    for process in master.children(recursive=True) if master else ():
        with suppress(psutil.NoSuchProcess):
            if latest.get(process.pid) in jobs and any(word.endswith("/condor_shadow") for word in process.cmdline()):
                process.kill()
