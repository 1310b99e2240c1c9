"""The ledger's datasets, and the parts into which tasks have split them."""

import secrets
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Engine, Select, Text, cast, func, select

from glidepool.data.files import ANYWHERE, File, Replica, ReplicaChange
from glidepool.data.splitting import Entry
from glidepool.pilot.protocol import Purpose
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import database, schema
from glidepool.pool.places import SiteOrNode, list_text, parse_list
from glidepool.pool.settings import nearest

_SETS = schema.datasets.c
_FILES = schema.files.c
_SPLITS = schema.splits.c
SOURCES = ("local", "cached", "fetched")


class Dataset(NamedTuple):
    """A set of files that was added together, and who may use it."""

    id: str
    name: str | None
    """None while it is being added, once it is forgotten, and for a bundle of software."""
    owner: int
    """The user id with which its files on the pool's machine are read."""
    vo: str
    """The VO whose pilots may have it. If empty, any pilot may."""
    created: float


class Split(NamedTuple):
    """One division of a dataset into parts. Its jobs name it by its `ticket`."""

    ticket: str
    dataset: str
    purpose: Purpose
    parts: int
    task: int | None
    local: int
    """The bytes that jobs read in place. The next two are those from a cache and from afar."""
    cached: int
    fetched: int


class Totals(NamedTuple):
    """Sums over those of a dataset's files that have good replicas at the same places."""

    places: tuple[SiteOrNode, ...]
    files: int
    size: int
    events: int
    bad_replicas: int


class Catalogue:
    """Reads and writes the ledger's tables of datasets, files, splits and parts."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()

    def begin(self, owner: int, vo: str) -> str:
        """Make a dataset with no name and no files yet, and return its id."""
        key = secrets.token_hex(12)
        with self._engine.begin() as connection:
            connection.execute(
                schema.datasets.insert(), Dataset(key, None, owner, vo, time.time())._asdict()
            )
        return key

    def extend(self, dataset: str, first: int, files: Sequence[File]) -> None:
        """Add files, numbered from `first` on."""
        with self._engine.begin() as connection:
            connection.execute(
                schema.files.insert(),
                [_row(dataset, number, file) for number, file in enumerate(files, first)],
            )

    def name(self, dataset: str, name: str | None) -> None:
        """Give a dataset its name or, with None, forget it. If the name is taken it is dropped."""
        with self._lock, self._engine.begin() as connection:
            # This reads on another connection, because SQLite refuses a transaction that turns
            # from reading to writing once another has written.
            is_taken = name in self.named()
            new_name = None if is_taken else name
            connection.execute(schema.datasets.update().filter_by(id=dataset), {"name": new_name})
            # Tasks that were split from a forgotten dataset still need its files.
            splits = select(_SPLITS.ticket).filter_by(dataset=dataset)
            if not new_name and not connection.execute(splits).first():
                connection.execute(schema.files.delete().filter_by(dataset=dataset))
                connection.execute(schema.datasets.delete().filter_by(id=dataset))
        if is_taken:
            raise GlidepoolError(
                f"there is a dataset {name} already. To forget it: glidepool data rm {name}"
            )

    def named(self) -> dict[str, Dataset]:
        with self._engine.connect() as connection:
            rows = connection.execute(
                select(schema.datasets).where(_SETS.name.is_not(None)).order_by(_SETS.name)
            )
            return {row.name: Dataset(*row) for row in rows}

    def find(self, name: str) -> Dataset:
        if name not in (known := self.named()):
            raise GlidepoolError(f"there is no dataset {name!r}; {nearest(name, known)}")
        return known[name]

    def get(self, dataset: str) -> Dataset:
        with self._engine.connect() as connection:
            return Dataset(*connection.execute(select(schema.datasets).filter_by(id=dataset)).one())

    def totals(self, dataset: str) -> list[Totals]:
        sums = (func.sum(_FILES.size), func.sum(_FILES.events), func.sum(_FILES.bad))
        query = select(_FILES.places, func.count(), *sums).filter_by(dataset=dataset)
        with self._engine.connect() as connection:
            rows = connection.execute(query.group_by(_FILES.places))
            return [
                Totals(parse_list(places), files, int(size or 0), int(events or 0), int(bad or 0))
                for places, files, size, events, bad in rows
            ]

    def entries(self, dataset: str) -> list[Entry]:
        query = (
            select(*(_FILES[name] for name in Entry._fields))
            .filter_by(dataset=dataset)
            .order_by(_FILES.number)
        )
        with self._engine.connect() as connection:
            # A dataset may have millions of files, so we read straight from the driver's cursor.
            return list(map(Entry._make, connection.execute(query).cursor.fetchall()))

    def files(self, dataset: str, numbers: Sequence[int] | None = None) -> dict[int, File]:
        query = select(schema.files).filter_by(dataset=dataset)
        if numbers is not None:
            query = query.where(database.among(_FILES.number, numbers))
        return self._files(query)

    def _files(self, query: Select[Any]) -> dict[int, File]:
        with self._engine.connect() as connection:
            rows = connection.execute(query.order_by(_FILES.number))
            return {
                row.number: File(
                    row.name, row.size, row.sha256, row.events, _replicas(row.replicas)
                )
                for row in rows
            }

    def with_sources(self, dataset: str) -> dict[int, File]:
        """The files that have a URL, or a path on the pool's machine."""
        # Such a replica has no place, so its JSON begins with an empty string.
        has_source = cast(_FILES.replicas, Text).like('%["", "%')
        return self._files(select(schema.files).filter_by(dataset=dataset).where(has_source))

    def note(self, dataset: str, replicas: Iterable[tuple[int, Replica]]) -> None:
        """Record replicas that are new, or were found good or bad, each with its file's number."""
        with self._lock:
            replicas = list(replicas)
            files = self.files(dataset, [number for number, _ in replicas])
            for number, replica in replicas:
                by_text = {str(other): other for other in files[number].replicas}
                stored = by_text.get(str(replica), replica)
                by_text[str(replica)] = stored._replace(problem=replica.problem)
                files[number] = files[number]._replace(replicas=tuple(by_text.values()))
            self._save(dataset, files)

    def update(self, dataset: str, changes: Sequence[ReplicaChange]) -> None:
        """Make each file what its changed replica now holds."""
        with self._lock:
            files = self.files(dataset, [change.number for change in changes])
            for change in changes:
                files[change.number] = _changed(files[change.number], change)
                files[change.number].check()
            self._save(dataset, files)

    def _save(self, dataset: str, files: Mapping[int, File]) -> None:
        with self._engine.begin() as connection:
            for number, file in files.items():
                connection.execute(
                    schema.files.update().filter_by(dataset=dataset, number=number),
                    _row(dataset, number, file),
                )

    def add_split(self, dataset: str, purpose: Purpose, parts: Sequence[Sequence[int]]) -> str:
        """Store the parts, each as its files' numbers, and return the ticket for them."""
        ticket = secrets.token_hex(12)
        split = Split(ticket, dataset, purpose, len(parts), task=None, local=0, cached=0, fetched=0)
        with self._engine.begin() as connection:
            connection.execute(schema.splits.insert(), split._asdict())
            rows = [
                {"ticket": ticket, "part": part, "files": files} for part, files in enumerate(parts)
            ]
            connection.execute(schema.parts.insert(), rows)
        return ticket

    def split(self, **known: object) -> Split | None:
        """The split whose fields have these values, if there is one."""
        with self._engine.connect() as connection:
            row = connection.execute(select(schema.splits).filter_by(**known)).first()
        return Split(*row) if row else None

    def parts(self, ticket: str, number: int | None = None) -> dict[int, list[int]]:
        """The numbers of the files in each part, or only in the part with that `number`."""
        query = select(schema.parts).filter_by(ticket=ticket)
        with self._engine.connect() as connection:
            rows = connection.execute(query if number is None else query.filter_by(part=number))
            return {row.part: row.files for row in rows}

    def count(self, ticket: str, task: int, moved: Mapping[str, int]) -> None:
        """Add the bytes `moved` from each source to a split, and note its task if it has none."""
        sums = {source: _SPLITS[source] + moved.get(source, 0) for source in SOURCES}
        with self._engine.begin() as connection:
            connection.execute(
                schema.splits.update()
                .filter_by(ticket=ticket)
                .values(task=func.coalesce(_SPLITS.task, task), **sums)
            )


def _changed(file: File, change: ReplicaChange) -> File:
    """The file after a change. If its content is new, its other replicas are outdated."""
    others = [replica for replica in file.replicas if str(replica) != change.replica]
    if change.size != file.size or change.sha256 != file.sha256:
        others = [replica._replace(problem="it is outdated") for replica in others]
        updated = time.time()
    else:
        updated = max(replica.updated for replica in file.replicas)
    source = Replica(ANYWHERE, change.replica, stamp=change.stamp, updated=updated)
    return file._replace(size=change.size, sha256=change.sha256, replicas=(source, *others))


def _row(dataset: str, number: int, file: File) -> dict[str, object]:
    return {
        **file._asdict(),
        "dataset": dataset,
        "number": number,
        "replicas": [(str(place), *rest) for place, *rest in file.replicas],
        "places": list_text(file.good_places()),
        "bad": sum(bool(replica.problem) for replica in file.replicas),
    }


def _replicas(stored: Iterable[Sequence[Any]]) -> tuple[Replica, ...]:
    return tuple(Replica(SiteOrNode.parse(place), *rest) for place, *rest in stored)
