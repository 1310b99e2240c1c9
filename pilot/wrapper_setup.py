"""Installing the jobs' wrapper and tools, to run on the Python that runs the pilot."""

from __future__ import annotations

import os
import py_compile
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import own_python

WRAPPER = "bin/job-wrapper"
_STEP = "tools/glidepool-step"
_MODULES = ("wrapper", "environment", "fields", "outbox", "sandbox", "step")

_WRAPPER_START = """\
#!{python} -IS
import sys
sys.path.append({folder!r} + "/lib")
import pilot.wrapper
pilot.wrapper.main({folder!r})
"""

# The pool's own Python starts through its loader, which a first line with #! cannot do. So shell
# scripts start the wrapper and glidepool-step, by way of the Python programs that follow them here.
_OWN_PYTHON = "tools/.python"  # Of the pilot's folders, jobs see only `tools`, and only to read.
_BEHIND_SHELL = "lib/job-wrapper.py"

# A shell adds variables, and drops those that it cannot name. So the job's are first put aside. If
# the disk is too full for that, we go on, and the wrapper then blames the node.
_WRAPPER_SHELL = """\
#!/bin/sh
{cat} /proc/$$/environ 2>/dev/null >{aside}$$ || true 2>/dev/null >{aside}$$
exec {command} "$@"
"""
_WRAPPER_BEHIND_SHELL = """\
import os, sys
sys.path.append({folder!r} + "/lib")
import pilot.wrapper
aside, given = {aside!r} + str(os.getpid()), b""
if os.path.exists(aside):
    with open(aside, "rb") as file:
        given = file.read()
    os.unlink(aside)
pilot.wrapper.main({folder!r}, given)
"""

# What a job preloads is made for the node's C library, so only the job's command gets it.
_STEP_SHELL = """\
#!/bin/sh
export GLIDEPOOL_PRELOAD="$LD_PRELOAD"
unset LD_PRELOAD
exec {command} "$@"
"""
_STEP_BEHIND_SHELL = """\
import os, runpy
if preload := os.environ.pop("GLIDEPOOL_PRELOAD"):
    os.environ["LD_PRELOAD"] = preload
runpy.run_path(os.path.dirname(__file__) + "/step.py", run_name="__main__")
"""


def install(folder: Path, program: Mapping[str, str]) -> Path:
    """Write the wrapper, its modules and the jobs' tools from the sources in `program`.

    Returns the Python that they run on, as programs in the sandbox can start it.
    """
    for name in ("tools", "printed", "lib/pilot"):
        (folder / name).mkdir()
    # This file's time says when the disk was last full, which so far is never.
    (folder / "last-full").touch()
    os.utime(folder / "last-full", (0, 0))
    for name in ("__init__", *_MODULES):
        module = folder / f"lib/pilot/{name}.py"
        module.write_text(program.get(f"pilot.{name}", ""), encoding="utf-8")
        py_compile.compile(str(module))
    if own_python.is_running():
        return _install_for_own_python(folder, program["pilot.step"])
    # With no PATH, as at an HTCondor site, `sys.executable` is empty.
    python = Path("/proc/self/exe").resolve()
    _write(folder / WRAPPER, _WRAPPER_START.format(python=python, folder=str(folder)))
    _write(folder / _STEP, f"#!{python} -I\n{program['pilot.step']}")
    return python


def is_wrapper(words: Sequence[str]) -> bool:
    """Whether a process with this command line is a job's wrapper."""
    if own_python.is_running():
        return any(word.endswith(f"/{_BEHIND_SHELL}") for word in words)
    return any(word.endswith(f"/{WRAPPER}") for word in words[:3])


def _install_for_own_python(folder: Path, step: str) -> Path:
    top = folder / _OWN_PYTHON
    own_python.copy_to(top)

    def command(program: Path) -> str:
        return shlex.join([*own_python.command(str(top)), str(program)])

    aside = str(folder / "tmp/variables.")
    _write(folder / _BEHIND_SHELL, _WRAPPER_BEHIND_SHELL.format(folder=str(folder), aside=aside))
    shell = _WRAPPER_SHELL.format(
        cat=shlex.quote(shutil.which("cat") or "cat"),  # A job's PATH may lead anywhere.
        aside=shlex.quote(aside),
        command=command(folder / _BEHIND_SHELL),
    )
    _write(folder / WRAPPER, shell)
    _write(top / "step.py", step)
    _write(top / "start_step.py", _STEP_BEHIND_SHELL)
    _write(folder / _STEP, _STEP_SHELL.format(command=command(top / "start_step.py")))
    return top / own_python.SCRIPT


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")
    path.chmod(0o755)
