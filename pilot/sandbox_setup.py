"""Deciding what the jobs' sandbox hides, and proving that it works."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from . import fields, node_network, own_python, sandbox, scratch, ssh_config, wrapper, wrapper_setup
from .endings import Ended, Ending
from .protocol import Brief, Hidden

_BATCH_ID_VARIABLES = ("SLURM_JOB_ID", "JOB_ID", "PBS_JOBID", "LSB_JOBID")
_SECRETS_IN_HOME = (".ssh", ".globus", ".pgpass", ".glidepool-pilots")
_SECRET_VARIABLES = ("X509_USER_PROXY", "BEARER_TOKEN_FILE", "SSH_AUTH_SOCK")


class JobSandbox:
    """The sandbox of this pilot's jobs, as the pilot sets it up.

    It has two layers. The startd runs inside the outer one. The wrapper builds the inner one for
    each job, from the file `surroundings` that `hide` writes.
    """

    def __init__(self, folder: Path, brief: Brief, env: Mapping[str, str]) -> None:
        """Install the wrapper and try it. Raises `Ended` if it fails even without a sandbox."""
        self._folder = folder
        self._brief = brief
        self._rules = brief["sandbox"]
        self._env = env
        self._network = node_network.Network(env)
        self.enter: Callable[[], None] | None = None
        """Puts the calling process into the outer layer. It is None if there is no sandbox."""
        self.forbidden: list[str] = []
        """The paths that no job may read, with or without a sandbox."""
        self.why_unavailable = "the site's settings turn it off"
        """Why jobs get no sandbox. It is empty if they get one."""
        self.python = wrapper_setup.install(folder, brief["program"])
        """The interpreter for the programs that start in the outer layer."""
        if self._rules["wanted"]:
            self.why_unavailable = self._try_sandbox()
        if self.why_unavailable:
            self.enter = None
        self.hide(self._rules["hidden"])
        if self.why_unavailable and (problem := self.trial(["/bin/sh", "-c", "exit"])):
            raise Ended(Ending.CHECK, problem, "wrapper")

    def hide(self, hidden: Hidden) -> None:
        """Hide these paths from the jobs that start from now on.

        This is called again with each of the pool's orders, since its settings may have changed.
        """
        secret = _secrets(hidden["secret"])
        data_folders = self._data_folders(hidden["data"])
        pilot_folders = _pilot_folders(self._folder, hidden["scratches"])
        settings = {
            "sandbox": ["yes"] if self.enter else [],
            "secret": secret,
            "hidden": data_folders + pilot_folders,
            "private": list(sandbox.TEMP_FOLDERS) if self._rules["strangers"] else [],
            "visible": self._visible_paths(),
            "batch": _batch_folders(self._folder),
            "network": [f"{name}={value}" for name, value in self._network.variables.items()],
        }
        self.forbidden = secret + data_folders + pilot_folders
        draft = self._folder / "surroundings.new"
        fields.write(draft, settings)
        draft.replace(self._folder / "surroundings")

    def trial(self, command: Sequence[str]) -> str:
        """Run a command as a job would be run, and say what went wrong, if anything did."""
        job_scratch = Path(tempfile.mkdtemp(dir=self._folder / "tmp"), "scratch")
        job_scratch.mkdir()

        def prepare_child() -> None:
            try:
                if self.enter:
                    self.enter()
                os.chdir(job_scratch)
            except OSError as error:
                # An exception would reach the parent without its message.
                os.write(2, str(error.strerror).encode())
                os._exit(1)

        try:
            done = subprocess.run(
                [str(self._folder / wrapper_setup.WRAPPER), *command],
                preexec_fn=prepare_child,
                env=self._env,
                capture_output=True,
                text=True,
                timeout=60,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        if done.returncode == 0:
            return ""
        failure = job_scratch / wrapper.FAILURE
        problem = failure.read_text() if failure.exists() else done.stderr.strip()[-300:]
        return problem or "it isolates nothing"

    def _try_sandbox(self) -> str:
        """Set `enter`, run a command in both layers, and say what went wrong, if anything did."""
        hidden = self._rules["hidden"]
        home = _in_home("") if self._rules["hide_home"] else []
        # The wrapper must still find its Python, and the job's software in the cache.
        visible = self._visible_paths()
        if not own_python.is_running():
            visible.append(sys.base_prefix)
        if cache := self._brief["data"]["cache"]:
            visible.append(expand(cache, self._brief))
        secret = _secrets(hidden["secret"]) + _pilot_folders(self._folder, hidden["scratches"])
        copies = ssh_config.copy_included(self._folder / "ssh")
        self.enter = partial(sandbox.enclose, home, visible, secret, str(self._folder), copies)
        self.hide(hidden)
        # In a sandbox, the pilot's programs are out of sight and process ids start again from 1.
        is_isolated = f'test ! -e "{self._folder}/bin" && test $$ -lt 9'
        return self.trial(["/bin/sh", "-c", is_isolated])

    def _visible_paths(self) -> list[str]:
        return [*map(os.path.expandvars, self._rules["visible"]), *self._network.trust_paths]

    def _data_folders(self, paths: Sequence[str]) -> list[str]:
        """The folders to hide so that jobs cannot see the caches and dataset copies at `paths`."""
        # Only what exists can be covered, so this site's stores are made now.
        for store in filter(None, self._brief["data"]["stores"].values()):
            with suppress(OSError):
                Path(expand(store, self._brief)).mkdir(exist_ok=True)
        # A path may name a folder for each node, as where several nodes are simulated on one
        # machine. We then hide the folder that holds them all, unless it is a top one like /tmp.
        shared_folders = []
        for path in paths:
            above_nodes = expand(re.sub(r"/[^/]*\$\{?GLIDEPOOL_NODE.*", "", path), self._brief)
            if above_nodes.count("/") > 1:
                shared_folders.append(above_nodes)
        return shared_folders + [expand(path, self._brief) for path in paths]


def python() -> Path:
    """The running interpreter. With no PATH, as at an HTCondor site, `sys.executable` is empty."""
    return Path("/proc/self/exe").resolve()


def expand(path: str, brief: Brief) -> str:
    """Fill in the node's and the pilot's variables in a path. Unknown ones are left as they are."""
    known = {**os.environ, **brief["environment"]}
    return re.sub(r"\$\{?(\w+)\}?", lambda found: str(known.get(found[1], found[0])), path)


def _secrets(of_pool: Sequence[str]) -> list[str]:
    """The pool's secrets, and all that would let a job act as the pilot's account elsewhere."""
    uid = os.getuid()
    of_account = ["/run/munge", f"/run/user/{uid}", f"/tmp/x509up_u{uid}", f"/tmp/bt_u{uid}"]
    in_home = _in_home(*_SECRETS_IN_HOME)
    named = [os.environ.get(name, "") for name in _SECRET_VARIABLES]
    return [path for path in (*of_pool, *of_account, *in_home, *named) if path.startswith("/")]


def _in_home(*names: str) -> list[str]:
    """The paths of these names in the account's home. In a container it may have none."""
    try:
        return [str(Path.home() / name) for name in names]
    except (KeyError, RuntimeError):  # Python 3.9 raises the first.
        return []


def _pilot_folders(folder: Path, scratches: Sequence[str]) -> list[str]:
    """Every folder in which this account's pilots may keep their own folders."""
    places = {Path(os.path.expandvars(place)) for place in (*scratch.PLACES, *scratches)}
    places.add(folder.parent.parent)
    if own_python.is_running():
        places.add(own_python.folder().parent.parent)
    return sorted(str(place / scratch.family()) for place in places if place.is_absolute())


def _batch_folders(folder: Path) -> list[str]:
    """The folders that the batch system has made for this pilot.

    Those of our other pilots lie beside them.
    """
    place = folder.parent.parent
    found = []
    batch_ids = [os.environ[name] for name in _BATCH_ID_VARIABLES if os.environ.get(name)]
    if any(batch_id in place.name for batch_id in batch_ids):
        found.append(place)
    # An HTCondor site names a slot's folder dir_PID.
    found += [level for level in (place, place.parent) if level.name.startswith("dir_")]
    with suppress(OSError):
        # A compute element starts the launcher in a session folder of its own.
        if Path("pilot.sh").exists():
            found.append(Path.cwd())
    return sorted({str(path) for path in found if path.parent != Path("/")})
