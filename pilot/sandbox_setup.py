"""Installing the jobs' wrapper, deciding what the sandbox hides on this node, and proving that it can be built."""

from __future__ import annotations

import os
import py_compile
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from . import fields, sandbox, scratch, wrapper
from .endings import Ended, Ending
from .protocol import Hidden

WRAPPER = "bin/job-wrapper"
_WRAPPERS_MODULES = ("wrapper", "environment", "fields", "outbox", "sandbox", "step")
_JOB_IDS = ("SLURM_JOB_ID", "JOB_ID", "PBS_JOBID", "LSB_JOBID")


class Enclosure:
    """What surrounds this pilot's jobs. The wrapper reads it from a file as each one starts."""

    def __init__(self, folder: Path, brief: dict[str, Any], env: Mapping[str, str]) -> None:
        self._folder, self._brief, self._env = folder, brief, env
        self.enter: Callable[[], None] | None = None
        """What puts a process into the sandbox's outer layer, if the node allows one."""
        self.closed: list[str] = []
        """What no job may read, with or without a sandbox."""
        self._install()
        self.no_sandbox = (
            self._try_sandbox() if brief["sandbox"]["wanted"] else "the site's settings turn it off"
        )
        if self.no_sandbox:
            self.enter = None
        self.hide(brief["sandbox"]["hidden"])
        if self.no_sandbox and (problem := self.trial(["/bin/sh", "-c", "exit"])):
            raise Ended(Ending.CHECK, problem, "wrapper")

    def hide(self, hidden: Hidden) -> None:
        """From the jobs that start from now on. The pool's settings may have changed."""
        wanted = self._brief["sandbox"]
        settings = {
            "sandbox": ["yes"] if self.enter else [],
            "secret": _secrets(hidden["secret"]),
            "hidden": self._data_folders(hidden["data"])
            + _pilot_folders(self._folder, hidden["scratches"]),
            "private": list(sandbox.TEMP_FOLDERS) if wanted["strangers"] else [],
            "visible": [os.path.expandvars(path) for path in wanted["visible"]],
            "batch": _batch_folders(self._folder),
        }
        self.closed = settings["secret"] + settings["hidden"]
        fields.write(self._folder / "surroundings.new", settings)
        (self._folder / "surroundings.new").replace(self._folder / "surroundings")

    def trial(self, command: Sequence[str]) -> str:
        """Run a command as a job would be, and say what went wrong."""
        place = Path(tempfile.mkdtemp(dir=self._folder / "tmp"), "scratch")
        place.mkdir()

        def begin() -> None:
            try:
                if self.enter:
                    self.enter()
                os.chdir(place)
            except OSError as error:
                os.write(2, str(error.strerror).encode())
                os._exit(1)

        words = [str(self._folder / WRAPPER), *command]
        try:
            done = subprocess.run(
                words, preexec_fn=begin, env=self._env, capture_output=True, text=True, timeout=60
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        failure = place / wrapper.FAILURE
        said = failure.read_text() if failure.exists() else done.stderr.strip()[-300:]
        return (said or "it isolates nothing") if done.returncode else ""

    def _install(self) -> None:
        folder, program = self._folder, self._brief["program"]
        for name in ("tools", "printed", "lib/pilot"):
            (folder / name).mkdir()
        (folder / "last-full").touch()
        os.utime(folder / "last-full", (0, 0))
        for name in ("__init__", *_WRAPPERS_MODULES):
            module = folder / f"lib/pilot/{name}.py"
            module.write_text(program.get(f"pilot.{name}", ""), encoding="utf-8")
            py_compile.compile(str(module))
        scripts = {
            "tools/glidepool-step": f"#!{python()} -I\n{program['pilot.step']}",
            WRAPPER: f"#!{python()} -IS\nimport sys\nsys.path.append({str(folder / 'lib')!r})\n"
            f"import pilot.wrapper\npilot.wrapper.main({str(folder)!r})\n",
        }
        for name, text in scripts.items():
            (folder / name).write_text(text, encoding="utf-8")
            (folder / name).chmod(0o755)

    def _try_sandbox(self) -> str:
        wanted, folder = self._brief["sandbox"], self._folder
        visible = [os.path.expandvars(path) for path in wanted["visible"]]
        cache = (
            [expand(self._brief["data"]["cache"], self._brief)]
            if self._brief["data"]["cache"]
            else []
        )
        self.enter = partial(
            sandbox.enclose,
            [str(Path.home())] if wanted["hide_home"] else [],
            [
                *visible,
                sys.base_prefix,
                *cache,
            ],  # the wrapper must still find its Python, and the job's software
            _secrets(wanted["hidden"]["secret"])
            + _pilot_folders(folder, wanted["hidden"]["scratches"]),
            str(folder),
        )
        self.hide(wanted["hidden"])
        return self.trial(["/bin/sh", "-c", f'test ! -e "{folder}/bin" && test $$ -lt 9'])

    def _data_folders(self, paths: Sequence[str]) -> list[str]:
        """Caches and copies of datasets. A folder for each node, as on pretend nodes, goes with all the others."""
        around = [
            expand(re.sub(r"/[^/]*\$\{?GLIDEPOOL_NODE.*", "", path), self._brief) for path in paths
        ]
        # This site's are made now, since only what exists can be covered.
        for path in filter(None, self._brief["data"]["stores"].values()):
            with suppress(OSError):
                Path(expand(path, self._brief)).mkdir(exist_ok=True)
        return [path for path in around if path.count("/") > 1] + [
            expand(path, self._brief) for path in paths
        ]


def python() -> Path:
    return Path(
        "/proc/self/exe"
    ).resolve()  # with no PATH, as at an HTCondor site, sys.executable is empty


def expand(path: str, brief: dict[str, Any]) -> str:
    known = {**os.environ, **brief["environment"]}
    return re.sub(r"\$\{?(\w+)\}?", lambda name: str(known.get(name[1], name[0])), path)


def _secrets(of_pool: Sequence[str]) -> list[str]:
    """The pool's, and whatever would let a job act as the pilot's account outside the sandbox."""
    uid = os.getuid()
    doors = ["/run/munge", f"/run/user/{uid}", f"/tmp/x509up_u{uid}", f"/tmp/bt_u{uid}"]
    in_home = [
        str(Path.home() / name) for name in (".ssh", ".globus", ".pgpass", ".glidepool-pilots")
    ]
    named = [
        os.environ.get(name, "")
        for name in ("X509_USER_PROXY", "BEARER_TOKEN_FILE", "SSH_AUTH_SOCK")
    ]
    return [path for path in (*of_pool, *doors, *in_home, *named) if path.startswith("/")]


def _pilot_folders(folder: Path, scratches: Sequence[str]) -> list[str]:
    places = {
        folder.parent.parent,
        *(Path(os.path.expandvars(place)) for place in (*scratch.PLACES, *scratches)),
    }
    return sorted(str(place / scratch.family()) for place in places if place.is_absolute())


def _batch_folders(folder: Path) -> list[str]:
    """Those that the batch system has made for this pilot. Our other pilots' are beside them."""
    place, found = folder.parent.parent, []
    ids = [os.environ[name] for name in _JOB_IDS if os.environ.get(name)]
    if any(job in place.name for job in ids):
        found.append(place)
    found += [
        level for level in (place, place.parent) if level.name.startswith("dir_")
    ]  # an HTCondor slot's
    with suppress(OSError):
        if Path("pilot.sh").exists():  # a CE's session folder
            found.append(Path.cwd())
    return sorted({str(path) for path in found if path.parent != Path("/")})
