"""The Python API's datasets: `Pool().data`."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from glidepool.data import changes, listing
from glidepool.data.files import Change, Replica
from glidepool.data.listing import Progress
from glidepool.factory.protocol import dataset_calls as calls
from glidepool.factory.protocol.wire import Answerer
from glidepool.frontend.calls import Submit
from glidepool.frontend.submission import Task, datasets
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.errors import GlidepoolError

SENT_AT_ONCE = 2000  # files


class Datasets:
    """The catalogue of a pool."""

    def __init__(self, backend: Answerer, is_remote: bool) -> None:
        self._ask = backend.ask
        self._is_remote = is_remote

    def add(
        self,
        name: str,
        source: str | os.PathLike[str],
        vo: str | None = None,
        progress: Progress = lambda *_: None,
    ) -> int:
        """From a folder or a list. The files stay where they are. Returns their number."""
        dataset, path, named = self._ask(calls.BeginDataset(name, vo)), Path(source), None
        try:
            files = (listing.from_folder if path.is_dir() else listing.from_list)(path, progress)
            if not files:
                raise GlidepoolError(f"{path} holds no file")
            if self._is_remote and any(
                not (r.place or r.is_url) for file in files for r in file.replicas
            ):
                raise GlidepoolError(
                    "pilots cannot reach this machine's files. List URLs, or paths at sites"
                )
            for first in range(0, len(files), SENT_AT_ONCE):
                self._ask(calls.AddFiles(dataset, first, files[first : first + SENT_AT_ONCE]))
            named = name
        finally:
            self._ask(calls.FinishDataset(dataset, named))
        return len(files)

    def update(self, name: str) -> list[str]:
        """Take in the files that have changed at their path or URL, and return those. Other copies become outdated."""
        found = changes.find(self._ask(calls.ListSuspects(name, bad_too=True)))
        contents: dict[int, Change] = {}
        for change in (change for change in found if change.is_real):
            if (other := contents.setdefault(change.number, change)).sha256 != change.sha256:
                raise GlidepoolError(
                    f"{other.replica} and {change.replica} have both changed, and now differ"
                )
        # What was only touched comes first, since it is outdated by a real change of its file.
        found.sort(key=lambda change: change.is_real)
        for first in range(0, len(found), changes.NOTED_AT_ONCE):
            self._ask(calls.UpdateFiles(name, found[first : first + changes.NOTED_AT_ONCE]))
        time.sleep(
            -time.time() % 1
        )  # attempts are recorded in whole seconds, and the next must count as later
        return [change.replica for change in found if change.is_real]

    def all(self) -> list[calls.DatasetRow]:
        return self._ask(calls.ListDatasets())

    def files(self, name: str) -> list[calls.DatasetFileRow]:
        return self._ask(calls.ListFiles(name))

    def forget(self, name: str) -> None:
        """No file is deleted, and tasks over it carry on."""
        self._ask(calls.ForgetDataset(name))

    def replicate(
        self,
        name: str,
        sites: Sequence[str] = (),
        nodes: Sequence[str] = (),
        copies: int = 1,
        vo: str | None = None,
    ) -> Task | None:
        """Start a task that spreads copies over these sites, and the nodes of those. None if they are there."""
        split = self._ask(calls.PlanCopies(name, sites, nodes, copies))
        return self._start(split, f"data replicate {name}", vo)

    def verify(
        self, name: str, vo: str | None = None, progress: Progress = lambda *_: None
    ) -> Task | None:
        """Check the replicas that this machine can read, and start a task for those at sites, if there are any."""
        files = self.files(name)
        for number, file in enumerate(files):
            progress("Reading the files", number, len(files))
            for known in file["replicas"]:
                replica = Replica.parse(known["replica"])
                is_readable = not replica.place and (replica.is_url or not self._is_remote)
                if is_readable and (problem := _problem(replica, file)) != known["problem"]:
                    self._ask(calls.NoteReplica(name, number, replica._replace(problem=problem)))
        return self._start(self._ask(calls.PlanVerification(name)), f"data verify {name}", vo)

    def progress(self, task: int) -> calls.DatasetProgress:
        """A task's `files`, each processed, failed or left; and the `bytes` that were local, cached and fetched."""
        return self._ask(calls.GetDatasetProgress(task))

    def _start(self, plan: calls.TaskPlan, shown: str, vo: str | None) -> Task | None:
        if not plan.parts:
            return None
        text = datasets.for_places(replace(plan, vo=plan.vo or vo or ""), shown)
        return self._ask(Submit(Source(shown, text)))


def _problem(replica: Replica, file: calls.DatasetFileRow) -> str:
    try:
        return "its checksum is wrong" * (
            listing.examine(replica)[:2] != (file["size"], file["sha256"])
        )
    except GlidepoolError as error:
        return str(error).removeprefix(f"cannot read {replica}: ")[:200]
