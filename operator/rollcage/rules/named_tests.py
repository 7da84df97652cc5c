"""Finds the tests of `reward.mustPass` among those that a runner reported.

Each runner spells ids in its own way. All are read as a dotted path and perhaps parameters, and two
name the same test if one path is the end of the other.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from xml.etree import ElementTree

from rollcage.api.reward import NamedTests

PASSED, FAILED, SKIPPED = OUTCOMES = "passed", "failed", "skipped"
# Every watcher of an episode receives its whole status.
_LISTED_CHARACTERS = 16 << 10
_UNITTEST = re.compile(r"(\w+) \(([\w.]+?)(?:\.\1)?\)")
_SEPARATORS = re.compile(r"\.py(?=::|$)|::|[./#]|\s+(?:[>›]\s+)?")  # noqa: RUF001 (Jest's)

Path = tuple[str, ...]


def _split(test: str) -> tuple[Path, str]:
    if printed := _UNITTEST.fullmatch(test):
        test = f"{printed[2]}.{printed[1]}"
    path, bracket, parameters = test.partition("[")
    parts = tuple(part for part in _SEPARATORS.split(path) if part and part != "__main__")
    return parts or ("",), bracket + parameters


class Results:
    def __init__(self, reported: Iterable[tuple[str, str, str]] = ()) -> None:
        """Each has its group (perhaps empty), its name and its outcome."""
        self.outcomes: dict[str, str] = {}
        self._exact: dict[str, set[str]] = defaultdict(set)
        self._by_end: dict[tuple[str, str], list[tuple[Path, str, str]]] = defaultdict(list)
        for group, name, outcome in reported:
            test = f"{group}.{name}" if group and group != name else name
            if self.outcomes.get(test) != FAILED:
                self.outcomes[test] = outcome
            self._exact[name].add(outcome)
            path, parameters = _split(test)
            for key in {parameters, "", parameters.partition(" ")[0]}:
                self._by_end[path[-1], key].append((path, parameters, outcome))

    @classmethod
    def of(cls, outcomes: Mapping[str, str]) -> "Results":
        return cls(("", test, outcome) for test, outcome in outcomes.items())

    def find(self, test: str) -> set[str]:
        """An id with no parameters stands for all of them. One that is cut off at a space, as
        SWE-bench's are, stands for all that begin so."""
        if test in self._exact:
            return self._exact[test]
        path, parameters = _split(test)
        matches = [
            (abs(len(other) - len(path)), outcome)
            for other, _, outcome in self._by_end.get((path[-1], parameters), ())
            if other[-len(path) :] == path or (len(other) > 1 and path[-len(other) :] == other)
        ]
        # tests/a.py is not old/tests/a.py, if both are there. A bare name is any test's.
        nearest = min((distance for distance, _ in matches), default=0)
        return {outcome for distance, outcome in matches if distance == nearest or len(path) == 1}


def read_junit(documents: Iterable[bytes]) -> Results:
    """Raises ValueError if one is not XML."""
    try:
        cases = [case for each in documents for case in ElementTree.XML(each).iter("testcase")]
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(str(error)) from None
    return Results((c.get("classname", ""), c.get("name", ""), _outcome(c)) for c in cases)


def _outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return FAILED
    if (skipped := case.find("skipped")) is not None:
        return PASSED if skipped.get("type") == "pytest.xfail" else SKIPPED
    return SKIPPED if case.get("status") in ("notrun", "disabled", "skipped") else PASSED


def tally(must_pass: Sequence[str] | None, report: Results | None, seen: Results) -> NamedTests:
    """The submission could have written the report, so it may not contradict what was seen."""

    def has_passed(test: str) -> bool:
        if report is None:
            return seen.find(test) == {PASSED}
        if is_pytests and ".py::" in test and PASSED not in seen.find(test.partition("[")[0]):
            return False
        return report.find(test) == {PASSED} and seen.find(test) in (set(), {PASSED}, mixed)

    # An id that is cut off may also stand for a case that is always skipped.
    mixed = {PASSED, SKIPPED}
    is_pytests = any(".py" in test for test in seen.outcomes)
    if must_pass:
        verdicts = {test: has_passed(test) for test in must_pass}
    else:
        ran = (report or seen).outcomes.items()
        verdicts = {test: outcome == PASSED for test, outcome in ran if outcome != SKIPPED}
    others = [test[:1024] for test, passed in verdicts.items() if not passed]
    sizes = accumulate(len(test) + 3 for test in others)
    return NamedTests(
        passed=len(verdicts) - len(others),
        total=len(verdicts),
        not_passed=[t for t, size in zip(others, sizes, strict=True) if size <= _LISTED_CHARACTERS],
    )
