"""The Python API's datasets: `Pool().data`."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from glidepool.data import changes, listing
from glidepool.data.files import File, Replica, ReplicaChange
from glidepool.data.listing import Progress
from glidepool.factory.protocol import dataset_calls as calls
from glidepool.factory.protocol.wire import Answerer
from glidepool.frontend.calls import Submit
from glidepool.frontend.submission import Task, dataset_parts
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.errors import GlidepoolError

SENT_AT_ONCE = 2000  # files


class Datasets:
    """The catalogue of a pool's datasets."""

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
        """Make a dataset of the files in a folder or a list, and return their number.

        The files stay where they are.
        """
        key = self._ask(calls.BeginDataset(name, vo))
        path = Path(source)
        final_name = None  # Finishing with no name gives the dataset up.
        try:
            read_files = listing.from_folder if path.is_dir() else listing.from_list
            files = read_files(path, progress)
            if not files:
                raise GlidepoolError(f"{path} holds no file")
            if self._is_remote and any(map(_has_replica_here, files)):
                raise GlidepoolError(
                    "pilots cannot reach this machine's files. List URLs, or paths at sites"
                )
            for first in range(0, len(files), SENT_AT_ONCE):
                self._ask(calls.AddFiles(key, first, files[first : first + SENT_AT_ONCE]))
            final_name = name
        finally:
            self._ask(calls.FinishDataset(key, final_name))
        return len(files)

    def update(self, name: str) -> list[str]:
        """Take in the files that have changed at their path or URL, and return those.

        Their other copies become outdated.
        """
        found = changes.find(self._ask(calls.ListSuspects(name, bad_too=True)))
        _require_agreement([change for change in found if change.is_real])
        # What was only touched comes first, since it is outdated by a real change of its file.
        found.sort(key=lambda change: change.is_real)
        for first in range(0, len(found), changes.NOTED_AT_ONCE):
            self._ask(calls.UpdateFiles(name, found[first : first + changes.NOTED_AT_ONCE]))
        # Attempts are recorded in whole seconds, and the next one must count as later than this.
        until_next_second = -time.time() % 1
        time.sleep(until_next_second)
        return [change.replica for change in found if change.is_real]

    def all(self) -> list[calls.DatasetRow]:
        return self._ask(calls.ListDatasets())

    def files(self, name: str) -> list[calls.DatasetFileRow]:
        return self._ask(calls.ListFiles(name))

    def forget(self, name: str) -> None:
        """Forget a dataset's name. No file is deleted, and tasks over it carry on."""
        self._ask(calls.ForgetDataset(name))

    def replicate(
        self,
        name: str,
        sites: Sequence[str] = (),
        nodes: Sequence[str] = (),
        copies: int = 1,
        vo: str | None = None,
    ) -> Task | None:
        """Start a task that spreads copies over the storage of `sites`, and the nodes of `nodes`.

        There is no task if the copies are there already.
        """
        plan = self._ask(calls.PlanCopies(name, sites, nodes, copies))
        return self._start(plan, f"data replicate {name}", vo)

    def verify(
        self, name: str, vo: str | None = None, progress: Progress = lambda *_: None
    ) -> Task | None:
        """Check the replicas that this machine can read, and start a task for any at sites."""
        files = self.files(name)
        for number, file in enumerate(files):
            progress("Reading the files", number, len(files))
            for known in file["replicas"]:
                replica = Replica.parse(known["replica"])
                is_readable = not replica.place and (replica.is_url or not self._is_remote)
                if not is_readable:
                    continue
                problem = _problem(replica, file)
                if problem != known["problem"]:
                    self._ask(calls.NoteReplica(name, number, replica._replace(problem=problem)))
        return self._start(self._ask(calls.PlanVerification(name)), f"data verify {name}", vo)

    def progress(self, task: int) -> calls.DatasetProgress:
        """How far a task over a dataset has got.

        Each of its `files` is processed, failed or left. Its `bytes` were local, cached or fetched.
        """
        return self._ask(calls.GetDatasetProgress(task))

    def _start(self, plan: calls.TaskPlan, shown: str, vo: str | None) -> Task | None:
        if not plan.parts:
            return None
        text = dataset_parts.for_places(replace(plan, vo=plan.vo or vo or ""), shown)
        return self._ask(Submit(Source(shown, text)))


def _has_replica_here(file: File) -> bool:
    """Whether one of its replicas is a plain path on this machine."""
    return any(not replica.place and not replica.is_url for replica in file.replicas)


def _require_agreement(real_changes: Sequence[ReplicaChange]) -> None:
    """Refuse replicas of one file that have changed differently: either could be the right one."""
    first_by_file: dict[int, ReplicaChange] = {}
    for change in real_changes:
        first = first_by_file.setdefault(change.number, change)
        if first.sha256 != change.sha256:
            raise GlidepoolError(
                f"{first.replica} and {change.replica} have both changed, and now differ"
            )


def _problem(replica: Replica, file: calls.DatasetFileRow) -> str:
    """What is wrong with the replica, if anything."""
    try:
        size, digest, _ = listing.examine(replica)
    except listing.Unreadable as error:
        return error.problem[:200]
    if size != file["size"] or digest != file["sha256"]:
        return "its checksum is wrong"
    return ""
