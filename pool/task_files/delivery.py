"""Moving one attempt's results from its inbox to their places, and recording what it printed."""

import base64
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glidepool.pilot import fields, outbox
from glidepool.pool.task_files import placing, remaps
from glidepool.pool.task_files.placing import Placer, Result
from glidepool.pool.task_files.record import Kind, Name, Printed, Record
from glidepool.pool.task_files.store import Store, stamp

KEPT = 20_000  # bytes from the end of each stream of an attempt that failed
NOTE_KINDS = ("left", "dead_link")
UNDELIVERED = "undelivered"  # the kind of a note that says why results could not be put in place


class Delivery:
    def __init__(
        self, record: Record, job: str, run: int, attempt: fields.Fields, bell: fields.Fields
    ) -> None:
        """`attempt` is from the hook, and `bell` from the job's node."""
        self._record, self._job, self._run = record, job, run
        self._attempt, self._bell = attempt, bell
        self._inbox = fields.one(attempt, "inbox")
        self._ending = fields.one(bell, "ending")
        self._remaps = remaps.parse(fields.one(attempt, "remaps"))
        self._start = fields.one(attempt, "start")
        self._into = fields.one(attempt, "into")
        self._needed_again = (
            set()
            if self._ending == "succeeded"
            else set(map(os.path.realpath, attempt.get("read", ())))
        )

    def deliver(self) -> None:
        """Names are given out first, so that a delivery which is cut short can be repeated."""
        record = self._record
        tails = {stream: self._tail(stream) for stream in outbox.STREAMS}
        with record.transaction():
            record.number(int(self._job.partition(".")[0]))
            placer = Placer(record, self._job, self._run)
            placer.clear_earlier_attempts()
            names = [placer.name(result) for result in self._results(placer)]
        for name in names:
            placing.move(f"{self._inbox}/{name.made}", name.path)
        with record.transaction():
            for name in names:
                record.give(name._replace(stamp=stamp(name.path)))
            self._record_streams({name.made: name for name in names}, tails)
            record.set_notes(
                self._job, {kind: self._bell.get(kind, [])[: outbox.NOTED] for kind in NOTE_KINDS}
            )

    def _results(self, placer: Placer) -> Iterator[Result]:
        is_run = self._record.rules().kind is Kind.RUN
        for stream in outbox.STREAMS:
            path = fields.one(self._attempt, stream)
            if path and os.path.isfile(f"{self._inbox}/{stream}"):
                wanted = os.path.join(
                    self._start, "" if is_run else self._into, remaps.apply(self._remaps, path)
                )
                yield self._result(stream, wanted, os.path.basename(path), may_replace=not is_run)
        top = f"{self._inbox}/files"
        for parent, folders, files in os.walk(top):
            folders.sort()
            for file in sorted(files) if files or folders or parent == top else [""]:
                name = os.path.relpath(f"{parent}/{file}", top)
                remapped = remaps.apply(self._remaps, name)
                if remaps.is_url(remapped) or remapped == os.devnull:
                    continue
                if remapped.endswith("/"):
                    remapped += file
                # Of a job that failed, run gathers nothing: its files would take the names of good ones.
                is_gathered = (
                    not is_run or remapped != name or (self._into and self._ending == "succeeded")
                )
                base = (
                    self._start
                    if is_run and remapped != name
                    else os.path.join(self._start, self._into)
                )
                wanted = os.path.join(
                    base if is_gathered else placer.folder_of(self._job), remapped
                )
                if file:
                    yield self._result(
                        f"files/{name}", wanted, name, may_replace=not is_run or remapped != name
                    )
                else:
                    with suppress(
                        OSError
                    ):  # an empty folder whose name is taken holds nothing to lose
                        os.makedirs(wanted, exist_ok=True)

    def _result(self, made: str, wanted: str, spare: str, may_replace: bool) -> Result:
        """Names that begin with task-N/ mean the task's own folder, which may have had to take another name."""
        rules = self._record.rules()
        usual = f"{rules.start}/task-{rules.task}/"
        if rules.owns_folder and made in outbox.STREAMS and wanted.startswith(usual):
            return Result(
                made, f"{self._record.folder()}/{wanted.removeprefix(usual)}", spare, False
            )
        spoils_input = bool(self._needed_again) and os.path.realpath(wanted) in self._needed_again
        return Result(made, wanted, spare, may_replace, spoils_input)

    def _tail(self, stream: str) -> bytes:
        path = Path(self._inbox, stream)
        if self._ending == "succeeded" or not path.is_file():
            return b""
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - KEPT))
            return file.read(KEPT)

    def _record_streams(self, names: dict[str, Name], tails: dict[str, bytes]) -> None:
        for stream in filter(self._attempt.__contains__, outbox.STREAMS):
            file = stream if stream in names else "output"  # one file may have both
            if file in names:
                path = names[file].path
                printed = Printed(self._run, self._ending, tails[file], path, stamp(path))
                self._record.add_printed(self._job, stream, printed)


def record_stopped(store: Store, job: str, run: int, bell: fields.Fields) -> None:
    """Of an attempt that HTCondor stopped there is only the end of each stream."""
    with Record(store) as record, record.transaction():
        for stream in outbox.STREAMS:
            record.add_printed(
                job, stream, Printed(run, "stopped", base64.b64decode(fields.one(bell, stream)))
            )
