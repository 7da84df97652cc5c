"""A test that must fail: one that has just passed, run again with a body that raises.

It has the real test's id and marks, so a hook that passes that test passes this one too. It runs
in a fork, without fixtures, so no count, report or plug-in of the real run hears of it.
"""

import os
import signal
import warnings
from posix import _exit, fork, waitpid

from _pytest.runner import runtestprotocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

_PASSED = 86
# A fork can hang on a lock that another thread held.
_SECONDS = 5


def may_pass_by_failing(item: "Any") -> bool:
    """As with the marks of pytest-raises."""
    marks = [mark.name for mark in item.iter_markers()] if hasattr(item, "iter_markers") else []
    return any("raises" in mark for mark in marks)


def passes(item: "Any", function: "Any") -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            child = fork()
        if child:
            return waitpid(child, 0)[1] == _PASSED << 8
    except OSError:  # no room for a process, or the tests have taken over the waiting
        return False
    has_passed = False
    try:
        has_passed = _run(item, function)
    finally:
        _exit(_PASSED if has_passed else 1)


def _run(item: "Any", function: "Any") -> bool:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_SECONDS)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    function.__code__ = _failing_code(len(function.__code__.co_freevars))
    item._initrequest()
    item.funcargs = dict.fromkeys(item.fixturenames)
    item.config.option.tbstyle = "no"
    return any(r.when == "call" and r.passed for r in runtestprotocol(item, log=False))


def _failing_code(free_variables: int) -> "CodeType":
    """A function takes only code with as many free variables as it has."""
    names = "".join(f"v{number}, " for number in range(free_variables))
    scope: dict[str, Any] = {}
    exec(
        f"def outer({names}):\n def test(*a, **k): raise AssertionError({names})\n return test",
        scope,
    )
    code: CodeType = scope["outer"](*range(free_variables)).__code__
    return code
