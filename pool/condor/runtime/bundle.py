"""Turning an HTCondor installation into a runtime: a folder that runs anywhere on its architecture.

`real/` holds the programs, `lib/` their loader and libraries, and `bin/` a wrapper for each program
that runs it through that loader. So no LD_LIBRARY_PATH is needed, and none leaks into a job.
"""

import shutil
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glidepool.pool.condor.runtime import sources
from glidepool.pool.condor.runtime.libraries import CannotLoad, Finder
from glidepool.pool.errors import GlidepoolError

LAYOUT = 4  # raise it when a runtime's content changes, so that cached ones are built again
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
{first}exec "$top/lib/{loader}" --library-path "$top/lib" "$top/real/{name}" "$@"
"""
# A GPU's libraries are the node's, and may need a newer C or C++ library than ours. If the node's
# are new enough to run the program, they suit both.
_NATIVE_FIRST = {
    "condor_gpu_discovery": '"$top/real/condor_gpu_discovery" "$@" 2>/dev/null && exit\n'
}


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
    finder = Finder.under(prefix)
    loader = finder.loader
    required = [found[name] for name in PILOT_PROGRAMS + POOL_PROGRAMS]
    try:
        libraries = finder.all_for(required)
    except CannotLoad as error:
        raise GlidepoolError(f"this HTCondor cannot run here: {error}") from None
    late = {name: path for name in OPENED_LATE if (path := finder.find(name))}
    libraries |= late
    for file in {*found.values(), *late.values()} - {*required}:
        with suppress(CannotLoad):  # A pool works without these.
            libraries |= finder.listed(file)
    for name, file in libraries.items():
        shutil.copy(file, runtime / "lib" / name)
    for name, file in found.items():
        shutil.copy(file, runtime / "real" / name)
        wrapper = _WRAPPER.format(loader=loader.name, name=name, first=_NATIVE_FIRST.get(name, ""))
        (runtime / "bin" / name).write_text(wrapper)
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


def _pack(runtime: Path, loader: str) -> None:
    """Pack the part of the runtime that a pilot needs as pilot.tar.gz."""
    lib = runtime / "lib"
    finder = Finder(lib / loader, (lib,))
    libraries = finder.all_for(runtime / "real" / name for name in PILOT_PROGRAMS)
    members = [f"{folder}/{name}" for folder in ("bin", "real") for name in PILOT_PROGRAMS]
    members += [f"lib/{name}" for name in sorted(libraries)]
    with tarfile.open(runtime / "pilot.tar.gz", "w:gz", compresslevel=6) as archive:
        for member in members:
            archive.add(runtime / member, member, filter=_anonymous)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
