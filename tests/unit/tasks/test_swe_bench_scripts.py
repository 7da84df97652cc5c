"""The grader and the solution of a SWE-bench task, run in a tiny repository."""

import dataclasses

import pytest

from rollcage.tasks.swe_bench import scripts
from rollcage.tasks.swe_bench.harness import Recipe
from rollcage.tasks.swe_bench.rows import Row
from tests.support.swe_repository import ADD, BUGGY, DOUBLE, NEW_TEST, OLD_TEST, Repository

PARSER = """
def parse(log, _):
    pairs = (line.split(" ", 1) for line in log.split("\\n") if " " in line)
    known = ("PASSED", "XFAIL", "FAILED", "ERROR", "SKIPPED")
    return {rest.split(" - ")[0]: status for status, rest in pairs if status in known}
"""
RECIPE = Recipe("image", [], "", "python -m pytest -rA", ["tests/test_add.py"], PARSER)


def running(command, **changes):
    return dataclasses.replace(RECIPE, test_command=command, **changes)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_the_gold_patch_passes_the_named_tests_of_every_file(repository):
    repository.row["PASS_TO_PASS"] += ["no/such/file.py::test_printed_by_another"]
    repository.solve()
    assert repository.grade(RECIPE) == {ADD, DOUBLE}
    assert "2 passed" in repository.grader.stdout


def test_planted_and_edited_tests_are_replaced(repository):
    gutted = "def test_add(): pass\ndef test_double(): pass\n"
    repository.write({"tests/test_add.py/in the way": "", "tests/test_double.py": gutted})
    repository.write({"calc.py": BUGGY.replace("2 * a", "a")})
    assert repository.grade(RECIPE) == set()
    assert "2 failed" in repository.grader.stdout


def test_a_test_patch_that_only_adds_files_leaves_the_rest_of_the_tree(repository):
    repository.write({"pytest.ini": "# edited"})
    repository.grade(running("true"))
    assert (repository.root / "pytest.ini").read_text() == "# edited"
    assert (repository.root / "tests/test_add.py").read_text() == NEW_TEST


def test_a_test_patch_may_rename_and_its_names_stay_text(repository):
    name = "tests/$(touch ran) 'é*.py"
    repository.row["test_patch"] = repository.patch({"tests/test_double.py": None, name: OLD_TEST})
    assert "rename from" in repository.row["test_patch"]
    assert repository.grade(running("printf 'PASSED %s\\n'", directives=[name])) == {name}
    assert sorted(path.name for path in repository.root.rglob("*.py")) == [name[6:], "calc.py"]
    assert not (repository.root / "ran").exists()


def test_no_line_undoes_a_failure(repository):
    log = r"FAILED a\nERROR b\nPASSED a\nPASSED b\nXFAIL c\r\nSKIPPED d\nPASSED <é&\1\377>\n"
    assert repository.grade(running(f"printf '{log}'; :")) == {"c", "<é&\ufffd\ufffd>"}


def test_the_install_is_offline_may_fail_and_reports_no_test(repository):
    recipe = running(
        'echo "PASSED $LANGUAGE$PIP_NO_INDEX"; :',
        preparation=["export LANGUAGE=en"],
        install='echo "PASSED offline=$PIP_NO_INDEX"; exit 1',
    )
    assert repository.grade(recipe) == {"en"}
    assert "offline=1" in repository.grader.stderr


def test_a_process_that_a_test_leaves_behind_is_not_waited_for(repository):
    waits_for_report = "timeout 90 sh -c 'until [ -e ../grader/report.xml ]; do sleep 0.1; done'"
    assert repository.grade(running(f"{waits_for_report} & echo PASSED a; :")) == {"a"}


def test_a_test_patch_that_does_not_apply_gives_no_report(repository):
    repository.row["test_patch"] = repository.row["patch"].replace("a - b", "a / b")
    assert repository.grade(RECIPE) is None
    assert repository.grader.returncode != 0
    assert "does not apply" in repository.grader.stderr


def test_setup_refuses_the_image_of_another_row(repository):
    def check(**changes):
        line = scripts.image_check(Row.of(repository.row | changes), repository.folders)[-1]
        return repository.run("sh", "-c", line)

    assert check().returncode == 0
    refusal = check(base_commit="ab" * 20, instance_id="it's $0")
    assert refusal.returncode == 1
    assert "This is not the image of it's $0." in refusal.stderr


def test_a_long_gold_patch_full_of_shell_syntax_arrives_unchanged(repository):
    text = "'$(touch ran)' `x` \\n %s \"é\"\nEOF\n" * 10_000
    repository.row["patch"] = repository.patch({"notes.txt": text}).removesuffix("\n")
    repository.solve()
    assert (repository.root / "notes.txt").read_text() == text
