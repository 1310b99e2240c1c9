"""Slurm, through sbatch, squeue and scancel. It needs no accounting database."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal, Self

from pydantic import model_validator

from glidepool.factory.sites import directives
from glidepool.factory.sites.adapter import Condition, Request, Seen
from glidepool.factory.sites.batch import Batch, BatchSite, anywhere
from glidepool.factory.sites.shell import Outcome
from glidepool.pool.ledger.records import Pilot
from glidepool.pool.resources import Resources
from glidepool.pool.settings import Flag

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
# Reasons for pending that may last, each with what it means.
_DELAYS = {
    r"(Assoc|QOS)Grp(?!\w*Run)\w*(Minutes|WallLimit)\w*": "the allocation is spent",
    r"ReqNodeNotAvail(?!, May be reserved)": "nodes are down, or reserved before walltime would end",
    r"PartitionNodeLimit": "the partition's nodes are down, or it takes no job of one node",
    r"Partition(Down|Inactive)": "the partition is closed",
}
# Those that no amount of waiting cures.
_HOPELESS = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|Invalid(Account|QOS)|NotAllowed"
    r"|JobHeld|\bheld\b|PerJob|PerNode|QOSMin|MaxMemPerLimit|DependencyNeverSatisfied"
)
# sbatch's status is 1 for any refusal, but it names the limit.
_FULL = re.compile(r"\b\w*(Max|Grp)SubmitJob\w*|MaxJobCount")
_LOST_ANSWER = re.compile(
    r"timed out|Zero Bytes|(send|receive|shutdown) failure|(Unexpected|Insane) message"
    r"|socket error|Connection|Protocol authentication|Unspecified error|file descriptor"
)
# sbatch refuses some pairs from one of these families, so a directive takes the place of ours.
_CORES = re.compile(r"--cpus-per-gpu")
_MEMORY = re.compile(r"--mem($|=|-per-)")
_GPUS = re.compile(r"--gpus|-G|--(gres|tres-per-task)=(.*[,/:])?(gpu|mps|shard)\b")
# With --noheader, squeue would not say which cluster it lists.
_SQUEUE = "squeue --all --states=all --user=\"$(id -un)\" --format='%i|%T|%j|%r'"
_JOB_LINE = re.compile(r"(?P<number>\d+)\|(?P<state>\w+)\|(?P<name>[^|]+)\|(?P<reason>.*)")
# This unsets the variables that would narrow what the commands show or do.
_CLEAN = "unset $(env | sed -n 's/^\\(SQUEUE_[A-Z_]*\\|SCANCEL_[A-Z_]*\\)=.*/\\1/p') _NONE"


class SlurmSite(BatchSite):
    """The settings of a site that runs Slurm."""

    may_grant_more = True

    memory_option: Literal["mem", "mem-per-cpu", "none"] = "mem"
    """The option of `sbatch` that asks for memory: `mem`, `mem-per-cpu` or `none`."""
    gpu_option: Literal["gres", "gpus", "gpus-per-node", "none"] = "gres"
    """The option that asks for GPUs: `gres`, `gpus`, `gpus-per-node` or `none`."""
    whole_nodes: Flag = False
    """Whether each pilot takes a node to itself, and uses all of it. `cores` is then what the
    smallest node has."""

    @property
    def takes_whole_nodes(self) -> bool:
        return self.whole_nodes

    @model_validator(mode="after")
    def _whole_nodes_have_one_size(self) -> Self:
        if self.whole_nodes and len(set(self.cores)) > 1:
            raise ValueError("with whole_nodes, cores is one number: what the smallest node has")
        return self

    @model_validator(mode="after")
    def _directives_let_us_follow_pilots(self) -> Self:
        for login in self.logins():
            directives.check_for_sbatch(login.directives)
        return self


class Slurm(Batch):
    """Builds Slurm's commands and reads their output. A job's name is its pilot's tag."""

    Settings = SlurmSite
    settings: SlurmSite
    submit_command = "sbatch"
    directive_prefix = directives.SLURM_PREFIX
    lost_answer = _LOST_ANSWER
    poll = (1, 30)

    def prepare(self, requests: Sequence[Request]) -> Sequence[Request]:
        if not any(request.avoid or request.pilot.node for request in requests):
            return requests
        known, usual = self._nodes()
        return [_within(request, known, usual) for request in requests]

    def ways(self, request: Request) -> list[list[str]]:
        """Only sbatch knows whether the nodes that we leave it meet the size and the constraints."""
        wished = self.arguments(request)
        plain = self.arguments(anywhere(request))
        return [wished] if wished == plain else [wished, plain]

    def options(self, request: Request) -> list[str]:
        pilot = request.pilot
        # A whole node is counted as the largest that we have, but any will do.
        cores = self.settings.cores[0] if self.settings.whole_nodes else pilot.asked.cores
        given = {
            "job-name": pilot.tag,
            "output": f"{pilot.tag}.out",
            "nodes": 1,
            "ntasks": 1,
            "cpus-per-task": None if self._is_directed(_CORES) else cores,
            **self._memory(pilot.asked),
            "time": math.ceil(pilot.walltime / 60),
            **self._gpus(pilot.asked),
            "account": self.settings.account,
            "partition": self.settings.partition,
            "nodelist": pilot.node,
            "exclude": ",".join(sorted(request.avoid - {pilot.node})),
        }
        return [
            "--parsable",
            "--no-requeue",
            *(["--exclusive"] if self.settings.whole_nodes else []),
            *(f"--{name}={value}" for name, value in given.items() if value),
        ]

    def arguments(self, request: Request) -> list[str]:
        arguments = super().arguments(request)
        ours = self._gpus(request.pilot.asked).get("gres")
        if ours and (theirs := self._directive("--gres")):
            # Only the last --gres counts, and theirs is for something else, such as a disk.
            arguments.append(f"--gres={theirs},{ours}")
        return arguments

    def why_full(self, outcome: Outcome) -> str:
        limit = _FULL.search(outcome.failure)
        return f"Slurm: {limit[0]}" if limit else ""

    def job_id(self, output: str) -> str | None:
        """The id is "123", or "123;beta" where there are several clusters."""
        ids = re.findall(r"^(\d+(?:;[\w.-]+)?)\s*$", output, re.MULTILINE)
        return ids[-1] if ids else None

    def list(self, pilots: Sequence[Pilot]) -> dict[str, Seen]:
        found: dict[str, Seen] = {}
        given = {pilot.site_id for pilot in pilots}
        id_suffix = ""
        for line in self.shell.run("squeue", self._listing_script(pilots)).splitlines():
            if header := re.fullmatch(r"CLUSTER: (\S+)", line.strip()):
                id_suffix = f";{header[1]}"
                continue
            job = _JOB_LINE.fullmatch(line.strip())
            # In a federation, the copies of a job that another cluster has started are revoked.
            if not job or job["state"] == "REVOKED":
                continue
            seen = _seen(job["number"] + id_suffix, job["state"], job["reason"])
            # Slurm keeps a record of some submissions that it refused, under the pilot's name.
            is_refusal = (job["state"], job["reason"]) == ("FAILED", "BadConstraints")
            is_second = job["name"] in found and seen.condition.is_over
            if seen.site_id in given or not (is_refusal or is_second):
                found[job["name"]] = seen
        return found

    def cancel(self, pilots: Sequence[Pilot]) -> None:
        script = [_CLEAN]
        for cluster, ids in _by_cluster(pilots).items():
            command = ["scancel", "--quiet"]
            if cluster:
                command.append(f"--clusters={cluster}")
            script.append(shlex.join([*command, *ids]))
        self.shell.run("scancel", "\n".join(script))

    def _is_directed(self, family: re.Pattern[str]) -> bool:
        joined = (f"{option}={value}" for option, value in pairwise(self.directives))
        return any(map(family.match, [*self.directives, *joined]))

    def _directive(self, *names: str) -> str:
        """The value of the last directive with one of these names, however it is spelled."""
        found = ""
        for word, following in pairwise([*self.directives, ""]):
            for name in names:
                attached = f"{name}=" if name.startswith("--") else name
                if word == name:
                    found = following
                elif word.startswith(attached):
                    found = word.removeprefix(attached)
        return found

    def _memory(self, asked: Resources) -> dict[str, str]:
        option = self.settings.memory_option
        if option == "none" or self._is_directed(_MEMORY):
            return {}
        if option == "mem-per-cpu":
            return {option: f"{asked.memory // asked.cores}M"}
        # A whole node does not come with its memory, unless that is asked for as 0.
        return {option: "0" if self.settings.whole_nodes else f"{asked.memory}M"}

    def _gpus(self, asked: Resources) -> dict[str, str]:
        option = self.settings.gpu_option
        if not asked.gpus or option == "none" or self._is_directed(_GPUS):
            return {}
        return {option: f"gpu:{asked.gpus}" if option == "gres" else str(asked.gpus)}

    def _clusters(self) -> set[str]:
        """Those that the directives name."""
        return set(self._directive("--clusters", "--cluster", "-M").split(",")) - {""}

    def _nodes(self) -> tuple[set[str], set[str]]:
        """The nodes that sbatch may be told of, and those of them in the partition that pilots get.

        Where it chooses among clusters, there are none.
        """
        clusters = self._clusters()
        if len(clusters) > 1 or "all" in clusters:
            return set(), set()
        partition = self._directive("--partition", "-p") or self.settings.partition
        # sinfo refuses the two together. It shows a partition that is named even if it is hidden.
        scope = f"--partition={partition}" if partition else "--all"
        command = ["sinfo", "--noheader", "--Node", "--format=%N|%P", scope]
        command += [f"--clusters={cluster}" for cluster in clusters]
        output = self.shell.run("sinfo", shlex.join(command))
        rows = re.findall(r"^(\S+)\|(\S+)", output, re.MULTILINE)
        known = {node for node, _ in rows}
        default = {node for node, its_partition in rows if its_partition.endswith("*")}
        return known, known if partition else default or known

    def _listing_script(self, pilots: Sequence[Pilot]) -> str:
        """Shell that lists our jobs on each cluster where one of these pilots may be."""
        # A pilot whose submission went unanswered may be on any cluster that the directives name.
        clusters = {*_by_cluster(pilots), *(self._clusters() or [""])}
        script = [_CLEAN]
        for cluster in sorted(clusters):  # the default one first, since no line announces it
            option = f" --clusters={shlex.quote(cluster)}" if cluster else ""
            script.append(f"{_SQUEUE}{option} || exit")
        return "\n".join(script)


def _within(request: Request, known: set[str], usual: set[str]) -> Request:
    """The request, less what sbatch would refuse: naming an unknown node, or excluding all."""
    leaves_a_node = bool(usual - request.avoid)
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
    for pattern, meaning in _DELAYS.items():
        if state == "PENDING" and (code := re.match(pattern, reason)):
            warning = f"pilots wait because {meaning} (Slurm: {code[0]})"
            return Seen(site_id, Condition.QUEUED, f"Slurm: {words}", warning)
    if state == "PENDING" and _HOPELESS.search(reason):
        if "Partition" in reason:
            words += ". Do walltime, cores and memory fit the partition?"
        return Seen(site_id, Condition.ERROR, f"Slurm: {words}")
    # An unknown state counts as queued, so that the pilot stays in view and counts against the cap.
    return Seen(site_id, _CONDITIONS.get(state, Condition.QUEUED), f"Slurm: {words}")
