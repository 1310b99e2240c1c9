"""Dividing a dataset into the parts of a task, and saying where each can run. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from glidepool.data.files import ANYWHERE, File
from glidepool.pool.errors import GlidepoolError
from glidepool.pool.places import SiteOrNode, parse_list

SplitBy = Literal["files", "bytes", "events"]


class Entry(NamedTuple):
    """As much of a file as splitting needs."""

    number: int
    name: str
    size: int
    events: int | None
    places: str
    """Those with a good replica, sorted, between commas."""


class Part(NamedTuple):
    files: list[Entry]
    near: tuple[SiteOrNode, ...]
    """The places where it should run; none for anywhere."""


def split(entries: Iterable[Entry], by: SplitBy, most: int) -> list[Part]:
    """Parts of whole files, up to `most` files, bytes or events each. Only files that lie together share a part.

    The parts come in the order of their first files, so the same catalogue always gives the same ones.
    """
    parts: list[Part] = []
    filling: dict[str, tuple[Part, int]] = {}
    for entry in entries:
        amount = 1 if by == "files" else entry.size if by == "bytes" else entry.events
        if amount is None:
            raise GlidepoolError(
                f"{entry.name} has no number of events. Add the dataset from a list that gives them"
            )
        part, held = filling.get(entry.places, (None, 0))
        if part is None or held + amount > most:
            part, held = Part([], parse_list(entry.places)), 0
            parts.append(part)
        part.files.append(entry)
        filling[entry.places] = part, held + amount
    return parts


def aim(
    files: Sequence[File], usable: Callable[[SiteOrNode], bool], impatient: bool
) -> tuple[tuple[SiteOrNode, ...], list[str]]:
    """Where a part should run now, and the files for want of which it cannot. If `impatient`, it may fetch."""
    places = [
        {place for place in file.good_places() if place == ANYWHERE or usable(place)}
        for file in files
    ]
    if missing := [file.name for file, own in zip(files, places, strict=True) if not own]:
        return (), missing
    bound = [own for own in places if ANYWHERE not in own]
    near = _common(bound) if impatient else _common(places) or _common(bound)
    if bound and not near:
        return (), [
            file.name for file, own in zip(files, places, strict=True) if ANYWHERE not in own
        ]
    return tuple(sorted(near, key=str)), []


def spread(
    entries: Sequence[Entry], places: Sequence[SiteOrNode], copies: int
) -> dict[SiteOrNode, list[Entry]]:
    """The files that each place must get. Neighbours stay together, and each place has about as many bytes."""
    total, before = sum(entry.size + 1 for entry in entries), 0
    wanted = defaultdict(list)
    for entry in entries:
        first = before * len(places) // total
        before += entry.size + 1
        have = set(parse_list(entry.places)).intersection(places)
        lacking = [
            place
            for step in range(len(places))
            if (place := places[(first + step) % len(places)]) not in have
        ]
        for place in lacking[: max(0, copies - len(have))]:
            wanted[place].append(entry)
    return wanted


def _common(places: Sequence[set[SiteOrNode]]) -> set[SiteOrNode]:
    """A node has what its site has."""
    named = {place for own in places for place in own} - {ANYWHERE}
    return {
        place
        for place in named
        if all(place in own or SiteOrNode(place.site) in own for own in places)
    }
