"""Whatever HTCondor's gridmanager reaches: PBS, LSF, clouds and more.

Its pilots wait in a small schedd of their own, so that they stay out of the users' queue and its
rules.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from glidepool.factory.sites.adapter import Place, Request
from glidepool.factory.sites.batch import LocalUser
from glidepool.factory.sites.shell import account_for
from glidepool.factory.sites.via_schedd import SubmitLines, ViaSchedd
from glidepool.pool import files
from glidepool.pool.condor import config, daemons
from glidepool.pool.condor.tools import Tools
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.home import Home
from glidepool.pool.security import unix_accounts
from glidepool.pool.settings import FullPath, Line, Name, Section, Site

# The grid types that go through the blahp. "batch" is followed by the system's name.
_BATCH_TYPES = ("batch", "blah", "pbs", "lsf", "sge", "nqs")


class GridIdentity(Section):
    """The keys of a gridmanager's site that a VO may set for itself."""

    submit: SubmitLines = {}
    """More lines for the pilots' submit file, such as `{ batch_queue = "long" }`. `$(launcher)` is
    the script."""
    user: LocalUser | None = None
    """For root: the account that submits. Unset, `nobody`."""


class GridSite(GridIdentity, Site):
    """The settings of a site that is reached through HTCondor's gridmanager."""

    resource: Line
    """HTCondor's `grid_resource`, such as `"batch pbs"`."""
    folder: FullPath | None = None
    """Where the gridmanager keeps its files; a batch system's nodes must see it. Unset, in the
    pool's folder, or for root in `/var/tmp`."""
    per_vo: dict[Name, GridIdentity] = {}


class Grid(ViaSchedd):
    """Submits grid-universe jobs to a private schedd, which it starts when it is needed."""

    Settings = GridSite
    settings: GridSite
    poll = (1, 30)

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        shared = self.settings.folder
        if not shared and os.getuid() == 0:
            shared = "/var/tmp"  # root's pool is closed to the account that submits
        if shared:
            self._home = Home(Path(shared, f"glidepool-{self.prefix}{place.folder.name}"))
        else:
            self._home = Home(self.folder)
        self._account = account_for(self.settings.user)
        self._tools = Tools(self._home, self._account)

    def tend(self) -> str:
        return _why_out_of_reach(self.settings.resource)

    def submit(self, requests: Sequence[Request]) -> Iterator[tuple[str, str]]:
        if problem := _why_out_of_reach(self.settings.resource):
            raise GlidepoolError(problem)
        return super().submit(requests)

    def lines(self, request: Request) -> dict[str, object]:
        asked = request.pilot.asked
        return {
            "universe": "grid",
            "grid_resource": self.settings.resource,
            "request_cpus": asked.cores,
            "request_memory": asked.memory,
            "request_gpus": asked.gpus or None,
            "+SMPGranularity": asked.cores,
            "+NodeNumber": asked.cores,
            "batch_runtime": math.ceil(request.pilot.walltime / 60) * 60,
            **self.settings.submit,
        }

    @contextmanager
    def stage(self) -> Iterator[Path]:
        self._start()
        with unix_accounts.files_as(self._account):
            yield self._home.path / "pilots"

    def tool(self, name: str, *arguments: str, stdin: str = "", check: bool = True) -> str:
        self._start()
        return self._tools.run(
            name, *arguments, stdin=stdin, timeout=self.settings.timeout, check=check
        ).stdout

    def secrets(self) -> Sequence[str]:
        return [str(self._home.path)]

    def close(self) -> None:
        """Stop the schedd. Its jobs stay at the site, and are found again when it next starts."""
        daemons.stop(self._home)

    def _start(self) -> None:
        """Set the private schedd up and start it, unless it runs."""
        if daemons.master(self._home):
            return
        home = self._home
        source = self.home.runtime
        daemons.stop(home)
        # It gets its own copy of the runtime, since its account may be unable to read the pool's.
        runtime = {
            path.relative_to(source): path.read_bytes()
            for path in source.rglob("*")
            if path.is_file()
        }
        text = config.gridmanager(home, self._account.pw_name)
        with unix_accounts.files_as(self._account):
            home.make()
            if home.path.stat().st_uid != self._account.pw_uid:
                raise GlidepoolError(
                    f"{home.path} belongs to another account; name another folder for the site"
                )
            for name in ("pilots", "condor/log", "condor/spool", "condor/config.d"):
                (home.path / name).mkdir(parents=True, exist_ok=True)
            for file, content in runtime.items():
                (home.runtime / file).parent.mkdir(parents=True, exist_ok=True)
                files.write(home.runtime / file, content, 0o755)
            files.write(home.condor_config, text)
        daemons.launch(self._tools)
        daemons.wait_until_ready(self._tools)


def _why_out_of_reach(resource: str) -> str:
    """Why our gridmanager cannot use this resource, if it cannot. It would only call it down."""
    grid_type, *rest = resource.lower().split() or [""]
    if grid_type == "condor":
        return (
            f"resource = {resource!r}: the gridmanager reaches no other schedd. "
            'Use kind = "htcondor"'
        )
    # Any word after the batch system's name makes HTCondor log in to another host.
    words_of_name = 1 if grid_type == "batch" else 0
    if grid_type in _BATCH_TYPES and len(rest) > words_of_name:
        return (
            f"resource = {resource!r}: the gridmanager reaches only a batch system whose commands "
            'are on this machine. Over ssh, use kind = "slurm" or "sge"'
        )
    return ""
