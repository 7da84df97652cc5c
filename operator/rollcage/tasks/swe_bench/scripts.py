"""What runs in a SWE-bench image: a check of it, the grader, and the gold patch."""

import shlex
from importlib import resources
from typing import NamedTuple

from rollcage.api.base import Json
from rollcage.api.sandbox.commands import for_shell
from rollcage.tasks.swe_bench.harness import Recipe
from rollcage.tasks.swe_bench.rows import Row


class Folders(NamedTuple):
    repository: str = "/testbed"
    conda: str = "/opt/miniconda3"
    grader: str = "/swe-bench"


# Not swebench's own script. Given a test patch that only adds files, that one resets the whole
# tree, and with it the policy's work and the image's settings.
_GRADER = """\
#!/bin/bash
set -o pipefail
source {conda}/bin/activate && conda activate testbed && cd {repository} || exit
{preparation}
git config --global --add safe.directory {repository}

# The test patch goes into an index of its own, so nothing in the tree can keep it from applying.
staged() {{ GIT_INDEX_FILE={grader}/index git "$@"; }}
patched() {{ staged diff-index --cached --name-only -z --diff-filter="$1" {commit} --; }}
staged read-tree {commit} && staged apply --cached {grader}/test.patch || exit
# A test's id may only look like a path.
others=()
for file in {others}; do
  staged cat-file -e ":0:$file" 2>/dev/null && others+=("$file")
done

{{
  echo $BASHPID
  {{
    (export PIP_NO_INDEX=1; {install})
    patched D | xargs -0 rm -rf --
    patched d | staged checkout-index --force -z --stdin
    staged checkout-index --force -- "${{others[@]}}"
  }} >&2
  {test} "${{others[@]}}" 2>&1
}} | {conda}/bin/python -I -S {grader}/log_to_junit.py {grader}/log_parser.py {grader}/report.xml
"""


def image_check(row: Row, folders: Folders) -> list[str]:
    """In another image no test could run, and every policy would be blamed."""
    environment = shlex.quote(f"{folders.conda}/envs/testbed")
    problem = (
        f"This is not the image of {row.instance_id}. It needs git, conda's environment testbed "
        f"in {folders.conda}, and the commit {row.base_commit} in {folders.repository}."
    )
    git_folder = shlex.quote(f"{folders.repository}/.git")
    return for_shell(
        f"[ -d {environment} ] && git --git-dir {git_folder} cat-file -e {row.base_commit} || "
        f"{{ printf '%s\\n' {shlex.quote(problem)} >&2; exit 1; }}"
    )


def grader(row: Row, recipe: Recipe, folders: Folders) -> Json:
    """The fields of a reward."""
    script = _GRADER.format(
        **{name: shlex.quote(path) for name, path in folders._asdict().items()},
        commit=shlex.quote(row.base_commit),
        preparation="\n".join(recipe.preparation),
        install=recipe.install,
        others=shlex.join(_other_test_files(row, recipe)),
        test=f"{recipe.test_command} {shlex.join(recipe.directives)}",
    )
    files = {
        "grade.sh": script,
        "test.patch": row.test_patch,
        "log_parser.py": recipe.log_parser,
        "log_to_junit.py": resources.files(__package__).joinpath("log_to_junit.py").read_text(),
    }
    return {
        "files": {f"{folders.grader}/{name}": text for name, text in files.items()},
        "command": ["bash", f"{folders.grader}/grade.sh"],
        "report": f"{folders.grader}/report.xml",
        "mustPass": row.must_pass,
    }


def _other_test_files(row: Row, recipe: Recipe) -> list[str]:
    """swebench runs only the test patch's files, and a row may name tests in more."""
    named = {test.partition("::")[0] for test in row.must_pass if ".py::" in test}
    # With no directives, every test runs.
    return sorted(named - set(recipe.directives)) if recipe.directives else []


def solution(patch: str, folders: Folders) -> list[str]:
    # As in swebench, `patch` is for where the image has edited the lines around a change.
    return for_shell(
        f"gold() {{ printf %s {shlex.quote(patch)}; }}\n"
        f"cd {shlex.quote(folders.repository)} && "
        "{ gold | git apply --verbose || gold | patch --batch --forward --fuzz=5 -p1; }"
    )
