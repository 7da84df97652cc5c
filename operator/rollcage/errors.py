"""The root of Rollcage's exceptions."""


class RollcageError(Exception):
    """A failure whose message is written for the user. The CLI prints it without a traceback."""
