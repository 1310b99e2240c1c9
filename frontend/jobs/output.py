"""A job's output, files and processes: from its node while it runs, and from its own files after."""

import base64
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glidepool.factory.protocol import client
from glidepool.frontend.jobs import lookup, streams
from glidepool.pilot.job_monitor import PIECE
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import JobState

_LOCAL_PIECE = 4 << 20  # bytes


@dataclass(frozen=True)
class Output:
    data: bytes
    offset: int
    """Where in the stream the data begin."""
    state: JobState
    more: bool
    """Whether more is there already."""


def output(tools: Tools, name: str, error: bool, offset: int | None) -> Output:
    """With no offset, all of a job's that has ended, and the last piece of one that runs. With -1, the last of any."""
    job, stream = lookup.find(tools, name), "error" if error else "output"
    path = job.error if error else job.output
    if not path:
        raise GlidepoolError(f"{name} keeps no such output: its submit file has no line {stream} = FILE")
    if job.state is JobState.RUNNING:
        answer = client.ask(tools.home, "peek", job=name, what=stream, offset=-1 if offset is None else offset)
        if not answer.get("elsewhere"):
            data = base64.b64decode(answer.get("data", ""))
            return Output(data, answer["offset"] if data else offset or 0, job.state, len(data) == PIECE)
    if job.state is JobState.WAITING:
        return Output(b"", offset or 0, job.state, False)
    path, kept = streams.find(tools.home, job, stream)
    if not path:
        start = max(0, offset or 0)
        return Output(b"" if job.state is JobState.RUNNING else kept[start:], start, job.state, False)
    try:
        with Path(path).open("rb") as file:
            offset = file.seek(max(0, file.seek(0, os.SEEK_END) - PIECE) if offset == -1 else offset or 0)
            data = file.read(_LOCAL_PIECE)
    except OSError as problem:
        raise GlidepoolError(f"cannot read {path}: {problem.strerror}") from problem
    return Output(data, offset or 0, job.state, len(data) == _LOCAL_PIECE)


def inside(tools: Tools, name: str) -> dict[str, Any]:
    job = lookup.find(tools, name)
    answer = client.ask(tools.home, "peek", job=name, what="inside", offset=0)
    if not answer or answer["problem"]:
        raise GlidepoolError(f"{name} is not running: {answer.get('problem') or f'it is {job.state}'}")
    return {"site": job.site, "node": job.node, "processes": answer["processes"], "files": answer["files"]}
