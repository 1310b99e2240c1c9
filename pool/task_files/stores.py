"""Making a task's store as its user, and finding it again by the task's number."""

import os
import pwd
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from glidepool.pool import identity
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.task_files.record import Record, TaskKind
from glidepool.pool.task_files.store import PRIVATE_POOL, Store


def is_shared(home: Home) -> bool:
    known = identity.recall(home)
    return bool(known and known.shared)


def create(home: Home, kind: TaskKind, start: str, owns_folder: bool) -> Store:
    if not home.tasks.parent.is_dir():
        raise GlidepoolError(f"there is no pool in {home.path} yet. Start one with: glidepool up")
    folder = _folder(home, os.getuid())
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if is_shared(home) and folder.lstat().st_uid != os.getuid():
        raise GlidepoolError(f"{folder} belongs to another account. Ask the operator to remove it")
    store = Store(str(folder / secrets.token_hex(12)))
    Path(store.path).mkdir(mode=0o700)
    with Record(store) as record:
        record.create(kind, start, owns_folder)
    return store


def discard(store: Store) -> None:
    shutil.rmtree(store.path, ignore_errors=True)


def adopt(store: Store, task: int) -> str:
    """Tie a store to its task, once the schedd has given that a number.

    Returns the task's folder for results if it has one of its own from the start, or else "".
    """
    link = Path(store.path).with_name(str(task))
    link.unlink(missing_ok=True)
    link.symlink_to(Path(store.path).name)
    with Record(store) as record, record.transaction():
        record.number(task)
        return record.folder() if record.rules().owns_folder else ""


def find(home: Home, task: int, user: str = "") -> Store | None:
    """The store of one of our own tasks. Root can name the `user` whose task it is.

    Returns None for a task from stock condor_submit, an old one, or another user's.
    """
    uid = os.getuid()
    if user and uid == 0:
        with suppress(KeyError):
            uid = pwd.getpwnam(user).pw_uid
    store = Store(os.path.realpath(_folder(home, uid) / str(task)))
    return store if os.access(store.record, os.R_OK) else None


@contextmanager
def record_of(home: Home, task: int, user: str = "") -> Iterator[Record | None]:
    if store := find(home, task, user):
        with Record(store) as record:
            yield record
    else:
        yield None


def _folder(home: Home, uid: int) -> Path:
    return home.tasks / (str(uid) if is_shared(home) else PRIVATE_POOL)
