"""Amounts of a machine: what a job needs, and what a pilot has."""

from typing import NamedTuple


class Resources(NamedTuple):
    """An amount of cores, memory, disk and GPUs."""

    cores: int
    memory: int
    """Megabytes, as is disk."""
    disk: int
    gpus: int = 0

    def holds(self, need: "Resources") -> int:
        """How many jobs with this need fit. Every job needs at least one core.

        The planner spends most of its time here, so each resource is written out, with no loop.
        """
        cores, memory, disk, gpus = need
        count = self.cores // cores
        if count <= 0:
            return 0
        if memory * count > self.memory and memory:
            count = self.memory // memory
        if disk * count > self.disk and disk:
            count = self.disk // disk
        if gpus * count > self.gpus and gpus:
            count = self.gpus // gpus
        return count if count > 0 else 0

    def less(self, need: "Resources", times: int = 1) -> "Resources":
        """What is left once `times` jobs with this need have been placed."""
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
    """A job with more memory than this is wide too, since it keeps as many cores from others."""

    def admits(self, need: Resources) -> bool:
        return need.cores >= self.cores or need.memory > self.memory


ANY_WIDTH = Width(0, 0)
