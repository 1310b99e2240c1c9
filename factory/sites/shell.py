"""Running a batch system's commands on its submit host: this machine, or another through the user's own ssh."""

import os
import pwd
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from glidepool.pool import programs
from glidepool.pool.security import unix_accounts

# What a batch system's commands need. The rest of our environment could hold secrets, and jobs inherit it.
_KEPT = (
    "PATH",
    "LANG",
    "TMPDIR",
    "LD_LIBRARY_PATH",
    "KRB5CCNAME",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
)
_BEGIN = "glidepool-begins-here"


class Shell:
    def __init__(
        self,
        ssh: str | None,
        options: Sequence[str],
        user: str | None,
        folder: Path,
        timeout: float,
    ) -> None:
        self._ssh, self._options, self._user = ssh, options, user
        self._folder, self._timeout = folder, timeout

    def run(self, name: str, script: str) -> str:
        """The standard output of a `sh` script, less whatever logging in printed before it."""
        # In braces, the script is read whole before it runs, and no command can swallow the rest of it.
        script = f"{{\necho {_BEGIN}\n{script}\n}} </dev/null\n"
        if self._ssh:
            command = [*self._connect, self._ssh, "/bin/sh"]
            where = f"{name} on {self._ssh}"
            done = programs.run(
                command, name=where, stdin=script, cwd=self._folder, timeout=self._timeout
            )
        else:
            account = account_for(self._user)
            env = {k: v for k, v in os.environ.items() if k in _KEPT or k.startswith("SGE_")}
            env |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
            command = [*unix_accounts.become(account) * (account.pw_uid != os.getuid()), "/bin/sh"]
            done = programs.run(
                command, name=name, stdin=script, env=env, cwd=Path("/"), timeout=self._timeout
            )
        return done.stdout.partition(f"{_BEGIN}\n")[2]

    def close(self) -> None:
        """End the shared connection, if it is ours."""
        if self._ssh and any(self._folder.glob("ssh-*")):
            programs.run(
                [*self._connect, "-O", "exit", self._ssh], cwd=self._folder, timeout=10, check=False
            )

    @cached_property
    def _connect(self) -> list[str]:
        assert self._ssh
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The first value of an option wins, so the check of the host's key cannot be turned off.
        ssh = ["ssh", "-T", "-oBatchMode=yes", "-oStrictHostKeyChecking=yes", *self._options]
        ssh += ["-oServerAliveInterval=15", "-oForwardAgent=no", "-oForwardX11=no"]
        # A shared connection of the user's own may have passed a second factor, which we cannot.
        if "\ncontrolpath " in programs.run([*ssh, "-G", self._ssh], timeout=self._timeout).stdout:
            return ssh
        # The socket's path is relative, because it may have 108 bytes only.
        return [*ssh, "-oControlMaster=auto", "-oControlPath=ssh-%C", "-oControlPersist=10m"]


def account_for(user: str | None) -> pwd.struct_passwd:
    """The account that submits. Root submits as somebody else."""
    return pwd.getpwnam(user or "nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
