"""The root of Rollcage's exceptions, and those that several of its parts raise."""


class RollcageError(Exception):
    """A failure whose message is written for the user. The CLI prints it without a traceback."""


class InvalidSpec(RollcageError, ValueError):
    """An argument or a field is wrong. The message names it."""


class AccessDenied(RollcageError):
    """The cluster does not let these credentials do that."""


class Unreachable(RollcageError):
    """No answer came in time, though nothing says that the other end is gone."""
