"""What the commands share."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from glidepool.pool.errors import GlidepoolError

if TYPE_CHECKING:
    from glidepool.frontend.api import Pool

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def seconds(text: str) -> float:
    """The value of a `--timeout`: a time with a unit, or a bare number of seconds."""
    from glidepool.pool import units

    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    return units.seconds(text)


def job_argument(
    name: str, metavar: str, **more: Any
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """An argument that names tasks or jobs. The shell completes it from the tasks in the queue."""

    def complete(context: object, parameter: object, typed: str) -> list[str]:
        with suppress(GlidepoolError):
            numbers = [str(row.task) for row in pool().tasks().tasks]
            return [number for number in numbers if number.startswith(typed)]
        return []

    return click.argument(name, metavar=metavar, shell_complete=complete, **more)


targets_argument = job_argument("targets", "[TASK|JOB]...", nargs=-1)


def pool() -> "Pool":
    """The pool in $GLIDEPOOL_HOME."""
    from glidepool.frontend.api import Pool

    return Pool()


def say(message: str) -> None:
    """Messages go to standard error, so that standard output is data alone."""
    click.echo(message, err=True)


def print_json(value: object) -> None:
    """Print a value that may hold dataclasses, and times in UTC."""
    import dataclasses
    import json
    from datetime import datetime

    def plain(item: object) -> object:
        if isinstance(item, datetime):
            return item.strftime("%Y-%m-%dT%H:%M:%SZ")
        assert dataclasses.is_dataclass(item)
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}

    click.echo(json.dumps(value, default=plain, indent=2))
