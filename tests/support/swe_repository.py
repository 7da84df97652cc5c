"""A tiny repository, laid out as in a SWE-bench image, and a row about it."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from rollcage.tasks.swe_bench import scripts
from rollcage.tasks.swe_bench.rows import Row

BUGGY = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n"
OLD_TEST = "import calc\n\n\ndef test_double():\n    assert calc.double(2) == 4\n"
NEW_TEST = "import calc\n\n\ndef test_add():\n    assert calc.add(2, 3) == 5\n"
ADD, DOUBLE = "tests/test_add.py::test_add", "tests/test_double.py::test_double"


class Repository:
    def __init__(self, home):
        self.folders = scripts.Folders(*(str(home / name) for name in ("it's", "conda", "grader")))
        self.root, programs = Path(self.folders.repository), Path(self.folders.conda, "bin")
        programs.mkdir(parents=True)
        Path(self.folders.conda, "envs/testbed").mkdir(parents=True)
        (programs / "activate").write_text("conda() { :; }\n")
        (programs / "python").symlink_to(sys.executable)
        self._env = {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(self.root),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        self.write({"calc.py": BUGGY, "tests/test_double.py": OLD_TEST, "pytest.ini": ""})
        self.sh("git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm a")
        self.row = {
            "instance_id": "pallets__flask-1",
            "repo": "pallets/flask",
            "version": "2.3",
            "base_commit": self.sh("git rev-parse HEAD").strip(),
            "problem_statement": "add subtracts",
            "hints_text": "use a plus",
            "patch": self.patch({"calc.py": BUGGY.replace("a - b", "a + b")}),
            "test_patch": self.patch({"tests/test_add.py": NEW_TEST}),
            "FAIL_TO_PASS": [ADD],
            "PASS_TO_PASS": [DOUBLE],
        }

    def run(self, *argv, **options):
        options |= {"cwd": self.root, "env": self._env, "timeout": 60, "errors": "replace"}
        return subprocess.run(argv, capture_output=True, text=True, **options)

    def sh(self, script):
        return self.run("bash", input=script, check=True).stdout

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).unlink() if text is None else (self.root / name).write_text(text)

    def patch(self, files):
        self.write(files)
        return self.sh("git add -A && git diff --cached && git reset -q --hard")

    def solve(self):
        self.sh(scripts.solution(Row.of(self.row).gold_patch, self.folders)[-1])

    def grade(self, recipe):
        """The ids that the report has as passed. The grader's process is kept as `grader`."""
        reward = scripts.grader(Row.of(self.row), recipe, self.folders)
        self.write(reward["files"])
        self.grader = self.run(*reward["command"])
        if not Path(reward["report"]).exists():
            return None
        cases = ElementTree.parse(reward["report"]).iter("testcase")
        return {case.get("name") for case in cases if len(case) == 0}
