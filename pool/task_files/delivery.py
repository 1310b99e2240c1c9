"""Moving one attempt's results from its inbox to their places, and recording what it printed."""

import base64
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glidepool.pilot import fields, outbox
from glidepool.pool.task_files import placing, remaps
from glidepool.pool.task_files.placing import MadeFile, Placer
from glidepool.pool.task_files.record import Name, Printed, Record, TaskKind
from glidepool.pool.task_files.store import Store, stamp

KEPT = 20_000  # bytes from the end of each stream of an attempt that failed
NOTE_KINDS = ("left", "dead_link")
# A note of this kind says why a job's results could not be put in their places.
UNDELIVERED = "undelivered"


class Delivery:
    """The delivery of one attempt's results, which have arrived in its inbox."""

    def __init__(
        self, record: Record, job: str, run: int, attempt: fields.Fields, bell: fields.Fields
    ) -> None:
        """`attempt` is from the hook, and `bell` from the job's node."""
        self._record = record
        self._job = job
        self._run = run
        self._attempt = attempt
        self._bell = bell
        self._inbox = fields.one(attempt, "inbox")
        self._ending = fields.one(bell, "ending")
        self._remaps = remaps.parse(fields.one(attempt, "remaps"))
        self._start = fields.one(attempt, "start")
        self._into = fields.one(attempt, "into")
        # A job that has failed may be retried, and then needs the same inputs.
        self._needed_again: set[str] = set()
        if self._ending != "succeeded":
            self._needed_again.update(map(os.path.realpath, attempt.get("read", ())))

    def deliver(self) -> None:
        """Name the results, move them, and record them.

        The names are recorded first, so that a delivery which is cut short can be repeated.
        """
        record = self._record
        tails = {stream: self._tail(stream) for stream in outbox.STREAMS}
        cluster, _, _ = self._job.partition(".")
        with record.transaction():
            record.number(int(cluster))
            placer = Placer(record, self._job, self._run)
            placer.clear_earlier_attempts()
            names = [placer.name(result) for result in self._results(placer)]
        for name in names:
            placing.move(f"{self._inbox}/{name.made}", name.path)
        with record.transaction():
            for name in names:
                record.give(name._replace(stamp=stamp(name.path)))
            self._record_streams({name.made: name for name in names}, tails)
            notes = {kind: self._bell.get(kind, [])[: outbox.NOTED] for kind in NOTE_KINDS}
            record.set_notes(self._job, notes)

    def _results(self, placer: Placer) -> Iterator[MadeFile]:
        """All that is in the inbox, each with the path for which it is bound."""
        is_run = self._record.rules().kind is TaskKind.RUN
        yield from self._streams(is_run)
        yield from self._files(placer, is_run)

    def _streams(self, is_run: bool) -> Iterator[MadeFile]:
        folder = "" if is_run else self._into
        for stream in outbox.STREAMS:
            path = fields.one(self._attempt, stream)
            if path and os.path.isfile(f"{self._inbox}/{stream}"):
                wanted = os.path.join(self._start, folder, remaps.apply(self._remaps, path))
                yield self._result(stream, wanted, os.path.basename(path), may_replace=not is_run)

    def _files(self, placer: Placer, is_run: bool) -> Iterator[MadeFile]:
        """The files that the job has made. Its empty folders are made on the way."""
        top = f"{self._inbox}/files"
        for parent, folders, files in os.walk(top):
            folders.sort()
            # An empty folder goes through the loop once, as a file without a name.
            is_empty_folder = not files and not folders and parent != top
            entries = [""] if is_empty_folder else sorted(files)
            for file in entries:
                name = os.path.relpath(f"{parent}/{file}", top)
                remapped = remaps.apply(self._remaps, name)
                if remaps.is_url(remapped) or remapped == os.devnull:
                    continue
                if remapped.endswith("/"):
                    remapped += file
                is_remapped = remapped != name
                wanted = os.path.join(self._folder_for(placer, is_run, is_remapped), remapped)
                if is_empty_folder:
                    # If its name is taken, nothing is lost.
                    with suppress(OSError):
                        os.makedirs(wanted, exist_ok=True)
                else:
                    may_replace = not is_run or is_remapped
                    yield self._result(f"files/{name}", wanted, name, may_replace)

    def _folder_for(self, placer: Placer, is_run: bool, is_remapped: bool) -> str:
        """The folder to which a file's name, after any remap, is relative."""
        if not is_run:
            return os.path.join(self._start, self._into)
        if is_remapped:
            return self._start
        # `glidepool run` gathers only the files of jobs that have succeeded. Those of a job that
        # has failed would take the names of good ones.
        if self._into and self._ending == "succeeded":
            return os.path.join(self._start, self._into)
        return placer.folder_of(self._job)

    def _result(self, made: str, wanted: str, spare: str, may_replace: bool) -> MadeFile:
        rules = self._record.rules()
        # A stream's path that begins with task-N/ means the task's own folder, which may have had
        # to take another name.
        usual = f"{rules.start}/task-{rules.task}/"
        if rules.owns_folder and made in outbox.STREAMS and wanted.startswith(usual):
            in_own_folder = f"{self._record.folder()}/{wanted.removeprefix(usual)}"
            return MadeFile(made, in_own_folder, spare, may_replace=False)
        spoils_input = bool(self._needed_again) and os.path.realpath(wanted) in self._needed_again
        return MadeFile(made, wanted, spare, may_replace, spoils_input)

    def _tail(self, stream: str) -> bytes:
        """The end of a stream, if the attempt has failed."""
        path = Path(self._inbox, stream)
        if self._ending == "succeeded" or not path.is_file():
            return b""
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - KEPT))
            return file.read(KEPT)

    def _record_streams(self, names: dict[str, Name], tails: dict[str, bytes]) -> None:
        for stream in outbox.STREAMS:
            if stream not in self._attempt:
                continue
            # Both streams may have gone to one file, which is then called "output".
            file = stream if stream in names else "output"
            if file in names:
                path = names[file].path
                printed = Printed(self._run, self._ending, tails[file], path, stamp(path))
                self._record.add_printed(self._job, stream, printed)


def record_stopped(store: Store, job: str, run: int, bell: fields.Fields) -> None:
    """Record an attempt that HTCondor stopped. Only the end of each stream is left of it."""
    with Record(store) as record, record.transaction():
        for stream in outbox.STREAMS:
            tail = base64.b64decode(fields.one(bell, stream))
            record.add_printed(job, stream, Printed(run, "stopped", tail))
