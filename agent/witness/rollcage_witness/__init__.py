"""Watches each Python that a grader starts, and writes down whether its tests really ran.

An exit status cannot say that, since the submission runs in the same process. This package runs
in the task's own interpreter, from 3.6 on, so it uses only the standard library, and imports
little of that. docs/development/agent.md describes what it writes.
"""

import sys

from rollcage_witness import evidence, imports, provenance, script, sessions


def _watch_pytest(module: "object") -> None:
    from rollcage_witness import pytest_runs

    pytest_runs.watch(module)


def _watch_unittest(_: "object") -> None:
    from rollcage_witness import unittest_runs

    unittest_runs.watch()


def _note_forged_reward(event: str, arguments: "tuple[object, ...]") -> None:
    if event == "open" and provenance.writes_reward(arguments[0], arguments[2]):
        culprit = provenance.submission_as_caller()
        if culprit:
            evidence.write("tampered", f"{culprit} wrote the reward file")


def _watch() -> None:
    if provenance.REWARD_FILE and hasattr(sys, "addaudithook"):
        sys.addaudithook(_note_forged_reward)
    # What a test starts is that test's business, but for the workers of pytest-xdist.
    if not sessions.STARTED_BY_TEST:
        evidence.write("started", "python")
        script.watch()
        imports.after("unittest", _watch_unittest)
    if not sessions.STARTED_BY_TEST or sessions.MAY_BE_WORKER:
        imports.after("_pytest.config", _watch_pytest)


if provenance.is_started_by_grader():
    _watch()
