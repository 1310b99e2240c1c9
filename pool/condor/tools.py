"""Running HTCondor's own tools against a pool.

Tools, rather than the bindings, because the bindings keep one configuration for the whole process
and hold Python's lock while a daemon is slow to answer.
"""

import json
import os
import pwd
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from glidepool.pilot.environment import INHERITED_TEMP, TEMP
from glidepool.pool import programs
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.security import unix_accounts

TIMEOUT = 120  # a schedd that is busy with a large submission answers late
OWN_PATIENCE = 20  # seconds after which a tool gives up by itself, unless it is told otherwise


class Tools:
    """The command-line tools of one pool's own copy of HTCondor."""

    def __init__(self, home: Home, account: pwd.struct_passwd | None = None) -> None:
        """`account` is for daemons that root keeps for another account, with only its rights."""
        self.home = home
        self._account = account

    def environment(self) -> dict[str, str]:
        """This process's environment, with this pool's configuration in the place of any other."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(("_CONDOR_", "CONDOR_"))
        }
        # The submitter's temp folders are named, so that no job takes them for its own.
        temp = ":".join(kept[name] for name in TEMP if name in kept)
        return kept | {"CONDOR_CONFIG": str(self.home.condor_config), INHERITED_TEMP: temp}

    def command(self, words: Sequence[str | Path]) -> list[str]:
        """The command that runs `words` under the right account for this pool."""
        if not self.home.condor_config.exists():
            raise GlidepoolError(
                f"there is no pool in {self.home.path} yet. Start one with: glidepool up"
            )
        if self._account and os.getuid() == 0:
            prefix = unix_accounts.become(self._account)
        else:
            prefix = unix_accounts.prefix(self.home.condor)
        return [*prefix, *map(str, words)]

    def run(
        self,
        tool: str,
        *arguments: str | Path,
        stdin: str = "",
        cwd: Path | None = None,
        timeout: float | None = TIMEOUT,
        check: bool = True,
        tools_on_path: bool = False,
    ) -> subprocess.CompletedProcess[str]:
        command = self.command([self.home.runtime / "bin" / tool, *arguments])
        env = self.environment()
        if tools_on_path:
            env["PATH"] = f"{self.home.runtime / 'bin'}:{env.get('PATH', os.defpath)}"
        if timeout and timeout > TIMEOUT:
            env["_CONDOR_TOOL_TIMEOUT_MULTIPLIER"] = f"{timeout / OWN_PATIENCE:.0f}"
        return programs.run(
            command, name=tool, stdin=stdin, env=env, cwd=cwd, timeout=timeout, check=check
        )

    def ads(
        self, tool: str, *arguments: str | Path, attributes: Sequence[str]
    ) -> list[dict[str, Any]]:
        """The named attributes of each ad that a query finds."""
        listed = self.run(tool, *arguments, "-json", "-attributes", ",".join(attributes)).stdout
        ads: list[dict[str, Any]] = json.loads(listed.strip() or "[]", strict=False)
        return ads
