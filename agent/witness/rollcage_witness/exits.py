"""Whether it was the grader's own code that ended a process."""

import os

from rollcage_witness import provenance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

_EXITS = frozenset(("exit", "_exit", "quit", "SystemExit", "execv", "execve", "_execvpe"))


def frames_of(error: BaseException) -> "list[FrameType]":
    """From the innermost, less the one that caught it."""
    frames, trace = [], error.__traceback__
    while trace:
        frames.append(trace.tb_frame)
        trace = trace.tb_next
    return frames[:0:-1]


def who_else_ended(frames: "list[FrameType]") -> "str | None":
    frames = [frame for frame in frames if "_sitebuiltins" not in frame.f_code.co_filename]
    # As in `answer = sys.exit`, or in a callback.
    if not frames or _EXITS.isdisjoint(frames[0].f_code.co_names):
        return "an exit in disguise"
    is_unittests = frames[0].f_globals.get("__name__") == "unittest.main"
    ways = ("unittest.main(",) if is_unittests else ("exit(", "SystemExit")
    for frame in frames:
        code, path = frame.f_code, frame.f_code.co_filename
        if provenance.is_graders(path):
            continue
        if code in provenance.main_code:
            pasted = _tests_pasted_into(code) if code.co_name == "<module>" else ""
            if pasted and not any(way in pasted for way in ways):
                return "code pasted before the tests"
        elif provenance.is_anonymous(code):
            # A grader may give its own tests to `exec` too.
            is_to_blame = code.co_name == "<module>" or frame is frames[0]
            if is_to_blame and not any(way in provenance.text_of(_other_tests()) for way in ways):
                return "code given to exec"
        elif _is_foreign(frame):
            return path
    return None


def _is_foreign(frame: "FrameType") -> bool:
    path = frame.f_code.co_filename
    is_import = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
    may_be_a_copy = provenance.is_made_by_grader(path) and not provenance.is_installed(path)
    return is_import or may_be_a_copy or provenance.is_policys(path)


def _other_tests() -> "frozenset[str]":
    main_files = {os.path.realpath(code.co_filename) for code in provenance.main_code}
    return provenance.GRADERS_FILES - main_files


def _tests_pasted_into(main: "CodeType") -> str:
    """As by `cat solution.py test.py | python`, which leaves no file to compare."""
    if not (main.co_filename.startswith("<") or provenance.is_made_by_grader(main.co_filename)):
        return ""
    for path in _other_tests():
        text = provenance.text_of([path])
        try:
            tests = compile(text, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            continue
        if tests.co_names and _contents(tests) <= _contents(main):
            return text
    return ""


def _contents(code: "CodeType") -> "set[object]":
    """Without texts, since a docstring is dropped where it no longer comes first."""
    constants = (each for each in code.co_consts if not isinstance(each, (str, type(None))))
    return {*code.co_names, *(getattr(each, "co_name", each) for each in constants)} - {"__doc__"}
