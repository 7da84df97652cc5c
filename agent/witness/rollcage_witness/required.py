"""Which tests must have run, going by their source, when pytest's settings cannot be trusted."""

import ast
import os

from rollcage_witness import provenance, sessions

_SELECTORS = ("-k", "-m", "-c", "-o", "--deselect", "--ignore", "--lf", "--collect", "--splits")
_NEUTRAL_MARKS = ("parametrize", "asyncio", "patch")


def never_meant_to_fail(tests: "list[str]") -> "list[str]":
    """Of tests that were reported as expected failures."""
    return [test for test in tests if not _mentions(test, "xfail", "expectedFailure")]


def left_out(outcomes: "dict[str, str]", arguments: "list[str]", folder: str) -> "list[str]":
    is_graders_choice = any(each.startswith(_SELECTORS) or "::" in each for each in arguments)
    may_have_stopped = "failed" in outcomes.values()
    if is_graders_choice or may_have_stopped or sessions.is_a_question(arguments):
        return []
    files = {_file_of(test) for test in outcomes} | _graders_tests(arguments, folder)
    skipped = {test for test, outcome in outcomes.items() if outcome == "skipped"}
    excused = {test for test in skipped if _mentions(test, "skip")}
    ran = {
        os.path.realpath(_file_of(test)) + test[len(_file_of(test)) :].partition("[")[0]
        for test in outcomes.keys() - (skipped - excused)
    }
    return [
        f"{file}::{name}"
        for file in sorted(set(map(os.path.realpath, files)) - ran)  # less those that did not load
        if not provenance.is_policys(file)
        for name in _plain_tests(provenance.text_of([file]))
        if f"{file}::{name}" not in ran
    ]


def _file_of(test: str) -> str:
    return test.partition("::")[0]


def _mentions(test: str, *words: str) -> bool:
    conftests = (path for path in provenance.GRADERS_FILES if path.endswith("/conftest.py"))
    text = provenance.text_of([_file_of(test), *conftests]).lower()
    return any(word.lower() in text for word in words)


def _graders_tests(arguments: "list[str]", folder: str) -> "set[str]":
    paths = [os.path.realpath(os.path.join(folder, each)) for each in arguments]
    chosen = tuple(path + "/" for path in filter(os.path.exists, paths)) or (folder + "/",)
    return {
        path
        for path in provenance.GRADERS_FILES
        if (path + "/").startswith(chosen) and provenance.is_test_file(path)
    }


def _plain_tests(source: str) -> "list[str]":
    """Those with no mark by which the task's own settings could have left them out."""
    try:
        body = [] if "pytestmark" in source or "__test__" in source else ast.parse(source).body
    except (SyntaxError, ValueError):
        return []
    names = _tests_in(body)
    for node in body:
        if isinstance(node, ast.ClassDef) and not node.decorator_list:
            is_case = any("TestCase" in ast.dump(base) for base in node.bases)
            if is_case or (node.name.startswith("Test") and "__init__" not in ast.dump(node)):
                names += [f"{node.name}::{name}" for name in _tests_in(node.body)]
    return names


def _tests_in(body: "list[ast.stmt]") -> "list[str]":
    return [
        node.name
        for node in body
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
        and node.name.startswith("test")
        and all(any(m in ast.dump(each) for m in _NEUTRAL_MARKS) for each in node.decorator_list)
    ]
