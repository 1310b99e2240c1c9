"""What a pilot may say to the gateway. All of it comes from a machine that we do not control."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from glidepool.pilot.endings import Ending


def _printable(text: str) -> str:
    """No control characters, which a terminal would obey."""
    return "".join(
        c if c.isprintable() or c == "\n" else " " for c in re.sub(r"\x1b\[[0-9;]*m", "", text)
    )


def _host(text: str) -> str:
    return re.sub(r"[^\w.-]|^[.-]", "_", text, flags=re.ASCII)


Text = Annotated[str, Field(max_length=4000), AfterValidator(_printable)]
Amount = Annotated[int, Field(ge=0, lt=1 << 40)]
Time = Annotated[float, Field(ge=0, lt=1e11)]


class Caller(BaseModel):
    tag: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,60}$")]
    secret: Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
    instance: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    protocol: Amount = 1
    """The version that it speaks. The first had no number."""


class Hello(Caller):
    node: Annotated[str, Field(min_length=1, max_length=253), AfterValidator(_host)]


class Enrol(Caller):
    cores: Annotated[Amount, Field(ge=1)]
    memory: Annotated[Amount, Field(ge=1)]
    disk: Amount
    gpus: Amount
    now: Time
    end: Time
    warning: Text
    no_sandbox: Text


class OrdersPoll(Caller):
    order: Literal["stay", "retire"]
    config: Annotated[str, Field(max_length=30_000)]
    hidden: dict[str, list[str]] = {}


Base64 = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]*$")]


class Printed(Caller):
    bell: Annotated[str, Field(pattern=r"^\w[\w.]{0,200}$")]
    output: Base64 = ""
    error: Base64 = ""


class Idle(Caller):
    idle: Time


class Goodbye(Caller):
    ending: Ending
    step: Annotated[Text, Field(max_length=100)]
    detail: Text
    log: Text


class Unwell(Caller):
    step: Annotated[Text, Field(max_length=100)]
    detail: Text


class JobProcess(BaseModel):
    cpu_seconds: Time
    memory: Amount
    command: Text


class JobFile(BaseModel):
    name: Text
    size: Annotated[int, Field(ge=0)]


class Answer(Caller):
    id: Annotated[str, Field(max_length=16)]
    problem: Text = ""
    elsewhere: bool = False
    """The job writes that stream to no file on the node."""
    data: Base64 = ""
    offset: Annotated[int, Field(ge=0)] = 0
    processes: list[JobProcess] = []
    files: list[JobFile] = []


class Stage(Caller):
    ticket: Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
    part: Amount
    cache: Annotated[str, Field(max_length=64)]
    user: Annotated[Text, Field(max_length=200)]


class FileRequest(Stage):
    number: Amount
    location: Annotated[str, Field(max_length=4000)]


class Lease(Caller):
    source: Annotated[str, Field(max_length=300)]
    holder: Annotated[str, Field(max_length=64)]
    wanted: bool


class Found(BaseModel):
    number: Amount
    place: Text
    location: Annotated[str, Field(max_length=4000)]
    problem: Text
    no_folder: bool = False
    """The node sees nothing of the folder around it either, so it may only lack the site's mount."""


Bytes = Annotated[int, Field(ge=0, lt=1 << 50)]


class Staged(Stage):
    task: Amount
    group: Annotated[str, Field(pattern=r"^[\w-]{0,40}$")]
    local: Bytes
    cached: Bytes
    fetched: Bytes
    found: list[Found]
    unstaged: bool = False
    """The part lacks a file, and so does not run there."""
