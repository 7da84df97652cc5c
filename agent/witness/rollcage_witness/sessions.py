"""A run of pytest or unittest. Only the outermost counts, since a test may run tests itself."""

import os

from rollcage_witness import evidence, provenance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MARKS = evidence.FOLDER + "/marks"
# The runner is asked about itself, and so runs no test.
_QUESTIONS = frozenset(
    [
        "-h",
        "--help",
        "-V",
        "--version",
        "--co",
        "--collect-only",
        "--collectonly",
        "--fixtures",
        "--markers",
    ]
)


def mark(kind: str) -> str:
    """Tells this process's descendants what they are a part of. They may have no environment."""
    path = f"{_MARKS}/{kind}-{os.getpid()}"
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY))
    return path


def _ancestors() -> "list[int]":
    found = [os.getppid()]
    try:
        while found[-1] > 1:
            with open(f"/proc/{found[-1]}/stat", "rb") as file:
                found.append(int(file.read().rpartition(b")")[2].split()[1]))
    except OSError:
        pass
    return found


_marks = set(os.listdir(_MARKS))
_above = _ancestors() if any(not name.startswith("grader-") for name in _marks) else []
STARTED_BY_SCRIPT = any(f"script-{pid}" in _marks for pid in _above)
STARTED_BY_TEST = any(f"session-{pid}" in _marks for pid in _above)
MAY_BE_WORKER = STARTED_BY_TEST and f"session-{_above[0]}" in _marks


def is_a_question(arguments: "list[str]") -> bool:
    return not _QUESTIONS.isdisjoint(arguments)


def expect_tests(runner: str, arguments: "list[str]") -> None:
    if not is_a_question(arguments):
        evidence.write("expected", runner)


class Session:
    current: "Session | None" = None
    last_had_failures = False
    # The submission's file that made the latest request to skip a test, if it was one of its.
    skipper: "str | None" = None

    def __init__(self, runner: str) -> None:
        Session.current = self
        self.outcomes: dict[str, str] = {}
        self._promise = evidence.Promise(runner)
        self._mark = mark("session")
        evidence.write("started", runner)

    def record(self, test: str, outcome: str) -> None:
        """A test has several parts, and one failure among them is enough."""
        if self.outcomes.get(test) != "failed":
            self.outcomes[test] = outcome

    def end(self, claims_success: bool) -> None:
        Session.current = None
        if evidence.is_fork():
            return
        os.unlink(self._mark)
        evidence.write_all([(outcome, test) for test, outcome in self.outcomes.items()])
        note_replacements()
        Session.last_had_failures = "failed" in self.outcomes.values()
        if not (claims_success and Session.last_had_failures):
            self._promise.keep()


def note_replacements() -> None:
    replaced = provenance.replaced_by_submission()
    if replaced:
        evidence.write("tampered", replaced)


def note_who_raises(exception: "Any") -> None:
    """For the exceptions by which a test leaves without a verdict."""
    initialise = exception.__init__

    def __init__(self: "Any", *arguments: "Any", **options: "Any") -> None:
        initialise(self, *arguments, **options)
        # pytest raises its own in place of unittest's.
        Session.skipper = Session.skipper or provenance.submission_among(_frames_in_test())

    exception.__init__ = __init__


def _frames_in_test() -> "list[Any]":
    """Not the test's own, nor pytest's, which may be the very code that the task is about."""
    frames = []
    for frame in provenance.stack():
        path = frame.f_code.co_filename
        if provenance.is_graders(path) or provenance.is_test_file(path):
            break
        if "/_pytest/" not in path:
            frames.append(frame)
    return frames
