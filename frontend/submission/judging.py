"""Asking the factory where a submission's jobs could run."""

from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import JudgeJobs, Verdict
from glidepool.frontend.submission.dry_run import DryRun
from glidepool.pool import units
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import FactoryDown, NotQueued
from glidepool.pool.security import unix_accounts

KINDS_JUDGED = 200  # of the jobs of one submission; `why` tells of any further ones


class JudgedJobs(Verdict):
    """Jobs of one submission that any site treats alike, and the factory's verdict on them."""

    jobs: int


def judge(tools: Tools, jobs: DryRun) -> list[JudgedJobs]:
    """The jobs by what they need, with the factory's verdicts. Nothing while that is down."""
    kinds = jobs.kinds()[:KINDS_JUDGED]
    ads = [(kind.ad, kind.user or unix_accounts.person()) for kind in kinds]
    try:
        verdicts = client.ask(tools.home, JudgeJobs(ads))
    except FactoryDown:
        return []
    return [{"jobs": kind.jobs, **verdict} for kind, verdict in zip(kinds, verdicts, strict=False)]


def refuse_the_impossible(kinds: list[JudgedJobs], name: str) -> None:
    """Refuse the whole submission if no site could ever run some of its jobs."""
    if refusals := [kind for kind in kinds if kind["refusal"]]:
        count = units.count(sum(kind["jobs"] for kind in refusals), "job")
        why = f"{count} could never run: {refusals[0]['refusal']}"
        raise NotQueued(name, f"{why}.\nNothing is queued.", can_force=True)


def warnings(kinds: list[JudgedJobs]) -> list[str]:
    never = [
        f"{units.count(kind['jobs'], 'job')} can never run: {kind['refusal']}"
        for kind in kinds
        if kind["refusal"]
    ]
    return [text for kind in kinds for text in kind["warnings"]] + never
