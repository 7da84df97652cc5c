"""Watches a suite of unittest as it runs, whichever runner has started it."""

import os
import sys
import unittest
from functools import wraps

from rollcage_witness import evidence, provenance, sessions
from rollcage_witness.sessions import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OUTCOMES = {
    "addSuccess": "passed",
    "addExpectedFailure": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
}


def watch() -> None:
    if provenance.is_policys(unittest.__file__):
        evidence.write("tampered", f"{unittest.__file__} took the place of unittest")
        return
    # Django's parallel suite has a `run` of its own, and some runners never use `__call__`.
    for suite, method in ((unittest.BaseTestSuite, "__call__"), (unittest.TestSuite, "run")):
        setattr(suite, method, _as_session(getattr(suite, method)))
    sessions.note_who_raises(unittest.SkipTest)
    provenance.guard(unittest, ["main", "TestCase"])
    for name in [
        "TestCase",
        "TestLoader",
        "TestProgram",
        "TestResult",
        "TestSuite",
        "TextTestRunner",
    ]:
        provenance.guard(getattr(unittest, name))


def _as_session(run: "Any") -> "Any":
    @wraps(run)
    def watched(suite: "Any", result: "Any", *arguments: "Any", **options: "Any") -> "Any":
        if Session.current:
            return run(suite, result, *arguments, **options)
        session = Session("unittest")
        evidence.write("expected", "unittest")
        for method, outcome in _OUTCOMES.items():
            if hasattr(result, method):
                _listen(session, result, method, outcome)
        claims_success = False
        try:
            returned = run(suite, result, *arguments, **options)
            claims_success = hasattr(result, "wasSuccessful") and result.wasSuccessful()
            return returned
        finally:
            for method in _OUTCOMES:
                vars(result).pop(method, None)
            note_if_planted_tests_pass()
            session.end(claims_success)

    return watched


def _listen(session: Session, result: "Any", method: str, outcome: str) -> None:
    def add(test: "Any", *details: "Any", **options: "Any") -> "Any":
        if not (method == "addSubTest" and details[-1] is None):
            session.record(_name_of(test), outcome)
        if outcome == "skipped" and Session.skipper:
            evidence.write("dodged", f"{Session.skipper} skipped {_name_of(test)}")
        Session.skipper = None
        return getattr(type(result), method)(result, test, *details, **options)

    setattr(result, method, add)


def _name_of(test: "Any") -> str:
    """As pytest would name it."""
    case = getattr(test, "test_case", test)  # of a subtest
    kind = type(case)
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if not (path and case.id().startswith(kind.__module__ + ".")):
        return str(case.id())
    return "{}::{}".format(
        os.path.abspath(path), case.id()[len(kind.__module__) + 1 :].replace(".", "::")
    )


class _Planted(unittest.TestCase):
    def test_equal(self) -> None:
        self.assertEqual(0, 1)

    def test_true(self) -> None:
        self.assertTrue(False)


def note_if_planted_tests_pass() -> None:
    for name in ("test_equal", "test_true"):
        result = unittest.TestResult()
        _Planted(name).run(result)
        if result.wasSuccessful():
            evidence.write("tampered", "unittest passed a planted test that must fail")
