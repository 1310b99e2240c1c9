"""Turning the keys that name a dataset or a bundle of software into plain submit language."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from glidepool.frontend.submission import dataset_parts, queue_statements, software, submit_text
from glidepool.frontend.submission.dataset_parts import require_unchanged
from glidepool.frontend.submission.submit_text import Source
from glidepool.pool.home import Home

__all__ = ["expand", "require_unchanged"]

_KEYS = "dataset|files_per_job|bytes_per_job|events_per_job|merge|merge_output|software"
_OUR_LINE = re.compile(rf"(?im)^[ \t]*({_KEYS})[ \t]*=[ \t]*(.*?)[ \t]*$")


def expand(given: Source, home: Home) -> tuple[Source, list[str]]:
    """The submit file as HTCondor can read it, and any warnings."""
    keys = _our_keys(given.with_assignments())
    if "dataset" not in keys and "software" not in keys:
        return given, []
    given = _without(given, keys)
    bundle = software.Bundle(lines=[], warnings=[])
    if keys.get("software"):
        bundle = software.register(Path(keys["software"]), given, home)
    if keys.get("dataset"):
        return dataset_parts.over_dataset(given, keys, bundle.lines, home), bundle.warnings
    return _with_software(given, bundle.lines), bundle.warnings


def _our_keys(text: str) -> dict[str, str]:
    """Files from elsewhere may use these words as macros of their own. Those keys are left out."""
    return {
        key.lower(): value
        for key, value in _OUR_LINE.findall(text)
        if f"$({key.lower()})" not in text.lower()
    }


def _without(given: Source, keys: Collection[str]) -> Source:
    """The lines of these keys are left empty, so that the others keep their numbers."""

    def blanked(text: str) -> str:
        return _OUR_LINE.sub(lambda line: "" if line[1].lower() in keys else line[0], text)

    assignments = tuple(filter(None, map(blanked, given.assignments)))
    return replace(given, text=blanked(given.text), assignments=assignments)


def _with_software(given: Source, software_lines: Sequence[str]) -> Source:
    """Add the bundle before the first queue statement, and each later one that has other inputs."""
    added = "\n".join(["", *software_lines, submit_text.adding_inputs(given, software.INPUT), ""])
    pieces = []
    for number, (text, statement) in enumerate(queue_statements.sections(given.text)):
        pieces.append(text)
        if number == 0 or (statement and submit_text.last_value(text, "transfer_input_files")):
            pieces.append(added)
        pieces.append(statement)
    return replace(given, text="".join(pieces))
