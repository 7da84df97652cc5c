"""Leaves behind what a real grader would, so that the operator's own rules give the verdict."""

import asyncio
import json
import re
import string
from collections.abc import Mapping
from fnmatch import fnmatchcase
from xml.etree import ElementTree

from rollcage.api.sandbox.reward import Reward
from rollcage.rules.grading.named_tests import FAILED, PASSED
from rollcage.testing.records import AGENT_FOLDER
from rollcage.testing.script import Grade
from rollcage.testing.simulator.sandbox import Process

_EVIDENCE = f"{AGENT_FOLDER}evidence"
_WILDCARD = re.compile(r"\*+|\?|\[[^\]]+\]")


async def play(process: Process, spec: Reward, scripted: float | Grade) -> int:
    grade = scripted if isinstance(scripted, Grade) else _grade_for(scripted, spec)
    process.print(grade.output)
    await asyncio.sleep(grade.seconds)
    if grade.timed_out:
        process.end(timed_out=True)
    tests = dict.fromkeys([*(spec.must_pass or []), *grade.passed], PASSED)
    tests |= dict.fromkeys(grade.failed, FAILED)
    evidence = "".join(f"{outcome}\t{test}\n" for test, outcome in tests.items())
    process.sandbox.write(_EVIDENCE, evidence.encode())
    process.outcome["grading"] = {"evidence": _EVIDENCE}
    if spec.report:
        process.sandbox.write(_report_path(spec.report), _junit(tests))
    if isinstance(grade.reward, Mapping):
        process.outcome["result"] = json.dumps(dict(grade.reward), default=float)
    elif grade.reward is not None:
        process.outcome["result"] = repr(float(grade.reward))
    return int(bool(grade.failed))


def abstain(process: Process) -> int:
    process.outcome["result"] = "null"
    return 0


def _grade_for(reward: float, spec: Reward) -> Grade:
    """The spec's tests fail for the lowest reward, and pass for any other."""
    tests = spec.must_pass or (["scripted"] if spec.report else [])
    return Grade(reward, failed=tests) if reward == spec.lowest else Grade(reward, passed=tests)


def _report_path(glob: str) -> str:
    def fill(wildcard: re.Match[str]) -> str:
        pattern = wildcard[0].replace("[^", "[!")
        return next(char for char in string.printable if fnmatchcase(char, pattern))

    path = _WILDCARD.sub(fill, glob)
    return path if path.endswith(".xml") else f"{path}/report.xml"


def _junit(tests: dict[str, str]) -> bytes:
    suite = ElementTree.Element("testsuite")
    for test, outcome in tests.items():
        case = ElementTree.SubElement(suite, "testcase", name=test)
        if outcome == FAILED:
            ElementTree.SubElement(case, "failure")
    return ElementTree.tostring(suite, encoding="unicode").encode()
