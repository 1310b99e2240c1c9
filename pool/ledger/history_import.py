"""Copying HTCondor's records of attempts and ended jobs into the ledger.

The copying can always be repeated, or caught up on later.
"""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from glidepool.pool import files, identity
from glidepool.pool.condor import attempt_records, history_file
from glidepool.pool.condor.tools import Tools
from glidepool.pool.home import Home
from glidepool.pool.jobs import Job
from glidepool.pool.ledger import copying
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.programs import ProgramError
from glidepool.pool.queue import job_ads, own_schedd
from glidepool.pool.queue.schedd import Schedd

_JOB_LINES = history_file.lines_of(*job_ads.ATTRIBUTES, "GlidepoolProbe")
SLOWEST_COMMIT = 130  # seconds; a change in the queue bears the time at which it began


class HistoryImport:
    """The reader that keeps a ledger up to date with HTCondor's history files and its queue.

    `ended_since` asks the queue for the jobs that have ended and that it still holds.
    """

    def __init__(
        self,
        home: Home,
        ledger: Ledger,
        ended_since: Callable[[float], list[Job]],
        rotates: bool = False,
    ) -> None:
        self._home = home
        self._ledger = ledger
        self._ended_since = ended_since
        self._rotates = rotates
        self.lock = threading.RLock()
        """Held while attempts are read. Bans wait for it, so we never ask the schedd under it."""
        self._jobs_lock = threading.Lock()
        self._looked = 0.0
        self._caught_up = 0.0
        """When the last catching up began."""

    def attempts_stamp(self) -> object:
        """A value that is cheap to get, and changes when there are new attempts to read."""
        return files.stamp(self._home.spool / "epoch_history")

    def read_attempts(self) -> None:
        """Store the new attempts. When this returns, the listeners have dealt with them too."""
        with self.lock:
            for records, cursor in self._unread("epoch_history"):
                attempts = list(filter(None, map(attempt_records.attempt, records)))
                self._ledger.attempts.store(attempts, cursor)
                self._ledger.events.attempts.publish(attempts)
                self._ledger.events.flush()
            if self._rotates:
                self._rotate_attempts()

    def catch_up(self, schedd_runs: bool = True) -> None:
        """Store the jobs that have ended, and the new attempts.

        The queue is read first: a job that leaves it meanwhile is then in the history.
        """
        asked = time.monotonic()
        with self._jobs_lock:
            if self._caught_up > asked:  # Another thread did it while this one waited.
                return
            with suppress(ProgramError):
                if schedd_runs:
                    began = time.monotonic()
                    self._read_queue()
                    self._caught_up = began
            for records, cursor in self._unread("history"):
                ads = (history_file.parse(record, _JOB_LINES) for record in records)
                ended = [
                    job_ads.read(ad)
                    for ad in ads
                    if "ClusterId" in ad and "GlidepoolProbe" not in ad
                ]
                self._ledger.jobs.store(ended, cursor)
            self.read_attempts()

    def _read_queue(self) -> None:
        """Store what the queue says of jobs that have failed: they stay there, and may rerun."""
        now = time.time()
        self._ledger.jobs.store(self._ended_since(self._looked))
        self._looked = now - SLOWEST_COMMIT

    def _rotate_attempts(self) -> None:
        """Rotate HTCondor's file of attempts if it has grown too large.

        Left to HTCondor, two shadows may rotate it at once, and the second then replaces what the
        first kept.
        """
        path = self._home.spool / "epoch_history"
        if path.exists() and path.stat().st_size > self._largest_file:
            history_file.rotate(path, kept=self._setting("MAX_EPOCH_HISTORY_ROTATIONS"))

    @cached_property
    def _largest_file(self) -> int:
        return self._setting("MAX_HISTORY_LOG")

    def _setting(self, name: str) -> int:
        return int(Tools(self._home).run("condor_config_val", "-macro", f"$INT({name})").stdout)

    def _unread(self, name: str) -> Iterator[tuple[list[bytes], history_file.Cursor]]:
        """The new records of a history file in batches, each with the cursor that follows it.

        The caller must store that cursor in the ledger, or it gets the same batch again.
        """
        while True:
            records, cursor = history_file.read(self._home.spool / name, self._ledger.cursor(name))
            if not records:
                return
            yield records, cursor


@contextmanager
def copy(home: Home, schedd_runs: bool) -> Iterator[Ledger]:
    """An up-to-date copy of the ledger, for when the factory is down.

    Only the factory may write the ledger itself.
    """
    known = identity.recall(home)
    with tempfile.TemporaryDirectory(prefix="glidepool-") as folder:
        file = Path(folder, "ledger")
        # Users of a shared pool cannot read the ledger. They get what HTCondor's files still hold.
        may_read = os.getuid() in (0, home.path.stat().st_uid)
        if may_read and known and (known.ledger or home.ledger.exists()):
            copying.copy(known.ledger or home.ledger, file)
        ledger = Ledger(file)
        ended_since = partial(own_schedd.ended_since, Schedd(Tools(home)))
        HistoryImport(home, ledger, ended_since).catch_up(schedd_runs)
        yield ledger
        ledger.close()
