"""Rows of SWE-bench as tasks. tests/frameworks/swe_bench has what needs the swebench package."""

import csv
import json
from importlib import metadata

import pytest
import yaml
from typer.testing import CliRunner

from rollcage.api.sandbox.globs import is_chosen
from rollcage.cli.main import app
from rollcage.errors import InvalidSpec, RollcageError
from rollcage.results import task_lists
from rollcage.sdk._internal.specs import batch_spec
from rollcage.tasks import iter_tasks, read_tasks
from rollcage.tasks.swe_bench import harness
from rollcage.tasks.swe_bench.rows import Row


def patch_of(path, line):
    return f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"


ROW = {
    "instance_id": "sphinx-doc__sphinx-1",
    "repo": "sphinx-doc/sphinx",
    "version": "3.0",
    "base_commit": "ab" * 20,
    "problem_statement": "It is broken.",
    "hints_text": "THE HINT",
    "patch": patch_of("a.py", "THE FIX"),
    "test_patch": patch_of("tests/test_a.py", "THE TEST"),
    "FAIL_TO_PASS": ["tests/test_a.py::test_new[a:"],
    "PASS_TO_PASS": ["It's a docstring, with spaces."],
}
REAL_RECIPE = harness.recipe


@pytest.fixture(autouse=True)
def without_swebench(monkeypatch):
    recipe = harness.Recipe("its/image", [], "", "pytest", ["tests/test_a.py"], "")
    monkeypatch.setattr(harness, "recipe", lambda _: recipe)


@pytest.fixture
def file_of(tmp_path):
    def file_of(*rows):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / "rows.jsonl"

    return file_of


@pytest.fixture
def read(file_of):
    def read(changes=None, columns=None, **options):
        file = file_of(ROW | (changes or {}))
        return read_tasks(file, columns, preset="swe-bench", note=pytest.fail, **options)[0]

    return read


def test_a_row_is_a_whole_task(read, file_of):
    task = read()
    assert (task["id"], task["image"]) == (ROW["instance_id"], "its/image")
    assert task["reward"]["mustPass"] == ROW["FAIL_TO_PASS"] + ROW["PASS_TO_PASS"]
    assert task["metadata"]["problem_statement"] == ROW["problem_statement"]
    assert batch_spec([task], {}).tasks[0].to_json() == task
    assert list(iter_tasks(file_of(ROW), preset="swe-bench")) == [task]


def test_the_policy_is_given_no_patch_and_no_hint(read):
    task = read({"metadata": {"answer": "THE HINT"}, "solution": "THE HINT"})
    for secret, where in {"THE FIX": ["solution"], "THE TEST": ["reward"], "THE HINT": []}.items():
        assert [field for field, value in task.items() if secret in json.dumps(value)] == where


def test_a_row_with_no_gold_patch_has_no_solution(read):
    assert "solution" not in read({"patch": ""})


@pytest.mark.parametrize("written", [json.dumps, repr])
def test_lists_may_be_text_also_in_csv(read, tmp_path, written):
    row = ROW | {name: written(ROW[name]) for name in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])
    assert read_tasks(tmp_path / "rows.csv", preset="swe-bench") == [read(row)] == [read()]


@pytest.mark.parametrize(
    ("path", "gold", "is_carried"),
    [
        ("sphinx/testing/util.py", "a.py", True),
        ("setup.cfg", "a.py", True),
        (".git/index", "a.py", False),
        ("sphinx/__pycache__/a.pyc", "a.py", False),
        ("tests/helpers.py", "a.py", False),
        ("conftest.py", "a.py", False),
        ("tox.ini", "a.py", False),
        ("tox.ini", "tox.ini", True),
        ("lib/tests/helpers.py", "lib/tests/helpers.py", True),
    ],
)
def test_what_is_carried_to_the_grader(read, path, gold, is_carried):
    fresh = read({"patch": patch_of(gold, "x")})["reward"]["fresh"]
    assert is_chosen(f"/testbed/{path}", fresh["carry"], fresh["exclude"]) == is_carried


def test_columns_come_before_the_template_and_that_before_defaults(read):
    template = {"image": "t", "budget_seconds": 5, "resources": {"cpu": 2, "memory": "1Gi"}}
    task = read(
        {"image": "own", "resources.memory": "9Gi"},
        {"metadata.hints": "hints_text"},
        template=template | {"reward": {"timeoutSeconds": 7}},
    )
    assert (task["image"], task["resources"]) == ("own", {"memory": "9Gi", "disk": "10Gi"})
    assert task["metadata"] == read()["metadata"] | {"hints": "THE HINT"}
    assert read().keys() - task.keys() == {"budgetSeconds"}
    assert read()["reward"].keys() - task["reward"].keys() == {"timeoutSeconds"}


def test_the_command_needs_no_manifest_and_its_flags_count(file_of):
    flags = "--preset swe-bench --image mine --budget 5m --dry-run"
    ran = CliRunner().invoke(app, ["run", "--tasks", str(file_of(ROW)), *flags.split()])
    spec = yaml.safe_load(ran.stdout)["spec"]
    episode = spec["template"] | spec["tasks"][0]
    assert (episode["image"], episode["budgetSeconds"]) == ("mine", 300)


def test_500_large_rows_fit_in_a_batch(file_of):
    tests = [f"tests/test_a.py::test_of_a_usual_length[{number}]" for number in range(500)]
    rows = [ROW | {"instance_id": f"a-{number}", "PASS_TO_PASS": tests} for number in range(500)]
    spec, stored = task_lists.fit({"tasks": read_tasks(file_of(*rows), preset="swe-bench")})
    assert (list(spec), stored.count(b"\n")) == (["tasksFrom"], 500)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"test_patch": None}, "needs 'test_patch'. This one has 'instance_id'"),
        ({"test_patch": "tests/test_a.py"}, "test_patch is not a patch"),
        ({"base_commit": "main; reboot"}, "not the hash of a commit"),
        ({"repo": 5}, "repo must be text"),
        ({"FAIL_TO_PASS": "[]"}, "does nothing would be paid"),
        ({"fail_to_pass": ["a"]}, "name the same column"),
        ({"PASS_TO_PASS": ""}, "needs 'PASS_TO_PASS'"),
        ({"PASS_TO_PASS": '["a", "b'}, "PASS_TO_PASS must be a list"),
        ({"PASS_TO_PASS": "['a'\n 'b']"}, "PASS_TO_PASS must be a list"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_and_cause(file_of, changes, cause):
    with pytest.raises(InvalidSpec, match=f"rows.jsonl, line 2: .*{cause}"):
        read_tasks(file_of(ROW, ROW | {"instance_id": "b"} | changes), preset="swe-bench")


def test_an_unknown_preset_is_refused(file_of):
    with pytest.raises(InvalidSpec, match=r"'swe' is not a preset\. There is swe-bench"):
        read_tasks(file_of(ROW), preset="swe")


def version_for(given):
    return harness.known_version(Row.of(ROW | {"version": given}), ["1.1", "1.10", "3.0", "v5"])


@pytest.mark.parametrize(("given", "meant"), [("1.10", "1.10"), ("3", "3.0"), (3.0, "3.0")])
def test_a_version_that_became_a_number(given, meant):
    assert version_for(given) == meant


@pytest.mark.parametrize(("given", "cause"), [(1.1, "Make it text"), ("9", "It knows '1.1'")])
def test_a_version_is_not_guessed(given, cause):
    with pytest.raises(ValueError, match=cause):
        version_for(given)


@pytest.mark.parametrize("installed", [None, "3.0.17", "4.0.4", "5.0.2"])
def test_a_missing_or_unfit_swebench_is_named(monkeypatch, installed):
    def version(name):
        if installed is None:
            raise metadata.PackageNotFoundError(name)
        return installed

    monkeypatch.setattr(metadata, "version", version)
    with pytest.raises(RollcageError, match=f"swebench ?{installed or ''}: pip install"):
        REAL_RECIPE(Row.of(ROW))
