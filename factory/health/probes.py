"""Probes: one pilot and one job of our own, sent by the production path to see how far they get."""

from glidepool.factory import tuning
from glidepool.factory.pilots import dispatch, site_reports
from glidepool.factory.planner import site_terms
from glidepool.factory.protocol.calls import ProbeProgress
from glidepool.pilot.endings import Ending, Step
from glidepool.pool import clock, units
from glidepool.pool.identity import Identity
from glidepool.pool.jobs import JobState
from glidepool.pool.ledger.records import Origin, Pilot, State
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.ledger.transitions import Change, Event
from glidepool.pool.queue.interface import Queue
from glidepool.pool.settings import Settings

STAGES = ("submitted", "started", "payload", "checks", "joined", "job ran")
_BEFORE_CHECKS = ("", Step.LAUNCHER, Step.SCRATCH, Step.ARCHITECTURE, Step.PAYLOAD, Step.PILOT)


class Probes:
    """All that there is to know of a probe is in its pilot's row, and its job."""

    def __init__(self, identity: Identity, ledger: Ledger, queue: Queue) -> None:
        self._identity = identity
        self._ledger = ledger
        self._queue = queue

    def send_those_due(self, settings: Settings, now: float) -> None:
        """A site's VOs take turns."""
        for name, site in settings.sites.items():
            if not site.probe_every or site_terms.why_shut(
                site, self._ledger.pauses.get(name), now
            ):
                continue
            probes = [pilot for pilot in self._ledger.history(name) if pilot.origin is Origin.PROBE]
            is_due = all(
                pilot.state is State.ENDED and now - pilot.created > site.probe_every
                for pilot in probes
            )
            held = sum(
                site_terms.held_cores(pilot)
                for pilot in self._ledger.live(name)
                if pilot.origin is not Origin.HAND
            )
            if is_due and held + min(site.cores) <= site.max_cores:
                vos = list(site.vos or settings.vos)
                vo = vos[len(probes) % len(vos)]
                asked = site_terms.asked(site, min(site.cores))
                self._ledger.add(
                    [dispatch.new_pilot(self._identity, settings, name, vo, asked, Origin.PROBE)]
                )

    def advance(self, script: str) -> None:
        """Give each probe's pilot that has joined its job, and end it once that job has."""
        for pilot in self._ledger.live():
            if pilot.origin is Origin.PROBE and pilot.state is State.RUNNING and pilot.joined:
                if self._queue.takes_probe_jobs:
                    self._follow_job(pilot, script, waited=clock.now() - pilot.joined)
                else:
                    self._pass(pilot)

    def progress(self, pilot: Pilot) -> ProbeProgress:
        stages = list(STAGES if self._queue.takes_probe_jobs else STAGES[:-1])
        remarks = _remarks(pilot)
        reached = max(
            (index + 1 for index, stage in enumerate(stages) if stage in remarks), default=0
        )
        # A pilot that never called home is explained only once its output has been fetched.
        is_over = pilot.ending is not None and (
            pilot.ending is not Ending.SILENT or pilot.state is State.ENDED
        )
        return ProbeProgress(
            stages=stages,
            passed={stage: remarks.get(stage, "") for stage in stages[:reached]},
            is_over=is_over,
            problem=_problem(pilot) if is_over else "",
            node=pilot.node if pilot.instance else None,
        )

    def _follow_job(self, pilot: Pilot, script: str, waited: float) -> None:
        job = self._queue.probe_job(pilot.tag)
        if not job:
            self._queue.submit_probe(
                pilot.tag, pilot.vo, script, patience=2 * tuning.PROBE_PATIENCE
            )
            self._queue.negotiate()
        elif job.state is JobState.SUCCEEDED:
            self._pass(pilot)
        elif job.state not in (JobState.WAITING, JobState.RUNNING):
            self._fail(pilot, f"{job.state}: {job.reason}")
        elif waited > tuning.PROBE_PATIENCE:
            self._fail(pilot, f"still {job.state} after {units.duration(waited)}")
        elif job.state is JobState.WAITING:
            self._queue.negotiate()

    def _pass(self, pilot: Pilot) -> None:
        self._ledger.apply(Change(pilot.tag, Event.RETIRE, {"ending": Ending.PROBED}))

    def _fail(self, pilot: Pilot, problem: str) -> None:
        stop = Change(
            pilot.tag, Event.STOP, {"ending": Ending.BROKEN, "step": Step.JOB, "detail": problem}
        )
        self._ledger.apply(stop._replace(only_in=State.RUNNING))


def _remarks(pilot: Pilot) -> dict[str, str]:
    """By stage, for those that the pilot is known to have passed."""
    remarks = {}
    if pilot.site_id:
        remarks["submitted"] = f"as {pilot.site_id}, for the VO {pilot.vo}"
    if pilot.started:
        remarks["started"] = f"on {pilot.node or 'a node'}"
    elif pilot.step == Step.LAUNCHER:
        remarks["started"] = "on a node"
    if pilot.granted or pilot.step not in _BEFORE_CHECKS:
        remarks["payload"] = "fetched and verified"
    if pilot.granted:
        remarks["checks"] = f"passed on {pilot.node}"
    if pilot.granted and pilot.joined:
        remarks["joined"] = (
            f"with {units.count(pilot.granted.cores, 'core')} and {units.size(pilot.granted.memory)}"
        )
    if pilot.ending is Ending.PROBED:
        remarks["job ran"] = "and succeeded"
    return remarks


def _problem(pilot: Pilot) -> str:
    if not pilot.ending or pilot.ending is Ending.PROBED:
        return ""
    if site_reports.has_failed(pilot):
        return site_reports.describe(pilot, brief=False)
    return f"its pilot ended: {pilot.detail or pilot.ending.value}"
