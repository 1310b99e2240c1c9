"""One VO's cache on a node or at a site: named by content, within a quota, and shared by concurrent pilots.

Room is reserved before anything is written, and an entry appears whole or not at all. What is pinned is never
evicted, and every pin ends by itself.
"""

from __future__ import annotations

import fcntl
import json
import random
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .scratch import remove

PIN = 600  # seconds


class Cache:
    def __init__(
        self, folder: Path, quota: int, eviction: str, clock: Callable[[], float] = time.time
    ) -> None:
        self.folder, self._quota, self._eviction, self._clock = folder, quota, eviction, clock
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._index() as index:
            self.name: str = index.setdefault("name", secrets.token_hex(8))

    def use(self, key: str, holder: str) -> Path | None:
        """Pin an entry, if it is there."""
        with self._index() as index:
            if key not in index["entries"] or not (self.folder / key).exists():
                return None
            index["entries"][key]["used"] = self._clock()
            index["entries"][key]["pins"][holder] = self._clock() + PIN
        return self.folder / key

    def add(
        self, key: str, size: int, holder: str, write: Callable[[Path], object], label: str = ""
    ) -> Path | None:
        """Pin a new entry, which `write` makes. None if what is pinned leaves no room. Call it under `filling`."""
        if not self._reserve(key, size, holder, label or key):
            return None
        draft = self.folder / f"{key}.new"
        try:
            _delete(draft)
            write(draft)
            draft.rename(self.folder / key)
        except BaseException:
            self.drop(key)
            raise
        return self.folder / key

    @contextmanager
    def filling(self, key: str) -> Iterator[None]:
        """So that one pilot fetches, and the others wait for it. The lock ends with its holder."""
        with (self.folder / f"lock-{key[:2]}").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def drop(self, key: str) -> None:
        with self._index() as index:
            self._evict(index["entries"], key)

    def renew(self, holders: Iterable[str], ended: Iterable[str] = ()) -> list[str]:
        """Keep these holders' pins and end those. Returns the labels of what is kept, the latest used first."""
        with self._index() as index:
            entries = index["entries"]
            for entry in entries.values():
                pins = entry["pins"]
                pins.update(dict.fromkeys(pins.keys() & set(holders), self._clock() + PIN))
                entry["pins"] = {
                    who: until
                    for who, until in pins.items()
                    if until > self._clock() and who not in ended
                }
            return list(
                dict.fromkeys(
                    e["label"] for e in sorted(entries.values(), key=lambda e: -e["used"])
                )
            )

    def _reserve(self, key: str, size: int, holder: str, label: str) -> bool:
        now = self._clock()
        with self._index() as index:
            entries = index["entries"]
            self._evict(entries, key)
            loose = [
                name
                for name, entry in entries.items()
                if max(entry["pins"].values(), default=0) <= now
            ]
            excess = sum(entry["size"] for entry in entries.values()) + size - self._quota
            if excess > sum(entries[name]["size"] for name in loose):
                return False
            order = {"lru": "used", "fifo": "added"}.get(self._eviction)
            for name in sorted(
                loose, key=lambda name: entries[name][order] if order else random.random()
            ):
                if excess > 0:
                    excess -= entries[name]["size"]
                    self._evict(entries, name)
            entries[key] = {
                "size": size,
                "added": now,
                "used": now,
                "label": label,
                "pins": {holder: now + PIN},
            }
            return True

    def _evict(self, entries: dict[str, Any], key: str) -> None:
        entries.pop(key, None)
        if (
            self.folder / key
        ).exists():  # out of sight first, or a crash would leave half of it in use
            _delete(self.folder / f"{key}.new")
            (self.folder / key).rename(self.folder / f"{key}.new")
        _delete(self.folder / f"{key}.new")

    @contextmanager
    def _index(self) -> Iterator[dict[str, Any]]:
        path = self.folder / "index"
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                index = json.loads(before := path.read_text())
            except (
                FileNotFoundError,
                ValueError,
            ):  # as after a node lost power: what it listed is unaccounted for
                index, before = {"entries": {}}, ""
                for entry in self.folder.glob("[0-9a-f]" * 64 + "*"):
                    _delete(entry)
            yield index
            if (after := json.dumps(index)) != before:
                path.with_suffix(".new").write_text(after)
                path.with_suffix(".new").replace(path)


def _delete(path: Path) -> None:
    remove(path) if path.is_dir() else path.unlink(missing_ok=True)
