"""The accounts that a pool's daemons and jobs belong to.

A private pool belongs to whoever started it, except that HTCondor refuses jobs from root. So root's
daemons and tools appear as the account `daemon`, and can still read and write root's files. There
are two disguises for that:

- A user namespace, in which results belong to root.
- In a container that forbids those, the real account with the right to pass file permissions.
  Results then belong to `daemon`.

Pilots use neither: they run as `nobody`.

A shared pool's daemons run as root, rest as the account `glidepool`, and act for each user as that
user.
"""

import ctypes
import errno
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from glidepool.pool import programs
from glidepool.pool.errors import GlidepoolError

STAND_IN = "daemon"
SERVICE = "glidepool"
AS_CALLER = "as-caller"  # a file in HTCondor's folder: commands run as whoever calls them


def person() -> str:
    """The name of the account that really runs this process."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        raise GlidepoolError(
            f"HTCondor needs a named account, and user id {os.getuid()} has none"
        ) from None


def account() -> str:
    """The name by which a private pool's HTCondor knows its owner."""
    return person() if os.getuid() else STAND_IN


def service_account() -> pwd.struct_passwd:
    """The account as which a shared pool's daemons rest."""
    if os.getuid():
        raise GlidepoolError("only root can run a shared pool")
    try:
        return pwd.getpwnam(SERVICE)
    except KeyError:
        raise GlidepoolError(
            f"a shared pool needs an account of its own: useradd --system {SERVICE}"
        ) from None


def make_service_account() -> None:
    if os.getuid() == 0 and SERVICE not in {entry.pw_name for entry in pwd.getpwall()}:
        programs.run(["useradd", "--system", "--shell", "/usr/sbin/nologin", SERVICE], timeout=60)
    service_account()


def prefix(folder: Path) -> list[str]:
    """What to put before an HTCondor command. The owner of its `folder` tells which disguise."""
    if os.getuid() or (folder / AS_CALLER).exists():
        return []
    return _with_capability() if folder.stat().st_uid else _in_namespace()


def submitter(folder: Path) -> list[str]:
    """As `prefix`, for a job of our own, which a shared pool does not take from root."""
    words = prefix(folder)
    if words or os.getuid():
        return words
    return become(pwd.getpwnam(STAND_IN))


@cache
def disguise() -> list[str]:
    """What makes root another account that keeps its access to root's files."""
    if os.getuid():
        return []
    for words in (_in_namespace(), _with_capability()):
        if programs.run([*words, "true"], timeout=30, check=False).returncode == 0:
            return words
    raise GlidepoolError(
        "HTCondor refuses jobs from root, and root may not act as another account here. "
        "Run glidepool as an ordinary user."
    )


def become(other: pwd.struct_passwd) -> list[str]:
    """What root puts before a command to run it as another account, with only its rights."""
    return ["setpriv", f"--reuid={other.pw_uid}", f"--regid={other.pw_gid}", "--init-groups"]


@contextmanager
def files_as(other: pwd.struct_passwd) -> Iterator[None]:
    """Have this thread touch files as another account.

    No link in that account's folders can then misdirect root.
    """
    libc = ctypes.CDLL(None)
    former_group = libc.setfsgid(other.pw_gid)
    former_user = libc.setfsuid(other.pw_uid)
    try:
        yield
    finally:
        libc.setfsuid(former_user)
        libc.setfsgid(former_group)


@contextmanager
def reading_as(other: pwd.struct_passwd) -> Iterator[None]:
    """As `files_as`, with that account's groups in the place of root's."""
    # We make the system call ourselves, since the C library would change every thread's groups.
    setgroups = {"x86_64": 116, "aarch64": 159, "ppc64le": 81}[os.uname().machine]

    def join(groups: list[int]) -> None:
        array = (ctypes.c_uint * len(groups))(*groups)
        if ctypes.CDLL(None).syscall(setgroups, len(groups), array):
            raise PermissionError(errno.EPERM, "cannot act as its owner")

    own = os.getgroups()
    join(os.getgrouplist(other.pw_name, other.pw_gid))
    try:
        with files_as(other):
            yield
    finally:
        join(own)


def hand_over(folder: Path, shared: bool, choose: bool) -> None:
    """Give HTCondor's files to the account that it runs as: it reads nobody else's keys.

    With `choose`, a private pool's disguise is chosen anew. Otherwise the folder keeps its owner.
    """
    if os.getuid():
        return
    if shared:
        service = service_account()
        for name in ("log", "spool", "lock", "execute"):
            os.chown(folder / name, service.pw_uid, service.pw_gid, follow_symlinks=False)
        return
    uid = folder.stat().st_uid
    gid = folder.stat().st_gid
    if choose:
        stand_in = pwd.getpwnam(STAND_IN)
        if disguise() == _in_namespace():
            uid = gid = 0
        else:
            uid = stand_in.pw_uid
            gid = stand_in.pw_gid
    # While the owner stays the same, only what we have just written can belong to another.
    owner_changes = folder.stat().st_uid != uid
    contents = folder.glob("**/*" if owner_changes else "*")
    for path in (*contents, *folder.glob("*.d/*"), folder):
        os.chown(path, uid, gid, follow_symlinks=False)


def _in_namespace() -> list[str]:
    stand_in = pwd.getpwnam(STAND_IN)
    return ["unshare", f"--map-user={stand_in.pw_uid}", f"--map-group={stand_in.pw_gid}"]


def _with_capability() -> list[str]:
    rights = (
        "--securebits=+no_setuid_fixup",
        "--inh-caps=+dac_override",
        "--ambient-caps=+dac_override",
    )
    return [*become(pwd.getpwnam(STAND_IN)), *rights]
