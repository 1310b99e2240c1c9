"""Finding or fetching HTCondor once, and giving each pool a copy that it keeps."""

import hashlib
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import platformdirs

from glidepool.pool import files
from glidepool.pool.condor.runtime import bundle, sources, versions
from glidepool.pool.condor.runtime.sources import Progress
from glidepool.pool.errors import GlidepoolError


def install(target: Path, named: str | None, progress: Progress) -> None:
    """Make `target` the runtime that the settings name. It stays until they name another."""
    if is_current(target, named):
        return
    draft = target.with_name(f"{target.name}.new")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(find(named, progress), draft, symlinks=True)
    files.write(draft / "source.json", json.dumps(named))
    shutil.rmtree(target, ignore_errors=True)
    draft.rename(target)


def check(target: Path) -> str:
    """The version of a pool's own copy, if that works."""
    version = sources.version_at(target)
    versions.require_usable(
        version, f"With the pool down, delete {target} and any pool.htcondor; up then fetches one."
    )
    return version


def is_current(target: Path, named: str | None) -> bool:
    """Whether a pool's copy was made from the source that the settings now name."""
    record = target / "source.json"
    return record.exists() and json.loads(record.read_text()) == named


def find(named: str | None, progress: Progress) -> Path:
    """The cached runtime from the first source that works."""
    if named:
        return _cached(_stamp(named), lambda work: sources.named(named, work, progress), progress)
    installed = sources.installed()
    if installed and versions.is_usable(sources.version_at(installed)):
        return _cached(_stamp(str(installed)), lambda work: installed, progress)
    fetchers = [sources.official]
    if sources.is_debian():
        fetchers.insert(0, sources.debian)
    # A source whose runtime is in the cache already is tried first.
    fetchers.sort(key=lambda fetch: not _entry(fetch.__name__).exists())
    problems = []
    for fetch in fetchers:
        try:
            return _cached(fetch.__name__, partial(fetch, progress=progress), progress)
        except GlidepoolError as error:
            problems.append(str(error))
    raise GlidepoolError(
        f"cannot fetch HTCondor: {'; '.join(problems)}\n"
        f"Install HTCondor {versions.IN_WORDS}, "
        "or name a prefix or tarball as pool.htcondor in the settings."
    )


def _cached(key: str, unpack: Callable[[Path], Path], progress: Progress) -> Path:
    """The cache's entry for `key`, made if new. It appears whole, by a rename, or not at all."""
    entry = _entry(key)
    if entry.exists():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    work = entry.parent / "work"
    progress("Looking for HTCondor", 0, 0)
    with files.locked(entry.parent / "lock"):
        if not entry.exists():
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            try:
                root = unpack(work)
                progress("Packing HTCondor for pilots", 0, 0)
                versions.require_usable(bundle.build(root, work / "runtime"))
                (work / "runtime").rename(entry)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    return entry


def _entry(key: str) -> Path:
    digest = hashlib.sha256(f"{key} {versions.TESTED} {bundle.LAYOUT}".encode()).hexdigest()[:16]
    return platformdirs.user_cache_path("glidepool") / f"htcondor-{digest}"


def _stamp(source: str) -> str:
    """The cache's key for a source. That of a local one changes when its files do."""
    path = Path(source)
    for file in (path / "sbin/condor_master", path / "usr/sbin/condor_master", path):
        if file.is_file():
            return f"{source} {file.stat().st_mtime_ns}"
    return source
