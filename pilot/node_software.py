"""Finding the software that a node gives its jobs: Apptainer, and CVMFS repositories.

Only what has been tried and works is published.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .environment import APPTAINER

ON_CVMFS = "/cvmfs/oasis.opensciencegrid.org/mis/apptainer/bin/apptainer"
_MOUNT_POINTS = ("dev", "proc", "sys", "tmp", "etc", "var/tmp")
_SYSTEM_FOLDERS = ("usr", "bin", "lib", "lib64")


class Apptainer(NamedTuple):
    """What the pilot has learnt of Apptainer. All fields are empty if the node has none."""

    config: str = ""
    """For the startd, if Apptainer works."""
    problem: str = ""
    """Why the node's Apptainer does not work."""
    program: str = ""


def apptainer(
    folder: Path, named: str | None, path: str, run_as_job: Callable[[Sequence[str]], str]
) -> Apptainer:
    """Find Apptainer, prove that a job can use it, and write the script that HTCondor calls.

    `named` is the program in the site's settings, and `path` is where else to look. `run_as_job`
    runs a command as a job would be run, and says what went wrong.
    """
    program = (
        named
        or shutil.which("apptainer", path=path)
        or shutil.which("singularity", path=path)
        or shutil.which(ON_CVMFS)
    )
    if not program:
        return Apptainer()
    # Apptainer's helper programs may lie beside it.
    variables = f"PATH={shlex.quote(str(Path(program).parent))}:$PATH"
    if problem := run_as_job(_trial_command(program, variables)):
        return Apptainer(problem=f"{program} does not work for jobs: {problem}", program=program)
    if not os.access("/dev/fuse", os.W_OK):
        # Without FUSE an image cannot be mounted, only unpacked.
        variables += " APPTAINER_UNSQUASH=1 SINGULARITY_UNSQUASH=1"
    # HTCondor would test Apptainer again, outside the sandbox and with images that are not in the
    # payload. The script passes that test by giving the exit status that HTCondor expects.
    test_program = f"{folder}/bin/exit_37"
    shim = folder / APPTAINER
    shim.write_text(
        "#!/bin/sh\n"
        f'case "$*" in *{shlex.quote(test_program)}*) exit 37;; esac\n'
        f'{variables} exec {shlex.quote(program)} "$@"\n'
    )
    shim.chmod(0o755)
    config = f"PILOT_APPTAINER = {shim}\nSINGULARITY_TEST_SANDBOX = {test_program}\n"
    return Apptainer(config=config, program=program)


def _trial_command(program: str, variables: str) -> list[str]:
    """A command that runs a container whose image holds nothing but the node's own system.

    The image has no /var/lib, by which the shell inside knows that it is in the container.
    """
    binds = [f"--bind=/{name}" for name in _SYSTEM_FOLDERS if Path("/", name).exists()]
    folders = " ".join(f"image/{name}" for name in (*_SYSTEM_FOLDERS, *_MOUNT_POINTS))
    script = f'export {variables}; mkdir -p {folders} && "$@" image /bin/sh -c "test ! -e /var/lib"'
    return ["/bin/sh", "-c", script, "sh", program, "--silent", "exec", "-C", *binds]


def cvmfs(named: Sequence[str], env: Mapping[str, str], top: Path = Path("/cvmfs")) -> str:
    """The startd's configuration that publishes CVMFS repositories, named as the OSPool does.

    It has those that are mounted, and those of `named` that mount when asked.
    """
    attributes = []
    if top.exists():
        mounted = [path.name for path in top.glob("*.*")]
        for repository in sorted({*named, *mounted}):
            if _can_list(top / repository, env):
                attributes.append("HAS_CVMFS_" + re.sub(r"\W", "_", repository, flags=re.ASCII))
    lines = [f"{name} = true\n" for name in attributes]
    lines.append(f"PILOT_ATTRS = {' '.join(attributes)}\n")
    return "".join(lines)


def _can_list(repository: Path, env: Mapping[str, str]) -> bool:
    """Whether a repository shows any files. Another process looks, since a mount may hang."""
    try:
        done = subprocess.run(["ls", f"{repository}/"], capture_output=True, timeout=30, env=env)
    except subprocess.TimeoutExpired:
        return False
    return bool(done.stdout)
