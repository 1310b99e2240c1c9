"""Reading the settings file, with a plain message when it says something that it may not."""

import tomllib
from collections.abc import Callable, Mapping
from typing import TypeVar

from pydantic import ValidationError

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.settings import Section, Settings, Site, nearest

S = TypeVar("S", bound=Section)


def parse(text: str, kinds: Mapping[str, Callable[[], type[Site]]], origin: str) -> Settings:
    """Read the settings in `text`, which messages call `origin`.

    `kinds` gives each kind of site its own class, since adapters know their own keys.
    """
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise GlidepoolError(f"{origin}: {error}") from error
    sites = tables.get("sites", {})
    if isinstance(sites, dict):
        for name, table in sites.items():
            sites[name] = _site(name, table, kinds, origin)
    return _validated(Settings, tables, origin, ())


def _site(
    name: str, table: object, kinds: Mapping[str, Callable[[], type[Site]]], origin: str
) -> Site:
    if not isinstance(table, dict):
        raise GlidepoolError(
            f"{origin}: sites.{name}: a site is a table of its own, as in [sites.NAME]"
        )
    kind = str(table.get("kind", ""))
    if kind not in kinds:
        problem = f"unknown kind {kind!r}" if kind else "missing"
        raise GlidepoolError(f"{origin}: sites.{name}.kind: {problem}; {nearest(kind, kinds)}")
    return _validated(kinds[kind](), table, origin, ("sites", name))


def _validated(section: type[S], table: object, origin: str, where: tuple[str, ...]) -> S:
    """The table as a section. Only its first mistake is reported, under its dotted key."""
    try:
        return section.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        # Pydantic's path also has places in lists, and "[key]" if it is a name that is wrong.
        path = where + first["loc"]
        key = ".".join(part for part in path if isinstance(part, str) and part != "[key]")
        problem = _in_our_words(first["type"], first["msg"], key)
        raise GlidepoolError(": ".join(filter(None, (origin, key, problem)))) from error


def _in_our_words(error_type: str, message: str, key: str) -> str:
    """Pydantic's complaint, for someone who writes TOML and not Python."""
    if error_type == "tuple_type":
        return f"should be a list of tables, as in [[{key}]]"
    if error_type == "timezone_aware":
        return "needs a time zone, as in 2027-03-01T08:00:00Z"
    if error_type == "missing":
        return "missing"
    message = message.removeprefix("Value error, ").replace("Input should", "should")
    return message.replace("a valid dictionary", "a table, such as { name = 3 }")
