"""Amounts of a machine: what a job needs, and what a pilot has."""

from typing import NamedTuple


class Resources(NamedTuple):
    cores: int
    memory: int
    """Megabytes, as is disk."""
    disk: int
    gpus: int = 0

    def holds(self, need: "Resources") -> int:
        """How many jobs with this need fit."""
        return max(0, min(have // wants for have, wants in zip(self, need, strict=True) if wants))

    def less(self, need: "Resources", times: int = 1) -> "Resources":
        return Resources(*(have - wants * times for have, wants in zip(self, need, strict=True)))
