"""Grid Engine, through qsub, qstat and qdel."""

import math
import re
import shlex
from collections.abc import Sequence
from typing import Self
from xml.etree import ElementTree

from pydantic import model_validator

from glidepool.factory.sites import directives
from glidepool.factory.sites.adapter import Condition, Request, Seen
from glidepool.factory.sites.batch import Batch, BatchSite, anywhere
from glidepool.factory.sites.shell import Outcome
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Origin, Pilot
from glidepool.pool.settings import Line

_TRY_LATER = 25  # qsub's exit status at max_u_jobs or max_jobs
_VERIFY = ("-w", "e")  # qsub then refuses a job that no queue could ever run


class SgeSite(BatchSite):
    """The settings of a site that runs Grid Engine."""

    parallel_environment: Line = "smp"
    """What gives a pilot several cores of one node."""
    memory_resource: Line | None = None
    """The resource that asks for memory per core, such as `"h_rss"` or `"mem_free"`. Unset, none is
    asked for."""
    gpu_resource: Line = "gpu"
    """The resource that asks for GPUs. If the site counts it for each slot, a pilot's `gpus` are
    divided among its cores."""

    @model_validator(mode="after")
    def _directives_let_us_follow_pilots(self) -> Self:
        for login in self.logins():
            directives.check_for_qsub(login.directives)
        return self


class Sge(Batch):
    """Builds Grid Engine's commands and reads their output. A job's name is its pilot's tag."""

    Settings = SgeSite
    settings: SgeSite
    submit_command = "qsub"
    directive_prefix = directives.SGE_PREFIX
    lost_answer = re.compile(r"commlib|\bgdi\b|qmaster|timeout", re.IGNORECASE)
    _counts_gpus_by_slot = False

    def prepare(self, requests: Sequence[Request]) -> Sequence[Request]:
        if any(request.pilot.asked.gpus and request.pilot.asked.cores > 1 for request in requests):
            self._learn_how_gpus_count()
        return requests

    def ways(self, request: Request) -> list[list[str]]:
        """A pilot that avoids every node that suits it would wait for ever, unless qsub verifies it.

        If qsub finds no node either way, they are not the cause: it cannot verify some resources.
        """
        wished = self.arguments(request)
        plain = self.arguments(anywhere(request))
        if wished == plain:
            return [wished]
        return [[*_VERIFY, *wished], [*_VERIFY, *plain], wished]

    def options(self, request: Request) -> list[str]:
        pilot = request.pilot
        site = self.settings
        resources = {
            "h_rt": math.ceil(pilot.walltime),
            site.memory_resource: f"{pilot.asked.memory // pilot.asked.cores}M",
            site.gpu_resource: self._gpus(pilot),
            "h": _hosts(request),
        }
        wanted = [f"{name}={value}" for name, value in resources.items() if name and value]
        given = {
            "-N": pilot.tag,
            "-o": f"{pilot.tag}.out",
            "-l": ",".join(wanted),
            "-A": site.account,
            "-q": site.partition,
        }
        # Without -notify, the first that a pilot learns of its end is SIGKILL.
        options = ["-terse", "-cwd", "-j", "y", "-r", "n", "-notify", "-S", "/bin/sh"]
        if pilot.asked.cores > 1:
            options += ["-pe", site.parallel_environment, str(pilot.asked.cores)]
        for option, value in given.items():
            if value:
                options += [option, value]
        return options

    def job_id(self, output: str) -> str | None:
        numbers = re.findall(r"^(\d+)\s*$", output, re.MULTILINE)
        return numbers[-1] if numbers else None

    def why_full(self, outcome: Outcome) -> str:
        return outcome.failure if outcome.status == _TRY_LATER else ""

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        listing = _job_info(self.shell.run("qstat", 'qstat -xml -u "$(id -un)"'))
        found = {}
        for job in listing.iter("job_list"):
            name = job.findtext("JB_name", "")
            if name.startswith(self.prefix):
                number = job.findtext("JB_job_number", "")
                found[name] = self._seen(number, job.findtext("state", ""))
        return found

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        jobs = [pilot.site_id or pilot.tag for pilot in pilots]
        # qdel fails for a job that has just ended; the next listing tells whether it worked.
        self.shell.run("qdel", shlex.join(["qdel", *jobs]) + " || true")

    def _learn_how_gpus_count(self) -> None:
        """A site that does not let us run qconf is taken to count them for each job."""
        for line in self.shell.attempt("qconf", "qconf -sc").output.splitlines():
            match line.split():
                case [name, shortcut, _type, _relation, _requestable, consumable, *_]:
                    if self.settings.gpu_resource in (name, shortcut):
                        self._counts_gpus_by_slot = consumable == "YES"

    def _gpus(self, pilot: Pilot) -> float:
        if not self._counts_gpus_by_slot:
            return pilot.asked.gpus
        # Rounded down, or all slots together would need a little more than a node has.
        return math.floor(pilot.asked.gpus / pilot.asked.cores * 1e6) / 1e6

    def _seen(self, number: str, state: str) -> Seen:
        """Read qstat's letters: E is an error, h held, q queued, and r, t, s, S or T on a node."""
        if "E" in state or state == "hqw":
            details = self.shell.run("qstat", f"qstat -j {shlex.quote(number)} || true")
            found = re.search(r"^error reason\s+\d*:\s*(.*)", details, re.MULTILINE)
            reason = found[1] if found else ""
            return Seen(number, Condition.ERROR, f"Grid Engine: {state} {reason}".strip())
        on_a_node = "q" not in state and set(state) & set("rtsST")
        condition = Condition.RUNNING if on_a_node else Condition.QUEUED
        return Seen(number, condition, f"Grid Engine: {state}")


def _job_info(output: str) -> ElementTree.Element:
    """The XML in what qstat printed, among banners and warnings."""
    closing = "</job_info>"
    try:
        start = output.index("<job_info")
        end = output.rindex(closing)
        return ElementTree.fromstring(output[start:end] + closing)
    except (ValueError, ElementTree.ParseError) as error:
        first_words = " ".join(output.split())[:300]
        raise GlidepoolError(f"qstat gave no list of jobs: {first_words}") from error


def _hosts(request: Request) -> str:
    """A pattern for the nodes that the pilot may have, or nothing if any will do."""
    if request.pilot.origin is Origin.PROBE and request.pilot.node:
        return f"({_any_of([request.pilot.node])})"
    if request.avoid:
        return f"!({_any_of(sorted(request.avoid))})"
    return ""


def _any_of(nodes: Sequence[str]) -> str:
    # Grid Engine may know a node by its full name.
    return "|".join(f"{node}|{node}.*" for node in nodes)
