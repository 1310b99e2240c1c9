"""The jobs that run on this pilot: their processes, their memory and their files.

A job can write anything in its own folder, so no link there is followed out of it.
"""

from __future__ import annotations

import base64
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from . import fields, outbox, step, uploads, wrapper_setup
from .gateway_client import Answer
from .protocol import PIECE, FileRow, ProcessRow, Question, Wanted

SMALL = 30
"""Megabytes that a shell and the sandbox take. A job of that size is not worth a closer look."""
LISTED = 200
"""The most files, and the most processes, in one answer."""
_PAGE = os.sysconf("SC_PAGE_SIZE")
_STREAM_ATTRIBUTES = {"output": "out", "error": "err"}
_CONDOR_FILES = {".job.ad", ".machine.ad", ".update.ad"}
# The places of a process's times in /proc/PID/stat, counted from the field after its name.
_USER_TICKS = 11
_SYSTEM_TICKS = 12


class RunningJob:
    """One running job, as its folder and its starter show it."""

    def __init__(self, folder: Path) -> None:
        """`folder` is named for the process id of the job's starter, as in dir_1234."""
        self.starter = int(folder.name.removeprefix("dir_"))
        self.scratch = folder / "scratch"
        self.ad = read_ad(self.scratch / ".job.ad")
        slot = read_ad(self.scratch / ".machine.ad")
        self.id = f"{int(self.ad['clusterid'])}.{int(self.ad['procid'])}"
        self.key = f"j{_slot_number(self.starter)}_{self.id.replace('.', '_')}"
        """The name by which the startd's policy knows the job."""
        self.cores = int(slot["cpus"])
        self.memory = int(slot["memory"])
        """Megabytes."""
        self.disk = int(slot["disk"]) * 1024
        """Bytes."""
        self.device = folder.stat().st_dev
        self._peak = 0

    def measure_memory(self, pids: list[int], limit: int) -> int:
        """The megabytes that the job uses. A new peak is recorded for the ledger.

        The exact figure is slow to get. This returns 0 instead when a quick figure shows that the
        job is within `limit` and has not grown much beyond its peak.
        """
        # The quick figure counts shared pages once for each process, so it is never too low.
        upper_bound = sum(map(_resident_megabytes, pids))
        if upper_bound <= min(limit, max(self._peak * 1.1, SMALL)):
            return 0
        used = round(sum(map(_proportional_megabytes, pids)))
        if used > self._peak:
            self._peak = used
            self._record_peak()
        return used

    def _record_peak(self) -> None:
        chirp_config = self.scratch.parent / "user/.chirp.config"
        with suppress(OSError, ValueError), _open_plain_file(chirp_config) as file:
            starter_address = file.read(200).decode()
            attempt = int(self.ad.get("numshadowstarts", 0))
            step.record(starter_address, "Peak", str(self._peak), str(attempt))

    def processes(self) -> list[int]:
        """The process ids of all the starter's descendants."""
        found = [self.starter]
        # The list grows as we go through it, so children's children are found too.
        for pid in found:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with suppress(OSError):
                    found += map(int, children.read_text().split())
        return found[1:]


class JobMonitor:
    """The jobs in a pilot's execute folder. Each one's ads are read once and remembered."""

    def __init__(self, folder: Path) -> None:
        self._execute = folder / "x"
        self._known: dict[str, RunningJob] = {}

    def answer(self, question: Question) -> Answer:
        """Answer a user's question about a running job."""
        job = next((job for job in self.running() if job.id == question["job"]), None)
        if not job:
            return {"problem": "it is starting or ending on its node; ask again in a moment"}
        if question["what"] == "inside":
            return {
                "processes": _list_processes(job),
                "files": _list_files(job),
                "upload_failure": _upload_failure(job),
            }
        try:
            return _read_piece(_stream_path(job, question["what"]), question["offset"])
        except (OSError, ValueError):
            return {"elsewhere": True}

    def running(self) -> list[RunningJob]:
        known = {}
        for folder in self._execute.glob("dir_*"):
            # A job that is starting or ending has only some of its files, and is left out.
            with suppress(OSError, KeyError, ValueError):
                known[folder.name] = self._known.get(folder.name) or RunningJob(folder)
        self._known = known
        return list(known.values())


def read_ad(path: Path) -> dict[str, str]:
    """The attributes in one of HTCondor's ad files, by lower-case name, with values unparsed."""
    with _open_plain_file(path) as file:
        lines = file.read(1 << 20).decode(errors="replace").splitlines()
    ad = {}
    for line in lines:
        name, _, value = line.partition(" = ")
        ad[name.lower()] = value
    return ad


def _open_plain_file(path: Path) -> BinaryIO:
    """Open a file that a job may have replaced with a link, a pipe or a device."""
    file = os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError("not a plain file")
    return file


def _slot_number(starter: int) -> str:
    """The number of a job's dynamic slot.

    It comes from the starter's command line, not the job's folder, so no job can pass for another.
    """
    command_line = Path(f"/proc/{starter}/cmdline").read_text()
    slot = re.search(r"\0slot\d+_(\d+)\0", command_line)
    return slot[1] if slot else ""


def _resident_megabytes(pid: int) -> float:
    with suppress(OSError):
        _total_pages, resident_pages, *_ = Path(f"/proc/{pid}/statm").read_text().split()
        return int(resident_pages) * _PAGE / 2**20
    return 0


def _proportional_megabytes(pid: int) -> float:
    """A process's memory, with each shared page divided among those that share it.

    Pages of files are left out where the kernel tells them apart, since it can drop them.
    """
    try:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except OSError:
        return _resident_megabytes(pid)
    kilobytes = dict(re.findall(r"\n(Pss\w*): +(\d+)", rollup))
    return (int(kilobytes.get("Pss", 0)) - int(kilobytes.get("Pss_File", 0))) / 1024


def _stream_path(job: RunningJob, stream: Wanted) -> Path:
    """The file of a job's output or error: where the wrapper's plan says, or else the job's ad."""
    plan = job.scratch.parent / "plan"
    if plan.exists() and (planned := fields.one(fields.read(plan), stream)):
        results = job.scratch.parent / outbox.RESULTS
        # The program has ended, and the wrapper has moved them to be sent.
        if not results.exists():
            results = job.scratch / outbox.RESULTS
            if results.is_symlink():
                raise OSError("not a plain folder")
        return results / Path(planned).name
    name = job.ad.get(_STREAM_ATTRIBUTES[stream], "").strip('"')
    return job.scratch / Path(name).name


def _upload_failure(job: RunningJob) -> str:
    with suppress(OSError), _open_plain_file(job.scratch.parent / uploads.NOTE) as file:
        return file.read(2000).decode(errors="replace")
    return ""


def _read_piece(path: Path, offset: int) -> Answer:
    """A piece of a file from `offset` on, or its last piece if `offset` is negative."""
    with _open_plain_file(path) as file:
        if offset < 0:
            offset = max(0, os.fstat(file.fileno()).st_size - PIECE)
        file.seek(offset)
        return {"data": base64.b64encode(file.read(PIECE)).decode(), "offset": offset}


def _list_processes(job: RunningJob) -> list[ProcessRow]:
    """The job's own processes, without those of our wrapper."""
    rows = []
    for pid in job.processes()[:LISTED]:
        with suppress(OSError):
            command_line = Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace")
            words = command_line.strip("\0").split("\0")
            if wrapper_setup.is_wrapper(words):
                continue
            command = " ".join(words).replace(f"{job.scratch}/", "")
            rows.append(
                ProcessRow(
                    cpu_seconds=_cpu_seconds(pid),
                    memory=round(_resident_megabytes(pid)),
                    command=_shorten(command),
                )
            )
    return rows


def _cpu_seconds(pid: int) -> float:
    after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    ticks = int(after_name[_USER_TICKS]) + int(after_name[_SYSTEM_TICKS])
    return ticks / os.sysconf("SC_CLK_TCK")


def _list_files(job: RunningJob) -> list[FileRow]:
    rows = []
    for parent, _, names, handle in os.fwalk(job.scratch):
        for name in sorted(set(names) - _CONDOR_FILES):
            with suppress(OSError):
                status = os.stat(name, dir_fd=handle, follow_symlinks=False)
                path = str(Path(parent, name).relative_to(job.scratch))
                rows.append(FileRow(name=_shorten(path), size=status.st_size))
            if len(rows) == LISTED:
                return rows
    return rows


def _shorten(text: str) -> str:
    """Cut a name so that an answer stays within the gateway's limit.

    JSON spends six bytes or more on each character that is not ASCII, so such names are cut more.
    """
    valid = text.encode(errors="replace").decode()
    return valid[:90] if valid.isascii() else valid[:15]
