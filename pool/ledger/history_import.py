"""Copying HTCondor's records of attempts and ended jobs into the ledger. It can always be repeated, or caught up on."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from glidepool.pool import identity, jobs
from glidepool.pool.condor import attempt_records, history_file
from glidepool.pool.condor.tools import Tools
from glidepool.pool.home import Home
from glidepool.pool.ledger import copying
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.programs import ProgramError

_JOB_LINES = history_file.lines_of(*jobs.ATTRIBUTES, "GlidepoolProbe")


class Books:
    def __init__(self, home: Home, ledger: Ledger, rotates: bool = False) -> None:
        self.ledger, self._home = ledger, home
        self._rotates = rotates
        self.listeners: list[Callable[[list[attempt_records.Attempt]], None]] = []
        self.lock = threading.RLock()
        """Of the attempts. It is never held while the schedd is asked, since bans wait for it."""
        self._jobs_lock = threading.Lock()
        self._looked = 0.0
        self._caught_up = 0.0
        """When the last catching up began."""

    def read_attempts(self) -> None:
        with self.lock:
            while (found := self._next("epoch_history"))[0]:
                attempts = list(filter(None, map(attempt_records.attempt, found[0])))
                self.ledger.attempts.store(attempts, found[1])
                for listener in self.listeners:
                    listener(attempts)
            if self._rotates:
                self._rotate_attempts()

    def catch_up(self, schedd_runs: bool = True) -> None:
        """The queue is looked at first: a job that leaves it meanwhile is then in the history."""
        asked = time.monotonic()
        with self._jobs_lock:
            if self._caught_up > asked:  # by another thread, while this one waited
                return
            with suppress(ProgramError):
                if schedd_runs:
                    began = time.monotonic()
                    self._read_queue()
                    self._caught_up = began
            while (found := self._next("history"))[0]:
                ads = (history_file.parse(record, _JOB_LINES) for record in found[0])
                ended = [jobs.from_ad(ad) for ad in ads if "ClusterId" in ad and "GlidepoolProbe" not in ad]
                self.ledger.jobs.store(ended, found[1])
            self.read_attempts()

    def past(self, targets: Sequence[jobs.Target], most: int | None, causes: bool) -> dict[str, Any]:
        """The named tasks or the latest, and why their jobs failed."""
        tasks = self.ledger.jobs.tasks([jobs.parse(target)[0] for target in targets] or None, most)
        failing = targets or [row.task for row in tasks if row.failed][-500:]
        return {"tasks": tasks, "causes": self.ledger.jobs.causes(failing) if failing and causes else []}

    def _read_queue(self) -> None:
        """Jobs that have failed stay there, and may be running again."""
        now = time.time()
        changed = (
            f"(JobStatus == 3 || JobStatus == 4 || GlidepoolRetried) && EnteredCurrentStatus >= {self._looked:.0f}"
        )
        self.ledger.jobs.store(jobs.in_schedd(Tools(self._home), f"{jobs.constraint([])} && {changed}"))
        self._looked = now - 130  # a change bears the time at which it began, and may be long in being committed

    def _rotate_attempts(self) -> None:
        """Left to HTCondor, two shadows may rotate the file at once, and the second replaces what the first kept."""
        path = self._home.spool / "epoch_history"
        if path.exists() and path.stat().st_size > self._largest_file:
            history_file.rotate(path, kept=self._setting("MAX_EPOCH_HISTORY_ROTATIONS"))

    @cached_property
    def _largest_file(self) -> int:
        return self._setting("MAX_HISTORY_LOG")

    def _setting(self, name: str) -> int:
        return int(Tools(self._home).run("condor_config_val", "-macro", f"$INT({name})").stdout)

    def _next(self, name: str) -> tuple[list[bytes], history_file.Cursor]:
        return history_file.read(self._home.spool / name, self.ledger.cursor(name))


@contextmanager
def copy(home: Home, schedd_runs: bool) -> Iterator[Books]:
    """The books as the factory would have them, for when it is down: only it may write the ledger."""
    known = identity.recall(home)
    with tempfile.TemporaryDirectory(prefix="glidepool-") as folder:
        # Users of a shared pool cannot read it, and get what HTCondor's own files still hold.
        if os.getuid() in (0, home.path.stat().st_uid) and known and (known.ledger or home.ledger.exists()):
            copying.copy(known.ledger or home.ledger, Path(folder, "ledger"))
        books = Books(home, Ledger(Path(folder, "ledger")))
        books.catch_up(schedd_runs)
        yield books
        books.ledger.close()
