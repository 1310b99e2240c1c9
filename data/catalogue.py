"""The ledger's datasets, and the parts into which tasks have split them."""

import secrets
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Engine, Select, Text, cast, func, select

from glidepool.data.files import ANYWHERE, Change, File, Replica
from glidepool.data.splitting import Entry
from glidepool.pilot.protocol import Purpose
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.ledger import schema
from glidepool.pool.places import SiteOrNode, list_text, parse_list
from glidepool.pool.settings import nearest

_SETS, _FILES, _SPLITS = schema.datasets.c, schema.files.c, schema.splits.c
SOURCES = ("local", "cached", "fetched")


class Dataset(NamedTuple):
    id: str
    name: str | None
    """None while it is being added, once it is forgotten, and for a bundle of software."""
    owner: int
    """The user id with which its files on the pool's machine are read."""
    vo: str
    """Whose pilots may have it; nothing for any."""
    created: float


class Split(NamedTuple):
    ticket: str
    dataset: str
    purpose: Purpose
    parts: int
    task: int | None
    local: int
    """Bytes, as are the next two."""
    cached: int
    fetched: int


class Totals(NamedTuple):
    """Of a dataset's files that have good replicas at the same places."""

    places: tuple[SiteOrNode, ...]
    files: int
    size: int
    events: int
    bad_replicas: int


class Catalogue:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()

    def begin(self, owner: int, vo: str) -> str:
        key = secrets.token_hex(12)
        with self._engine.begin() as connection:
            connection.execute(
                schema.datasets.insert(), Dataset(key, None, owner, vo, time.time())._asdict()
            )
        return key

    def extend(self, dataset: str, first: int, files: Sequence[File]) -> None:
        with self._engine.begin() as connection:
            connection.execute(
                schema.files.insert(),
                [_row(dataset, n, file) for n, file in enumerate(files, first)],
            )

    def name(self, dataset: str, name: str | None) -> None:
        with self._lock, self._engine.begin() as connection:
            # Read apart: SQLite refuses a transaction that turns from reading to writing once another has written.
            taken = name in self.named()
            connection.execute(
                schema.datasets.update().filter_by(id=dataset), {"name": None if taken else name}
            )
            # Tasks that were split from one that is forgotten still need its files.
            if (taken or not name) and not connection.execute(
                select(_SPLITS.ticket).filter_by(dataset=dataset)
            ).first():
                connection.execute(schema.files.delete().filter_by(dataset=dataset))
                connection.execute(schema.datasets.delete().filter_by(id=dataset))
        if taken:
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
                Totals(parse_list(places), *(int(n or 0) for n in numbers))
                for places, *numbers in rows
            ]

    def entries(self, dataset: str) -> list[Entry]:
        query = (
            select(*(_FILES[name] for name in Entry._fields))
            .filter_by(dataset=dataset)
            .order_by(_FILES.number)
        )
        with self._engine.connect() as connection:
            return list(map(Entry._make, connection.execute(query).cursor.fetchall()))

    def files(self, dataset: str, numbers: Sequence[int] | None = None) -> dict[int, File]:
        query = select(schema.files).filter_by(dataset=dataset)
        return self._files(query if numbers is None else query.where(_FILES.number.in_(numbers)))

    def _files(self, query: Select[Any]) -> dict[int, File]:
        with self._engine.connect() as connection:
            rows = connection.execute(query.order_by(_FILES.number))
            return {
                r.number: File(r.name, r.size, r.sha256, r.events, _replicas(r.replicas))
                for r in rows
            }

    def with_sources(self, dataset: str) -> dict[int, File]:
        """Those that have a URL, or a path on the pool's machine."""
        return self._files(
            select(schema.files)
            .filter_by(dataset=dataset)
            .where(cast(_FILES.replicas, Text).like('%["", "%'))
        )

    def note(self, dataset: str, replicas: Iterable[tuple[int, Replica]]) -> None:
        """Replicas that are new, or have been found good or bad."""
        with self._lock:
            replicas = list(replicas)
            files = self.files(dataset, [number for number, _ in replicas])
            for number, replica in replicas:
                kept = {str(other): other for other in files[number].replicas}
                kept[str(replica)] = kept.get(str(replica), replica)._replace(
                    problem=replica.problem
                )
                files[number] = files[number]._replace(replicas=tuple(kept.values()))
            self._save(dataset, files)

    def update(self, dataset: str, changes: Sequence[Change]) -> None:
        """Each file becomes what that replica now holds. If that is something new, its other replicas are outdated."""
        with self._lock:
            files = self.files(dataset, [change.number for change in changes])
            for change in changes:
                file = files[change.number]
                is_new = (change.size, change.sha256) != (file.size, file.sha256)
                others = [replica for replica in file.replicas if str(replica) != change.replica]
                if is_new:
                    others = [replica._replace(problem="it is outdated") for replica in others]
                updated = (
                    time.time() if is_new else max(replica.updated for replica in file.replicas)
                )
                replicas = (
                    Replica(ANYWHERE, change.replica, stamp=change.stamp, updated=updated),
                    *others,
                )
                files[change.number] = file._replace(
                    size=change.size, sha256=change.sha256, replicas=replicas
                )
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
        split = Split(secrets.token_hex(12), dataset, purpose, len(parts), None, 0, 0, 0)
        with self._engine.begin() as connection:
            connection.execute(schema.splits.insert(), split._asdict())
            rows = [
                {"ticket": split.ticket, "part": part, "files": files}
                for part, files in enumerate(parts)
            ]
            connection.execute(schema.parts.insert(), rows)
        return split.ticket

    def split(self, **known: object) -> Split | None:
        with self._engine.connect() as connection:
            row = connection.execute(select(schema.splits).filter_by(**known)).first()
        return Split(*row) if row else None

    def parts(self, ticket: str, number: int | None = None) -> dict[int, list[int]]:
        query = select(schema.parts).filter_by(ticket=ticket)
        with self._engine.connect() as connection:
            rows = connection.execute(query if number is None else query.filter_by(part=number))
            return {row.part: row.files for row in rows}

    def count(self, ticket: str, task: int, moved: Mapping[str, int]) -> None:
        sums = {source: _SPLITS[source] + moved.get(source, 0) for source in SOURCES}
        with self._engine.begin() as connection:
            connection.execute(
                schema.splits.update()
                .filter_by(ticket=ticket)
                .values(task=func.coalesce(_SPLITS.task, task), **sums)
            )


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
