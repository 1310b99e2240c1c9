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
    r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid(Account|QOS)|NotAllowed|JobHeld|held"
    r"|PerJob|PerNode|QOSMin|MaxMemPerLimit|DependencyNeverSatisfied"
)
# These variables would narrow what the commands show or do.
_CLEAN = "unset $(env | sed -n 's/^\\(SQUEUE_[A-Z_]*\\|SCANCEL_[A-Z_]*\\)=.*/\\1/p') _NONE"


class Slurm(Batch):
    submit_command = "sbatch"
    poll = (1, 30)

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        if any(request.avoid or request.pilot.node for request in requests):
            # sbatch refuses a job that names a node which it does not know, or excludes all of them.
            partition = [f"--partition={self.settings.partition}"] * bool(self.settings.partition)
            known = set(
                self.shell.run(
                    "sinfo",
                    shlex.join(
                        ["sinfo", "--noheader", "--all", "--Node", "--format=%N", *partition]
                    ),
                ).split()
            )
            requests = [
                replace(r, avoid=r.avoid & known if known - r.avoid else frozenset())
                for r in requests
            ]
            requests = [
                r if r.pilot.node in known else replace(r, pilot=replace(r.pilot, node=None))
                for r in requests
            ]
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
            "gres": pilot.asked.gpus and f"gpu:{pilot.asked.gpus}",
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
        """ "123", or "123;beta" where there are several clusters."""
        return next(reversed(re.findall(r"^(\d+(?:;[\w.-]+)?)\s*$", output, re.MULTILINE)), None)

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        # A pilot whose submission went unanswered may be on any cluster that the directives name.
        named = re.findall(
            r"(?:--clusters?[= ]|-M ?)([\w.,-]+)", " ".join(self.settings.directives)
        )
        clusters = sorted({*_by_cluster(pilots), *named} - {""})
        ask = "squeue --noheader --all --states=all --user=\"$(id -un)\" --format='%i|%T|%j|%r' "
        asks = [f"{ask}|| exit"] * (not clusters or "" in _by_cluster(pilots))
        asks += [f"{ask}--clusters={shlex.quote(','.join(clusters))} || exit"] * bool(clusters)
        found, cluster = {}, ""
        for line in self.shell.run("squeue", "\n".join([_CLEAN, *asks])).splitlines():
            if header := re.fullmatch(r"CLUSTER: (\S+)", line.strip()):
                cluster = f";{header[1]}"
            elif (job := re.fullmatch(r"(\d+)\|(\w+)\|([^|]+)\|(.*)", line.strip())) and job[
                2
            ] != "REVOKED":
                found[job[3]] = _seen(job[1] + cluster, job[2], job[4])
        return found

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        commands = [
            shlex.join(["scancel", "--quiet", *[f"--clusters={cluster}"] * bool(cluster), *ids])
            for cluster, ids in _by_cluster(pilots).items()
        ]
        self.shell.run("scancel", "\n".join([_CLEAN, *commands]))


def _by_cluster(pilots: Sequence[Pilot]) -> dict[str, list[str]]:
    ids = defaultdict(list)
    for pilot in pilots:
        if pilot.site_id:
            number, _, cluster = pilot.site_id.partition(";")
            ids[cluster].append(number)
    return ids


def _seen(site_id: str, state: str, reason: str) -> Seen:
    """A state that we have never heard of counts as queued: the pilot stays in view and against the cap."""
    words = state if reason in ("", "None") else f"{state} ({reason})"
    hopeless = state == "PENDING" and _HOPELESS.search(reason)
    words += ". Do walltime, cores and memory fit the partition?" * bool(
        hopeless and "Partition" in reason
    )
    return Seen(
        site_id,
        Condition.ERROR if hopeless else _CONDITIONS.get(state, Condition.QUEUED),
        f"Slurm: {words}",
    )
