"""Submitting the one job that a probe's pilot runs."""

from classad2 import quote

from glidepool.pool import files, programs
from glidepool.pool.condor.tools import TIMEOUT, Tools
from glidepool.pool.queue import selection
from glidepool.pool.security import unix_accounts

KEPT = 120  # seconds for which it stays in the queue once it has ended, so that its ending is seen


def submit(tools: Tools, tag: str, vo: str, script: str, patience: float) -> None:
    home = tools.home
    files.write(home.condor / "probe.sh", f"#!/bin/sh\n{script}\n", 0o755)
    lines = {
        "executable": "probe.sh",
        "accounting_group": vo,
        "accounting_group_user": "probe",
        "requirements": f"GlidepoolPilot == {quote(tag)}",
        "request_disk": "1 MB",
        "+GlidepoolProbe": quote(tag),
        "+MaxRuntime": 1,
        "periodic_remove": f"time() - QDate > {patience}",
        "leave_in_queue": f"{selection.COMPLETED.constraint} && time() - EnteredCurrentStatus < {KEPT}",
    }
    text = "".join(f"{key} = {value}\n" for key, value in lines.items()) + "queue\n"
    command = [
        *unix_accounts.submitter(home.condor),
        f"{home.runtime}/bin/condor_submit",
        "-terse",
        "-",
    ]
    programs.run(
        command,
        name="condor_submit",
        stdin=text,
        cwd=home.condor,
        env=tools.environment(),
        timeout=TIMEOUT,
    )
