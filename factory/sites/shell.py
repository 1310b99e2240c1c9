"""Running a batch system's commands on its submit host."""

import os
import pwd
import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple

from glidepool.pool import programs
from glidepool.pool.security import unix_accounts

# A batch system's commands need these variables. The rest of our environment is dropped, because it
# could hold secrets and jobs would inherit it.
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


class Outcome(NamedTuple):
    """How a script ended."""

    output: str
    """Its standard output, less whatever logging in printed before it."""
    status: int
    failure: str
    """What to tell the operator. Empty if it succeeded."""


class Shell:
    """Runs `sh` scripts on this machine, or on another through the user's own ssh."""

    def __init__(
        self,
        ssh: str | None,
        options: Sequence[str],
        user: str | None,
        folder: Path,
        timeout: float,
        preamble: str = "",
    ) -> None:
        self._preamble = preamble
        self._ssh = ssh
        self._options = options
        self._user = user
        self._folder = folder
        self._timeout = timeout

    def run(self, name: str, script: str) -> str:
        """The standard output of a `sh` script that must succeed."""
        outcome = self.attempt(name, script)
        if outcome.failure:
            raise programs.ProgramError(outcome.failure)
        return outcome.output

    def attempt(self, name: str, script: str) -> Outcome:
        """Run a `sh` script that may fail half way. It raises if there is no answer."""
        lines = [f"echo {_BEGIN}", script]
        if self._preamble:
            # Profiles often end with a test that is false, so the status says nothing.
            lines[:0] = [f"eval {shlex.quote(self._preamble)} >&2", "set +eu"]
        # In braces, the script is read whole before it runs, so no command can swallow the rest.
        whole = "\n".join(["{", *lines, "} </dev/null\n"])
        if self._ssh:
            name = f"{name} on {self._ssh}"
            done = self._run_on(self._ssh, name, whole)
        else:
            done = self._run_here(name, whole)
        before, began, output = done.stdout.partition(f"{_BEGIN}\n")
        words = " ".join((done.stderr.strip() or output or before).split())[-600:]
        failure = ""
        if done.returncode:
            failure = f"{name} failed: {words or f'exit status {done.returncode}'}"
        elif not began:
            failure = f"{name} was not run, since the login or the preamble exited. {words}".strip()
        return Outcome(output, done.returncode, failure)

    def _run_on(self, host: str, name: str, script: str) -> CompletedProcess[str]:
        command = [*self._connect, host, "/bin/sh"]
        return programs.run(
            command, name=name, stdin=script, cwd=self._folder, timeout=self._timeout, check=False
        )

    def _run_here(self, name: str, script: str) -> CompletedProcess[str]:
        account = account_for(self._user)
        env = {
            key: value
            for key, value in os.environ.items()
            if key in _KEPT or key.startswith("SGE_")
        }
        env |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
        command = ["/bin/sh"]
        if account.pw_uid != os.getuid():
            command = [*unix_accounts.become(account), *command]
        return programs.run(
            command,
            name=name,
            stdin=script,
            env=env,
            cwd=Path("/"),
            timeout=self._timeout,
            check=False,
        )

    def close(self) -> None:
        """End the shared connection, if it is ours."""
        if self._ssh and any(self._folder.glob("ssh-*")):
            programs.run(
                [*self._connect, "-O", "exit", self._ssh], cwd=self._folder, timeout=10, check=False
            )

    @cached_property
    def _connect(self) -> list[str]:
        """The `ssh` command up to the host's name. All calls share one connection."""
        assert self._ssh
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The first value of an option wins, so the check of the host's key cannot be turned off.
        ssh = ["ssh", "-T", "-oBatchMode=yes", "-oStrictHostKeyChecking=yes", *self._options]
        ssh += ["-oServerAliveInterval=15", "-oForwardAgent=no", "-oForwardX11=no"]
        # A shared connection of the user's own may have passed a second factor, which we cannot.
        configuration = programs.run([*ssh, "-G", self._ssh], timeout=self._timeout).stdout
        if "\ncontrolpath " in configuration:
            return ssh
        # The socket's path is relative, because it may have 108 bytes only.
        return [*ssh, "-oControlMaster=auto", "-oControlPath=ssh-%C", "-oControlPersist=10m"]


def account_for(user: str | None) -> pwd.struct_passwd:
    """The account that submits. Root submits as somebody else."""
    return pwd.getpwnam(user or "nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
