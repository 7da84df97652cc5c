"""Finds the tests of `reward.mustPass` among those that a runner reported.

Each runner spells ids in its own way. All are read as a dotted path and perhaps parameters, and two
name the same test if one path is the end of the other.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from xml.etree import ElementTree

from rollcage.api.sandbox.reward import NamedTests

PASSED, FAILED, SKIPPED = OUTCOMES = "passed", "failed", "skipped"
# Every watcher of an episode receives its whole status.
_LISTED_CHARACTERS = 16 << 10
# A submission can write the report, and the operator has to hold it.
_MAX_TESTS = 100_000
_MAX_ID_CHARACTERS = 2048
_MAX_DEPTH = 64
_UNITTEST = re.compile(r"(\w+) \(([\w.]+?)(?:\.\1)?\)")
_SEPARATORS = re.compile(r"\.py(?=::|$)|::|[./#]|\s+(?:[>›]\s+)?")  # noqa: RUF001 (Jest's)

Path = tuple[str, ...]


def _split(test: str) -> tuple[Path, str]:
    if printed := _UNITTEST.fullmatch(test := test[:_MAX_ID_CHARACTERS]):
        test = f"{printed[2]}.{printed[1]}"
    path, bracket, parameters = test.partition("[")
    parts = tuple(part for part in _SEPARATORS.split(path) if part and part != "__main__")
    return parts or ("",), bracket + parameters


class Results:
    def __init__(self, reported: Iterable[tuple[str, str, str]] = ()) -> None:
        """Each has its group (perhaps empty), its name and its outcome."""
        self.outcomes: dict[str, str] = {}
        self.names: dict[str, set[str]] = defaultdict(set)
        self._by_end: dict[tuple[str, str], set[tuple[Path, str]]] = defaultdict(set)
        for number, (group, name, outcome) in enumerate(reported):
            if number == _MAX_TESTS:
                raise ValueError(f"there are more than {_MAX_TESTS} tests")
            test = f"{group}.{name}" if group and group != name else name
            if self.outcomes.get(test) != FAILED:
                self.outcomes[test] = outcome
            self.names[name].add(outcome)
            path, parameters = _split(test)
            for key in {parameters, "", parameters.partition(" ")[0]}:
                self._by_end[path[-1], key].add((path, outcome))

    @classmethod
    def of(cls, outcomes: Mapping[str, str]) -> "Results":
        return cls(("", test, outcome) for test, outcome in outcomes.items())

    def find(self, test: str) -> set[str]:
        """An id with no parameters stands for all of them. One that is cut off at a space, as
        SWE-bench's are, stands for all that begin so."""
        if test in self.names:
            return self.names[test]
        path, parameters = _split(test)
        matches = [
            (abs(len(other) - len(path)), outcome)
            for other, outcome in self._by_end.get((path[-1], parameters), ())
            if other[-len(path) :] == path or (len(other) > 1 and path[-len(other) :] == other)
        ]
        # tests/a.py is not old/tests/a.py, if both are there. A bare name is any test's.
        nearest = min((distance for distance, _ in matches), default=0)
        return {outcome for distance, outcome in matches if distance == nearest or len(path) == 1}


def read_junit(documents: Iterable[bytes]) -> Results:
    """Raises ValueError if one is not XML."""
    cases = _Cases()
    try:
        for document in documents:
            ElementTree.XML(document, ElementTree.XMLParser(target=cases))
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"it is not XML: {error}") from None
    return Results(cases.found)


class _Cases:
    """Takes a document's tags as they are parsed, so that no tree is built."""

    def __init__(self) -> None:
        self.found: list[tuple[str, str, str]] = []
        self._open: list[str] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) > _MAX_DEPTH or len(self.found) > _MAX_TESTS:
            raise ValueError(f"it has over {_MAX_DEPTH} levels or {_MAX_TESTS} tests")
        if tag == "testcase":
            has_run = attributes.get("status") not in ("notrun", "disabled", "skipped")
            names = attributes.get("classname", ""), attributes.get("name", "")
            self.found.append((*names, PASSED if has_run else SKIPPED))
        elif self._open[-1:] == ["testcase"] and self.found[-1][2] != FAILED:
            if tag in ("failure", "error"):
                self.found[-1] = (*self.found[-1][:2], FAILED)
            elif tag == "skipped" and attributes.get("type") != "pytest.xfail":
                self.found[-1] = (*self.found[-1][:2], SKIPPED)
        self._open.append(tag)

    def end(self, _: str) -> None:
        self._open.pop()

    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, whose entities could expand without end")


def tally(must_pass: Sequence[str] | None, report: Results | None, seen: Results) -> NamedTests:
    """The submission could have written the report, so it may not contradict what was seen."""

    def has_passed(test: str) -> bool:
        if report is None:
            return seen.find(test) == {PASSED}
        # pytest's own XML spells ids otherwise, so a report with this one was made from a log.
        must_be_seen = ".py::" in test and (is_pytests or test in report.names)
        if must_be_seen and PASSED not in seen.find(test.partition("[")[0]):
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
