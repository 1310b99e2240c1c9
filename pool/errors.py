"""Exceptions whose messages are written for a person."""


class GlidepoolError(Exception):
    """Something that a user or the operator can mend: the message names the cause and the next step."""


class Unreachable(GlidepoolError):
    """A pool on another machine gave no whole answer."""


class NotFound(GlidepoolError):
    """There is no such task or job."""
