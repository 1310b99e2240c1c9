"""The format of the small files that a job's hook, wrapper and receiver pass to each other.

A file holds names, each with a list of texts. Each text is stored as `name=text` and a zero byte,
so any file name passes unchanged. The files are read for every job, by programs that have no time
to import `json`.
"""

from __future__ import annotations

import os

Fields = dict[str, list[str]]


def dump(fields: Fields) -> bytes:
    return b"".join(
        os.fsencode(f"{name}={value}") + b"\0"
        for name, values in fields.items()
        for value in values
    )


def load(data: bytes) -> Fields:
    """Parse what `dump` made. A last field that is cut off is left out."""
    fields: Fields = {}
    for field in os.fsdecode(data).split("\0")[:-1]:
        name, _, value = field.partition("=")
        fields.setdefault(name, []).append(value)
    return fields


def one(fields: Fields, name: str) -> str:
    """The first text under `name`, or "" if there is none."""
    return fields.get(name, [""])[0]


def read(path: str | os.PathLike[str]) -> Fields:
    with open(path, "rb") as file:
        return load(file.read())


def write(path: str | os.PathLike[str], fields: Fields) -> None:
    with open(path, "wb") as file:
        file.write(dump(fields))
