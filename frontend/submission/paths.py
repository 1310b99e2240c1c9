"""The files that a submission reads and the folders that it writes to."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from glidepool.frontend.submission import submit_text
from glidepool.frontend.submission.dry_run import DryRun
from glidepool.pool import walking
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.task_files import remaps
from glidepool.pool.task_files.hook import name_on_node
from glidepool.pool.task_files.store import STAND_IN_TASK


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
            missing = (
                []
                if path.is_dir()
                else [folder for folder in (path, *path.parents) if not folder.is_dir()]
            )
            for folder in reversed(missing):
                try:
                    folder.mkdir(exist_ok=True)
                except OSError as error:
                    raise GlidepoolError(
                        f"cannot make the folder {folder}: {error.strerror}"
                    ) from error
                self._made.append(folder)

    def keep(self) -> None:
        self._made.clear()


class Reading(NamedTuple):
    """What one job reads, as it names it."""

    start: str
    items: tuple[str, ...]
    program: str
    keeps_paths: bool

    def paths(self) -> set[str]:
        """Those of this machine that are there before the task runs."""
        named = (item for item in (*self.items, self.program) if _is_local(item))
        paths = (os.path.join(self.start, item).rstrip("/") or "/" for item in named)  # noqa: PTH118
        return {path for path in paths if str(STAND_IN_TASK) not in path}


@dataclass(frozen=True)
class Files:
    readings: Counter[Reading]
    """Each with the number of its jobs."""
    read: Counter[str]
    """Files and folders, each with the number of jobs that read it."""
    folders: set[str]
    """Those that outputs need."""
    has_urls: bool

    @property
    def starts(self) -> set[str]:
        return {reading.start for reading in self.readings}

    def shown(self) -> list[str]:
        return sorted(
            {
                _shown(os.path.normpath(path)) + ("/" if Path(path).is_dir() else "")
                for path in self.read
            }
        )

    def protected(self, found: Mapping[str, list[str]]) -> set[str]:
        """What no result may replace: programs, and files that several jobs read. `found` has each path's files."""
        readers: Counter[str] = Counter()
        for path, jobs in self.read.items():
            readers.update(dict.fromkeys(map(os.path.realpath, found[path]), jobs))
        programs = {
            os.path.realpath(reading.program)
            for reading in self.readings
            if _is_local(reading.program)
        }
        return programs | {path for path, jobs in readers.items() if jobs > 1}


def readings(jobs: DryRun) -> Counter[Reading]:
    def sent(name: str, flag: str) -> Iterator[str]:
        pairs = zip(jobs.strings(name), jobs.flags(flag, True), strict=True)
        return (path if is_sent and path != "/dev/null" else "" for path, is_sent in pairs)

    lists = (jobs.strings("TransferInput"), sent("In", "TransferIn"))
    program, keeps_paths = (
        sent("Cmd", "TransferExecutable"),
        jobs.flags("PreserveRelativePaths", False),
    )
    found: Counter[Reading] = Counter()
    for (start, *named, program_, keeps), count in Counter(
        zip(jobs.strings("Iwd"), *lists, program, keeps_paths, strict=True)
    ).items():
        found[Reading(start, tuple(_items(",".join(named))), program_, keeps)] += count
    return found


def check(jobs: DryRun, name: str, confined: bool) -> Files:
    """See that every input is there, and that no two files of a job would have one name."""
    starts, distinct = list(jobs.strings("Iwd")), readings(jobs)
    read: Counter[str] = Counter()
    for reading, count in distinct.items():
        read.update(dict.fromkeys(reading.paths(), count))
    written = {
        pair
        for key in ("Out", "Err", "UserLog")
        for pair in zip(starts, jobs.strings(key), strict=True)
    }
    for start, rules in {*zip(starts, jobs.strings("TransferOutputRemaps"), strict=True)}:
        written |= {(start, target) for target in remaps.parse(rules).values()}
    written |= {
        (start, f"{into}/")
        for start, into in zip(starts, jobs.strings("OutputDirectory"), strict=True)
        if into
    }
    folders = {
        os.path.normpath(Path(start, path + "x").parent)
        for start, path in written
        if _is_local(path)
    }
    if confined:
        programs = {reading.program for reading in distinct}
        _confine({os.path.normpath(path) for path in read.keys() - programs} | folders, name)
    _check_inputs(sorted(read), name)
    for program in {reading.program for reading in distinct if _is_local(reading.program)}:
        submit_text.check_program(_shown(program), name)
    for reading in distinct:
        _check_input_names(reading, name)
    _check_output_names(jobs, name)
    _check_direct_outputs(jobs, name)
    if shut := [
        folder for folder in folders if Path(folder).is_dir() and not os.access(folder, os.W_OK)
    ]:
        raise GlidepoolError(f"{name}: you may not write outputs to {shut[0]}")
    named = [
        *(path for _, path in written),
        *(item for reading in distinct for item in reading.items),
    ]
    return Files(
        distinct, read, folders, any(map(remaps.is_url, named)) or jobs.has("OutputDestination")
    )


def shared_outputs(jobs: DryRun) -> list[str]:
    outputs = Counter(zip(jobs.strings("Iwd"), jobs.strings("Out"), strict=True))
    shared = [path for (_, path), count in outputs.most_common(2) if count > 1 and _is_local(path)]
    return [
        f"several jobs have {path} as their output, and only one gets that name; put $(Process) in it"
        for path in shared[:1]
    ]


def _confine(paths: set[str], name: str) -> None:
    here = f"{Path.cwd()}/"
    if outside := sorted(path for path in paths if not f"{path}/".startswith(here)):
        shown = (
            os.path.relpath(outside[0])
            if outside[0].startswith(str(Path.cwd().parent))
            else outside[0]
        )
        rule = "from another machine, files are named from the current folder down, with no leading / or .."
        raise GlidepoolError(f"{name}: {rule}: {shown}")


def _check_inputs(paths: list[str], name: str) -> None:
    unreadable = [path for path in paths if not os.access(path, os.R_OK)]
    if missing := [
        _shown(os.path.normpath(path)) for path in unreadable if not os.access(path, os.F_OK)
    ]:
        raise MissingInputs(name, missing)
    if unreadable:
        raise GlidepoolError(f"{name}: you may not read {unreadable[0]}")


def _check_input_names(reading: Reading, name: str) -> None:
    """Folders of one name are joined on the node, so it is their files that must differ."""
    named = (item for item in (*reading.items, reading.program) if item not in ("", "/dev/null"))
    items = [item for item in named if not item.startswith("glidepool://")]
    arrivals = {
        item: name_on_node(item, reading.keeps_paths and item != reading.program) for item in items
    }
    if (
        all(arrivals.values())
        and len(set(arrivals.values())) == len(arrivals)
        and not reading.keeps_paths
    ):
        return
    if reading.keeps_paths and all(_is_local(item) and not item.startswith("/") for item in items):
        return
    sources: dict[PurePath, str] = {}
    for item, arrival in arrivals.items():
        top = Path(reading.start, item)
        is_folder = _is_local(item) and top.is_dir()
        files = (
            [found.path for found in walking.walk(top) if not found.is_folder]
            if is_folder
            else [top]
        )
        for file in files:
            there, origin = (
                PurePath(arrival, file.relative_to(top)),
                str(file) if _is_local(item) else item,
            )
            if os.path.realpath(sources.setdefault(there, origin)) != os.path.realpath(origin):
                both = f"{_shown(sources[there])} and {_shown(origin)} would both be {there} in the job's folder"
                raise GlidepoolError(
                    f"{name}: {both}. Rename one, or set preserve_relative_paths = true"
                )


def _check_output_names(jobs: DryRun, name: str) -> None:
    for text, keeps_paths in {
        *zip(
            jobs.strings("TransferOutput"), jobs.flags("PreserveRelativePaths", False), strict=True
        )
    }:
        sources: dict[str, str] = {}
        for item in _items(text):
            arrival = name_on_node(item, keeps_paths)
            if arrival and PurePath(sources.setdefault(arrival, item)) != PurePath(item):
                both = f"{sources[arrival]} and {item} would both come back as {arrival}"
                raise GlidepoolError(
                    f"{name}: {both}. Rename one, or set preserve_relative_paths = true"
                )


def _check_direct_outputs(jobs: DryRun, name: str) -> None:
    """What is streamed or sent to a server passes no receiver, so two jobs would write over each other."""
    places: Counter[str] = Counter()
    columns = [
        jobs.strings(key) for key in ("Iwd", "Out", "Err", "TransferOutput", "TransferOutputRemaps")
    ]
    for start, output, error, named, rules, streams_output, streams_error in zip(
        *columns, jobs.flags("StreamOut", False), jobs.flags("StreamErr", False), strict=True
    ):
        streamed = {
            path
            for path, is_streamed in ((output, streams_output), (error, streams_error))
            if is_streamed
        }
        places.update(
            f"{start}/{path}" if path[0] != "/" else path for path in filter(_is_local, streamed)
        )
        if "://" in rules:
            # Only a file that the job names for certain: a rule alone may be for a name that few jobs make.
            targets = {remaps.apply(remaps.parse(rules), item) for item in (*_items(named), output)}
            places.update(url for url in targets if remaps.is_url(url) and "$$(" not in url)
    for place, count in places.most_common(1):
        if count > 1:
            raise GlidepoolError(
                f"{name}: {count:,} jobs would write {_shown(place)}, each over the last. Put $(Process) in it"
            )


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _is_local(path: str) -> bool:
    """Not a URL, nor a name that is known only once the job has a node."""
    return path not in ("", "/dev/null") and not remaps.is_url(path) and "$$(" not in path


def _shown(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}/")
