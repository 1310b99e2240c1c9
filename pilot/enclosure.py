"""Deciding what the sandbox hides on this node, and proving that it can be built here."""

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

from . import sandbox, scratch
from .staging import expand

WRAPPER = "bin/sandbox"
_JOB_IDS = ("SLURM_JOB_ID", "JOB_ID", "PBS_JOBID", "LSB_JOBID")


def add_tools(folder: Path, brief: dict[str, Any]) -> None:
    """What jobs find on their PATH."""
    (folder / "tools").mkdir()
    step = folder / "tools/glidepool-step"
    step.write_text(f"#!{python()} -I\n{brief['program']['pilot.step']}", encoding="utf-8")
    step.chmod(0o755)


def prepare(folder: Path, brief: dict[str, Any], env: Mapping[str, str]) -> tuple[Callable[[], None] | None, str]:
    """What puts a process into the outer layer; or None, and why this node does not allow it."""
    wanted = brief["sandbox"]
    if not wanted:
        return None, "the site's settings turn it off"
    (folder / "lib/sandbox.py").write_text(brief["program"]["pilot.sandbox"], encoding="utf-8")
    py_compile.compile(str(folder / "lib/sandbox.py"))
    visible = [os.path.expandvars(path) for path in wanted["visible"]]
    # A folder for each node, as on pretend nodes, is hidden with all the others.
    caches = [expand(re.sub(r"/[^/]*\$\{?GLIDEPOOL_NODE.*", "", path), brief) for path in wanted["caches"]]
    caches = [path for path in caches if path.count("/") > 1] + [expand(path, brief) for path in wanted["caches"]]
    private = ["/tmp", "/var/tmp", "/dev/shm"] * wanted["strangers"]
    (folder / WRAPPER).write_text(
        f"#!{python()} -IS\nimport sys\nsys.path.insert(0, {str(folder / 'lib')!r})\n"
        f"import sandbox\nsandbox.wrap({str(folder)!r}, {private!r}, {visible!r}, {caches!r})\n",
        encoding="utf-8",
    )
    (folder / WRAPPER).chmod(0o755)
    home = [str(Path.home())] * wanted["hide_home"]
    # The wrapper must still find its Python.
    enter = partial(
        sandbox.enclose,
        home + _batch_folders(folder),
        [*visible, sys.base_prefix, *([expand(own, brief)] if (own := brief["data"]["cache"]) else [])],
        _secrets(folder, wanted),
        str(folder),
    )
    problem = trial(folder, enter, env, ["/bin/sh", "-c", f'test ! -e "{folder}/bin" && test $$ -lt 9'])
    if problem:
        (folder / WRAPPER).unlink()
    return (None, problem) if problem else (enter, "")


def python() -> Path:
    return Path("/proc/self/exe").resolve()  # with no PATH, as at an HTCondor site, sys.executable is empty


def _secrets(folder: Path, wanted: dict[str, Any]) -> list[str]:
    """The pool's, other pilots', and whatever would let a job act as the pilot's account outside the sandbox."""
    home = Path.home()
    places = {folder.parent.parent, *(Path(os.path.expandvars(p)) for p in (*scratch.PLACES, *wanted["scratches"]))}
    pilots = [place / scratch.family() for place in places if place.is_absolute()]
    doors = [
        "/run/munge",
        f"/run/user/{os.getuid()}",
        *(home / name for name in (".ssh", ".globus", ".glidepool-pilots")),
    ]
    named = [os.environ.get(name, "") for name in ("X509_USER_PROXY", "BEARER_TOKEN_FILE", "SSH_AUTH_SOCK")]
    return [str(path) for path in (*wanted["secret"], *doors, *named, *pilots) if path]


def _batch_folders(folder: Path) -> list[str]:
    """Where the batch system keeps a folder for each of its jobs, and so for our other pilots."""
    place, found = folder.parent.parent, []
    ids = [os.environ[name] for name in _JOB_IDS if os.environ.get(name)]
    if any(job in place.name for job in ids):
        found.append(place.parent)
    for level in (place, place.parent):
        if level.name.startswith("dir_"):  # an HTCondor slot's
            found.append(level.parent)
    with suppress(OSError):
        if Path("pilot.sh").exists():  # a CE's session folder
            found.append(Path.cwd().parent)
    return [str(path) for path in found]


def trial(folder: Path, enter: Callable[[], None] | None, env: Mapping[str, str], command: Sequence[str]) -> str:
    """Run a command as a job would be, and say what went wrong."""
    place = Path(tempfile.mkdtemp(dir=folder / "tmp"), "scratch")
    place.mkdir()

    def begin() -> None:
        try:
            if enter:
                enter()
            os.chdir(place)
        except OSError as error:
            os.write(2, str(error.strerror).encode())
            os._exit(1)

    words, env = [*[str(folder / WRAPPER)] * bool(enter), *command], {**env, "TMPDIR": str(place)}
    try:
        done = subprocess.run(words, preexec_fn=begin, env=env, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    failure = place.with_name(".job_wrapper_failure")
    said = failure.read_text() if failure.exists() else done.stderr.strip()[-300:]
    return (said or "it isolates nothing") if done.returncode else ""
