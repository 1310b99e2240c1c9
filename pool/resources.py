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
        count = self.cores // need.cores
        if count and need.memory:
            count = min(count, self.memory // need.memory)
        if count and need.disk:
            count = min(count, self.disk // need.disk)
        if count and need.gpus:
            count = min(count, self.gpus // need.gpus)
        return max(0, count)

    def less(self, need: "Resources", times: int = 1) -> "Resources":
        cores, memory, disk, gpus = need
        return Resources(
            self.cores - cores * times, self.memory - memory * times, self.disk - disk * times, self.gpus - gpus * times
        )


class Width(NamedTuple):
    """The least that a job must take of a pilot that is reserved for wide jobs."""

    cores: int
    memory: int
    """Or more than this, which keeps as many cores from other jobs."""

    def admits(self, need: Resources) -> bool:
        return need.cores >= self.cores or need.memory > self.memory


ANY_WIDTH = Width(0, 0)
