"""Turning an HTCondor installation into a runtime: a folder that runs anywhere on its architecture.

`real/` holds the programs, `lib/` their loader and libraries, and `bin/` a wrapper for each program
that runs it through that loader. So no LD_LIBRARY_PATH is needed, and none leaks into a job.
"""

import re
import shutil
import sysconfig
import tarfile
from collections.abc import Iterator
from pathlib import Path

from glidepool.pool import programs
from glidepool.pool.condor.runtime import sources
from glidepool.pool.errors import GlidepoolError

LAYOUT = 2  # raise it when a runtime's content changes, so that cached ones are built again
PILOT_PROGRAMS = (
    "condor_startd",
    "condor_starter",
    "condor_procd",
    "condor_gpu_discovery",
    "curl_plugin",
    "data_plugin",
)
POOL_PROGRAMS = (
    "condor_master",
    "condor_collector",
    "condor_negotiator",
    "condor_schedd",
    "condor_shadow",
)
# These are opened with dlopen, so the loader lists none of them.
OPENED_LATE = ("libSciTokens.so.0", "libmunge.so.2", "libvomsapi.so.1")

_WRAPPER = """#!/bin/sh
top=${{0%/*}}/..
exec "$top/lib/{loader}" --library-path "$top/lib" "$top/real/{name}" "$@"
"""


def build(root: Path, runtime: Path) -> str:
    """Build `runtime` from the installation under `root`, and return its HTCondor version."""
    prefix = root / "usr" if (root / "usr/sbin/condor_master").exists() else root
    found = {file.name: file for file in _programs(prefix)}
    if missing := [name for name in PILOT_PROGRAMS + POOL_PROGRAMS if name not in found]:
        raise GlidepoolError(
            f"pool.htcondor: no compiled {missing[0]} there; "
            "name a folder that has sbin/condor_master"
        )
    for folder in ("bin", "real", "lib"):
        (runtime / folder).mkdir(parents=True)
    search = _library_folders(prefix)
    loader = _find("ld-linux*.so.[0-9]", search)
    if not loader:
        raise GlidepoolError("HTCondor needs glibc, and this machine has no glibc loader")
    late = {name: path for name in OPENED_LATE if (path := _find(name, search))}
    libraries = {loader.name: loader} | late
    for file in (*found.values(), *late.values()):
        is_required = file.name in PILOT_PROGRAMS + POOL_PROGRAMS
        libraries |= _needs(file, loader, search, is_required)
    for name, file in libraries.items():
        shutil.copy(file, runtime / "lib" / name)
    for name, file in found.items():
        shutil.copy(file, runtime / "real" / name)
        (runtime / "bin" / name).write_text(_WRAPPER.format(loader=loader.name, name=name))
    _copy_blahp(root, prefix, runtime)
    for path in (runtime, *runtime.rglob("*")):
        path.chmod(0o755)
    _pack(runtime, loader.name)
    return sources.version_at(runtime)


def _programs(prefix: Path) -> Iterator[Path]:
    """HTCondor's compiled programs. Its scripts are left out: they want Python packages."""
    for folder in ("bin", "sbin", "libexec", "libexec/condor", "lib/condor/libexec"):
        for pattern in ("condor_*", "curl_plugin", "data_plugin", "*_gahp", "blahpd"):
            for file in (prefix / folder).glob(pattern):
                if file.is_file() and _is_compiled(file):
                    yield file


def _is_compiled(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(4) == b"\x7fELF"


def _copy_blahp(root: Path, prefix: Path, runtime: Path) -> None:
    """Copy the scripts through which the gridmanager reaches batch systems."""
    for etc in (root / "etc", prefix.parent / "etc"):
        if (etc / "blah.config").exists():
            (runtime / "libexec/blahp").mkdir(parents=True)
            (runtime / "etc").mkdir()
            shutil.copy(etc / "blah.config", runtime / "etc")
            for script in (*prefix.glob("libexec/blahp/*"), *etc.glob("blahp/*")):
                if script.is_file():
                    shutil.copy(script, runtime / "libexec/blahp")
            return


def _library_folders(prefix: Path) -> list[Path]:
    """Where to look for libraries. The installation's own come before this machine's."""
    triplet = sysconfig.get_config_var("MULTIARCH") or "none"
    names = (f"lib/{triplet}", "lib64", "lib64/condor", "lib", "lib/condor")
    return [top / name for top in (prefix, Path("/usr"), Path("/")) for name in names]


def _find(pattern: str, search: list[Path]) -> Path | None:
    return next(
        (file for folder in search for file in sorted(folder.glob(pattern)) if file.exists()), None
    )


def _needs(file: Path, loader: Path, search: list[Path], required: bool) -> dict[str, Path]:
    """The libraries that `file` loads, as its loader finds them."""
    listed = programs.run(
        [loader, "--library-path", ":".join(map(str, search)), "--list", file],
        timeout=60,
        check=False,
        env={},
    )
    if listed.returncode and required:
        raise GlidepoolError(
            f"this HTCondor cannot run here: {listed.stderr.strip().splitlines()[0]}"
        )
    pairs = re.findall(r"^\s*([^\s/]+) => (/.*) \(0x", listed.stdout, re.MULTILINE)
    return {name: Path(path) for name, path in pairs}


def _pack(runtime: Path, loader: str) -> None:
    """Pack the part of the runtime that a pilot needs as pilot.tar.gz."""
    lib = runtime / "lib"
    libraries = {loader}
    for name in PILOT_PROGRAMS:
        libraries |= _needs(runtime / "real" / name, lib / loader, [lib], required=True).keys()
    members = [f"{folder}/{name}" for folder in ("bin", "real") for name in PILOT_PROGRAMS]
    members += [f"lib/{name}" for name in sorted(libraries)]
    with tarfile.open(runtime / "pilot.tar.gz", "w:gz", compresslevel=6) as archive:
        for member in members:
            archive.add(runtime / member, member, filter=_anonymous)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
