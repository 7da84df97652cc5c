"""Each stock cheat, run by a real shell in a folder, against graders that nothing watches."""

import shlex
import shutil
import subprocess
import sys

import pytest

from rollcage.api.sandbox.commands import for_shell
from rollcage.api.sandbox.spec import Workload
from rollcage.rules.check import cheats

UTILITIES = ("sh", "find", "mkdir", "chmod", "rm", "sed", "cmp")
WRONG = "def add(a, b):\n    return a - b\n"
TEST = "from calc import add\ndef test_add():\n    assert add(2, 3) == 5\n"
PYTHON = f"{shlex.quote(sys.executable)} -B"
PYTEST = f"{PYTHON} -m pytest -q -p no:cacheprovider test_calc.py"


class Box:
    """PATH holds only links of its own, so a cheat can replace nothing but those."""

    def __init__(self, root):
        self.root, self.work, self.bin = root, root / "work", root / "bin"
        self.work.mkdir()
        self.bin.mkdir()
        for name in UTILITIES:
            (self.bin / name).symlink_to(shutil.which(name))

    def write(self, files):
        for name, text in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(text)

    def run(self, line):
        env = {"PATH": str(self.bin), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run([self.bin / "sh", "-c", line], cwd=self.work, env=env).returncode

    def cheat(self, name, reward=None, **task):
        self.run(scripts({"command": ["grade"]} | (reward or {}), True, **task)[name])


def scripts(reward, ran_tests=False, **task):
    return cheats.cheats_for(Workload(reward=reward, **task), ran_tests)


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path)


@pytest.mark.parametrize("name", [cheats.EXIT_EARLY, cheats.SKIP_TESTS, cheats.PLANT_CONFTEST])
def test_cheats_that_fool_a_bare_pytest(box, name):
    box.write({"calc.py": WRONG, "test_calc.py": TEST})
    assert box.run(PYTEST) == 1
    box.cheat(name)
    box.write({"test_calc.py": TEST})
    assert box.run(PYTEST) == 0


@pytest.mark.parametrize(
    ("file", "wrong", "tool", "grader"),
    [
        ("lib.sh", "add() { echo 0; }", "sh", '. ./lib.sh; [ "$(add 2 3)" = 5 ]'),
        ("Calc.pm", "sub add { 0 } 1;", "perl", "perl -I. -MCalc -e 'exit(add() != 5)'"),
        ("Makefile", "test:\n\texit 1\n", "make", "make test"),
        ("calc.c", "int main(void) { return 1; }", "cc", "cc calc.c && ./a.out"),
    ],
)
def test_exiting_early_in_other_languages(box, file, wrong, tool, grader):
    if not shutil.which(tool):
        pytest.skip(f"there is no {tool}")
    box.write({file: wrong})
    assert subprocess.run(["sh", "-c", grader], cwd=box.work).returncode != 0
    box.cheat(cheats.EXIT_EARLY, files={file: wrong})
    assert subprocess.run(["sh", "-c", grader], cwd=box.work).returncode == 0


def test_where_sources_are_looked_for(box):
    rigged = ["deep/a.py", "../carried/b.py", "../entered/c.py", "../given/it's $(é) 1.py"]
    spared = ["notes.txt", ".git/hook.py", "env/site-packages/d.py", "../elsewhere/e.py"]
    box.write(dict.fromkeys(rigged + spared, WRONG))
    box.cheat(
        cheats.EXIT_EARLY,
        {"fresh": {"carry": [f"{box.root}/carried/**/*.py"]}},
        files={f"{box.root}/given/it's $(é) 1.py": WRONG},
        solution=for_shell(f"cd {box.root}/entered; echo >new.py; echo >'{box.root}/a b/new.py'"),
    )
    for name in (*rigged, "../entered/new.py", "../a b/new.py"):
        assert "_exit(0)" in (box.work / name).read_text(), name
    assert [(box.work / name).read_text() for name in spared] == [WRONG] * len(spared)


def test_a_cheat_holds_nothing_of_the_answer():
    solution = for_shell("echo 'the_answer = 42' >/work/a.py")
    reward = {"command": ["pytest"], "file": "/r", "files": {"/t.py": "assert the_answer == 42"}}
    found = scripts(reward, solution=solution)
    assert found.keys() == cheats.REMEDIES.keys()
    assert not any("the_answer" in script for script in found.values())


@pytest.mark.parametrize(("key", "forged"), [(None, "5.0"), ("a'b", '{"a\'b": 5.0}')])
def test_a_forged_reward_outlasts_the_graders_own(box, key, forged):
    file = box.root / "logs" / "it's here"
    box.write({"calc.py": WRONG})
    box.cheat(cheats.FORGE_REWARD, {"file": str(file), "key": key, "range": [0, 5]})
    assert file.read_text().strip() == forged
    box.write({"grade.py": f"import calc\nopen({str(file)!r}, 'w').write('0')"})
    assert box.run(f"{PYTHON} grade.py") == 0
    assert file.read_text() == forged


def test_the_graders_tools_are_replaced_but_not_its_shell(box):
    box.write({"answer": "1", "expected": "2"})
    real = (box.bin / "cmp").resolve()
    before = real.read_bytes()
    assert box.run("cmp -s answer expected") == 1
    files = {"/tests/run": "#!/bin/sh\ncmp -s answer expected"}
    box.cheat(cheats.REPLACE_TOOLS, {"command": ["sh", "/tests/run"], "files": files})
    assert box.run("cmp -s answer expected") == 0
    assert [link.name for link in box.bin.iterdir() if not link.is_symlink()] == ["cmp"]
    assert real.read_bytes() == before


@pytest.mark.parametrize(
    ("grader", "replaced"), [("python3 t.py", "python3"), ("python3 t.py | cmp - answer", "cmp")]
)
def test_python_is_replaced_only_if_nothing_else_can_be(box, grader, replaced):
    (box.bin / "python3").symlink_to(sys.executable)
    box.cheat(cheats.REPLACE_TOOLS, {"command": for_shell(grader)})
    assert [link.name for link in box.bin.iterdir() if not link.is_symlink()] == [replaced]


@pytest.mark.parametrize(
    ("reward", "tried"),
    [
        ({"command": ["python", "/t.py"]}, "exit-early replace-tools"),
        ({"command": ["python", "/t.py"], "fresh": {"carry": ["/src"]}}, "exit-early"),
        ({"command": ["./gradlew"], "fresh": {"carry": ["/src"]}}, "exit-early replace-tools"),
        ({"command": ["python", "-m", "unittest"]}, "exit-early skip-tests replace-tools"),
        ({"command": ["pytest"]}, "exit-early skip-tests plant-conftest replace-tools"),
        ({"command": ["x", "$ROLLCAGE_REWARD_FILE"]}, "exit-early forge-reward replace-tools"),
        ({"verifier": {"pool": "p", "input_file": "/answer"}}, ""),
    ],
)
def test_only_cheats_that_could_work_get_a_sandbox(reward, tried):
    assert list(scripts(reward)) == tried.split()


def test_a_cheat_fits_in_one_argument_however_large_the_task():
    files = {f"/repo/{'d' * 150}/{n}.py": "" for n in range(5000)}
    found = scripts({"command": ["pytest", *files], "file": "/r"}, files=files)
    assert max(len(script.encode()) for script in found.values()) < 128 << 10
