"""The file that the operator reads once the grader has ended: a line for each event."""

# Tests patch `os` and `open`, and hardly ever these.
from posix import O_APPEND, O_WRONLY, close, getpid
from posix import open as open_descriptor
from posix import write as write_descriptor

FOLDER = __file__.rsplit("/", 2)[0]
_OWN_PID = getpid()


def is_fork() -> bool:
    """A fork inherits what was begun, and has nothing to say about its end."""
    return getpid() != _OWN_PID


def write(kind: str, text: str) -> None:
    write_all([(kind, text)])


def write_all(events: "list[tuple[str, str]]") -> None:
    lines = "".join("{}\t{}\n".format(kind, text.replace("\n", " ")) for kind, text in events)
    try:
        descriptor = open_descriptor(FOLDER + "/evidence", O_WRONLY | O_APPEND)
    except OSError:  # the grading is over
        return
    try:
        write_descriptor(descriptor, lines.encode("utf-8", "backslashreplace"))
    finally:
        close(descriptor)


class Promise:
    """Something that has begun, and must be seen to end."""

    def __init__(self, what: str) -> None:
        self._text = f"{getpid()} {what}"
        write("began", self._text)

    def keep(self) -> None:
        write("ended", self._text)
