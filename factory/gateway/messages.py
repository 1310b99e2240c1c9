"""What a pilot may say to the gateway. All of it comes from a machine that we do not control."""

import ipaddress
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from glidepool.pilot.endings import Ending
from glidepool.pilot.protocol import FACT_LENGTH, Medium, SandboxBar


def _printable(text: str) -> str:
    """The text without colours and control characters, which a terminal would obey."""
    plain = re.sub(r"\x1b\[[0-9;]*m", "", text)
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in plain)


def _host(text: str) -> str:
    """The name, with an underscore for each character that a host's name cannot have."""
    return re.sub(r"[^\w.-]|^[.-]", "_", text, flags=re.ASCII)


def _one_line(text: str) -> str:
    """A node must not be able to add lines that pass for ours."""
    return " ".join(_printable(text).split())


def _address(text: str) -> str:
    """An IP address without its zone, which may be any text; or nothing."""
    return text and str(ipaddress.ip_address(text.partition("%")[0]))


Text = Annotated[str, Field(max_length=4000), AfterValidator(_printable)]
Fact = Annotated[str, Field(max_length=FACT_LENGTH), AfterValidator(_one_line)]
Address = Annotated[Fact, AfterValidator(_address)]
Amount = Annotated[int, Field(ge=0, lt=1 << 40)]
Base64 = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]*$")]
Bytes = Annotated[int, Field(ge=0, lt=1 << 50)]
Time = Annotated[float, Field(ge=0, lt=1e11)]


class Caller(BaseModel):
    """What every message carries, to show which pilot sends it."""

    tag: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,60}$")]
    secret: Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
    instance: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    protocol: Amount = 1
    """The version that it speaks. A pilot of version 1 sends no number."""


class Hello(Caller):
    """A pilot's first call, once it has started on a node."""

    node: Annotated[str, Field(min_length=1, max_length=253), AfterValidator(_host)]


class Enrol(Caller):
    """A pilot asks to join the pool, with the resources and the time that it has found."""

    cores: Annotated[Amount, Field(ge=1)]
    memory: Annotated[Amount, Field(ge=1)]
    disk: Amount
    gpus: Amount
    now: Time
    end: Time
    warning: Text
    no_sandbox: Text


class _System(BaseModel):
    distribution: Fact
    glibc: Fact
    kernel: Fact
    machine: Fact
    python: Fact
    python_version: Fact


class _Route(BaseModel):
    pool_address: Address
    node_address: Address
    web_proxy: Fact
    has_authorities: bool


class _Grant(BaseModel):
    cores: Annotated[Amount, Field(ge=1)]
    memory: Amount
    walltime: Time


class _Scratch(BaseModel):
    path: Fact
    file_system: Fact
    medium: Medium
    free: Bytes


class _Download(BaseModel):
    cache: Fact
    cache_problem: Fact


class _Sandbox(BaseModel):
    problem: Fact
    barred_by: SandboxBar


class _Containers(BaseModel):
    program: Fact
    problem: Fact


class _NodeFacts(BaseModel):
    """The bounds on `protocol.NodeFacts`, which says what each part means."""

    system: _System | None = None
    route: _Route | None = None
    grant: _Grant | None = None
    scratch: _Scratch | None = None
    download: _Download | None = None
    sandbox: _Sandbox | None = None
    containers: _Containers | None = None
    gpus: Amount | None = None


class Found(Caller):
    """A probe's pilot tells all that it has found on its node so far."""

    facts: _NodeFacts


class OrdersPoll(Caller):
    """A pilot asks for orders. It repeats those that it has, and is answered when they change."""

    order: Literal["stay", "retire"]
    config: Annotated[str, Field(max_length=30_000)]
    hidden: dict[str, list[str]] = {}


class LastOutput(Caller):
    """The end of what a job printed before it was stopped."""

    bell: Annotated[str, Field(pattern=r"^\w[\w.]{0,200}$")]
    output: Base64 = ""
    error: Base64 = ""


class Idle(Caller):
    """A pilot that has had no job for `idle` seconds asks whether to stay."""

    idle: Time


class Goodbye(Caller):
    """A pilot says that it is ending, and why."""

    ending: Ending
    step: Annotated[Text, Field(max_length=100)]
    detail: Text
    log: Text


class Unwell(Caller):
    """A check has failed while the pilot runs."""

    step: Annotated[Text, Field(max_length=100)]
    detail: Text


class JobProcess(BaseModel):
    """One of a running job's processes."""

    cpu_seconds: Time
    memory: Amount
    command: Text


class JobFile(BaseModel):
    """One of the files in a running job's folder."""

    name: Text
    size: Annotated[int, Field(ge=0)]


class Answer(Caller):
    """A pilot's reply to a question about a running job."""

    id: Annotated[str, Field(max_length=16)]
    problem: Text = ""
    elsewhere: bool = False
    """The job writes that stream to no file on the node."""
    data: Base64 = ""
    offset: Annotated[int, Field(ge=0)] = 0
    processes: list[JobProcess] = []
    files: list[JobFile] = []
    upload_failure: Text = ""


class Stage(Caller):
    """A pilot asks for the files in one part of a dataset."""

    ticket: Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
    part: Amount
    cache: Annotated[str, Field(max_length=64)]
    user: Annotated[Text, Field(max_length=200)]


class FileRequest(Stage):
    """A pilot asks for the content of a file that lies on the pool's machine."""

    number: Amount
    location: Annotated[str, Field(max_length=4000)]


class Lease(Caller):
    """A pilot asks for a turn to fetch from a source or, if not `wanted`, gives its turn back."""

    source: Annotated[str, Field(max_length=300)]
    holder: Annotated[str, Field(max_length=64)]
    wanted: bool


class ReplicaFinding(BaseModel):
    """What a pilot has learnt of one replica. With no `problem`, the replica is good."""

    number: Amount
    place: Text
    location: Annotated[str, Field(max_length=4000)]
    problem: Text
    no_folder: bool = False
    """The node cannot see the replica's folder either, so it may only lack the site's mount."""


class Staged(Stage):
    """A pilot's report on staging a part: the bytes from each source, and what it found."""

    task: Amount
    group: Annotated[str, Field(pattern=r"^[\w-]{0,40}$")]
    local: Bytes
    cached: Bytes
    fetched: Bytes
    found: list[ReplicaFinding]
    unstaged: bool = False
    """The part lacks a file, and so does not run there."""
