"""A job's output, files and processes: from its node while it runs, and from its files after."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from glidepool.factory.protocol import client
from glidepool.factory.protocol.calls import AskPilot, Glimpse
from glidepool.frontend.jobs import lookup, streams
from glidepool.pilot.protocol import PIECE, FileRow, ProcessRow
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.jobs import JobState
from glidepool.pool.queue.schedd import Schedd

_LOCAL_PIECE = 4 << 20  # bytes
_LAST_PIECE = -1  # as an offset


@dataclass(frozen=True)
class Output:
    """A piece of a job's standard output or error."""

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
    """A piece of a job's stream, from `offset` on. The offset -1 asks for the last piece.

    With no offset, a job that has ended is read from the start, and one that runs as with -1.
    """
    job = lookup.find(schedd, name)
    stream: streams.StreamName = "error" if error else "output"
    if not (job.error if error else job.output):
        raise GlidepoolError(
            f"{name} keeps no such output: its submit file has no line {stream} = FILE"
        )
    start = offset or 0
    if job.state is JobState.RUNNING:
        asked = AskPilot(name, stream, _LAST_PIECE if offset is None else offset)
        seen = client.ask(schedd.home, asked) or Glimpse()
        if not seen.elsewhere:
            if seen.data:
                start = seen.offset
            return Output(seen.data, start, job.state, more=len(seen.data) == PIECE)
    if job.state is JobState.WAITING:
        return Output(b"", start, job.state, more=False)
    found = streams.find(schedd.home, job, stream)
    if found.path:
        return _from_file(found.path, start, job.state)
    start = max(0, start)
    # What the pool has kept of a job that runs is from an earlier attempt.
    data = b"" if job.state is JobState.RUNNING else found.kept[start:]
    return Output(data, start, job.state, more=False)


def _from_file(path: str, start: int, state: JobState) -> Output:
    try:
        with Path(path).open("rb") as file:
            if start == _LAST_PIECE:
                size = file.seek(0, os.SEEK_END)
                start = max(0, size - PIECE)
            file.seek(start)
            data = file.read(_LOCAL_PIECE)
    except OSError as problem:
        raise GlidepoolError(f"cannot read {path}: {problem.strerror}") from problem
    return Output(data, start, state, more=len(data) == _LOCAL_PIECE)


def inside(schedd: Schedd, name: str) -> Inside:
    """A running job's processes and files, as its pilot sees them."""
    job = lookup.find(schedd, name)
    seen = client.ask(schedd.home, AskPilot(name, "inside"))
    if not seen:
        raise GlidepoolError(f"{name} is not running: it is {job.state}")
    if seen.problem:
        raise GlidepoolError(f"{name} is not running: {seen.problem}")
    return Inside(site=job.site, node=job.node, processes=seen.processes, files=seen.files)
