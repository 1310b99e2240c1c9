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
    """The places with a good replica, sorted, between commas."""


class Part(NamedTuple):
    """The files that one job of a task works on."""

    files: list[Entry]
    near: tuple[SiteOrNode, ...]
    """The places where it should run; none for anywhere."""


class Aim(NamedTuple):
    """Where a part should run now."""

    near: tuple[SiteOrNode, ...]
    """The places; none for anywhere."""
    missing: list[str]
    """The names of the files for want of which it cannot run at all."""


def split(entries: Iterable[Entry], by: SplitBy, most: int) -> list[Part]:
    """Make parts of whole files, with up to `most` files, bytes or events each.

    Only files that lie at the same places share a part. The parts come in the order of their first
    files, so the same catalogue always gives the same ones.
    """
    parts: list[Part] = []
    # For each list of places, the part that is being filled and how much it holds.
    filling: dict[str, tuple[Part, int]] = {}
    for entry in entries:
        amount: int | None
        if by == "files":
            amount = 1
        elif by == "bytes":
            amount = entry.size
        else:
            amount = entry.events
        if amount is None:
            raise GlidepoolError(
                f"{entry.name} has no number of events. Add the dataset from a list that gives them"
            )
        part, held = filling.get(entry.places, (None, 0))
        if part is None or held + amount > most:
            part = Part([], parse_list(entry.places))
            held = 0
            parts.append(part)
        part.files.append(entry)
        filling[entry.places] = part, held + amount
    return parts


def aim(files: Sequence[File], usable: Callable[[SiteOrNode], bool], impatient: bool) -> Aim:
    """Choose where a part with these files should run.

    It must run where the files are that cannot be fetched. Unless it is `impatient`, it also waits
    for a place that has all the others, if there is one.
    """
    places = [
        {place for place in file.good_places() if place == ANYWHERE or usable(place)}
        for file in files
    ]
    if missing := [file.name for file, own in zip(files, places, strict=True) if not own]:
        return Aim((), missing)
    unfetchable = [own for own in places if ANYWHERE not in own]
    near = set() if impatient else _common(places)
    if not near:
        near = _common(unfetchable)
    if unfetchable and not near:
        apart = [file.name for file, own in zip(files, places, strict=True) if ANYWHERE not in own]
        return Aim((), apart)
    return Aim(tuple(sorted(near, key=str)), [])


def spread(
    entries: Sequence[Entry], places: Sequence[SiteOrNode], copies: int
) -> dict[SiteOrNode, list[Entry]]:
    """The files that each place must get, so that each file has `copies` among these places.

    The dataset is cut by bytes into one equal stretch for each place, so neighbours stay together.
    A file goes to its stretch's place first, and then to those that follow it.
    """
    total = sum(entry.size + 1 for entry in entries)  # the 1 gives empty files a weight
    before = 0
    wanted = defaultdict(list)
    for entry in entries:
        first = before * len(places) // total
        before += entry.size + 1
        have = set(parse_list(entry.places)).intersection(places)
        in_turn = (*places[first:], *places[:first])
        lacking = [place for place in in_turn if place not in have]
        for place in lacking[: max(0, copies - len(have))]:
            wanted[place].append(entry)
    return wanted


def _common(places: Sequence[set[SiteOrNode]]) -> set[SiteOrNode]:
    """The places that are in every one of these sets. A node has whatever its site has."""
    named = {place for own in places for place in own} - {ANYWHERE}
    return {
        place
        for place in named
        if all(place in own or SiteOrNode(place.site) in own for own in places)
    }
