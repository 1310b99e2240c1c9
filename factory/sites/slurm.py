"""Slurm, through sbatch, squeue and scancel. It needs no accounting database."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from glidepool.factory.sites.adapter import Condition, Request, Seen
from glidepool.factory.sites.batch import Batch
from glidepool.pool.ledger.records import Pilot

_CONDITIONS = {
    **dict.fromkeys(
        ("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT", "SUSPENDED", "STOPPED"),
        Condition.RUNNING,
    ),
    **dict.fromkeys(
        ("COMPLETED", "FAILED", "CANCELLED", "NODE_FAIL", "OUT_OF_MEMORY"), Condition.ENDED
    ),
    **dict.fromkeys(("BOOT_FAIL", "DEADLINE"), Condition.ENDED),
    **dict.fromkeys(("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"), Condition.ERROR),
    "TIMEOUT": Condition.TIMED_OUT,
    "PREEMPTED": Condition.PREEMPTED,
}
# Reasons for pending that no amount of waiting cures.
_HOPELESS = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid(Account|QOS)|NotAllowed"
    r"|JobHeld|held|PerJob|PerNode|QOSMin|MaxMemPerLimit|DependencyNeverSatisfied"
)
_SQUEUE = "squeue --noheader --all --states=all --user=\"$(id -un)\" --format='%i|%T|%j|%r'"
_JOB_LINE = re.compile(r"(?P<number>\d+)\|(?P<state>\w+)\|(?P<name>[^|]+)\|(?P<reason>.*)")
# This unsets the variables that would narrow what the commands show or do.
_CLEAN = "unset $(env | sed -n 's/^\\(SQUEUE_[A-Z_]*\\|SCANCEL_[A-Z_]*\\)=.*/\\1/p') _NONE"


class Slurm(Batch):
    """Builds Slurm's commands and reads their output. A job's name is its pilot's tag."""

    submit_command = "sbatch"
    poll = (1, 30)

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        if any(request.avoid or request.pilot.node for request in requests):
            known = self._known_nodes()
            requests = [_within(request, known) for request in requests]
        return super().submit(requests)

    def options(self, request: Request) -> list[str]:
        pilot = request.pilot
        given = {
            "job-name": pilot.tag,
            "output": f"{pilot.tag}.out",
            "nodes": 1,
            "ntasks": 1,
            "cpus-per-task": pilot.asked.cores,
            "mem": f"{pilot.asked.memory}M",
            "time": math.ceil(pilot.walltime / 60),
            "gres": f"gpu:{pilot.asked.gpus}" if pilot.asked.gpus else None,
            "account": self.settings.account,
            "partition": self.settings.partition,
            "nodelist": pilot.node,
            "exclude": ",".join(sorted(request.avoid - {pilot.node})),
        }
        return [
            "--parsable",
            "--no-requeue",
            *(f"--{name}={value}" for name, value in given.items() if value),
        ]

    def job_id(self, output: str) -> str | None:
        """The id is "123", or "123;beta" where there are several clusters."""
        ids = re.findall(r"^(\d+(?:;[\w.-]+)?)\s*$", output, re.MULTILINE)
        return ids[-1] if ids else None

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        found = {}
        id_suffix = ""
        for line in self.shell.run("squeue", self._listing_script(pilots)).splitlines():
            if header := re.fullmatch(r"CLUSTER: (\S+)", line.strip()):
                id_suffix = f";{header[1]}"
                continue
            job = _JOB_LINE.fullmatch(line.strip())
            # In a federation, the copies of a job that another cluster has started are revoked.
            if job and job["state"] != "REVOKED":
                found[job["name"]] = _seen(job["number"] + id_suffix, job["state"], job["reason"])
        return found

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        script = [_CLEAN]
        for cluster, ids in _by_cluster(pilots).items():
            command = ["scancel", "--quiet"]
            if cluster:
                command.append(f"--clusters={cluster}")
            script.append(shlex.join([*command, *ids]))
        self.shell.run("scancel", "\n".join(script))

    def _known_nodes(self) -> set[str]:
        command = ["sinfo", "--noheader", "--all", "--Node", "--format=%N"]
        if self.settings.partition:
            command.append(f"--partition={self.settings.partition}")
        return set(self.shell.run("sinfo", shlex.join(command)).split())

    def _listing_script(self, pilots: Sequence[Pilot]) -> str:
        """Shell that lists our jobs on each cluster where one of these pilots may be."""
        in_use = _by_cluster(pilots)
        # A pilot whose submission went unanswered may be on any cluster that the directives name.
        directives = " ".join(self.settings.directives)
        named = re.findall(r"(?:--clusters?[= ]|-M ?)([\w.,-]+)", directives)
        clusters = sorted({*in_use, *named} - {""})
        script = [_CLEAN]
        if not clusters or "" in in_use:
            script.append(f"{_SQUEUE} || exit")
        if clusters:
            script.append(f"{_SQUEUE} --clusters={shlex.quote(','.join(clusters))} || exit")
        return "\n".join(script)


def _within(request: Request, known: set[str]) -> Request:
    """The request, less what sbatch would refuse: naming an unknown node, or excluding all."""
    leaves_a_node = bool(known - request.avoid)
    avoid = request.avoid & known if leaves_a_node else frozenset()
    pilot = request.pilot
    if pilot.node not in known:
        pilot = replace(pilot, node=None)
    return replace(request, pilot=pilot, avoid=avoid)


def _by_cluster(pilots: Sequence[Pilot]) -> dict[str, list[str]]:
    """The pilots' job numbers by cluster. The default cluster has no name."""
    ids = defaultdict(list)
    for pilot in pilots:
        if pilot.site_id:
            number, _, cluster = pilot.site_id.partition(";")
            ids[cluster].append(number)
    return ids


def _seen(site_id: str, state: str, reason: str) -> Seen:
    words = state if reason in ("", "None") else f"{state} ({reason})"
    if state == "PENDING" and _HOPELESS.search(reason):
        if "Partition" in reason:
            words += ". Do walltime, cores and memory fit the partition?"
        return Seen(site_id, Condition.ERROR, f"Slurm: {words}")
    # An unknown state counts as queued, so that the pilot stays in view and counts against the cap.
    return Seen(site_id, _CONDITIONS.get(state, Condition.QUEUED), f"Slurm: {words}")
