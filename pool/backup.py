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
    """The pool may be running. The ledger is taken first, so that it can catch up from HTCondor's records."""
    if not (known := identity.recall(home)):
        raise GlidepoolError(f"there is no pool in {home.path} yet")
    if not file.absolute().parent.is_dir():
        raise GlidepoolError(f"there is no folder {file.parent}")
    with tempfile.TemporaryDirectory(prefix=".glidepool-", dir=file.parent) as name:
        copy, draft = Home(name), Path(name, "archive")
        copying.copy(known.ledger or home.ledger, copy.ledger)
        identity.remember(
            copy, replace(known, ledger="")
        )  # the next up moves it to where the settings say
        draft.touch(mode=0o600)
        parts = ["-C", copy.path, copy.identity.name, copy.ledger.name, "-C", home.path]
        parts += [part for part in KEPT + KEPT_OF_HTCONDOR if (home.path / part).exists()]
        # HTCondor's files only grow, in whole transactions, so it does no harm that they change meanwhile: status 1.
        done = programs.run(
            ["tar", "--force-local", "-czf", draft, *_LEFT_OUT, *parts], timeout=None, check=False
        )  # type: ignore[list-item]
        if done.returncode > 1:
            raise GlidepoolError(f"cannot write {file}: {done.stderr.strip()[-300:]}")
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(file)


def restore(home: Home, file: Path) -> None:
    if home.path.exists() and any(home.path.iterdir()):
        raise GlidepoolError(
            f"{home.path} is not empty. Move it away, or set $GLIDEPOOL_HOME to a new folder"
        )
    # Read to its end first, so that one which is cut short leaves nothing.
    listed = programs.run(["tar", "--force-local", "-tzf", file], timeout=None, check=False)
    if listed.returncode or not {home.identity.name, home.ledger.name} <= set(
        listed.stdout.splitlines()
    ):
        raise GlidepoolError(f"{file} is not a whole backup of a pool")
    home.make()
    programs.run(["tar", "--force-local", "-xpzf", file, "-C", home.path], timeout=None)
    if home.queue_log.exists():
        _skip_numbers(
            home.queue_log, SKIPPED + max(0, int(time.time() - home.identity.stat().st_mtime))
        )
        _move_stores(home)


def _move_stores(home: Home) -> None:
    """QueuedTask jobs name their tasks' stores by paths in the pool's folder, which may now be another."""
    attributes = rb"(?:GlidepoolFiles|OutputDirectory|TransferInput)"
    store = re.compile(
        rb'^(103 \S+ %b ")[^,\n]*/tasks(/\w+/[0-9a-f]{24}["/])' % attributes, re.MULTILINE
    )
    tasks = os.fsencode(home.tasks).replace(b'"', b'\\"')
    home.queue_log.write_bytes(
        store.sub(lambda line: line[1] + tasks + line[2], home.queue_log.read_bytes())
    )


def _skip_numbers(queue_log: Path, count: int) -> None:
    """Tasks since the backup have left files named by their numbers. The schedd has no setting that skips any."""
    next_number = re.compile(rb"^(103 0+\.0 NextClusterNum )(\d+)$", re.MULTILINE)
    queue_log.write_bytes(
        next_number.sub(lambda m: b"%b%d" % (m[1], int(m[2]) + count), queue_log.read_bytes())
    )
