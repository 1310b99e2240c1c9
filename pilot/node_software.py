"""Finding out what software a node gives its jobs: Apptainer, and CVMFS repositories. Only what works is published."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .environment import APPTAINER

ON_CVMFS = "/cvmfs/oasis.opensciencegrid.org/mis/apptainer/bin/apptainer"
_MOUNTED = ("dev", "proc", "sys", "tmp", "etc", "var/tmp")
_SYSTEM = ("usr", "bin", "lib", "lib64")


def apptainer(
    folder: Path, named: str | None, path: str, run: Callable[[Sequence[str]], str]
) -> tuple[str, str]:
    """The startd's configuration for it, or why the one that is here does not work. `run` is as a job would."""
    program = (
        named
        or shutil.which("apptainer", path=path)
        or shutil.which("singularity", path=path)
        or shutil.which(ON_CVMFS)
    )
    if not program:
        return "", ""
    # An image that holds nothing but the node's own system.
    binds = [f"--bind=/{name}" for name in _SYSTEM if Path("/", name).exists()]
    folders = " ".join(f"image/{name}" for name in (*_SYSTEM, *_MOUNTED))
    script = f'mkdir -p {folders} && "$@" image /bin/sh -c "test ! -e /var/lib"'
    helpers = f"PATH={shlex.quote(str(Path(program).parent))}:$PATH"
    if problem := run(
        [
            "/bin/sh",
            "-c",
            f"export {helpers}; {script}",
            "sh",
            program,
            "--silent",
            "exec",
            "-C",
            *binds,
        ]
    ):
        return "", f"{program} does not work for jobs: {problem}"
    if not os.access("/dev/fuse", os.W_OK):  # then an image cannot be mounted, only unpacked
        helpers += " APPTAINER_UNSQUASH=1 SINGULARITY_UNSQUASH=1"
    # HTCondor would prove it again, with images that are not in the payload, and outside the sandbox.
    shim, trial = folder / APPTAINER, shlex.quote(f"{folder}/bin/exit_37")
    shim.write_text(
        f'#!/bin/sh\ncase "$*" in *{trial}*) exit 37;; esac\n{helpers} exec {shlex.quote(program)} "$@"\n'
    )
    shim.chmod(0o755)
    return f"PILOT_APPTAINER = {shim}\nSINGULARITY_TEST_SANDBOX = {folder}/bin/exit_37\n", ""


def cvmfs(named: Sequence[str], env: Mapping[str, str], top: Path = Path("/cvmfs")) -> str:
    """Those that are mounted, and those of `named` that mount when asked; under the names that the OSPool uses."""
    names = []
    for repository in (
        sorted({*named, *(path.name for path in top.glob("*.*"))}) if top.exists() else ()
    ):
        with suppress(subprocess.TimeoutExpired):
            if subprocess.run(
                ["ls", f"{top / repository}/"], capture_output=True, timeout=30, env=env
            ).stdout:
                names.append("HAS_CVMFS_" + re.sub(r"\W", "_", repository, flags=re.ASCII))
    return "".join(f"{name} = true\n" for name in names) + f"PILOT_ATTRS = {' '.join(names)}\n"
