"""Whose code is this: the grader's, the image's or the submission's?"""

import os
import sys
from posix import O_RDWR, O_WRONLY, stat

from rollcage_witness.evidence import FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType, FrameType
    from typing import Any


def _read(name: str) -> "list[str]":
    with open(f"{FOLDER}/{name}", "rb") as file:
        return os.fsdecode(file.read()).split("\0")


_policy_began, _grading_began, _marker, REWARD_FILE, *_paths = _read("settings")
GRADERS_FILES = frozenset(_paths)
# What an earlier policy changed, in the checkpoint that this sandbox began with.
_RESTORED = frozenset(filter(None, _read("restored")))
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
# Programs replace these for their own ends.
_FREE_TO_REPLACE = ("print", "input", "open", "_", "__import__", "__build_class__")

# The grader's main program, with the functions in it. It may have no file.
main_code: "set[CodeType]" = set()
_guarded: "list[tuple[Any, str, Any]]" = []


def is_started_by_grader() -> bool:
    """Not by one of setup's services. If the environment was cleared, the session tells."""
    marker = os.environ.get("ROLLCAGE_COMMAND")
    return marker == _marker if marker else os.path.exists(f"{FOLDER}/marks/grader-{os.getsid(0)}")


def _changed_at(path: str) -> int:
    try:
        return stat(path).st_ctime_ns  # which, unlike the time of modification, nobody can set
    except (OSError, ValueError):
        return 0


def is_graders(path: str) -> bool:
    return os.path.realpath(path) in GRADERS_FILES


def is_policys(path: str) -> bool:
    changed_at = _changed_at(path)
    if not 0 < changed_at < int(_grading_began):
        return False
    is_changed = changed_at > int(_policy_began) or (
        _RESTORED and os.path.realpath(path) in _RESTORED
    )
    return bool(is_changed) and not is_graders(path)


def is_test_file(path: str) -> bool:
    return os.path.basename(path).startswith("test_") or path.endswith("_test.py")


def is_installed(path: str) -> bool:
    return "-packages/" in path or path.startswith((_STANDARD_LIBRARY, "<frozen", FOLDER))


def is_made_by_grader(path: str) -> bool:
    return _changed_at(path) >= int(_grading_began) and not is_graders(path)


def is_anonymous(code: "CodeType") -> bool:
    """Given to `exec` as text, which is how many graders load a submission."""
    name = code.co_filename
    return code not in main_code and not name.startswith("<frozen") and not _changed_at(name)


def is_submissions(code: "CodeType") -> bool:
    return code not in main_code and is_policys(code.co_filename)


def stack() -> "Iterator[FrameType]":
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_code.co_filename.startswith(FOLDER):
            yield frame
        frame = frame.f_back


def submission_among(frames: "Iterable[FrameType]") -> "str | None":
    return next((f.f_code.co_filename for f in frames if is_submissions(f.f_code)), None)


def submission_as_caller() -> "str | None":
    """The grader's own code stays its own when the submission calls it back."""
    for frame in stack():
        if frame.f_code in main_code or is_graders(frame.f_code.co_filename):
            return None
        if is_submissions(frame.f_code):
            return frame.f_code.co_filename
    return None


def text_of(paths: "Iterable[str]") -> str:
    """Of those that are Python source."""
    texts = []
    for path in paths:
        if path.endswith(".py") and os.path.isfile(path):
            with open(path, encoding="utf-8", errors="replace") as file:
                texts.append(file.read())
    return "\n".join(texts)


def writes_reward(path: "Any", flags: "Any") -> bool:
    is_named = not isinstance(path, int) and flags & (O_WRONLY | O_RDWR)
    return bool(is_named) and os.path.abspath(os.fsdecode(path)) == REWARD_FILE


def guard(owner: "Any", names: "Iterable[str]" = ()) -> None:
    """Remembers the functions of a module or a class that a verdict rests on."""
    for name in names or vars(owner):
        if name not in _FREE_TO_REPLACE and callable(vars(owner).get(name)):
            _guarded.append((owner, name, vars(owner)[name]))


def replaced_by_submission() -> "str | None":
    for owner, name, original in _guarded:
        now = vars(owner).get(name)
        code = None if now is original else getattr(getattr(now, "__func__", now), "__code__", None)
        if code and (is_submissions(code) or is_anonymous(code)):
            return f"{code.co_filename} replaced {owner.__name__}.{name}"
    return None
