"""A pool's state in one archive: what cannot be made again from the settings."""

import os
import re
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from glidepool.pool import identity, programs
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.ledger import copying

KEPT = ("glidepool.toml", "last-good-settings", "keys", "sites", "staging", "tasks")
KEPT_OF_HTCONDOR = ("condor/config.d", "condor/passwords.d", "condor/spool")
SKIPPED = 1000  # task numbers after a restore, and one more for each second of the backup's age
_LEFT_OUT = (
    "--exclude=sites/*/log",
    "--exclude=sites/*/lock",
    "--exclude=condor/spool/.schedd_address",
)


def write(home: Home, file: Path) -> None:
    """Write a backup of a pool, which may be running.

    The ledger is taken first, so that after a restore it can catch up from HTCondor's records.
    """
    if not (known := identity.recall(home)):
        raise GlidepoolError(f"there is no pool in {home.path} yet")
    if not file.absolute().parent.is_dir():
        raise GlidepoolError(f"there is no folder {file.parent}")
    with tempfile.TemporaryDirectory(prefix=".glidepool-", dir=file.parent) as name:
        copy = Home(name)
        draft = Path(name, "archive")
        copying.copy(known.ledger or home.ledger, copy.ledger)
        # The ledger is a file in the backup. The next `up` moves it to where the settings say.
        identity.remember(copy, replace(known, ledger=""))
        draft.touch(mode=0o600)
        command: list[str | Path] = ["tar", "--force-local", "-czf", draft, *_LEFT_OUT]
        command += ["-C", copy.path, copy.identity.name, copy.ledger.name]
        command += ["-C", home.path]
        command += [part for part in KEPT + KEPT_OF_HTCONDOR if (home.path / part).exists()]
        done = programs.run(command, timeout=None, check=False)
        # Status 1 means that files changed meanwhile. That does no harm, since HTCondor's files
        # only grow, in whole transactions.
        if done.returncode > 1:
            raise GlidepoolError(f"cannot write {file}: {done.stderr.strip()[-300:]}")
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(file)


def restore(home: Home, file: Path) -> None:
    """Unpack a backup into a pool's folder, which must be new or empty."""
    if home.path.exists() and any(home.path.iterdir()):
        raise GlidepoolError(
            f"{home.path} is not empty. Move it away, or set $GLIDEPOOL_HOME to a new folder"
        )
    # The archive is read to its end first, so that one which is cut short leaves nothing behind.
    listed = programs.run(["tar", "--force-local", "-tzf", file], timeout=None, check=False)
    names = set(listed.stdout.splitlines())
    if listed.returncode or not {home.identity.name, home.ledger.name} <= names:
        raise GlidepoolError(f"{file} is not a whole backup of a pool")
    home.make()
    programs.run(["tar", "--force-local", "-xpzf", file, "-C", home.path], timeout=None)
    if home.queue_log.exists():
        age = max(0, int(time.time() - home.identity.stat().st_mtime))
        _skip_numbers(home.queue_log, SKIPPED + age)
        _move_stores(home)


def _move_stores(home: Home) -> None:
    """Point queued jobs at their tasks' stores, since the pool's folder may now be another."""
    # In the queue's log, a line that begins with 103 sets an attribute of a job.
    attributes = rb"(?:GlidepoolFiles|OutputDirectory|TransferInput)"
    store = re.compile(
        rb'^(?P<before>103 \S+ %b ")[^,\n]*/tasks(?P<after>/\w+/[0-9a-f]{24}["/])' % attributes,
        re.MULTILINE,
    )
    tasks = os.fsencode(home.tasks).replace(b'"', b'\\"')
    log = home.queue_log.read_bytes()
    home.queue_log.write_bytes(store.sub(lambda line: line["before"] + tasks + line["after"], log))


def _skip_numbers(queue_log: Path, count: int) -> None:
    """Make the schedd skip `count` task numbers, for which it has no setting.

    The tasks that ran since the backup have left files that are named by their numbers.
    """
    next_number = re.compile(rb"^(103 0+\.0 NextClusterNum )(\d+)$", re.MULTILINE)

    def raised(line: re.Match[bytes]) -> bytes:
        before, number = line.groups()
        return b"%b%d" % (before, int(number) + count)

    queue_log.write_bytes(next_number.sub(raised, queue_log.read_bytes()))
