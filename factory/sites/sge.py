"""Grid Engine, through qsub, qstat and qdel."""

import math
import re
import shlex
from collections.abc import Sequence
from xml.etree import ElementTree

from glidepool.factory.sites.adapter import Condition, Request, Seen
from glidepool.factory.sites.batch import Batch, BatchSite
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger.records import Origin, Pilot
from glidepool.pool.settings import Line


class SgeSite(BatchSite):
    parallel_environment: Line = "smp"
    """What gives a pilot several cores of one node."""
    memory_resource: Line | None = None
    """The resource that asks for memory per core, such as `"h_rss"` or `"mem_free"`. Unset, none is asked for."""
    gpu_resource: Line = "gpu"
    """The resource that asks for GPUs."""


class Sge(Batch):
    Settings = SgeSite
    settings: SgeSite
    submit_command = "qsub"

    def options(self, request: Request) -> list[str]:
        pilot, site = request.pilot, self.settings
        resources = {
            "h_rt": math.ceil(pilot.walltime),
            site.memory_resource: f"{pilot.asked.memory // pilot.asked.cores}M",
            site.gpu_resource: pilot.asked.gpus,
            "h": _hosts(request),
        }
        given = {
            "-N": pilot.tag,
            "-o": f"{pilot.tag}.out",
            "-l": ",".join(
                f"{name}={value}" for name, value in resources.items() if name and value
            ),
            "-A": site.account,
            "-q": site.partition,
        }
        cores = ["-pe", site.parallel_environment, str(pilot.asked.cores)] * (pilot.asked.cores > 1)
        # Without -notify, the first that a pilot learns of its end is SIGKILL.
        fixed = ["-terse", "-cwd", "-j", "y", "-r", "n", "-notify", "-S", "/bin/sh"]
        return [
            *fixed,
            *cores,
            *(word for pair in given.items() if pair[1] for word in map(str, pair)),
        ]

    def job_id(self, output: str) -> str | None:
        return next(reversed(re.findall(r"^(\d+)\s*$", output, re.MULTILINE)), None)

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        said = self.shell.run("qstat", 'qstat -xml -u "$(id -un)"')
        try:
            listing = ElementTree.fromstring(
                said[said.index("<job_info") : said.rindex("</job_info>")] + "</job_info>"
            )
        except (ValueError, ElementTree.ParseError) as error:
            raise GlidepoolError(
                f"qstat gave no list of jobs: {' '.join(said.split())[:300]}"
            ) from error
        found = {}
        for job in listing.iter("job_list"):
            number, name, state = (
                job.findtext(key, "") for key in ("JB_job_number", "JB_name", "state")
            )
            if name.startswith(self.prefix):
                found[name] = self._seen(number, state)
        return found

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        # qdel fails for a job that has just ended; the next listing tells whether it worked.
        self.shell.run(
            "qdel",
            shlex.join(["qdel", *(pilot.site_id or pilot.tag for pilot in pilots)]) + " || true",
        )

    def _seen(self, number: str, state: str) -> Seen:
        if "E" in state or state == "hqw":
            details = self.shell.run("qstat", f"qstat -j {shlex.quote(number)} || true")
            reason = re.search(r"^error reason\s+\d*:\s*(.*)", details, re.MULTILINE)
            return Seen(
                number,
                Condition.ERROR,
                f"Grid Engine: {state} {reason[1] if reason else ''}".strip(),
            )
        on_a_node = "q" not in state and set(state) & set("rtsST")
        return Seen(
            number, Condition.RUNNING if on_a_node else Condition.QUEUED, f"Grid Engine: {state}"
        )


def _hosts(request: Request) -> str:
    """Grid Engine may know a node by its full name."""
    if request.pilot.origin is Origin.PROBE and (node := request.pilot.node):
        return f"({node}|{node}.*)"
    return (
        f"!({'|'.join(f'{node}|{node}.*' for node in sorted(request.avoid))})"
        if request.avoid
        else ""
    )
