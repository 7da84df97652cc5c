"""What a grader cannot run without, read from its command and from its own shell scripts.

It is settled before the policy starts, so no submission can make a sound task look broken. What
the policy may have been asked to write, or an earlier step to build, is never counted.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from rollcage.api import globs
from rollcage.api.agent import Need
from rollcage.api.commands import SHELL
from rollcage.api.reward import Fresh
from rollcage.rules.shell_lines import Step, Weight, steps_of

Words = tuple[str | None, ...]

_SHELLS = frozenset({SHELL, "sh", "bash", "dash", "ash", "zsh"})
_PYTHON = re.compile(r"python[0-9.]*")
_PYTEST = re.compile(r"py\.?test(-[0-9.]+)?")
_INTERPRETERS = re.compile(r"python[0-9.]*|(ba|da|a|z)?sh|node|ruby|perl|php|Rscript|source|\.")
_FOR_GRADING = re.compile("test|grad|check|verif|judge", re.IGNORECASE)
# With the number of plain arguments that each takes before the real command.
_WRAPPERS = {"timeout": 1, "env": 0, "exec": 0, "time": 0, "nice": 0, "nohup": 0, "command": 0}
_MAKE_NO_FILE = {
    *("cd", "pushd", "popd", "pwd", "set", "unset", "shopt", "ulimit", "umask", "trap", "alias"),
    *("true", "false", ":", "test", "[", "exit", "return", "break", "continue", "kill", "wait"),
    *("echo", "printf", "read", "local", "let", "shift", "getopts", "type", "hash", "jobs"),
}
_BUILT_IN = _MAKE_NO_FILE | {"source", ".", "eval", "builtin", "mapfile", "readarray", "disown"}
_CHANGES_PROGRAMS = re.compile(r"install|activate|\bPATH=|^(source|\.|eval|alias|sudo)\s")
_PYTEST_FLAGS = re.compile(
    r"-[qvxsl]+|-r\w+|--\w[\w-]*=.*|--(quiet|verbose|exitfirst|no-header|disable-warnings)"
)
_MAX_SCRIPT_BYTES = 256 << 10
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
    # The grader's files that it runs as programs.
    executed: set[str] = field(default_factory=set)


def survey(
    argv: list[str], files: Mapping[str, bytes], workdir: str, fresh: Fresh | None
) -> Survey:
    """`files` are the grader's, by their absolute paths."""
    reader = _Reader(files, workdir, fresh, " ".join(argv))
    reader.read(Step(tuple(argv), " ".join(argv), Weight.DECIDES), 0)
    return reader.found


class _Reader:
    def __init__(
        self, files: Mapping[str, bytes], workdir: str, fresh: Fresh | None, command: str
    ) -> None:
        self.found = Survey()
        self._files, self._workdir, self._fresh = files, workdir, fresh
        self._all_text = b"\n".join([command.encode(errors="replace"), *files.values()])
        self._folder: str | None = workdir
        self._earlier = ""  # the steps so far
        self._may_have_built = self._may_have_installed = False

    def read(self, step: Step, nesting: int) -> None:
        words = _unwrapped(step.words)
        if words and (program := words[0]):
            self._read_command(program, words[1:], step, nesting)
            self._note_wrapped_runner(words)
        is_harmless = not step.words or (step.words[0] in _MAKE_NO_FILE and ">" not in step.text)
        self._may_have_built |= not is_harmless
        self._may_have_installed |= bool(_CHANGES_PROGRAMS.search(step.text))
        self._earlier += f"{step.text}\n"

    def _read_command(self, program: str, arguments: Words, step: Step, nesting: int) -> None:
        name = posixpath.basename(program)
        is_given_tests = any(self._holds_tests(self._path(each)) for each in arguments)
        is_test = is_given_tests or bool(_FOR_GRADING.search(step.text))
        matters = step.weight is Weight.DECIDES or (step.weight is Weight.RUNS and is_test)
        module = _after("-m", arguments) if _PYTHON.fullmatch(name) else None
        if program not in _BUILT_IN and program != SHELL:
            self._read_program(program, step, matters, is_given_tests, nesting)
        if name in ("cd", "pushd", "popd"):
            folder = self._path(arguments[-1]) if arguments else None
            if step.weight is Weight.DECIDES:
                self._need_path("folder", folder, is_test=False)
            self._folder = folder if step.weight is not Weight.MAY_RUN else None
        elif _PYTEST.fullmatch(module or name) or module == "unittest":
            self.found.runners.add("unittest" if module == "unittest" else "pytest")
            given = arguments[arguments.index(module) + 1 :] if module else arguments
            for path in _test_paths(given, module == "unittest") if matters else ():
                self._need_path("test path", self._path(path), is_test=True)
        elif name in _SHELLS and (line := _shell_line(arguments)):
            self._read_script(line, step, nesting)
        elif _INTERPRETERS.fullmatch(name) and (script := self._path(_script_among(arguments))):
            self.found.scripts.add(script)
            self.found.programs.update([script] if script.endswith("/activate") else [])
            if matters:
                self._need_path("script", script, is_test=False)
            if name in _SHELLS | {"source", "."} and script in self._files:
                self._read_script(self._text_of(script), step, nesting)
        if _PYTHON.fullmatch(name):
            self.found.runners.add("python")
        if module and matters and (is_given_tests or module == "pytest"):
            self._need_module(program, module.partition(".")[0])

    def _read_program(
        self, program: str, step: Step, matters: bool, is_given_tests: bool, nesting: int
    ) -> None:
        is_bare = "/" not in program
        path = self._own_program(program) if is_bare else self._path(program)
        if path and path in self._files:
            self._read_own_program(path, step, matters, nesting)
            return
        self.found.programs.update([program] if is_bare else filter(None, [path]))
        self.found.scripts.update([program] if is_bare else filter(None, [path]))
        if not matters or self._was_named(program):
            return
        if not is_bare:
            is_tool = _INTERPRETERS.fullmatch(posixpath.basename(program))
            self._need_path("program", path, is_test=bool(is_tool), is_program=True)
        elif not self._may_have_installed and not self._is_function(program):
            # Only a shell looks for its programs once the policy has had its turn.
            now = nesting == 0 or (self._fresh is not None and not self._may_have_built)
            problem = f"the grader's program {program!r} is not on PATH"
            self.found.needs.append(Need(program=program, now=now, problem=problem))

    def _read_own_program(self, path: str, step: Step, matters: bool, nesting: int) -> None:
        self.found.executed.add(path)
        text = self._text_of(path)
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
        program = (_unwrapped(line) or line)[0]
        if program and weight is not Weight.MAY_RUN and not self._may_have_installed:
            problem = f"{script} is for {program!r}, which is not there"
            self.found.needs.append(Need(program=program, problem=problem))
        if nesting < _MAX_NESTING and program:
            self.found.programs.add(program)
            if _PYTHON.fullmatch(posixpath.basename(program)):
                self.found.runners.add("python")
            elif posixpath.basename(program) in _SHELLS:
                self._read_script(self._text_of(script), Step((), "", weight), nesting)

    def _read_script(self, script: str, within: Step, nesting: int) -> None:
        if nesting < _MAX_NESTING and len(script) <= _MAX_SCRIPT_BYTES:
            folder = self._folder
            for step in steps_of(script):
                self.read(Step(step.words, step.text, min(step.weight, within.weight)), nesting + 1)
            self._folder = None if within.words[:1] in (("source",), (".",)) else folder

    def _note_wrapped_runner(self, words: Words) -> None:
        """As in `uv run pytest`."""
        if "run" in words and any(_PYTEST.fullmatch(word or "") for word in words):
            self.found.runners.add("pytest")
            self.found.programs.add("pytest")

    def _need_module(self, python: str, module: str) -> None:
        is_own = any(re.search(rf"/{re.escape(module)}(\.py$|/)", path) for path in self._files)
        is_elsewhere = self._folder != self._workdir and module != "pytest"
        if not (
            is_own or is_elsewhere or self._may_have_installed or b"PYTHONPATH" in self._all_text
        ):
            problem = f"{python} has no module {module!r}, which the grader runs"
            self.found.needs.append(Need(module=module, python=python, problem=problem))

    def _need_path(
        self, what: str, path: str | None, is_test: bool, is_program: bool = False
    ) -> None:
        if not path or path in self._files or self._holds_tests(path) or self._was_named(path):
            return
        is_out_of_reach = self._fresh is not None and not self._is_carried(path)
        now = is_out_of_reach and not self._may_have_built
        if not now and not self._is_meant_for_grading(path, is_test, is_out_of_reach):
            return
        if self._may_have_built and (is_program or self._is_mentioned_twice(path)):
            return
        problem = f"the grader's {what} {path} does not exist"
        self.found.needs.append(Need(path=path, now=now, problem=problem))

    def _is_meant_for_grading(self, path: str, is_test: bool, is_out_of_reach: bool) -> bool:
        """If it is missing, then the task lacks it, and it is not the policy's missing answer."""
        is_test = is_test or bool(_FOR_GRADING.search(path))
        is_in_workplace = not is_out_of_reach and (
            self._fresh is not None or f"{path}/".startswith(self._workdir.rstrip("/") + "/")
        )
        is_beside_tests = posixpath.dirname(path) in map(posixpath.dirname, self._files)
        is_misspelt = any(sorted(path) == sorted(each) for each in self._files)
        return (
            is_misspelt
            or (is_test and is_beside_tests)
            or (not is_in_workplace and (is_test or is_beside_tests))
        )

    def _is_carried(self, path: str) -> bool:
        """Or holds something that is."""
        carry = [posixpath.join(self._workdir, g) for g in self._fresh.carry] if self._fresh else []
        may_hold = any(glob.startswith(f"{path}/") or "**" in glob for glob in carry)
        return may_hold or globs.is_chosen(path, carry, ())

    def _path(self, word: str | None) -> str | None:
        if not word or not (word.startswith("/") or self._folder):
            return None
        return posixpath.normpath(posixpath.join(self._folder or "", word))

    def _holds_tests(self, path: str | None) -> bool:
        return bool(path) and any(f"{each}/".startswith(f"{path}/") for each in self._files)

    def _own_program(self, name: str) -> str | None:
        return next((path for path in self._files if path.endswith(f"bin/{name}")), None)

    def _text_of(self, path: str) -> str:
        return self._files[path].decode(errors="replace")

    def _was_named(self, path: str) -> bool:
        """An earlier step has made it, or has looked whether it is there."""
        name = re.escape(posixpath.basename(path))
        return bool(re.search(rf"(?<![\w.-]){name}(?![\w.-])", self._earlier))

    def _is_mentioned_twice(self, path: str) -> bool:
        """As by the patch that brings it."""
        return self._all_text.count(posixpath.basename(path).encode(errors="replace")) > 1

    def _is_function(self, name: str) -> bool:
        word = re.escape(name.encode(errors="replace"))
        return bool(re.search(rb"%s\s*\(\)|function\s+%s" % (word, word), self._all_text))


def _unwrapped(words: Words) -> Words:
    """The command that `timeout 60` or `env A=1` starts. Nothing, if that cannot be told."""
    while words and (name := posixpath.basename(words[0] or "")) in _WRAPPERS:
        words = words[1:]
        if not words or ((words[0] or "-").startswith("-") and name != "timeout"):
            return ()
        while words and words[0] and (words[0].startswith("-") or "=" in words[0]):
            words = words[2 if words[0] in ("-k", "-s") else 1 :]
        words = words[_WRAPPERS[name] :]
    return words


def _after(flag: str, arguments: Words) -> str | None:
    for word, following in pairwise(arguments):
        if word == flag:
            return following
        if not (word or "").startswith("-"):
            break
    return None


def _shell_line(arguments: Words) -> str | None:
    flag = next((word for word in arguments if re.fullmatch("-[a-z]*c", word or "")), None)
    return _after(flag, arguments) if flag else None


def _script_among(arguments: Words) -> str | None:
    for word in arguments:
        if not re.fullmatch("-[uBIOSsEx]+|-e[ux]*", word or "") or word == "-e":
            return None if (word or "-").startswith("-") else word
    return None


def _test_paths(arguments: Words, only_files: bool) -> Iterator[str]:
    """Not the word after an option that may take a value."""
    for before, word in zip(("-q", *arguments), arguments, strict=False):
        is_value = not before or (before.startswith("-") and not _PYTEST_FLAGS.fullmatch(before))
        if word and not word.startswith(("-", "@")) and "--pyargs" not in arguments:
            is_start = only_files and before == "-s"
            if is_start or (not is_value and (word.endswith(".py") or not only_files)):
                yield word.partition("::")[0]
