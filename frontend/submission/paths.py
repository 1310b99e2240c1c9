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
from glidepool.pool.errors import GlidepoolError, NotQueued
from glidepool.pool.task_files import remaps
from glidepool.pool.task_files.hook import name_on_node
from glidepool.pool.task_files.store import STAND_IN_TASK

_HOW_TO_TELL_APART = "Rename one, or set preserve_relative_paths = true"


class MissingInputs(NotQueued):
    """Files that jobs are to read are not there."""

    def __init__(self, name: str, paths: list[str]) -> None:
        more = f", nor {len(paths) - 1:,} more" if len(paths) > 1 else ""
        super().__init__(name, f"cannot find {paths[0]}{more}. Nothing is queued.")
        self.paths = paths


class NewFolders:
    """Makes folders, and removes them again on leaving its context, unless told to keep them."""

    def __init__(self) -> None:
        self._made: list[Path] = []

    def __enter__(self) -> "NewFolders":
        return self

    def __exit__(self, *error: object) -> None:
        for folder in reversed(self._made):
            with suppress(OSError):
                folder.rmdir()

    def make(self, paths: Iterable[str]) -> None:
        for path in map(Path, paths):
            if path.is_dir():
                continue
            missing = [folder for folder in (path, *path.parents) if not folder.is_dir()]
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
    """The folder in which its relative paths begin."""
    items: tuple[str, ...]
    program: str
    keeps_paths: bool

    def paths(self) -> set[str]:
        """The paths on this machine, less any with the task's number: those are not there yet."""
        named = (item for item in (*self.items, self.program) if _is_local(item))
        paths = (os.path.join(self.start, item).rstrip("/") or "/" for item in named)  # noqa: PTH118
        return {path for path in paths if str(STAND_IN_TASK) not in path}


class _Written(NamedTuple):
    """A file that a job writes, as it names it, and the folder in which the job starts."""

    start: str
    path: str


@dataclass(frozen=True)
class Files:
    """What the jobs of a submission read, and where they write."""

    readings: Counter[Reading]
    """Each with the number of its jobs."""
    read: Counter[str]
    """Files and folders, each with the number of jobs that read it."""
    folders: set[str]
    """The folders that outputs need."""
    has_urls: bool

    @property
    def starts(self) -> set[str]:
        return {reading.start for reading in self.readings}

    def shown(self) -> list[str]:
        """The inputs for people to read, with a slash after each folder."""
        names = set()
        for path in self.read:
            name = _shown(os.path.normpath(path))
            names.add(f"{name}/" if Path(path).is_dir() else name)
        return sorted(names)

    def protected(self, found: Mapping[str, list[str]]) -> set[str]:
        """What no result may replace: programs, and files that several jobs read.

        `found` has the files at or under each path that is read.
        """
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
    """What the jobs read, each with the number of jobs that read just that."""

    def sent(attribute: str, flag: str) -> Iterator[str]:
        pairs = zip(jobs.strings(attribute), jobs.flags(flag, True), strict=True)
        return (path if is_sent and path != "/dev/null" else "" for path, is_sent in pairs)

    # Equal jobs are counted first, so that a list that many of them share is split only once.
    counts = Counter(
        zip(
            jobs.strings("Iwd"),
            jobs.strings("TransferInput"),
            sent("In", "TransferIn"),
            sent("Cmd", "TransferExecutable"),
            jobs.flags("PreserveRelativePaths", False),
            strict=True,
        )
    )
    found: Counter[Reading] = Counter()
    for (start, inputs, stdin, program, keeps_paths), count in counts.items():
        items = tuple(_items(f"{inputs},{stdin}"))
        found[Reading(start, items, program, keeps_paths)] += count
    return found


def check(jobs: DryRun, name: str, confined: bool) -> Files:
    """See that every input is there, and that no two files of a job would have one name."""
    distinct = readings(jobs)
    read: Counter[str] = Counter()
    for reading, count in distinct.items():
        read.update(dict.fromkeys(reading.paths(), count))
    programs = {reading.program for reading in distinct}
    written = _written(jobs)
    folders = {_folder_of(file) for file in written if _is_local(file.path)}
    if confined:
        _confine({os.path.normpath(path) for path in read.keys() - programs} | folders, name)
    _check_inputs(sorted(read), name)
    for program in filter(_is_local, programs):
        submit_text.check_program(_shown(program), name)
    for reading in distinct:
        _check_input_names(reading, name)
    _check_output_names(jobs, name)
    _check_direct_outputs(jobs, name)
    for folder in folders:
        if Path(folder).is_dir() and not os.access(folder, os.W_OK):
            raise NotQueued(name, f"you may not write outputs to {folder}")
    named = [file.path for file in written]
    named += [item for reading in distinct for item in reading.items]
    has_urls = any(map(remaps.is_url, named)) or jobs.has("OutputDestination")
    return Files(distinct, read, folders, has_urls)


def shared_outputs(jobs: DryRun) -> list[str]:
    """A warning, if several jobs have one file for their standard output."""
    outputs = Counter(zip(jobs.strings("Iwd"), jobs.strings("Out"), strict=True))
    # The commonest may be /dev/null, so the next is looked at too.
    for (_, path), count in outputs.most_common(2):
        if count > 1 and _is_local(path):
            return [
                f"several jobs have {path} as their output, and only one gets that name; "
                "put $(Process) in it"
            ]
    return []


def _written(jobs: DryRun) -> set[_Written]:
    """Streams, logs, the targets of remaps, and the folders in which results are gathered."""
    starts = list(jobs.strings("Iwd"))

    def distinct(attribute: str) -> set[tuple[str, str]]:
        return set(zip(starts, jobs.strings(attribute), strict=True))

    written: set[_Written] = set()
    for attribute in ("Out", "Err", "UserLog"):
        written.update(_Written(start, path) for start, path in distinct(attribute))
    for start, rules in distinct("TransferOutputRemaps"):
        written.update(_Written(start, target) for target in remaps.parse(rules).values())
    for start, folder in distinct("OutputDirectory"):
        if folder:
            written.add(_Written(start, f"{folder}/"))
    return written


def _folder_of(file: _Written) -> str:
    # With a letter added, a path that ends in a slash has that very folder for its parent.
    return os.path.normpath(Path(file.start, file.path + "x").parent)


def _confine(paths: set[str], name: str) -> None:
    """Refuse any path that is not under the current folder."""
    here = Path.cwd()
    prefix = f"{here}/"
    outside = [path for path in paths if not f"{path}/".startswith(prefix)]
    if not outside:
        return
    shown = min(outside)
    if shown.startswith(str(here.parent)):
        shown = os.path.relpath(shown)
    raise NotQueued(
        name,
        f"from another machine, files are named from the current folder down, "
        f"with no leading / or ..: {shown}",
    )


def _check_inputs(paths: list[str], name: str) -> None:
    unreadable = [path for path in paths if not os.access(path, os.R_OK)]
    missing = [path for path in unreadable if not os.access(path, os.F_OK)]
    if missing:
        raise MissingInputs(name, [_shown(os.path.normpath(path)) for path in missing])
    if unreadable:
        raise NotQueued(name, f"you may not read {unreadable[0]}")


def _check_input_names(reading: Reading, name: str) -> None:
    """Refuse two inputs that would have one name on the node.

    Folders of one name are joined there, so it is their files that must differ.
    """
    names_on_node = {
        item: name_on_node(item, reading.keeps_paths and item != reading.program)
        for item in (*reading.items, reading.program)
        if item not in ("", "/dev/null") and not item.startswith("glidepool://")
    }
    if _cannot_clash(names_on_node, reading.keeps_paths):
        return
    origins: dict[PurePath, str] = {}
    for item, item_on_node in names_on_node.items():
        top = Path(reading.start, item)
        files = [top]
        if _is_local(item) and top.is_dir():
            files = [found.path for found in walking.walk(top) if not found.is_folder]
        for file in files:
            on_node = PurePath(item_on_node, file.relative_to(top))
            origin = str(file) if _is_local(item) else item
            earlier = origins.setdefault(on_node, origin)
            if os.path.realpath(earlier) != os.path.realpath(origin):
                raise NotQueued(
                    name,
                    f"{_shown(earlier)} and {_shown(origin)} would both be {on_node} "
                    f"in the job's folder. {_HOW_TO_TELL_APART}",
                )


def _cannot_clash(names_on_node: Mapping[str, str], keeps_paths: bool) -> bool:
    """Whether the inputs' names alone rule out a clash, so that no folder need be walked."""
    if keeps_paths:
        return all(_is_local(item) and not item.startswith("/") for item in names_on_node)
    # An input with no name on the node is a folder's contents, which could be called anything.
    names = names_on_node.values()
    return all(names) and len(set(names)) == len(names)


def _check_output_names(jobs: DryRun, name: str) -> None:
    """Refuse two outputs of one job that would come back under one name."""
    lists = jobs.strings("TransferOutput")
    keeping = jobs.flags("PreserveRelativePaths", False)
    for outputs, keeps_paths in set(zip(lists, keeping, strict=True)):
        origins: dict[str, str] = {}
        for item in _items(outputs):
            arrival = name_on_node(item, keeps_paths)
            if not arrival:
                continue
            earlier = origins.setdefault(arrival, item)
            if PurePath(earlier) != PurePath(item):
                raise NotQueued(
                    name,
                    f"{earlier} and {item} would both come back as {arrival}. {_HOW_TO_TELL_APART}",
                )


def _check_direct_outputs(jobs: DryRun, name: str) -> None:
    """Refuse jobs that would stream to one file, or send to one URL.

    Such outputs pass no receiver, so the jobs would write over each other.
    """
    writers: Counter[str] = Counter()
    columns = zip(
        jobs.strings("Iwd"),
        jobs.strings("Out"),
        jobs.strings("Err"),
        jobs.strings("TransferOutput"),
        jobs.strings("TransferOutputRemaps"),
        jobs.flags("StreamOut", False),
        jobs.flags("StreamErr", False),
        strict=True,
    )
    for start, output, error, listed, rules, streams_output, streams_error in columns:
        streamed = set()
        if streams_output:
            streamed.add(output)
        if streams_error:
            streamed.add(error)
        for path in filter(_is_local, streamed):
            writers[path if path.startswith("/") else f"{start}/{path}"] += 1
        if "://" in rules:
            # Only files that the job names count: a rule alone may be for one that few jobs make.
            parsed = remaps.parse(rules)
            targets = {remaps.apply(parsed, item) for item in (*_items(listed), output)}
            writers.update(url for url in targets if remaps.is_url(url) and "$$(" not in url)
    for place, count in writers.most_common(1):
        if count > 1:
            raise NotQueued(
                name,
                f"{count:,} jobs would write {_shown(place)}, each over the last. "
                "Put $(Process) in it",
            )


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _is_local(path: str) -> bool:
    """Whether it is a file here: no URL, nor a name that is known only once the job has a node."""
    return path not in ("", "/dev/null") and not remaps.is_url(path) and "$$(" not in path


def _shown(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}/")
