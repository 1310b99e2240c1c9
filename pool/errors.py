"""Exceptions whose messages are written for a person."""


class GlidepoolError(Exception):
    """Something that a user or the operator can mend: the message names the cause and the next step."""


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
