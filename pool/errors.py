"""Exceptions whose messages are written for a person."""


class GlidepoolError(Exception):
    """Something that a user or the operator can mend: the message names the cause and the next step."""


class NotQueued(GlidepoolError):
    """A submission is refused. Its `source` is a file's name, or the command that made the file."""

    def __init__(self, source: str, problem: str, can_force: bool = False) -> None:
        super().__init__(source, problem, can_force)
        self.source = source
        self.problem = problem
        self.can_force = can_force

    def __str__(self) -> str:
        advice = " To queue it anyway, add --force" if self.can_force else ""
        return f"{self.source}: {self.problem}{advice}"


class NeedsRestart(GlidepoolError):
    """The settings are good, but a pool that is up cannot change to them."""


class Unreachable(GlidepoolError):
    """A pool on another machine gave no whole answer."""


class NotFound(GlidepoolError):
    """There is no such task or job."""


class Replaced(GlidepoolError):
    """The file that held a job's output holds something else now, or is gone."""


class LedgerDown(GlidepoolError):
    """The factory runs, but cannot use its database."""


class FactoryDown(GlidepoolError):
    """No factory answers."""


class FactoryFrozen(FactoryDown):
    """A factory runs, and does not answer."""


class OtherVersion(FactoryDown):
    """The factory that runs is of another release, whose calls differ from ours."""
