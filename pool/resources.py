"""Amounts of a machine: what a job needs, and what a pilot has."""

from typing import NamedTuple


class Resources(NamedTuple):
    cores: int
    memory: int
    """Megabytes, as is disk."""
    disk: int
    gpus: int = 0

    def holds(self, need: "Resources") -> int:
        """How many jobs with this need fit. Every job needs a core. Spelt out, since planning is mostly this."""
        cores, memory, disk, gpus = need
        count = self.cores // cores
        if count <= 0:
            return 0
        if memory * count > self.memory:
            count = self.memory // memory if memory else count
        if disk * count > self.disk:
            count = self.disk // disk if disk else count
        if gpus * count > self.gpus:
            count = self.gpus // gpus if gpus else count
        return count if count > 0 else 0

    def less(self, need: "Resources", times: int = 1) -> "Resources":
        cores, memory, disk, gpus = need
        return Resources(
            self.cores - cores * times,
            self.memory - memory * times,
            self.disk - disk * times,
            self.gpus - gpus * times,
        )


class Width(NamedTuple):
    """The least that a job must take of a pilot that is reserved for wide jobs."""

    cores: int
    memory: int
    """Or more than this, which keeps as many cores from other jobs."""

    def admits(self, need: Resources) -> bool:
        return need.cores >= self.cores or need.memory > self.memory


ANY_WIDTH = Width(0, 0)
