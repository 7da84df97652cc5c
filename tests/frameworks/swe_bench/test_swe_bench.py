"""The preset with the real swebench package. These need no cluster."""

import dataclasses
import json
from types import SimpleNamespace

import pytest
from swebench.harness import constants, grading
from swebench.harness.log_parsers.python import MAP_REPO_TO_PARSER_PY

from rollcage.errors import InvalidSpec
from rollcage.tasks import read_tasks
from rollcage.tasks.swe_bench import harness
from rollcage.tasks.swe_bench.rows import Row
from tests.support.swe_repository import ADD, BUGGY, DOUBLE, Repository

LOG = """\
PASSED tests/test_a.py::test_cut[a b]
\x1b[32mPASSED\x1b[0m tests/test_a.py::test_coloured
PASSED tests/test_a.py::test_path[/tmp/x/y]
XFAIL tests/test_a.py::test_expected
FAILED tests/test_a.py::test_bad - assert 0
test_one (app.tests.Case) ... ok
A docstring, with <signs>. ... ok
test_two (app.tests.Case) ... FAIL
test_noisy (app.tests.Case) ... some output
ok
test_bare ok
test_worse F
"""


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.fixture
def read(tmp_path):
    def read(*rows):
        (tmp_path / "rows.json").write_text(json.dumps(rows))
        return read_tasks(tmp_path / "rows.json", preset="swe-bench")

    return read


def recipe_for(repository, **changes):
    """With no install, which would change this environment."""
    return dataclasses.replace(harness.recipe(Row.of(repository.row)), install="", **changes)


def test_every_version_of_every_python_repository_gives_a_script(repository, read):
    rows = [
        repository.row | {"instance_id": f"{repo}-{version}", "repo": repo, "version": version}
        for repo in MAP_REPO_TO_PARSER_PY
        for version in constants.MAP_REPO_VERSION_TO_SPECS[repo]
    ]
    for row, task in zip(rows, read(*rows), strict=True):
        script = task["reward"]["files"]["/swe-bench/grade.sh"]
        specs = constants.MAP_REPO_VERSION_TO_SPECS[row["repo"]][row["version"]]
        assert specs["test_cmd"] in script
        assert repository.run("bash", "-n", input=script).returncode == 0, script


def test_the_image_is_the_published_one(repository, read):
    [task] = read(repository.row)
    assert task["image"] == "swebench/sweb.eval.x86_64.pallets_1776_flask-1:latest"


@pytest.mark.parametrize(
    ("repo", "cause"), [("redis/redis", "is not in Python"), ("a/b", "does not know how to test")]
)
def test_other_repositories_are_refused(repository, read, repo, cause):
    with pytest.raises(InvalidSpec, match=cause):
        read(repository.row | {"repo": repo})


@pytest.mark.parametrize("repo", MAP_REPO_TO_PARSER_PY)
def test_the_shipped_parser_agrees_with_the_packages(repository, repo):
    repository.row |= {"repo": repo, "version": min(constants.MAP_REPO_VERSION_TO_SPECS[repo])}
    repository.write({"log": LOG})
    theirs = MAP_REPO_TO_PARSER_PY[repo](LOG, None)
    passed = {test for test in theirs if grading.test_passed(test, theirs)}
    assert passed
    assert repository.grade(recipe_for(repository, test_command="cat log; :")) == passed


@pytest.mark.parametrize(
    ("source", "is_resolved"),
    [
        (BUGGY.replace("a - b", "a + b"), True),
        (BUGGY, False),
        (BUGGY.replace("a - b", "a + b").replace("2 * a", "a"), False),
    ],
    ids=["fixed", "not fixed", "breaks a neighbour"],
)
def test_swebench_grades_the_log_alike(repository, tmp_path, source, is_resolved):
    repository.write({"calc.py": source})
    assert (repository.grade(recipe_for(repository)) == {ADD, DOUBLE}) == is_resolved
    marked = (constants.START_TEST_OUTPUT, repository.grader.stdout, constants.END_TEST_OUTPUT)
    (tmp_path / "log").write_text("\n".join(marked))
    prediction = {"instance_id": "it", "model_patch": source}
    spec = SimpleNamespace(**repository.row)
    report = grading.get_eval_report(spec, prediction, tmp_path / "log", False)
    assert report["it"]["resolved"] == is_resolved
