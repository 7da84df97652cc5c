"""The columns of a SWE-bench row, checked."""

import re
from dataclasses import dataclass
from typing import Any, Self

from rollcage.api.base import Json
from rollcage.tasks import fields
from rollcage.tasks.columns import listed

_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")
_CHANGED_PATH = re.compile(r"^(?:--- a|\+\+\+ b)/([^\t\r\n]+)", re.MULTILINE)


@dataclass(frozen=True)
class Row:
    instance_id: str
    repo: str
    version: str | float
    base_commit: str
    problem_statement: str
    test_patch: str
    gold_patch: str | None
    must_pass: list[str]

    @classmethod
    def of(cls, values: Json) -> Self:
        """Raises ValueError, for the caller to say where."""
        if not _COMMIT.fullmatch(commit := _text(values, "base_commit").strip()):
            raise ValueError(f"base_commit is not the hash of a commit: {commit[:80]!r}")
        if not (to_fix := _test_ids(values, "FAIL_TO_PASS")):
            raise ValueError("FAIL_TO_PASS is empty, so a policy that does nothing would be paid.")
        version = _needed(values, "version")
        return cls(
            instance_id=_text(values, "instance_id").strip(),
            repo=_text(values, "repo").strip(),
            version=version if isinstance(version, float) else str(version).strip(),
            base_commit=commit,
            problem_statement=_text(values, "problem_statement"),
            test_patch=_patch(values, "test_patch"),
            gold_patch=None if _is_blank(_cell(values, "patch")) else _patch(values, "patch"),
            must_pass=list(dict.fromkeys(to_fix + _test_ids(values, "PASS_TO_PASS"))),
        )

    @property
    def gold_paths(self) -> set[str]:
        return set(_CHANGED_PATH.findall(self.gold_patch or ""))


def _cell(values: Json, column: str) -> Any:
    names = [name for name in values if fields.folded(str(name)) == fields.folded(column)]
    if len(names) > 1:
        raise ValueError(f"{listed(names)} name the same column.")
    return values[names[0]] if names else None


def _is_blank(value: Any) -> bool:
    return fields.is_absent(value) or (isinstance(value, str) and not value.strip())


def _needed(values: Json, column: str) -> Any:
    if _is_blank(value := _cell(values, column)):
        there = [name for name in values if not _is_blank(values[name])]
        raise ValueError(f"a row of SWE-bench needs {column!r}. This one has {listed(there)}.")
    return value


def _text(values: Json, column: str) -> str:
    if not isinstance(value := _needed(values, column), str):
        raise ValueError(f"{column} must be text, not {str(value)[:80]}.")
    return value


def _patch(values: Json, column: str) -> str:
    patch = _text(values, column)
    if not re.search(r"^diff --git ", patch, re.MULTILINE):
        raise ValueError(f"{column} is not a patch from git: no line starts with `diff --git`.")
    # git takes a patch whose last line has no end for a damaged one.
    return patch if patch.endswith("\n") else patch + "\n"


def _test_ids(values: Json, column: str) -> list[str]:
    return fields.as_test_ids(column, _needed(values, column))
