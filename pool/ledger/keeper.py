"""Keeping a running factory's ledger on disk, whatever happens to its files.

SQLite carries on in a file that has been deleted, and says nothing. We hold a connection of our own
to that file, through which the ledger can be written out again.
"""

import fcntl
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import Engine, event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.pool import ConnectionPoolEntry

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import copying, working_copy

log = logging.getLogger(__name__)

LOOK_EVERY = 1.0  # seconds
RETRY_AFTER = 10.0  # seconds
SAVE_EVERY = 60.0  # seconds between savings of a working copy
SAVING_SHARE = 0.02  # of the time, which makes the savings of a large ledger rarer
PATIENCE = 30  # seconds for which we wait until nobody uses the ledger
MENDED_WITHIN = 2  # seconds for which a new connection waits for a deleted ledger
_FAILURES = (GlidepoolError, OSError, sqlite3.Error)


class _Held:
    """A ledger's files, held open."""

    def __init__(self, path: Path, is_temporary: bool) -> None:
        self._path = path
        with ExitStack() as stack:
            if is_temporary:
                # systemd-tmpfiles ages nothing in a folder that has this lock.
                folder = os.open(path.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_SH)
            self.connection = sqlite3.connect(
                f"{path.as_uri()}?mode=rw", uri=True, timeout=60, check_same_thread=False
            )
            stack.callback(self.connection.close)
            self.connection.execute("PRAGMA journal_mode = WAL").fetchall()
            self.version()  # the first reading opens the log
            self.inodes = self.inodes_now()
            self.close = stack.pop_all().close

    def version(self) -> int:
        """A number that changes when the ledger does."""
        return int(self.connection.execute("PRAGMA data_version").fetchall()[0][0])

    def inodes_now(self) -> list[int | None]:
        return [_inode(Path(f"{self._path}{suffix}")) for suffix in copying.SUFFIXES]

    def is_in_place(self) -> bool:
        return self.inodes_now() == self.inodes


class Keeper:
    """It writes a deleted ledger out again, and saves a working copy to the network file system.

    `engine` is all that writes to `file`. Nothing is made anew once the `pool_folder` is gone.
    """

    def __init__(self, engine: Engine, file: Path, pool_folder: Path) -> None:
        self.problem = ""
        """Why the ledger is not safe, if it is not."""
        self._engine = engine
        self._file = file
        self._pool_folder = pool_folder
        self._path = file.resolve()
        self._link = file.readlink() if file.is_symlink() else None
        self._is_copy = bool(working_copy.find(file))
        self._held = _Held(self._path, self._is_copy)
        self._written: int | None = None  # the inode of the last file that we wrote out
        self._saved_version: int | None = None
        self._save_at = time.monotonic() + SAVE_EVERY
        self._in_use: set[ConnectionPoolEntry] = set()
        self._gate = threading.Condition()
        self._tending = threading.Lock()
        self._wake = threading.Event()
        self._is_stopped = False
        self._thread = threading.Thread(target=self._run, name="ledger-keeper", daemon=True)
        event.listen(engine, "do_connect", self._connecting)
        event.listen(engine, "checkout", self._taken)
        event.listen(engine, "checkin", self._returned)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        """Have a last look, once the ledger has been written for the last time."""
        self._is_stopped = True
        self._wake.set()
        self._thread.join()
        if not (self._is_linked() and self._held.is_in_place()):
            self._save_at = 0
            self.tend()
        self._held.close()

    def tend(self) -> None:
        problem = ""
        for step, failure in (
            (self._mend, "has been deleted, and cannot be written out again"),
            (self._save, "cannot be saved from its working copy"),
        ):
            try:
                with self._tending:
                    step()
            except _FAILURES as error:
                problem = problem or f"the ledger {self._file} {failure}: {error}"
        if problem and problem != self.problem:
            log.error("%s", problem)
        self.problem = problem

    def _run(self) -> None:
        while not self._is_stopped:
            self._wake.wait(RETRY_AFTER if self.problem else LOOK_EVERY)
            self._wake.clear()
            self.tend()

    def _mend(self) -> None:
        if not self._pool_folder.exists():
            return
        if not self._held.is_in_place():
            with self._alone():
                self._write_out()
            log.warning("the ledger %s was deleted or replaced: wrote it out again", self._path)
        if self._link and not self._is_linked():
            _make_way(self._file)
            self._file.symlink_to(self._link)
            log.warning("the link %s was deleted or replaced: made it again", self._file)

    def _is_linked(self) -> bool:
        return not self._link or (self._file.is_symlink() and self._file.readlink() == self._link)

    def _write_out(self) -> None:
        path, old = self._path, self._held
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Anybody may have made a folder of that name, once ours was gone.
        if self._is_copy and path.parent.lstat().st_uid not in (os.getuid(), self._owner()):
            raise GlidepoolError(f"{path.parent} is now somebody else's")
        with working_copy.drafted(path) as draft:
            copying.write_out(old.connection, draft)
            if _inode(path) not in (old.inodes[0], self._written):
                _make_way(path)
            for suffix in copying.SUFFIXES[1:]:
                Path(f"{path}{suffix}").unlink(missing_ok=True)
        self._written = _inode(path)
        self._held = _Held(path, self._is_copy)
        self._saved_version = None
        # SQLite sees that these are to a file that has gone, and so leaves the new log alone.
        old.close()
        self._engine.dispose()

    def _owner(self) -> int:
        return self._pool_folder.stat().st_uid

    def _save(self) -> None:
        began = time.monotonic()
        if not self._is_copy or began < self._save_at:
            return
        version = self._held.version()
        if version != self._saved_version:
            with working_copy.drafted(working_copy.saved(self._file)) as draft:
                copying.write_out(self._held.connection, draft)
            self._saved_version = version
        self._save_at = began + max(SAVE_EVERY, (time.monotonic() - began) / SAVING_SHARE)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keep the engine's users out. Until then they may enter, since one may need two connections."""
        with self._gate:
            if not self._gate.wait_for(lambda: not self._in_use, PATIENCE):
                raise GlidepoolError("it is in constant use")
            yield
            self._gate.notify_all()

    def _connecting(self, dialect: object, entry: ConnectionPoolEntry, *_: object) -> None:
        with self._gate:
            if not (self._held.is_in_place() or self.problem):
                self._wake.set()
                self._gate.wait_for(lambda: self._held.is_in_place(), MENDED_WITHIN)
            if not self._held.is_in_place():  # SQLite would make an empty one
                raise sqlite3.OperationalError("its file has been deleted")
            entry.info["held"] = self._held

    def _taken(self, connection: object, entry: ConnectionPoolEntry, proxy: object) -> None:
        with self._gate:
            if entry.info.get("held") is not self._held:
                raise DisconnectionError  # so the engine connects again
            self._in_use.add(entry)

    def _returned(self, connection: object, entry: ConnectionPoolEntry) -> None:
        with self._gate:
            self._in_use.discard(entry)
            self._gate.notify_all()


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


def _make_way(path: Path) -> None:
    """Keep what somebody has put in the ledger's place, under another name."""
    if path.exists() and path.stat().st_size:
        path.rename(copying.numbered(path))
    path.unlink(missing_ok=True)
