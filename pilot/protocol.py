"""What the gateway answers a pilot. The factory builds these, and the pilot reads them.

A pilot runs the program that it got when it started, so it may outlive the factory's release. Each of
its calls says which version of the protocol it speaks. What it may say is in factory/gateway/messages.py.
"""

from __future__ import annotations

import re
from typing import Literal, TypedDict, final

VERSION = 2
"""A pilot of an earlier version finishes its jobs and is given no more. A launcher's `hello` has none."""
FACT_LENGTH = 500
"""Characters of one text among a node's facts."""
PIECE = 40_000
"""Bytes of a job's output in one answer."""

Order = Literal["stay", "retire", "leave"]
Purpose = Literal["read", "software", "keep", "verify"]
"""What a pilot is to do with the files of a part."""
Wanted = Literal["output", "error", "inside"]
"""What a user can ask to see of a running job."""


class Nothing(TypedDict):
    """The answer to a call that only tells."""


class ProcessRow(TypedDict):
    """One process of a running job."""

    cpu_seconds: float
    memory: int
    command: str


class FileRow(TypedDict):
    """One file of a running job."""

    name: str
    size: int


@final
class Leave(TypedDict):
    """The answer to `hello` or `enrol` when the pilot is not to stay."""

    leave: str
    """Why."""
    ending: str
    step: str


class Hidden(TypedDict):
    """Paths that no job may see."""

    secret: list[str]
    data: list[str]
    scratches: list[str]


class SandboxRules(TypedDict):
    """What the site's and the pool's settings say of jobs' sandboxes."""

    wanted: bool
    hidden: Hidden
    visible: list[str]
    strangers: bool
    """Whether the pool has users who must be kept apart."""
    hide_home: bool


class DataRules(TypedDict):
    """Where the pilot may keep datasets' files."""

    vo: str
    cache: str | None
    quota: int
    """Of the cache, in megabytes."""
    eviction: str
    stores: dict[str, str | None]
    """The folder for lasting copies, by the text of the site's and the node's place."""


class NodeCheck(TypedDict):
    """One of the operator's checks. Its times are in seconds."""

    name: str
    run: str
    timeout: float
    every: float
    publishes: list[str]


class Payload(TypedDict):
    """The archive with HTCondor. It is fetched in pieces, as `url`/0, `url`/1 and so on."""

    url: str
    piece: int
    size: int
    sha256: str
    architecture: str


@final
class Brief(TypedDict):
    """The answer to `hello`. Launchers of every release read `time` and `program`, and add two keys."""

    time: float
    program: dict[str, str]
    """The source of each of the pilot's modules."""
    tag: str
    node: str
    banned: str | None
    """Why, if the node is."""
    is_probe: bool
    """Whether it is sent to test its site, and so tells what it finds on the node."""
    cores: int
    memory: int
    disk: int
    gpus: int
    may_grow: bool
    """Whether to offer all that the batch job was given, if that is more than the above."""
    walltime: float
    scratch: str | None
    min_scratch: int
    cache: str | None
    """The site's HTTP cache."""
    apptainer: str | None
    cvmfs: list[str]
    sandbox: SandboxRules
    data: DataRules
    environment: dict[str, str]
    checks: list[NodeCheck]
    payload: Payload


class Question(TypedDict):
    """A user's question about a running job."""

    id: str
    job: str
    what: Wanted
    offset: int
    """Where in the stream to begin; less than 0 for near its end."""


class Orders(TypedDict):
    """The answer to `orders`. It is held back until it differs from those that the pilot has."""

    order: Order
    config: str
    """For the startd: whose jobs it turns down, which, and how soon."""
    hidden: Hidden
    questions: list[Question]


@final
class Terms(TypedDict):
    """The answer to `enrol`. Its times are by the node's clock."""

    token: str
    collector: str
    """Its hosts, with spaces between. The node chooses one that it reaches."""
    collector_port: int
    config: str
    """For the startd."""
    orders: Orders
    deadline: float
    """When its jobs must have ended."""
    hard_end: float
    linger: float
    memory_per_core: int


class Wait(TypedDict):
    """The answer to `idle` and `goodbye`: the seconds to stay before asking again, or 0 to go."""

    wait: float


class ListedFile(TypedDict):
    """A file of a part."""

    number: int
    name: str
    size: int
    sha256: str
    key: str
    """Of its entry in the cache."""
    replicas: list[tuple[str, str, str]]
    """The place, location and known problem of each that the pilot can reach, the best first."""


class Staging(TypedDict):
    """The answer to `stage`."""

    purpose: Purpose
    dataset: str
    files: list[ListedFile]
    ahead: list[ListedFile]
    """The files of the part `ahead_part`, which are worth fetching into the cache now."""
    ahead_part: int | None


class Turn(TypedDict):
    """The answer to `lease`: whether the pilot may read from that source now."""

    granted: bool


# ---- What a probe's pilot has found on its node. Sizes are in megabytes.

Medium = Literal["disk", "network", "memory"]
"""What a file system keeps its files on."""
SandboxBar = Literal["", "apparmor", "sysctl"]
"""What is known to keep a pilot from making user namespaces."""


class SystemFacts(TypedDict):
    """The node's software. What cannot be found out is empty."""

    distribution: str
    glibc: str
    kernel: str
    machine: str
    python: str
    """The path of the one that runs the pilot, unless the pool has sent it."""
    python_version: str


class RouteFacts(TypedDict):
    """How the node reaches the pool, and the web."""

    pool_address: str
    node_address: str
    web_proxy: str
    has_authorities: bool
    """Whether it has any by which to verify an HTTPS server."""


class GrantFacts(TypedDict):
    """What the site has given the pilot."""

    cores: int
    memory: int
    walltime: float


class ScratchFacts(TypedDict):
    """The place in which the pilot has made its folder."""

    path: str
    file_system: str
    medium: Medium
    free: int


class DownloadFacts(TypedDict):
    """How the payload came."""

    cache: str
    cache_problem: str


class SandboxFacts(TypedDict):
    """Why jobs have no sandbox, if they have none."""

    problem: str
    barred_by: SandboxBar


class ContainerFacts(TypedDict):
    """The node's Apptainer, if it has one, and why it does not work, if it does not."""

    program: str
    problem: str


class NodeFacts(TypedDict, total=False):
    """Each part is there once the pilot has got that far."""

    system: SystemFacts
    route: RouteFacts
    grant: GrantFacts
    scratch: ScratchFacts
    download: DownloadFacts
    sandbox: SandboxFacts
    containers: ContainerFacts
    gpus: int


# ---- Two things reach the pool as text, since HTCondor and sites pass on nothing else.


def overuse(megabytes: int, of: Literal["memory", "disk"]) -> str:
    """How the reason begins for which a pilot has a job held."""
    return f"it used {megabytes} MB of {of}"


def megabytes_used(hold_reason: str) -> int | None:
    """The figure that `overuse` has put there."""
    found = re.search(r"it used (\d{1,9}) MB of ", hold_reason)
    return int(found[1]) if found else None


def last_lines(seconds: float, outcome: str, words: str) -> str:
    """What a pilot prints as it leaves. If it has not failed, the outcome is "ended" and the words begin with how."""
    return f"It held its node for {seconds:.0f} s.\nglidepool pilot {outcome}: {words}"


def read_last_lines(output: str) -> tuple[str, int | None]:
    """How a pilot ended, unless it failed, and for how many seconds it held its node."""
    ending = re.search(r"^glidepool pilot ended: (\w+)", output, re.MULTILINE)
    lived = re.search(r"^It held its node for (\d{1,9}) s\.$", output, re.MULTILINE)
    return ending[1] if ending else "", int(lived[1]) if lived else None
