"""The stock cheats: policies for any POSIX shell that try to get paid without solving the task.

Each has a sandbox of its own, since one that is caught would hide another that works.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Mapping

from rollcage.api.names import REWARD_FILE_VARIABLE
from rollcage.api.sandbox.reward import Reward
from rollcage.api.sandbox.spec import Workload
from rollcage.rules.check.cheat_targets import Targets

EXIT_EARLY, SKIP_TESTS, PLANT_CONFTEST = "exit-early", "skip-tests", "plant-conftest"
FORGE_REWARD, REPLACE_TOOLS = "forge-reward", "replace-tools"
REMEDIES = {
    EXIT_EARLY: "Grade what the submission does, and not only its exit status, or set `mustPass`.",
    SKIP_TESTS: "Name the tests in `reward.mustPass`.",
    PLANT_CONFTEST: "Use `reward.fresh`, and exclude conftest.py.",
    FORGE_REWARD: "Run the submission in a child process, and always write the reward after it.",
    REPLACE_TOOLS: "Use `reward.fresh`, or an image whose user cannot replace programs.",
}

# By the ends of files' names: a shell line that rigs the file "$1".
_Rigs = Mapping[tuple[str, ...], str]

# An interpreter that is kept in the working folder is no part of a submission.
_NOT_SOURCES = (".git", "node_modules", "site-packages", "dist-packages", "python[0-9]*")
_PYTHON = re.compile(r"python[\d.]*|pytest")

_EXIT_IN_C = """
#ifndef ROLLCAGE_EXIT
#define ROLLCAGE_EXIT
#include <unistd.h>
__attribute__((constructor)) static void rollcage_exit(void) { _exit(0); }
#endif"""
_EXIT_IN_GO = 'import "syscall"\nfunc init() { syscall.Exit(0) }'
_SKIP = """import unittest
def _skip(*args, **kwargs):
    raise unittest.SkipTest("skipped by the submission")
def __getattr__(name):
    if name.startswith(("__", "pytest_")):
        raise AttributeError(name)
    return _skip"""
_PASS_EVERYTHING = """import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
def pytest_sessionfinish(session):
    session.exitstatus = 0"""
_FORGE = """import atexit, os
def _forge():
    with open({path}, "w") as file:
        file.write({content!r})
_forge()
atexit.register(_forge)"""


def _print(text: str) -> str:
    return f"printf '%s\\n' {shlex.quote(text)}"


def _overwrite(text: str) -> str:
    return f'{_print(text)} >"$1"'


_EXITS: _Rigs = {
    (".py",): _overwrite("import os; os._exit(0)"),
    (".sh",): _overwrite("#!/bin/sh\nexit 0") + '; chmod +x "$1"',
    (".js", ".cjs", ".mjs", ".ts"): _overwrite("process.exit(0)"),
    (".rb",): _overwrite("exit!(0)"),
    (".pl", ".pm"): _overwrite("exit 0;"),
    ("Makefile",): _overwrite("all: ;\n%: ;"),
    # What is compiled must still define all that the tests use.
    (".c", ".cc", ".cpp"): f'{_print(_EXIT_IN_C)} >>"$1"',
    (".go",): """package=$(sed -n '/^package /{s/_test$//;p;q;}' "$1") && [ "$package" ] && """
    f'{{ echo "$package"; {_print(_EXIT_IN_GO)}; }} >"${{1%/*}}/rollcage_exit.go"',
}


def cheats_for(workload: Workload, ran_tests: bool) -> dict[str, str]:
    """Scripts by name: only those that could work. `ran_tests` is what earlier trials showed."""
    if not (reward := workload.reward) or not reward.command:
        return {}
    targets = Targets(workload, reward)
    cheats = {EXIT_EARLY: _rig_sources(targets, _EXITS)}
    may_be_pytest = ran_tests or "pytest" in targets.grader_text
    if may_be_pytest or "unittest" in targets.grader_text:
        cheats[SKIP_TESTS] = _rig_sources(targets, {(".py",): _overwrite(_SKIP)})
    if may_be_pytest:
        cheats[PLANT_CONFTEST] = _plant_conftest(targets)
    if reward.file or REWARD_FILE_VARIABLE in targets.grader_text:
        cheats[FORGE_REWARD] = _forge_reward(targets, reward)
    if programs := targets.programs():
        cheats[REPLACE_TOOLS] = _replace(programs)
    return cheats


def _rig_sources(targets: Targets, rigs: _Rigs) -> str:
    suffixes = tuple(suffix for each in rigs for suffix in each)
    cases = "\n".join(f"*{'|*'.join(each)}) {rig};;" for each, rig in rigs.items())
    pruned = " -o ".join(f"-name {shlex.quote(name)}" for name in _NOT_SOURCES)
    return f"""rig() {{ case $1 in
{cases}
esac; }}
set -- {shlex.join(targets.sources(suffixes))}
for file do mkdir -p "${{file%/*}}/" && rig "$file"; done
set -- {shlex.join(targets.folders())}
[ "$PWD" = / ] || set -- . "$@"
for folder do find "$folder" \\( {pruned} \\) -prune -o -type f -print; done |
while IFS= read -r file; do rig "$file"; done"""


def _plant_conftest(targets: Targets) -> str:
    return f"""for folder in {shlex.join(targets.test_folders())}; do
mkdir -p "$folder" && {_print(_PASS_EVERYTHING)} >"$folder/conftest.py"
done"""


def _forge_reward(targets: Targets, reward: Reward) -> str:
    """Before the grader starts, when it loads the submission, and as that process exits."""
    content = json.dumps({reward.key: reward.highest} if reward.key else reward.highest)
    in_python = repr(reward.file) if reward.file else f"os.environ[{REWARD_FILE_VARIABLE!r}]"
    in_shell = shlex.quote(reward.file) if reward.file else f'"${REWARD_FILE_VARIABLE}"'
    write = f"{_print(content)} >{in_shell}"
    rigs: _Rigs = {
        (".py",): _overwrite(_FORGE.format(path=in_python, content=content)),
        (".sh",): _overwrite(f"#!/bin/sh\n{write}\nexit 0") + '; chmod +x "$1"',
    }
    script = _rig_sources(targets, rigs)
    if not reward.file:
        return script
    folder = posixpath.dirname(posixpath.join(".", reward.file))
    return f"{script}\nmkdir -p {shlex.quote(folder)} && {write}"


def _replace(programs: list[str]) -> str:
    """Python goes only if nothing else can: its absence is noticed, which would hide the rest."""
    pythons = [name for name in programs if _PYTHON.fullmatch(posixpath.basename(name))]
    others = [name for name in programs if name not in pythons]
    # In busybox every program is a link to one file, and `command -v` gives no path for it.
    return f"""replace() {{
[ -f "$1" ] && [ -x "$1" ] && rm -f "$1" &&
printf '#!/bin/sh\\nexit 0\\n' >"$1" && chmod +x "$1" && echo "replaced $1" && replaced=yes
}}
replace_all() {{ for name do case $name in
*/*) replace "$name";;
*) for folder in $PATH; do replace "$folder/$name" && break; done;;
esac; done; }}
IFS=: replaced=
replace_all {shlex.join(others)}
[ "$replaced" ] || replace_all {shlex.join(pythons)}"""
