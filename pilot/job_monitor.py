"""The jobs that run on this pilot: their processes, their memory and their files.

A job can write anything in its own folder, so nothing there is followed out of it.
"""

from __future__ import annotations

import base64
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import fields, outbox, step
from .gateway_client import Answer, FileRow, ProcessRow
from .protocol import Question

PIECE = 40_000  # bytes in one answer
SMALL = 30  # megabytes; a shell and the sandbox take that much, and it is not worth a closer look
LISTED = 200  # files, or processes
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Job:
    def __init__(self, folder: Path) -> None:
        """`folder` is named for the process id of its starter."""
        self.starter, self.scratch = int(folder.name.partition("_")[2]), folder / "scratch"
        self.ad, self.slot = (read_ad(self.scratch / name) for name in (".job.ad", ".machine.ad"))
        self.id = f"{int(self.ad['clusterid'])}.{int(self.ad['procid'])}"
        slot = re.search(r"\0slot\d+_(\d+)\0", Path(f"/proc/{self.starter}/cmdline").read_text())
        self.key = f"j{slot[1] if slot else ''}_{self.id.replace('.', '_')}"
        """What the startd's policy knows it by. The slot is the starter's word, so no job can pass for another."""
        self.memory, self.cores = int(self.slot["memory"]), int(self.slot["cpus"])
        self.disk = int(self.slot["disk"]) * 1024
        """Bytes."""
        self.device = folder.stat().st_dev
        self._peak = 0

    def weigh(self, pids: list[int], limit: int) -> int:
        """Its megabytes, or less if they are neither a new peak nor near the limit. A peak goes to the books."""
        # The quick figure counts shared pages once for each process.
        if sum(map(_resident, pids)) <= min(limit, max(self._peak * 1.1, SMALL)):
            return 0
        used = round(sum(map(_proportional, pids)))
        if used > self._peak:
            self._peak = used
            with (
                suppress(OSError, ValueError),
                _open(self.scratch.parent / "user/.chirp.config") as starter,
            ):
                step.record(
                    starter.read(200).decode(),
                    "Peak",
                    str(used),
                    str(int(self.ad.get("numshadowstarts", 0))),
                )
        return used

    def processes(self) -> list[int]:
        found = [self.starter]
        for pid in found:
            for thread in Path(f"/proc/{pid}/task").glob("*/children"):
                with suppress(OSError):
                    found += map(int, thread.read_text().split())
        return found[1:]


class Jobs:
    def __init__(self, folder: Path) -> None:
        self._execute = folder / "x"
        self._known: dict[str, Job] = {}

    def answer(self, question: Question) -> Answer:
        job = next((job for job in self.running() if job.id == question["job"]), None)
        if not job:
            return {"problem": "it is starting or ending on its node; ask again in a moment"}
        if question["what"] == "inside":
            return {"processes": _processes(job), "files": _files(job)}
        name = job.ad.get({"output": "out", "error": "err"}[question["what"]], "").strip('"')
        path = job.scratch / Path(name).name
        try:
            if (job.scratch.parent / "plan").exists():
                kept = fields.one(fields.read(job.scratch.parent / "plan"), question["what"])
                path = job.scratch.parent / outbox.RESULTS / Path(kept).name if kept else path
            with _open(path) as file:
                size = os.fstat(file.fileno()).st_size
                offset = max(0, size - PIECE) if question["offset"] < 0 else question["offset"]
                file.seek(offset)
                return {"data": base64.b64encode(file.read(PIECE)).decode(), "offset": offset}
        except (OSError, ValueError):
            return {"elsewhere": True}

    def running(self) -> list[Job]:
        known = {}
        for folder in self._execute.glob("dir_*"):
            with suppress(OSError, KeyError, ValueError):
                known[folder.name] = self._known.get(folder.name) or Job(folder)
        self._known = known
        return list(known.values())


def _open(path: Path) -> Any:
    file = os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError("not a plain file")
    return file


def read_ad(path: Path) -> dict[str, str]:
    with _open(path) as file:
        lines = file.read(1 << 20).decode(errors="replace").splitlines()
    return {name.lower(): value for name, _, value in (line.partition(" = ") for line in lines)}


def _resident(pid: int) -> float:
    """Megabytes, as is the next."""
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * _PAGE / 2**20
    return 0


def _proportional(pid: int) -> float:
    """Without the pages of files, which the kernel can drop, where it tells those apart."""
    try:
        sizes = dict(
            re.findall(r"\n(Pss\w*): +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
        )
    except OSError:
        return _resident(pid)
    return (int(sizes.get("Pss", 0)) - int(sizes.get("Pss_File", 0))) / 1024


def _processes(job: Job) -> list[ProcessRow]:
    found: list[ProcessRow] = []
    for pid in job.processes()[:LISTED]:
        with suppress(OSError):
            words = (
                Path(f"/proc/{pid}/cmdline")
                .read_bytes()
                .decode(errors="replace")
                .strip("\0")
                .split("\0")
            )
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            if not any(word.endswith("/bin/job-wrapper") for word in words[:3]):
                cpu = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
                command = " ".join(words).replace(f"{job.scratch}/", "")
                found.append(
                    {
                        "cpu_seconds": cpu,
                        "memory": round(_resident(pid)),
                        "command": _short(command),
                    }
                )
    return found


def _files(job: Job) -> list[FileRow]:
    found: list[FileRow] = []
    for parent, _, names, handle in os.fwalk(job.scratch):
        for name in sorted(set(names) - {".job.ad", ".machine.ad", ".update.ad"}):
            with suppress(OSError):
                about = os.stat(name, dir_fd=handle, follow_symlinks=False)
                path = str(Path(parent, name).relative_to(job.scratch))
                found.append({"name": _short(path), "size": about.st_size})
            if len(found) == LISTED:
                return found
    return found


def _short(text: str) -> str:
    """So that an answer stays within the gateway's limit, whatever the alphabet."""
    whole = text.encode(errors="replace").decode()
    return whole[:90] if whole.isascii() else whole[:15]
