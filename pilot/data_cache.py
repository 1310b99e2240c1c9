"""One VO's cache of files on a node or at a site, which concurrent pilots share.

Entries are named by their content, and together stay within a quota. Room is reserved before
anything is written, and an entry appears whole or not at all. What is pinned is never evicted, and
every pin ends by itself unless it is renewed.
"""

from __future__ import annotations

import fcntl
import json
import random
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from .scratch import remove

PIN = 600
"""Seconds for which a pin lasts."""


class _Entry(TypedDict):
    """What the index says of one file or folder in the cache."""

    size: int
    added: float
    used: float
    label: str
    """What the slot publishes of it, so that jobs that need it are matched with this pilot."""
    pins: dict[str, float]
    """When each holder's pin ends."""


class _Index(TypedDict, total=False):
    """The JSON file `index` in the cache's folder. Pilots of several releases may share it."""

    name: str
    """The cache's random name, by which the pool knows which pilots share it."""
    entries: dict[str, _Entry]


class Cache:
    """One pilot's access to a cache. All the state is in the folder, under file locks."""

    def __init__(
        self, folder: Path, quota: int, eviction: str, clock: Callable[[], float] = time.time
    ) -> None:
        """`quota` is in bytes, and `eviction` is "lru", "fifo" or "random"."""
        self.folder = folder
        self._quota = quota
        self._eviction = eviction
        self._clock = clock
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._index() as index:
            self.name = index.setdefault("name", secrets.token_hex(8))

    def use(self, key: str, holder: str) -> Path | None:
        """Pin an entry and return its path, if it is there."""
        with self._index() as index:
            entry = index["entries"].get(key)
            if entry is None or not (self.folder / key).exists():
                return None
            entry["used"] = self._clock()
            entry["pins"][holder] = self._clock() + PIN
        return self.folder / key

    def add(
        self, key: str, size: int, holder: str, write: Callable[[Path], object], label: str = ""
    ) -> Path | None:
        """Have `write` make a new entry, and pin it. Call this under `filling`.

        Returns None if the pinned entries leave no room.
        """
        if not self._reserve(key, size, holder, label or key):
            return None
        draft = self._draft(key)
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
        """Lock a key, so that one pilot fetches its entry while the others wait.

        The lock ends if its holder dies.
        """
        with (self.folder / f"lock-{key[:2]}").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def drop(self, key: str) -> None:
        with self._index() as index:
            self._evict(index["entries"], key)

    def renew(self, holders: Collection[str], ended: Collection[str] = ()) -> list[str]:
        """Renew the pins of `holders`, and remove those of `ended` and those that have lapsed.

        Returns the distinct labels of all the entries, the most recently used first.
        """
        with self._index() as index:
            entries = index["entries"].values()
            for entry in entries:
                pins = entry["pins"]
                for holder in pins.keys() & set(holders):
                    pins[holder] = self._clock() + PIN
                entry["pins"] = {
                    holder: until
                    for holder, until in pins.items()
                    if until > self._clock() and holder not in ended
                }
            latest_first = sorted(entries, key=lambda entry: -entry["used"])
            return list(dict.fromkeys(entry["label"] for entry in latest_first))

    def _reserve(self, key: str, size: int, holder: str, label: str) -> bool:
        """Make room for an entry and list it. If it cannot fit, no other entry is evicted."""
        now = self._clock()
        with self._index() as index:
            entries = index["entries"]
            self._evict(entries, key)
            unpinned = [name for name, entry in entries.items() if not _is_pinned(entry, now)]
            excess = sum(entry["size"] for entry in entries.values()) + size - self._quota
            if excess > sum(entries[name]["size"] for name in unpinned):
                return False
            unpinned.sort(key=lambda name: self._eviction_rank(entries[name]))
            for name in unpinned:
                if excess <= 0:
                    break
                excess -= entries[name]["size"]
                self._evict(entries, name)
            entries[key] = _Entry(
                size=size, added=now, used=now, label=label, pins={holder: now + PIN}
            )
            return True

    def _eviction_rank(self, entry: _Entry) -> float:
        """The entry with the lowest rank is evicted first."""
        if self._eviction == "lru":
            return entry["used"]
        if self._eviction == "fifo":
            return entry["added"]
        return random.random()

    def _evict(self, entries: dict[str, _Entry], key: str) -> None:
        entries.pop(key, None)
        path = self.folder / key
        draft = self._draft(key)
        if path.exists():
            # We rename it before we delete it, or a crash could leave half of it in use.
            _delete(draft)
            path.rename(draft)
        _delete(draft)

    def _draft(self, key: str) -> Path:
        """Where an entry lies while it is written or deleted."""
        return self.folder / f"{key}.new"

    @contextmanager
    def _index(self) -> Iterator[_Index]:
        """Lock and read the index, and write it back if the caller has changed it."""
        path = self.folder / "index"
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                text_before = path.read_text()
                index: _Index = json.loads(text_before)
            except (FileNotFoundError, ValueError):
                # The index is new, or was lost, as when a node loses power. Entries that it
                # listed would no longer count towards the quota, so they must go.
                text_before = ""
                index = {"entries": {}}
                for entry in self.folder.glob("[0-9a-f]" * 64 + "*"):
                    _delete(entry)
            yield index
            text_after = json.dumps(index)
            if text_after != text_before:
                draft = path.with_suffix(".new")
                draft.write_text(text_after)
                draft.replace(path)


def _is_pinned(entry: _Entry, now: float) -> bool:
    return any(until > now for until in entry["pins"].values())


def _delete(path: Path) -> None:
    if path.is_dir():
        remove(path)
    else:
        path.unlink(missing_ok=True)
