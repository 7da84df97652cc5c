"""What a grader cannot run without, read from its command and from its own shell scripts.

It is settled before the policy starts, so no submission can make a sound task look broken. What
the policy may have been asked to write, or an earlier step to build, is never counted.
"""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from rollcage.api.agent import Need
from rollcage.api.sandbox.commands import SHELL
from rollcage.api.sandbox.reward import Fresh
from rollcage.rules.grading import command_words
from rollcage.rules.grading.command_words import Words, pytests_tests, unittests_tests, unwrapped
from rollcage.rules.grading.grader_files import FOR_GRADING, GraderFiles
from rollcage.rules.grading.shell_lines import Step, Weight, looks_malformed, steps_of

_SHELLS = frozenset({SHELL, "sh", "bash", "dash", "ash"})
_PYTHON = re.compile(r"python[0-9.]*")
_PYTEST = re.compile(r"py\.?test(-[0-9.]+)?")
_INTERPRETERS = re.compile(r"python[0-9.]*|(ba|da|a|z)?sh|node|ruby|perl|php|Rscript|source|\.")
_MAKE_NO_FILE = {
    *("cd", "pushd", "popd", "pwd", "set", "unset", "shopt", "ulimit", "umask", "trap", "alias"),
    *("true", "false", ":", "test", "[", "exit", "return", "break", "continue", "kill", "wait"),
    *("echo", "printf", "read", "local", "let", "shift", "getopts", "type", "hash", "jobs"),
}
_BUILT_IN = _MAKE_NO_FILE | {"source", ".", "eval", "builtin", "mapfile", "readarray", "disown"}
# Each refuses an unknown option. Any other program may be the policy's to write as it likes.
_STANDARD_TOOLS = {
    *("sh", "bash", "env", "timeout", "cmp", "diff", "grep", "egrep", "awk", "sed", "jq", "cat"),
    *("head", "tail", "tee", "wc", "sort", "ls", "cp", "md5sum", "sha256sum", "git", "curl"),
    *("make", "cmake", "ctest", "gcc", "g++", "go", "cargo", "mvn", "gradle", "java", "dotnet"),
    *("node", "npm", "yarn", "ruby", "perl", "php", "tox", "uv"),
}
_CHANGES_PROGRAMS = re.compile(r"install|activate|\bPATH=|^(source|\.|eval|alias|sudo)\s")
# The operator reads them for each episode.
_MAX_SCRIPT_BYTES = 64 << 10
_MAX_STEPS = 300
_MAX_NESTING = 4


@dataclass
class Survey:
    # Why it cannot run in any sandbox.
    problem: str | None = None
    needs: list[Need] = field(default_factory=list)
    # In any branch.
    programs: set[str] = field(default_factory=set)
    scripts: set[str] = field(default_factory=set)
    # Of python, pytest and unittest.
    runners: set[str] = field(default_factory=set)
    # Of each step that runs pytest or unittest.
    test_runs: list[Weight] = field(default_factory=list)
    has_pipe: bool = False
    # The grader's files that it runs as programs.
    executed: set[str] = field(default_factory=set)

    @property
    def tests_decide(self) -> bool:
        """Whether a pipe hides the exit status of its one run of tests."""
        return self.has_pipe and self.test_runs == [Weight.DECIDES]

    @property
    def judges(self) -> list[str]:
        return sorted(each for each in self.programs if posixpath.basename(each) in _STANDARD_TOOLS)


def survey(
    argv: list[str], files: Mapping[str, bytes], workdir: str, fresh: Fresh | None
) -> Survey:
    """`files` are the grader's, by their absolute paths."""
    reader = _Reader(GraderFiles(files, workdir, fresh, " ".join(argv)))
    reader.read(Step(tuple(argv), " ".join(argv), Weight.DECIDES), 0)
    return reader.found


class _Reader:
    """Follows the grader's steps in order, and notes what each needs."""

    def __init__(self, files: GraderFiles) -> None:
        self.found, self._files = Survey(), files
        self._folder: str | None = files.workdir
        self._scripts = ""
        self._earlier = ""  # the steps so far
        self._may_have_built = self._may_have_installed = False

    def read(self, step: Step, nesting: int) -> None:
        words = unwrapped(step.words)
        if words != step.words and (wrapper := step.words[0]) in _STANDARD_TOOLS:
            self.found.programs.add(wrapper or "")
        if words and (program := words[0]):
            self._read_command(program, words[1:], step, nesting)
            self._note_wrapped_runner(words)
        is_harmless = not step.words or (step.words[0] in _MAKE_NO_FILE and ">" not in step.text)
        self._may_have_built |= not is_harmless
        self._may_have_installed |= bool(_CHANGES_PROGRAMS.search(step.text))
        self._earlier += f"{step.text}\n"

    def _read_command(self, program: str, arguments: Words, step: Step, nesting: int) -> None:
        name = posixpath.basename(program)
        is_given_tests = any(self._files.has_any_at(self._path(each)) for each in arguments)
        is_test = is_given_tests or bool(FOR_GRADING.search(step.text))
        is_test = is_test and "--version" not in arguments
        matters = step.weight is Weight.DECIDES or (step.weight is Weight.RUNS and is_test)
        module = command_words.value_of("-m", arguments) if _PYTHON.fullmatch(name) else None
        if program == SHELL:
            problem = "the grader is a line for the shell, and the image has neither bash nor sh"
            self.found.needs.append(Need(shell=True, now=True, problem=problem))
        elif program not in _BUILT_IN:
            self._read_program(program, step, matters, is_given_tests, nesting)
        if name in ("cd", "pushd", "popd"):
            folder = self._path(arguments[-1]) if arguments else None
            if step.weight is Weight.DECIDES:
                self._need_path("folder", folder, is_test=False)
            self._folder = folder if step.weight is not Weight.MAY_RUN else None
        elif _PYTEST.fullmatch(module or name) or module == "unittest":
            self.found.runners.add("unittest" if module == "unittest" else "pytest")
            self.found.test_runs.append(step.weight)
            given = arguments[arguments.index(module) + 1 :] if module else arguments
            read = unittests_tests if module == "unittest" else pytests_tests
            for test in read(given) if matters else ():
                self._need_test(test)
        elif name in _SHELLS and (line := command_words.line_for_shell(arguments)):
            self._read_script(line, step, nesting)
        elif _INTERPRETERS.fullmatch(name) and (
            script := self._path(command_words.script_among(arguments))
        ):
            self.found.scripts.add(script)
            self.found.programs.update([script] if script.endswith("/activate") else [])
            if matters:
                self._need_path("script", script, is_test=False)
            if name in _SHELLS | {"source", "."} and script in self._files.paths:
                self._read_script(self._files.text_of(script), step, nesting)
        if _PYTHON.fullmatch(name):
            self.found.runners.add("python")
        if module and matters and (is_given_tests or module == "pytest"):
            self._need_module(program, module.partition(".")[0])

    def _read_program(
        self, program: str, step: Step, matters: bool, is_given_tests: bool, nesting: int
    ) -> None:
        is_bare = "/" not in program
        path = self._files.program(program) if is_bare else self._path(program)
        if path and path in self._files.paths:
            self._read_own_program(path, step, matters, nesting)
            return
        self.found.programs.update([program] if is_bare else filter(None, [path]))
        self.found.scripts.update([program] if is_bare else filter(None, [path]))
        if not matters or self._was_named(program):
            return
        if not is_bare:
            is_tool = is_given_tests or re.match(r"/(usr/|usr/local/|opt/.*)?s?bin/", program)
            self._need_path("program", path, is_test=bool(is_tool), is_program=True)
        elif not self._may_have_installed and not self._is_function(program):
            # Only a shell looks for its programs once the policy has had its turn.
            is_out_of_reach = self._files.fresh is not None and is_given_tests
            now = nesting == 0 or (is_out_of_reach and not self._may_have_built)
            problem = f"the grader's program {program!r} is not on PATH"
            self.found.needs.append(Need(program=program, now=now, problem=problem))

    def _read_own_program(self, path: str, step: Step, matters: bool, nesting: int) -> None:
        self.found.executed.add(path)
        text = self._files.text_of(path)
        first_line = text.partition("\n")[0]
        if first_line.startswith("#!"):
            interpreter = re.split("[ \t]+", first_line[2:].strip(" \t"))
            weight = step.weight if matters else Weight.MAY_RUN
            self._read_interpreter(tuple(interpreter), path, weight, nesting)
        elif path.endswith(".py") and matters:
            self.found.problem = f"the grader runs {path} as a program, and it has no #! line"
        elif not text.startswith("\x7fELF"):
            self._read_script(text, step, nesting)

    def _read_interpreter(self, line: Words, script: str, weight: Weight, nesting: int) -> None:
        program = (unwrapped(line) or line)[0]
        if program and weight is not Weight.MAY_RUN and not self._may_have_installed:
            problem = f"{script} is for {program!r}, which is not there"
            self.found.needs.append(Need(program=program, problem=problem))
        if nesting < _MAX_NESTING and program:
            self.found.programs.add(program)
            if _PYTHON.fullmatch(posixpath.basename(program)):
                self.found.runners.add("python")
            elif posixpath.basename(program) in _SHELLS:
                self._read_script(self._files.text_of(script), Step((), "", weight), nesting)

    def _read_script(self, script: str, within: Step, nesting: int) -> None:
        if nesting < _MAX_NESTING and len(self._scripts) + len(script) <= _MAX_SCRIPT_BYTES:
            folder = self._folder
            self._scripts += script
            self.found.has_pipe |= bool(re.search(r"[^|]\|[^|]", script))
            if (
                within.weight is Weight.DECIDES
                and "extglob" not in script
                and looks_malformed(script)
            ):
                problem = "the grader's shell script has a syntax error"
                self.found.needs.append(Need(syntax=script, now=True, problem=problem))
            for step in steps_of(script)[:_MAX_STEPS]:
                self.read(Step(step.words, step.text, min(step.weight, within.weight)), nesting + 1)
            self._folder = None if within.words[:1] in (("source",), (".",)) else folder

    def _note_wrapped_runner(self, words: Words) -> None:
        """As in `uv run pytest`."""
        if "run" in words and any(_PYTEST.fullmatch(word or "") for word in words):
            self.found.runners.add("pytest")
            self.found.programs.add("pytest")

    def _need_test(self, test: str) -> None:
        file, *names = test.partition("[")[0].split("::")
        self._need_path("test path", path := self._path(file), is_test=True)
        text = self._files.text_of(path) if path and path in self._files.paths else None
        if (
            text
            and "import *" not in text
            and names
            and not re.search(rf"\b{re.escape(names[0])}\b", text)
        ):
            self.found.problem = f"{path} has no test {names[0]}, which the grader runs"

    def _need_module(self, python: str, module: str) -> None:
        is_own = any(
            re.search(rf"/{re.escape(module)}(\.py$|/)", path) for path in self._files.paths
        )
        is_elsewhere = self._folder != self._files.workdir and module != "pytest"
        if not (
            is_own or is_elsewhere or self._may_have_installed or self._files.mentions("PYTHONPATH")
        ):
            problem = f"{python} has no module {module!r}, which the grader runs"
            self.found.needs.append(Need(module=module, python=python, problem=problem))

    def _need_path(
        self, what: str, path: str | None, is_test: bool, is_program: bool = False
    ) -> None:
        if not path or self._files.has_any_at(path) or self._was_named(path):
            return
        now = self._files.is_out_of_reach(path) and not self._may_have_built
        if not now and not self._files.is_meant_for_grading(path, is_test):
            return
        # A second mention may be the patch that brings it.
        if self._may_have_built and (
            is_program or self._files.mentions(posixpath.basename(path)) > 1
        ):
            return
        problem = f"the grader's {what} {path} does not exist"
        if is_program:
            need = Need(program=path, problem=f"{problem}, or is not executable")
        else:
            need = Need(path=path, problem=problem)
        self.found.needs.append(need.replace(now=now))

    def _path(self, word: str | None) -> str | None:
        if not word or not (word.startswith("/") or self._folder):
            return None
        return posixpath.normpath(posixpath.join(self._folder or "", word))

    def _was_named(self, path: str) -> bool:
        """An earlier step has made it, or has looked whether it is there."""
        name = re.escape(posixpath.basename(path))
        return bool(re.search(rf"(?<![\w.-]){name}(?![\w.-])", self._earlier))

    def _is_function(self, name: str) -> bool:
        return bool(
            re.search(rf"{re.escape(name)} ?\(\)|function {re.escape(name)}", self._scripts)
        )
