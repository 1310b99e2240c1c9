"""Working on a local copy of a ledger whose file is on a network file system.

While the copy is in use, a symbolic link to it stands in the file's place. So readers find it,
and on another machine the ledger is seen to be missing. At each step, the file's name gives either
the whole ledger or nothing.
"""

import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import copying, database

# $TMPDIR is not among these, since it may go when the operator logs out.
LOCAL_FOLDERS = (Path("/var/tmp"), Path("/tmp"))
_PREFIX = "glidepool-ledger-"


def create(file: Path) -> None:
    """Make an empty ledger if there is none, so that from now on its absence is a loss."""
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)


def find(file: Path) -> Path | None:
    """The working copy that stands for a ledger's file, whether or not it is on this machine."""
    if file.is_symlink() and file.readlink().parent.name.startswith(_PREFIX):
        return file.readlink()
    return None


def saved(file: Path) -> Path:
    """Where a ledger is as it was last saved, while its working copy is in use."""
    return Path(f"{file}.moved")


def loss(file: Path) -> str:
    """What to tell the operator if the ledger is not there, and otherwise nothing."""
    copy = find(file)
    if not copy:
        return "" if file.exists() else f"the pool's ledger {file} is not on this machine"
    # Anybody may have made a folder of that name, once ours was gone.
    owners = (os.getuid(), file.lstat().st_uid)
    if os.access(copy, os.F_OK) and copy.parent.lstat().st_uid in owners:
        return ""
    host = copy.parent.name.removeprefix(_PREFIX).rpartition("-")[0]
    if host == socket.gethostname():
        text = f"the pool's ledger was last in use on this machine as {copy}, which was deleted"
        if saved(file).exists():
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(saved(file).stat().st_mtime))
            text += f". {saved(file)} has it as of {when}"
        return text
    return (
        f"the pool's ledger was last in use as {copy}, which is not on this machine. "
        "That path has the name of the machine on which to start the pool"
    )


def take(file: Path) -> None:
    """Make a working copy, if the file needs one. Nobody may be writing the ledger."""
    if not database.is_on_network(file):
        return
    copying.end_log(file)  # so that what is set aside is one whole file
    prefix = f"{_PREFIX}{socket.gethostname()}-"
    copy = Path(tempfile.mkdtemp(prefix=prefix, dir=_local_folder(file)), "ledger.db")
    try:
        copying.copy(file, copy)
        _sync(copy.parent.parent)
        link = _draft(file)
        link.symlink_to(copy)
    except BaseException:
        shutil.rmtree(copy.parent)
        raise
    copying.set_aside(file)
    link.replace(file)


def put_back(file: Path) -> None:
    """Make the working copy the file again, if there is one. Nobody may be writing the ledger."""
    copy = find(file)
    if not copy or loss(file):
        return
    with drafted(file) as draft:
        copying.copy(copy, draft)
    shutil.rmtree(copy.parent)
    saved(file).unlink(missing_ok=True)


@contextmanager
def drafted(file: Path) -> Iterator[Path]:
    """A name under which to write a ledger, which then replaces `file` in one step."""
    draft = _draft(file)
    try:
        yield draft
        draft.replace(file)
        _sync(file.parent)
    finally:
        draft.unlink(missing_ok=True)


def _sync(folder: Path) -> None:
    """Make a folder's names outlast a crash of the machine, where its file system can."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _draft(file: Path) -> Path:
    """A free name beside the file. What an interrupted step has left under it is removed."""
    draft = file.with_name(f"{file.name}.new")
    for left in (draft, Path(f"{draft}-journal"), Path(f"{draft}-wal")):
        left.unlink(missing_ok=True)
    return draft


def _local_folder(file: Path) -> Path:
    for folder in LOCAL_FOLDERS:
        if os.access(folder, os.W_OK) and not database.is_on_network(folder):
            return folder
    raise GlidepoolError(
        f"the ledger {file} is on a network file system, and there is no local folder for a copy "
        "of it. Name a local file or a PostgreSQL database as pool.ledger"
    )
