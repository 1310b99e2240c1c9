"""The account that a private pool's daemons and jobs belong to.

That is whoever started the pool, except that HTCondor refuses jobs from root. So root's daemons and tools
appear as the account `daemon`, and can still read and write root's files: in a user namespace, where results
belong to root; else, in a container that forbids those, as the real account with the right to pass file
permissions, where results belong to `daemon`. Pilots use neither: they run as `nobody`.
"""

import os
import pwd
from pathlib import Path

from glidepool.pool import programs
from glidepool.pool.errors import GlidepoolError

STAND_IN = "daemon"


def person() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        raise GlidepoolError(f"HTCondor needs a named account, and user id {os.getuid()} has none") from None


def account() -> str:
    return person() if os.getuid() else STAND_IN


def prefix(folder: Path) -> list[str]:
    """What to put before an HTCondor command. Who owns HTCondor's `folder` tells which way was chosen."""
    if os.getuid():
        return []
    return _with_capability() if folder.stat().st_uid else _in_namespace()


def hand_over(folder: Path, choose: bool) -> None:
    """Give HTCondor's files to the account that it runs as: it reads nobody else's keys."""
    if os.getuid():
        return
    uid, gid = _choice() if choose else (folder.stat().st_uid, folder.stat().st_gid)
    whole = folder.stat().st_uid != uid
    for path in (*folder.glob("**/*" if whole else "*"), *folder.glob("*.d/*"), folder):
        os.chown(path, uid, gid, follow_symlinks=False)


def _choice() -> tuple[int, int]:
    if programs.run([*_in_namespace(), "true"], timeout=30, check=False).returncode == 0:
        return 0, 0
    if programs.run([*_with_capability(), "true"], timeout=30, check=False).returncode == 0:
        stand_in = pwd.getpwnam(STAND_IN)
        return stand_in.pw_uid, stand_in.pw_gid
    raise GlidepoolError(
        "HTCondor refuses jobs from root, and root may not act as another account here. "
        "Run glidepool as an ordinary user."
    )


def _in_namespace() -> list[str]:
    stand_in = pwd.getpwnam(STAND_IN)
    return ["unshare", f"--map-user={stand_in.pw_uid}", f"--map-group={stand_in.pw_gid}"]


def _with_capability() -> list[str]:
    stand_in = pwd.getpwnam(STAND_IN)
    return [
        *("setpriv", f"--reuid={stand_in.pw_uid}", f"--regid={stand_in.pw_gid}", "--clear-groups"),
        *("--securebits=+no_setuid_fixup", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
    ]
