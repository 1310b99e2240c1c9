"""Telling the schedd where jobs may no longer start. It then drops its claims there, and stops no running job."""

import os
import time
from collections.abc import Iterable

from glidepool.pool import files
from glidepool.pool.condor.tools import Tools


def bar(tools: Tools, tags: Iterable[str]) -> None:
    """Replace the list that START_VANILLA_UNIVERSE looks in."""
    path = tools.home.condor / "barred"
    before = path.stat().st_mtime
    if files.write(path, "".join(f"* {tag} barred\n" for tag in sorted(tags))):
        # The schedd reads the file again only if its time has changed, and it counts whole seconds.
        stamp = max(time.time(), int(before) + 1)
        os.utime(path, (stamp, stamp))
        tools.run("condor_reconfig", "-daemon", "schedd")
