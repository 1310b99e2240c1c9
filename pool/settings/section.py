"""What all tables of the settings file share: an unknown key is refused, with a guess at it."""

import difflib
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic import model_validator as validator

SYNONYMS = {
    "queue": "partition",
    "cpus": "cores",
    "time": "walltime",
    "url": "host",
    "command": "run",
}


class Section(BaseModel):
    """A table of the settings file."""

    model_config = ConfigDict(frozen=True, validate_default=True, use_attribute_docstrings=True)

    @validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                meant = SYNONYMS[key] if SYNONYMS.get(key) in cls.model_fields else key
                raise ValueError(f"unknown key {key!r}; {nearest(meant, cls.model_fields)}")
        return given


def nearest(word: str, valid: Iterable[str]) -> str:
    """What a person who typed `word` may have meant."""
    if not (names := sorted(valid)):
        return "there are none yet"
    close = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    close = close or [name for name in names if word and word.lower() in name]
    return f"did you mean {close[0]!r}?" if close else f"choose from: {', '.join(names)}"
