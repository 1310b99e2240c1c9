"""Probes: one pilot and one job of our own, sent by the production path to see how far they get."""

from collections.abc import Iterator
from typing import Any

import classad2

from glidepool.factory import tuning
from glidepool.factory.pilots import site_reports
from glidepool.factory.snapshots import builder
from glidepool.pilot.endings import Ending
from glidepool.pool import clock, files, jobs, programs, units
from glidepool.pool.condor import slots
from glidepool.pool.condor.tools import TIMEOUT, Tools
from glidepool.pool.jobs import JobState
from glidepool.pool.ledger.records import Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.resources import Resources
from glidepool.pool.security import unix_accounts
from glidepool.pool.settings import Settings
from glidepool.pool.setup import Setup

STAGES = ("submitted", "started", "payload", "checks", "joined", "job ran")
_BEFORE_CHECKS = ("", "scratch", "architecture", "payload", "pilot")


class Probes:
    def __init__(self, setup: Setup, ledger: Ledger) -> None:
        self._setup, self._ledger, self._tools = setup, ledger, Tools(setup.home)

    def due(self, settings: Settings, now: float) -> Iterator[tuple[str, str, Resources]]:
        """The site, VO and size of each scheduled probe whose time has come. A site's VOs take turns."""
        for name, site in settings.sites.items():
            if not site.probe_every or builder.shut(site, self._ledger.pauses.get(name), now):
                continue
            live = [pilot for pilot in self._ledger.live(name) if pilot.origin is not Origin.HAND]
            probes = [pilot for pilot in self._ledger.recent(name) + live if pilot.origin is Origin.PROBE]
            has_room = sum(pilot.asked.cores for pilot in live) + min(site.cores) <= site.max_cores
            if has_room and all(p.state is State.ENDED and now - p.created > site.probe_every for p in probes):
                vos = list(site.vos or settings.vos)
                yield name, vos[len(probes) % len(vos)], builder.asked(site, min(site.cores))

    def advance(self, command: str) -> None:
        """Give each probe's pilot that has joined its job, and end it once that job has."""
        for pilot in self._ledger.live():
            if pilot.origin is Origin.PROBE and pilot.state is State.RUNNING and pilot.joined:
                # An existing pool's schedds take no job from us, so there a probe ends on joining.
                problem = (
                    "" if self._setup.identity.collector else self._job(pilot, command, clock.now() - pilot.joined)
                )
                if problem:
                    failed = {"state": State.LEAVING, "ending": Ending.BROKEN, "step": "job", "detail": problem}
                    self._ledger.update(pilot.tag, {State.RUNNING}, **failed)
                elif problem is not None:
                    self._ledger.update(pilot.tag, {State.RUNNING}, state=State.RETIRING, ending=Ending.PROBED)

    def progress(self, pilot: Pilot) -> dict[str, Any]:
        """The stages that a probe has passed, each with a remark, and why it got no further if it has ended."""
        passed = {
            "submitted": pilot.site_id and f"as {pilot.site_id}, for the VO {pilot.vo}",
            "started": pilot.started and f"on {pilot.node or 'a node'}",
            "payload": (pilot.granted or pilot.step not in _BEFORE_CHECKS) and "fetched and verified",
            "checks": pilot.granted and f"passed on {pilot.node}",
            "joined": pilot.joined
            and pilot.granted
            and f"with {units.count(pilot.granted.cores, 'core')} and {units.size(pilot.granted.memory)}",
            "job ran": pilot.ending is Ending.PROBED and "and succeeded",
        }
        stages = STAGES[:-1] if self._setup.identity.collector else STAGES
        if pilot.ending is Ending.SILENT and pilot.detail.startswith(("glidepool", "Slurm", "ARC")):
            passed["started"] = passed["started"] or "on a node"
        reached = max((index + 1 for index, stage in enumerate(stages) if passed[stage]), default=0)
        # A pilot that never called home is explained only once its output has been fetched.
        over = pilot.ending is not None and (pilot.ending is not Ending.SILENT or pilot.state is State.ENDED)
        failed = over and pilot.ending is not Ending.PROBED
        return {
            "stages": list(stages),
            "passed": {stage: passed[stage] or "" for stage in stages[:reached]},
            "over": over,
            "problem": _problem(pilot) if failed else "",
        }

    def _job(self, pilot: Pilot, command: str, waited: float) -> str | None:
        """None while the job is under way; else what went wrong with it, which may be nothing."""
        its = f"GlidepoolProbe =?= {classad2.quote(pilot.tag)}"
        found = jobs.in_schedd(self._tools, its)
        if not found:
            self._submit(pilot, command)
        elif found[0].state not in (JobState.WAITING, JobState.RUNNING):
            return "" if found[0].state is JobState.SUCCEEDED else f"{found[0].state}: {found[0].reason}"
        elif waited > tuning.PROBE_PATIENCE:
            return f"still {found[0].state} after {units.duration(waited)}"
        if not found or found[0].state is JobState.WAITING:
            slots.negotiate(self._tools)
        return None

    def _submit(self, pilot: Pilot, probe: str) -> None:
        home = self._setup.home
        files.write(home.condor / "probe.sh", f"#!/bin/sh\n{probe}\n", 0o755)
        lines = {
            "executable": "probe.sh",
            "accounting_group": pilot.vo,
            "accounting_group_user": "probe",
            "requirements": f"GlidepoolPilot == {classad2.quote(pilot.tag)}",
            "request_disk": "1 MB",
            "+GlidepoolProbe": classad2.quote(pilot.tag),
            "+MaxRuntime": 1,
            "periodic_remove": f"time() - QDate > {tuning.PROBE_PATIENCE * 2}",
            "leave_in_queue": "JobStatus == 4 && time() - EnteredCurrentStatus < 120",  # until its ending is seen
        }
        command = [*unix_accounts.submitter(home.condor), f"{home.runtime}/bin/condor_submit", "-terse", "-"]
        text = "".join(f"{key} = {value}\n" for key, value in lines.items()) + "queue\n"
        env = self._tools.environment()
        programs.run(command, name="condor_submit", stdin=text, cwd=home.condor, env=env, timeout=TIMEOUT)


def _problem(pilot: Pilot) -> str:
    assert pilot.ending
    failed = pilot.ending.is_failure or pilot.ending is Ending.LOST
    return (
        site_reports.describe(pilot, brief=False)
        if failed
        else f"its pilot ended: {pilot.detail or pilot.ending.value}"
    )
