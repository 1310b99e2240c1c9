"""A job's output, files and processes: from its node while it runs, and from its own files after."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import AskPilot, Glimpse
from glidepool.frontend.jobs import lookup, streams
from glidepool.pilot.gateway_client import FileRow, ProcessRow
from glidepool.pilot.job_monitor import PIECE
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import JobState
from glidepool.pool.queue.schedd import Schedd

_LOCAL_PIECE = 4 << 20  # bytes


@dataclass(frozen=True)
class Output:
    data: bytes
    offset: int
    """Where in the stream the data begin."""
    state: JobState
    more: bool
    """Whether more is there already."""


class Inside(TypedDict):
    """What there is in a running job."""

    site: str | None
    node: str | None
    processes: list[ProcessRow]
    files: list[FileRow]


def output(schedd: Schedd, name: str, error: bool, offset: int | None) -> Output:
    """With no offset, all of a job's that has ended, and the last piece of one that runs. With -1, the last of any."""
    job, stream = lookup.find(schedd, name), "error" if error else "output"
    path = job.error if error else job.output
    if not path:
        raise GlidepoolError(
            f"{name} keeps no such output: its submit file has no line {stream} = FILE"
        )
    if job.state is JobState.RUNNING:
        asked = AskPilot(name, "error" if error else "output", -1 if offset is None else offset)
        seen = client.ask(schedd.home, asked) or Glimpse()
        if not seen.elsewhere:
            return Output(
                seen.data,
                seen.offset if seen.data else offset or 0,
                job.state,
                len(seen.data) == PIECE,
            )
    if job.state is JobState.WAITING:
        return Output(b"", offset or 0, job.state, False)
    path, kept = streams.find(schedd.home, job, stream)
    if not path:
        start = max(0, offset or 0)
        return Output(
            b"" if job.state is JobState.RUNNING else kept[start:], start, job.state, False
        )
    try:
        with Path(path).open("rb") as file:
            offset = file.seek(
                max(0, file.seek(0, os.SEEK_END) - PIECE) if offset == -1 else offset or 0
            )
            data = file.read(_LOCAL_PIECE)
    except OSError as problem:
        raise GlidepoolError(f"cannot read {path}: {problem.strerror}") from problem
    return Output(data, offset or 0, job.state, len(data) == _LOCAL_PIECE)


def inside(schedd: Schedd, name: str) -> Inside:
    job = lookup.find(schedd, name)
    seen = client.ask(schedd.home, AskPilot(name, "inside"))
    if not seen or seen.problem:
        raise GlidepoolError(
            f"{name} is not running: {seen.problem if seen else f'it is {job.state}'}"
        )
    return Inside(site=job.site, node=job.node, processes=seen.processes, files=seen.files)
