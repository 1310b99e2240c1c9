"""What users can ask of the catalogue."""

import os
import pwd
import re
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from glidepool.data import splitting
from glidepool.data.catalogue import Dataset
from glidepool.data.changes import Change
from glidepool.data.files import ANYWHERE, File, Replica
from glidepool.data.splitting import Part
from glidepool.factory.cycle import Factory
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.security import unix_accounts
from glidepool.pool.settings import nearest
from glidepool.pool.task_files.store import stamp

MOST_IN_A_PART = 2000  # files; their names are a job's arguments
COPIED_BY_A_JOB = 500  # files


class Library:
    def __init__(self, factory: Factory) -> None:
        self._factory, self._catalogue = factory, factory.catalogue

    def verbs(self) -> list[Any]:
        return [getattr(self, name) for name in dir(self) if name.startswith("data_")]

    def data_begin(self, name: str | None, vo: str | None, caller: int) -> str:
        if name is not None and not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
            raise GlidepoolError(f"{name!r} is not a name of up to 100 letters, digits, '.', '-' and '_'")
        if name in self._catalogue.named():
            raise GlidepoolError(f"there is a dataset {name} already. To forget it: glidepool data rm {name}")
        own = self._vos(caller)
        if vo not in (None, *own):
            raise GlidepoolError(f"{vo!r} is not a VO that you are in; {nearest(str(vo), own)}")
        if name and not vo and self._factory.setup.identity.shared and len(own) != 1:
            raise GlidepoolError(f"a dataset belongs to one VO. Name it with --vo: {', '.join(own)}")
        return self._catalogue.begin(caller, vo or (own[0] if name and self._factory.setup.identity.shared else ""))

    def data_extend(self, dataset: str, first: int, files: list[list[Any]], caller: int) -> None:
        self._require_owner(self._catalogue.get(dataset), caller)
        parsed = [File(*row[:4], tuple(Replica(*replica) for replica in row[4])) for row in files]  # type: ignore[call-arg]
        for file in parsed:
            file.check()
            for place in {replica.place for replica in file.replicas} - {ANYWHERE}:
                self._factory.settings.site(place.partition("/")[0])
        self._catalogue.extend(dataset, first, parsed)

    def data_finish(self, dataset: str, name: str | None, caller: int) -> None:
        """With no name it is given up."""
        self._require_owner(self._catalogue.get(dataset), caller)
        self._catalogue.name(dataset, name)

    def data_forget(self, name: str, caller: int) -> None:
        self.data_finish(self._find(name, caller).id, None, caller)

    def data_list(self, caller: int) -> list[dict[str, Any]]:
        own = self._vos(caller)
        return [self._summary(found) for found in self._catalogue.named().values() if found.vo in ("", *own)]

    def data_files(self, name: str, caller: int) -> list[dict[str, Any]]:
        return [
            {**file._asdict(), "replicas": [{"replica": str(r), "problem": r.problem} for r in file.replicas]}
            for file in self._catalogue.files(self._find(name, caller).id).values()
        ]

    def data_note(self, name: str, found: list[tuple[int, str, str]], caller: int) -> None:
        dataset = self._find(name, caller)
        self._require_owner(dataset, caller)
        self._catalogue.note(dataset.id, ((n, Replica.parse(text)._replace(problem=why)) for n, text, why in found))

    def data_sources(self, name: str, caller: int, bad_too: bool = False) -> list[dict[str, Any]]:
        """The replicas that may have changed since they were measured: paths that have, and URLs."""
        dataset, sources = self._find(name, caller), []
        files = self._catalogue.with_sources(dataset.id)
        with unix_accounts.reading_as(pwd.getpwuid(dataset.owner)) if dataset.owner != os.getuid() else nullcontext():
            for number, file in files.items():
                for replica in (replica for replica in file.replicas if replica.place == ANYWHERE):
                    is_in_use = bad_too or not replica.problem or not file.good_places()
                    if is_in_use and (bool(replica.stamp) if replica.is_url else _has_changed(replica, file, dataset)):
                        about = {"location": replica.location, "stamp": replica.stamp}
                        sources.append({"number": number, "size": file.size, "sha256": file.sha256, **about})
        return sources

    def data_update(self, name: str, changes: list[list[Any]], caller: int) -> None:
        dataset = self._find(name, caller)
        self._require_owner(dataset, caller)
        self._catalogue.update(dataset.id, [Change(*change) for change in changes])
        self._factory.wake.set()

    def data_name(self, ticket: str, caller: int) -> str | None:
        """Of the dataset that a task reads, unless it is forgotten."""
        split = self._catalogue.split(ticket=ticket, purpose="read")
        dataset = split and self._catalogue.get(split.dataset)
        return dataset.name if dataset and dataset.vo in ("", *self._vos(caller)) else None

    def data_split(
        self, name: str, by: str, most: int, dry_run: bool, caller: int, replaces: str = ""
    ) -> dict[str, Any]:
        """`replaces` is the path of a file that the task's merge would replace."""
        dataset = self._find(name, caller)
        for file in self._catalogue.with_sources(dataset.id).values() if replaces else ():
            if replaces in (replica.location for replica in file.replicas):
                raise GlidepoolError(f"the merge's output would replace {replaces}, which is a file of {name}")
        parts = splitting.split(self._catalogue.entries(dataset.id), by, most)
        if max(len(part.files) for part in parts) > MOST_IN_A_PART:
            raise GlidepoolError(f"a job can have {MOST_IN_A_PART:,} files at most; ask for fewer {by} in each")
        return self._record(dataset, "" if dry_run else "read", parts)

    def data_bundle(self, dataset: str, caller: int) -> str:
        self._require_owner(self._catalogue.get(dataset), caller)
        return self._catalogue.add_split(dataset, "software", [[0]])

    def data_replicate(self, name: str, sites: list[str], nodes: list[str], copies: int, caller: int) -> dict[str, Any]:
        dataset = self._find(name, caller)
        for names, key in ((sites, "storage"), (nodes, "node_disk")):
            if lacking := [
                site for site in names if not getattr(self._factory.settings.site(site.partition("/")[0]), key)
            ]:
                raise GlidepoolError(f"{lacking[0]} has nowhere to keep files: the operator sets its {key}")
        places = list(dict.fromkeys([*sites, *(place for name in nodes for place in self._nodes(name))]))
        if not 0 < copies <= len(places):
            raise GlidepoolError(
                f"{copies} copies need as many places, and {len(places)} are known: those where pilots have run"
            )
        wanted = splitting.spread(self._catalogue.entries(dataset.id), places, copies)
        return self._record(dataset, "keep", _by_place(wanted))

    def data_verify(self, name: str, caller: int) -> dict[str, Any]:
        dataset, at = self._find(name, caller), dict[str, list[splitting.Entry]]()
        for entry, file in zip(
            self._catalogue.entries(dataset.id), self._catalogue.files(dataset.id).values(), strict=True
        ):
            for place in {replica.place for replica in file.replicas} - {ANYWHERE}:
                at.setdefault(place, []).append(entry)
        return self._record(dataset, "verify", _by_place(at))

    def data_progress(self, task: int, caller: int) -> dict[str, Any]:
        """File by file. A part is done by its job's one successful attempt: no other's output is kept."""
        factory = self._factory
        ticket = factory.demand.tasks[task].ticket if task in factory.demand.tasks else ""
        split = self._catalogue.split(ticket=ticket) or self._catalogue.split(task=task, purpose="read")
        if not split or self._catalogue.get(split.dataset).vo not in ("", *self._vos(caller)):
            raise GlidepoolError(f"task {task} is not over a dataset that you can see")
        factory.books.catch_up()
        ended = {job.id: job.state.value for job in factory.ledger.jobs.find([task], attempts=False)}
        names = {entry.number: entry.name for entry in self._catalogue.entries(split.dataset)}
        words = {"succeeded": "processed", "failed": "failed"}
        files = [
            {"name": names[number], "job": (job := f"{task}.{part}"), "state": words.get(ended.get(job, ""), "left")}
            for part, numbers in self._catalogue.parts(split.ticket).items()
            for number in numbers
        ]
        return {"bytes": {"local": split.local, "cached": split.cached, "fetched": split.fetched}, "files": files}

    def _record(self, dataset: Dataset, purpose: str, parts: list[Part]) -> dict[str, Any]:
        numbers = [[entry.number for entry in part.files] for part in parts]
        return {
            "ticket": self._catalogue.add_split(dataset.id, purpose, numbers) if purpose and parts else "none",
            "dataset": dataset.id,
            "vo": dataset.vo,
            "largest": max((sum(entry.size for entry in part.files) for part in parts), default=0),
            "parts": [([entry.name for entry in part.files], part.near) for part in parts],
        }

    def _summary(self, dataset: Dataset) -> dict[str, Any]:
        totals, at = self._catalogue.totals(dataset.id), Counter[str]()
        for row in totals:
            at.update(dict.fromkeys(filter(None, row["places"].split(",")), row["files"]))
        sums = {key: sum(row[key] for row in totals) for key in ("files", "bytes", "events", "bad")}
        return {"name": dataset.name, "vo": dataset.vo, **sums, "places": dict(sorted(at.items()))}

    def _nodes(self, name: str) -> list[str]:
        """Those of a site that are known and not banned; or the one that is named."""
        factory = self._factory
        if "/" in name:
            return [Replica.parse(f"{name}:/x").place]
        known = factory.crew.worker(name).adapter.nodes() or sorted(
            n for site, n in factory.ledger.nodes() if site == name
        )
        return [f"{name}/{node}" for node in known if not factory.health.barriers.for_everybody(name, node)]

    def _find(self, name: str, caller: int) -> Dataset:
        dataset = self._catalogue.find(name)
        if dataset.vo not in ("", *self._vos(caller)):
            raise GlidepoolError(f"{name} belongs to the VO {dataset.vo}")
        return dataset

    def _vos(self, caller: int) -> list[str]:
        vos = self._factory.settings.vos
        if caller in (0, os.getuid()) or (len(vos) == 1 and not any(vo.users for vo in vos.values())):
            return list(vos)
        return [name for name, vo in vos.items() if pwd.getpwuid(caller).pw_name in vo.users]

    def _require_owner(self, dataset: Dataset, caller: int) -> None:
        if caller not in (0, os.getuid(), dataset.owner):
            raise GlidepoolError(f"only {pwd.getpwuid(dataset.owner).pw_name}, who added it, may change that dataset")


def _has_changed(replica: Replica, file: File, dataset: Dataset) -> bool:
    """One that is gone has not: its copies are still the file. One that was never measured here has no stamp."""
    try:
        about = Path(replica.location).stat()
    except OSError:
        return False
    if replica.stamp:
        return stamp(replica.location) != replica.stamp
    return about.st_size != file.size or about.st_ctime > dataset.created


def _by_place(wanted: dict[str, list[splitting.Entry]]) -> list[Part]:
    return [
        Part(entries[start : start + COPIED_BY_A_JOB], place)
        for place, entries in wanted.items()
        for start in range(0, len(entries), COPIED_BY_A_JOB)
    ]
