"""The files that a submission reads and the folders that it writes to."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from glidepool.frontend.submission import source
from glidepool.frontend.submission.dry_run import STAND_IN_TASK, DryRun
from glidepool.pool.errors import GlidepoolError


class MissingInputs(GlidepoolError):
    def __init__(self, name: str, paths: list[str]) -> None:
        more = f", nor {len(paths) - 1:,} more" * (len(paths) > 1)
        super().__init__(f"{name}: cannot find {paths[0]}{more}. Nothing is queued.")
        self.paths = paths


class Folders:
    """Those that are made here go again, unless they are kept."""

    def __init__(self) -> None:
        self._made: list[Path] = []

    def __enter__(self) -> "Folders":
        return self

    def __exit__(self, *error: object) -> None:
        for folder in reversed(self._made):
            with suppress(OSError):
                folder.rmdir()

    def make(self, paths: Iterable[str]) -> None:
        for path in map(Path, paths):
            missing = [] if path.is_dir() else [folder for folder in (path, *path.parents) if not folder.is_dir()]
            for folder in reversed(missing):
                try:
                    folder.mkdir(exist_ok=True)
                except OSError as error:
                    raise GlidepoolError(f"cannot make the folder {folder}: {error.strerror}") from error
                self._made.append(folder)

    def keep(self) -> None:
        self._made.clear()


def check_paths(jobs: DryRun, name: str, confined: bool) -> set[str]:
    """See that every input is there, and return the folders that outputs need."""
    starts = list(jobs.strings("Iwd"))
    programs = {
        path for path, sent in zip(jobs.strings("Cmd"), jobs.flags("TransferExecutable", True), strict=True) if sent
    }
    lists = {*zip(starts, jobs.strings("TransferInput"), strict=True)}
    read = {(start, item.strip()) for start, items in lists for item in items.split(",")}
    read |= {
        (start, path)
        for start, path, sent in zip(starts, jobs.strings("In"), jobs.flags("TransferIn", True), strict=True)
        if sent
    }
    written = {pair for key in ("Out", "Err", "UserLog") for pair in zip(starts, jobs.strings(key), strict=True)}
    for start, remaps in {*zip(starts, jobs.strings("TransferOutputRemaps"), strict=True)}:
        written |= {(start, remap.partition("=")[2].strip()) for remap in remaps.split(";")}
    inputs = _local({pair for pair in read if str(STAND_IN_TASK) not in pair[1]})  # those are the task's own outputs
    folders = _local({(start, path.rpartition("/")[0] or ".") for start, path in written if _is_local(path)})
    if confined:
        here = f"{Path.cwd()}/"
        if outside := sorted(path for path in inputs | folders if not f"{path}/".startswith(here)):
            shown = os.path.relpath(outside[0]) if outside[0].startswith(str(Path.cwd().parent)) else outside[0]
            rule = "from another machine, files are named from the current folder down, with no leading / or .."
            raise GlidepoolError(f"{name}: {rule}: {shown}")
    _check_inputs(sorted(inputs | set(filter(_is_local, programs))), name)
    for program in filter(_is_local, programs):
        source.check_program(_shown(program), name)
    if shut := [folder for folder in folders if Path(folder).is_dir() and not os.access(folder, os.W_OK)]:
        raise GlidepoolError(f"{name}: you may not write outputs to {shut[0]}")
    return folders


def shared_outputs(jobs: DryRun) -> list[str]:
    outputs = Counter(zip(jobs.strings("Iwd"), jobs.strings("Out"), strict=True))
    shared = (path for (_, path), count in outputs.most_common(2) if count > 1 and _is_local(path))
    return [
        f"several jobs write their output to {path}, each over the last; put $(Process) in its name" for path in shared
    ][:1]


def _check_inputs(paths: list[str], name: str) -> None:
    unreadable = [path for path in paths if not os.access(path, os.R_OK)]
    if missing := [_shown(path) for path in unreadable if not os.access(path, os.F_OK)]:
        raise MissingInputs(name, missing)
    if unreadable:
        raise GlidepoolError(f"{name}: you may not read {unreadable[0]}")


def _local(pairs: set[tuple[str, str]]) -> set[str]:
    return {os.path.normpath(path if path[0] == "/" else f"{start}/{path}") for start, path in pairs if _is_local(path)}


def _is_local(path: str) -> bool:
    """Not a URL, nor a name that is known only once the job has a node."""
    return path not in ("", "/dev/null") and "://" not in path and "$$(" not in path


def _shown(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}/")
