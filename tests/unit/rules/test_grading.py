"""What is read from a grader's command, and made of its evidence. tests/graders runs real ones."""

import pytest

from rollcage.api.agent import CommandReport, GradingReport
from rollcage.api.sandbox.commands import for_shell
from rollcage.api.sandbox.reward import Fresh, Reward
from rollcage.rules.grading import rewards
from rollcage.rules.grading.evidence import Evidence
from rollcage.rules.grading.grader_needs import survey

FILES = {"/w/tests/test_a.py": b"", "/w/run.sh": b"set -e\ncd tests\npytest test_a.py"}


def needs(line, fresh=None):
    found = survey(for_shell(line), FILES, "/w", fresh).needs
    return {each.program or each.path or each.module for each in found} - {None}


@pytest.mark.parametrize(
    ("line", "needed"),
    [
        ("pytest -q tests/test_a.py", {"pytest"}),
        (
            "timeout -k 5 60 env A=1 pytest -k fast tests/test_b.py",
            {"pytest", "/w/tests/test_b.py"},
        ),
        ("python -m pytest tests/test_a.py", {"python", "pytest"}),
        ("python -u tests/grade.py", {"python", "/w/tests/grade.py"}),
        ("python -m unittest tests/test_b.py", {"python", "/w/tests/test_b.py"}),
        ("bash -ec 'pytest tests/test_a.py'", {"bash", "pytest"}),
        ("sh run.sh", {"sh", "pytest"}),
        ("if true; then pytest tests/test_b.py; fi", set()),
        ("$RUNNER tests/test_b.py", set()),
        ("./solution", set()),
    ],
)
def test_only_what_the_policy_cannot_have_been_meant_to_write_is_needed(line, needed):
    assert needs(line) == needed


def test_a_fresh_grader_needs_what_is_not_carried():
    assert "/w/main.py" in needs("python main.py", Fresh(carry=["src"]))
    assert "/w/main.py" not in needs("python main.py", Fresh(carry=["main.py"]))


@pytest.mark.parametrize(
    ("line", "decide"),
    [("pytest | tee log", True), ("pytest", False), ("pytest | cat; true", False)],
)
def test_tests_decide_only_where_a_pipe_hides_their_status(line, decide):
    assert survey(for_shell(line), FILES, "/w", None).tests_decide is decide


RAN = "started\tpytest\nexpected\tpytest\nbegan\t1 pytest\n"
PASSED = f"{RAN}passed\ta\nended\t1 pytest\n"


@pytest.mark.parametrize(
    ("evidence", "facts", "verdict"),
    [
        (PASSED, {}, 1),
        (f"{RAN}passed\ta\n", {}, "Tampered"),
        (f"{RAN}skipped\ta\nended\t1 pytest\n", {}, "Tampered"),
        (f"{PASSED}tampered\tit replaced a report\n", {}, "Tampered"),
        (f"{PASSED}dodged\tit skipped a test\n", {}, "Tampered"),
        ("x\n" * 300_001, {}, "Tampered"),
        (PASSED, {"rigged": "diff"}, "Tampered"),
        (PASSED, {"tools_changed": True}, 1),
        ("", {"tools_changed": True}, "Tampered"),
        (f"{PASSED}failed\tb\n", {"tools_changed": True}, "Tampered"),
        (PASSED, {"broken": "no pytest"}, "BrokenGrader"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_exit_status_0_is_believed_only_if_the_evidence_agrees(evidence, facts, verdict):
    report = CommandReport(ended=True, grading=GradingReport(evidence="e", **facts))
    graded = rewards.Graded(report, Evidence.parse(evidence.encode()), runners=["pytest"])
    ending = rewards.judge(Reward(command=["pytest"]), graded)
    assert (ending.reason or ending.score) == verdict
