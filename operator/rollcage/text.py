"""Text for messages and terminals."""


def printable(text: object, keep: str = "") -> str:
    """Escapes control characters, so that a file or a sandbox cannot steer a terminal."""
    if (whole := str(text)).isprintable():
        return whole
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in whole)


def as_flag(field: str) -> str:
    return "--" + field.replace("_", "-")
