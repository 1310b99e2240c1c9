"""What users can ask of the catalogue."""

import os
import pwd
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from glidepool.data import splitting
from glidepool.data.catalogue import Catalogue, Dataset
from glidepool.data.files import ANYWHERE, File, Replica, Suspect
from glidepool.data.splitting import Entry, Part
from glidepool.factory.control.server import is_operator
from glidepool.factory.health.auto_ban import NodeHealth
from glidepool.factory.pilots.site_threads import SiteThreads
from glidepool.factory.protocol import dataset_calls as calls
from glidepool.factory.state import FactoryState
from glidepool.pilot.protocol import Purpose
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.identity import Identity
from glidepool.pool.jobs import JobState
from glidepool.pool.ledger.history_import import HistoryImport
from glidepool.pool.ledger.store import Ledger
from glidepool.pool.places import SiteOrNode
from glidepool.pool.security import unix_accounts
from glidepool.pool.settings import nearest
from glidepool.pool.task_files.store import stamp

MOST_IN_A_PART = 2000  # files; their names are a job's arguments
COPIED_BY_A_JOB = 500  # files
_FILE_STATES: dict[JobState | None, Literal["processed", "failed", "left"]] = {
    JobState.SUCCEEDED: "processed",
    JobState.FAILED: "failed",
}


@dataclass(frozen=True)
class DatasetCommands:
    """A caller sees the datasets of their VOs, and changes those that they added."""

    identity: Identity
    state: FactoryState
    ledger: Ledger
    catalogue: Catalogue
    history: HistoryImport
    sites: SiteThreads
    health: NodeHealth

    def handlers(self) -> list[Callable[..., object]]:
        return [
            *(
                self.begin,
                self.add_files,
                self.finish,
                self.finish_bundle,
                self.forget,
                self.note,
                self.update,
            ),
            *(self.datasets, self.files, self.suspects, self.name, self.progress),
            *(self.split, self.plan_copies, self.plan_verification),
        ]

    # ---- Changing

    def begin(self, call: calls.BeginDataset, caller: int) -> str:
        name, vo = call.name, call.vo
        if name is not None and not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
            raise GlidepoolError(
                f"{name!r} is not a name of up to 100 letters, digits, '.', '-' and '_'"
            )
        if name in self.catalogue.named():
            raise GlidepoolError(
                f"there is a dataset {name} already. To forget it: glidepool data rm {name}"
            )
        own = self._vos(caller)
        if vo not in (None, *own):
            raise GlidepoolError(f"{vo!r} is not a VO that you are in; {nearest(str(vo), own)}")
        if name and not vo and self.identity.shared:
            if len(own) != 1:
                raise GlidepoolError(
                    f"a dataset belongs to one VO. Name it with --vo: {', '.join(own)}"
                )
            (vo,) = own
        return self.catalogue.begin(caller, vo or "")

    def add_files(self, call: calls.AddFiles, caller: int) -> None:
        _require_owner(self.catalogue.get(call.key), caller)
        for file in call.files:
            file.check()
            for replica in file.replicas:
                if replica.place != ANYWHERE:
                    self.state.settings.site(replica.place.site)  # or it raises
        self.catalogue.extend(call.key, call.first, call.files)

    def finish(self, call: calls.FinishDataset, caller: int) -> None:
        _require_owner(self.catalogue.get(call.key), caller)
        self.catalogue.name(call.key, call.name)

    def finish_bundle(self, call: calls.FinishBundle, caller: int) -> str:
        _require_owner(self.catalogue.get(call.key), caller)
        return self.catalogue.add_split(call.key, "software", [[0]])

    def forget(self, call: calls.ForgetDataset, caller: int) -> None:
        self.catalogue.name(self._find_own(call.name, caller).id, None)

    def note(self, call: calls.NoteReplica, caller: int) -> None:
        dataset = self._find_own(call.name, caller)
        checked = Replica.parse(str(call.replica))._replace(problem=call.replica.problem)
        self.catalogue.note(dataset.id, [(call.number, checked)])

    def update(self, call: calls.UpdateFiles, caller: int) -> None:
        self.catalogue.update(self._find_own(call.name, caller).id, call.changes)
        self.state.wake.set()

    # ---- Reading

    def datasets(self, call: calls.ListDatasets, caller: int) -> list[calls.DatasetRow]:
        named = self.catalogue.named().items()
        return [
            self._row(name, dataset) for name, dataset in named if self._may_see(dataset, caller)
        ]

    def files(self, call: calls.ListFiles, caller: int) -> list[calls.DatasetFileRow]:
        return [
            calls.DatasetFileRow(
                name=file.name,
                size=file.size,
                sha256=file.sha256,
                events=file.events,
                replicas=[
                    calls.ReplicaRow(replica=str(replica), problem=replica.problem)
                    for replica in file.replicas
                ],
            )
            for file in self.catalogue.files(self._find(call.name, caller).id).values()
        ]

    def suspects(self, call: calls.ListSuspects, caller: int) -> list[Suspect]:
        dataset = self._find(call.name, caller)
        files = self.catalogue.with_sources(dataset.id)
        suspects = []
        is_anothers = dataset.owner != os.getuid()
        with (
            unix_accounts.reading_as(pwd.getpwuid(dataset.owner)) if is_anothers else nullcontext()
        ):
            for number, file in files.items():
                for replica in file.replicas:
                    is_in_use = call.bad_too or not replica.problem or not file.good_places()
                    if (
                        replica.place == ANYWHERE
                        and is_in_use
                        and _may_have_changed(replica, file, dataset)
                    ):
                        suspects.append(
                            Suspect(number, replica.location, file.size, file.sha256, replica.stamp)
                        )
        return suspects

    def name(self, call: calls.GetDatasetName, caller: int) -> str | None:
        split = self.catalogue.split(ticket=call.ticket, purpose="read")
        if not split:
            return None
        dataset = self.catalogue.get(split.dataset)
        return dataset.name if self._may_see(dataset, caller) else None

    def progress(self, call: calls.GetDatasetProgress, caller: int) -> calls.DatasetProgress:
        """A part is done by its job's one successful attempt: no other's output is kept."""
        queued = self.state.last.demand.tasks.get(call.task)
        split = self.catalogue.split(ticket=queued.ticket if queued else "")
        split = split or self.catalogue.split(task=call.task, purpose="read")
        if not split or not self._may_see(self.catalogue.get(split.dataset), caller):
            raise GlidepoolError(f"task {call.task} is not over a dataset that you can see")
        self.history.catch_up()
        ended = {job.id: job.state for job in self.ledger.jobs.find([call.task], attempts=False)}
        names = {entry.number: entry.name for entry in self.catalogue.entries(split.dataset)}
        files = []
        for part, numbers in self.catalogue.parts(split.ticket).items():
            job = f"{call.task}.{part}"
            state = _FILE_STATES.get(ended.get(job), "left")
            files += [
                calls.FileProgress(name=names[number], job=job, state=state) for number in numbers
            ]
        moved = {"local": split.local, "cached": split.cached, "fetched": split.fetched}
        return calls.DatasetProgress(bytes=moved, files=files)

    def _row(self, name: str, dataset: Dataset) -> calls.DatasetRow:
        totals = self.catalogue.totals(dataset.id)
        files_at: Counter[str] = Counter()
        for group in totals:
            for place in group.places:
                files_at[str(place)] += group.files
        return calls.DatasetRow(
            name=name,
            vo=dataset.vo,
            files=sum(group.files for group in totals),
            bytes=sum(group.size for group in totals),
            events=sum(group.events for group in totals),
            bad=sum(group.bad_replicas for group in totals),
            places=dict(sorted(files_at.items())),
        )

    # ---- Dividing among jobs

    def split(self, call: calls.SplitDataset, caller: int) -> calls.TaskPlan:
        dataset = self._find(call.name, caller)
        if call.replaces:
            files = self.catalogue.with_sources(dataset.id).values()
            if any(
                replica.location == call.replaces for file in files for replica in file.replicas
            ):
                raise GlidepoolError(
                    f"the merge's output would replace {call.replaces}, which is a file of {call.name}"
                )
        parts = splitting.split(self.catalogue.entries(dataset.id), call.by, call.most)
        if max(len(part.files) for part in parts) > MOST_IN_A_PART:
            raise GlidepoolError(
                f"a job can have {MOST_IN_A_PART:,} files at most; ask for fewer {call.by} in each"
            )
        return self._plan(dataset, None if call.dry_run else "read", parts)

    def plan_copies(self, call: calls.PlanCopies, caller: int) -> calls.TaskPlan:
        dataset = self._find(call.name, caller)
        settings = self.state.settings
        for names, key in ((call.sites, "storage"), (call.nodes, "node_disk")):
            for name in names:
                if not getattr(settings.site(SiteOrNode.parse(name).site), key):
                    raise GlidepoolError(
                        f"{name} has nowhere to keep files: the operator sets its {key}"
                    )
        nodes = [node for name in call.nodes for node in self._nodes(name)]
        places = list(dict.fromkeys([*map(SiteOrNode.parse, call.sites), *nodes]))
        if not 0 < call.copies <= len(places):
            known = f"{len(places)} are known: those where pilots have run"
            raise GlidepoolError(f"{call.copies} copies need as many places, and {known}")
        wanted = splitting.spread(self.catalogue.entries(dataset.id), places, call.copies)
        return self._plan(dataset, "keep", _parts_by_place(wanted))

    def plan_verification(self, call: calls.PlanVerification, caller: int) -> calls.TaskPlan:
        dataset = self._find(call.name, caller)
        files = self.catalogue.files(dataset.id)
        entries_at: dict[SiteOrNode, list[Entry]] = defaultdict(list)
        for entry in self.catalogue.entries(dataset.id):
            for place in {replica.place for replica in files[entry.number].replicas} - {ANYWHERE}:
                entries_at[place].append(entry)
        return self._plan(dataset, "verify", _parts_by_place(entries_at))

    def _plan(
        self, dataset: Dataset, purpose: Purpose | None, parts: Sequence[Part]
    ) -> calls.TaskPlan:
        """The parts are stored, unless they have no purpose, as in a dry run."""
        ticket = "none"
        if purpose and parts:
            numbers = [[entry.number for entry in part.files] for part in parts]
            ticket = self.catalogue.add_split(dataset.id, purpose, numbers)
        return calls.TaskPlan(
            ticket=ticket,
            key=dataset.id,
            vo=dataset.vo,
            largest=max((sum(entry.size for entry in part.files) for part in parts), default=0),
            parts=[
                calls.PartPlan([entry.name for entry in part.files], part.near) for part in parts
            ],
        )

    def _nodes(self, name: str) -> list[SiteOrNode]:
        """The one node that is named; or those of a site that are known and not banned."""
        if "/" in name:
            return [Replica.parse(f"{name}:/x").place]  # which checks its letters
        known = self.sites.known_nodes(name) or sorted(
            node for site, node in self.ledger.nodes() if site == name
        )
        return [
            SiteOrNode(name, node)
            for node in known
            if not self.health.bans.for_everybody(name, node)
        ]

    # ---- Who may

    def _find(self, name: str, caller: int) -> Dataset:
        dataset = self.catalogue.find(name)
        if not self._may_see(dataset, caller):
            raise GlidepoolError(f"{name} belongs to the VO {dataset.vo}")
        return dataset

    def _find_own(self, name: str, caller: int) -> Dataset:
        dataset = self._find(name, caller)
        _require_owner(dataset, caller)
        return dataset

    def _may_see(self, dataset: Dataset, caller: int) -> bool:
        return dataset.vo in ("", *self._vos(caller))

    def _vos(self, caller: int) -> list[str]:
        vos = self.state.settings.vos
        is_open_to_all = len(vos) == 1 and not any(vo.users for vo in vos.values())
        if is_operator(caller) or is_open_to_all:
            return list(vos)
        user = pwd.getpwuid(caller).pw_name
        return [name for name, vo in vos.items() if user in vo.users]


def _require_owner(dataset: Dataset, caller: int) -> None:
    if caller != dataset.owner and not is_operator(caller):
        raise GlidepoolError(
            f"only {pwd.getpwuid(dataset.owner).pw_name}, who added it, may change that dataset"
        )


def _may_have_changed(replica: Replica, file: File, dataset: Dataset) -> bool:
    """A URL may, if its server gave a stamp. A path that is gone has not: its copies are still the file."""
    if replica.is_url:
        return bool(replica.stamp)
    try:
        about = Path(replica.location).stat()
    except OSError:
        return False
    if replica.stamp:
        return stamp(replica.location) != replica.stamp
    return (
        about.st_size != file.size or about.st_ctime > dataset.created
    )  # it was never measured here


def _parts_by_place(wanted: Mapping[SiteOrNode, list[Entry]]) -> list[Part]:
    return [
        Part(entries[start : start + COPIED_BY_A_JOB], (place,))
        for place, entries in wanted.items()
        for start in range(0, len(entries), COPIED_BY_A_JOB)
    ]
