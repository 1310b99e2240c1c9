"""Letting `ssh` work in a sandbox, and so `git`, `scp` and `rsync` over it.

In a user namespace root's files belong to nobody, and ssh stops at an included configuration file
that is neither root's nor its user's. So the sandbox shows the pilot's own copy of each.
"""

from __future__ import annotations

import os
import re
import shlex
import stat
from contextlib import suppress
from pathlib import Path

SYSTEM_FILES = ("/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config")


def copy_included(folder: Path) -> dict[str, str]:
    """Copy into a new `folder` all that the node's configuration includes.

    Returns the path of each copy by that of its original.
    """
    folder.mkdir()
    copies: dict[str, str] = {}
    waiting = [included for name in SYSTEM_FILES for included in _included_by(name)]
    while waiting:
        original = os.path.realpath(waiting.pop())
        with suppress(OSError):
            if original not in copies and _is_trusted(original):
                copy = folder / str(len(copies))
                copy.write_bytes(Path(original).read_bytes())
                copy.chmod(0o444)
                copies[original] = str(copy)
                waiting += _included_by(original)
    return copies


def _is_trusted(path: str) -> bool:
    """Whether ssh would take the file outside a sandbox. A copy must not make it take others."""
    status = Path(path).stat()
    is_well_owned = status.st_uid in (0, os.getuid())
    return is_well_owned and stat.S_ISREG(status.st_mode) and not status.st_mode & 0o022


def _included_by(path: str) -> list[str]:
    try:
        text = os.fsdecode(Path(path).read_bytes())
    except OSError:
        return []
    files: list[str] = []
    for patterns in re.findall(r"^[ \t]*include[ \t=]+(.*)", text, re.MULTILINE | re.IGNORECASE):
        with suppress(OSError, ValueError):  # ssh will say what is wrong with such a line.
            for pattern in shlex.split(patterns, comments=True):
                from_top = Path("/etc/ssh", pattern).relative_to("/")
                files += map(str, Path("/").glob(str(from_top)))
    return files
