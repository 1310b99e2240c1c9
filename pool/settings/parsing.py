"""Reading the settings file, with a plain message when it says something that it may not."""

import tomllib
from collections.abc import Callable, Mapping
from typing import TypeVar

from pydantic import ValidationError

from glidepool.pool.errors import GlidepoolError
from glidepool.pool.settings import Section, Settings, Site, nearest


def parse(text: str, kinds: Mapping[str, Callable[[], type[Site]]], origin: str) -> Settings:
    """Read settings. `kinds` gives each kind of site its own class, since adapters know their own keys."""
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise GlidepoolError(f"{origin}: {error}") from error
    sites = tables.get("sites", {})
    for name, table in sites.items() if isinstance(sites, dict) else ():
        if not isinstance(table, dict):
            raise GlidepoolError(
                f"{origin}: sites.{name}: a site is a table of its own, as in [sites.NAME]"
            )
        kind = str(table.get("kind", ""))
        if kind not in kinds:
            problem = f"unknown kind {kind!r}" if kind else "missing"
            raise GlidepoolError(f"{origin}: sites.{name}.kind: {problem}; {nearest(kind, kinds)}")
        sites[name] = _validated(kinds[kind](), table, origin, ("sites", name))
    return _validated(Settings, tables, origin, ())


S = TypeVar("S", bound=Section)


def _validated(section: type[S], table: object, origin: str, where: tuple[str, ...]) -> S:
    try:
        return section.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(
            part for part in where + first["loc"] if isinstance(part, str) and part != "[key]"
        )
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
        problem = problem.replace("a valid dictionary", "a table, such as { name = 3 }")
        if first["type"] == "tuple_type":
            problem = f"should be a list of tables, as in [[{key}]]"
        elif first["type"] == "timezone_aware":
            problem = "needs a time zone, as in 2027-03-01T08:00:00Z"
        elif first["type"] == "missing":
            problem = "missing"
        raise GlidepoolError(": ".join(filter(None, (origin, key, problem)))) from error
