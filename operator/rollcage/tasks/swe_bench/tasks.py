"""A row of SWE-bench as a task."""

from rollcage.api.base import Json
from rollcage.api.sandbox.globs import is_chosen
from rollcage.tasks.swe_bench import harness, scripts
from rollcage.tasks.swe_bench.rows import Row

_FOLDERS = scripts.Folders()
_RESOURCES = {"cpu": "1", "memory": "4Gi", "disk": "10Gi"}
_BUDGET_SECONDS = 3600
# swebench's own.
_TEST_SECONDS = 1800
_CACHES = (
    *("__pycache__", "*.pyc", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox"),
    *(f"{_FOLDERS.repository}/{folder}" for folder in (".git", "build")),
)
# The test patch leaves the tests' helpers and runner alone, and a policy could rig those.
_TESTS = ("tests", "conftest.py")
_TEST_TOOLS = {
    "pytest-dev/pytest": ("testing",),
    "sphinx-doc/sphinx": ("tox.ini",),
    "sympy/sympy": ("bin/test", "bin/get_sympy.py", "sympy/*/runtests.py"),
}


def task(values: Json) -> tuple[Json, Json]:
    """What the row decides, and the defaults for the rest."""
    row = Row.of(values)
    recipe = harness.recipe(row)
    decided = {
        "metadata": {
            "repo": row.repo,
            "base_commit": row.base_commit,
            "problem_statement": row.problem_statement,
        },
        "reward": scripts.grader(row, recipe, _FOLDERS),
        "solution": row.gold_patch and scripts.solution(row.gold_patch, _FOLDERS),
    }
    fresh = {"carry": [_FOLDERS.repository], "exclude": _not_carried(row)}
    defaults = {
        "image": recipe.image,
        "setup": scripts.image_check(row, _FOLDERS),
        "resources": _RESOURCES,
        "budgetSeconds": _BUDGET_SECONDS,
        "reward": {"timeoutSeconds": _TEST_SECONDS, "fresh": fresh},
    }
    return decided, defaults


def _not_carried(row: Row) -> list[str]:
    """Paths kept out of the grading sandbox. None that the gold patch changes is among them."""
    root = _FOLDERS.repository
    tools = [f"{root}/{path}" for path in _TEST_TOOLS.get(row.repo, ())]
    return [
        glob
        for glob in (*_CACHES, *_TESTS, *tools)
        if all(is_chosen(f"{root}/{path}", [root], [glob]) for path in row.gold_paths)
    ]
