"""Using a pool from another machine: `client` makes each call there, and `agent` answers it as that user.

A call is a line of JSON and so is its answer. Either may be followed by a tar archive.
"""

from functools import cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter
from pydantic.config import ConfigDict

from glidepool.frontend.local_backend import Desk

VERBS = [name for name in vars(Desk) if not name.startswith("_")]


@cache
def codec(verb: str, part: str) -> TypeAdapter[Any]:
    """For one argument of a verb, or its "return"."""
    kind = get_type_hints(getattr(Desk, verb))[part]
    return TypeAdapter(tuple[kind], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))  # type: ignore[valid-type]


def encode(verb: str, part: str, value: Any) -> str:
    return codec(verb, part).dump_json((value,), warnings=False).decode()


def decode(verb: str, part: str, text: str) -> Any:
    return codec(verb, part).validate_json(text)[0]
