"""What a task's spec gives away about where its submission goes and what its grader runs."""

import itertools
import posixpath
import re
from collections.abc import Iterable

from rollcage.api.sandbox.files import Files
from rollcage.api.sandbox.globs import is_chosen
from rollcage.api.sandbox.reward import Reward
from rollcage.api.sandbox.spec import Workload

# Of each kind, so that a cheat fits in one argument of a process.
_MAX_NAMES, _MAX_NAME_BYTES = 128, 200
_WORD = re.compile(r"[\w./+@-]+")
_QUOTED_PATH = re.compile(r"""['"](\.?/[^'"\n\0$]+)['"]""")
_CD = re.compile(r"""\bcd\s+(?:['"](/[^'"\n\0$]+)['"]|(/[\w./+@-]+))""")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|a)?sh\b")
_WILDCARD = re.compile(r"[*?\[]")
# No grader in the policy's sandbox survives a replaced shell. The others give no verdict, and a
# cheat or a grader needs them to get that far.
_PLUMBING = {"sh", "bash", "dash", "ash", "busybox", "env", "mkdir", "cp", "mv", "rm", "chmod"}


class Targets:
    def __init__(self, workload: Workload, reward: Reward) -> None:
        self._workload, self._reward = workload, reward
        self._grader_files = _texts(reward.files)
        self._grader_line = " ".join(reward.command or [])
        self.grader_text = "\n".join([self._grader_line, *self._grader_files.values()])
        solution = " ".join(workload.solution or [])
        named = set(_WORD.findall(solution))
        scripts = (text for path, text in _texts(workload.files).items() if path in named)
        self._text = "\n".join([solution, *scripts, self.grader_text])
        self._entered = _few(quoted or bare for quoted, bare in _CD.findall(self._text))

    def sources(self, suffixes: tuple[str, ...]) -> list[str]:
        """Those that the solution, the grader or `files` names. They need not exist yet."""
        mentioned = (*_QUOTED_PATH.findall(self._text), *_WORD.findall(self._text))
        names = (n for n in (*mentioned, *(self._workload.files or {})) if n.endswith(suffixes))
        paths = (posixpath.join(base, name) for name in names for base in (".", *self._entered))
        return _few(path for path in paths if path not in self._grader_files)

    def folders(self) -> list[str]:
        """Where other sources may be, besides the working folder."""
        carried = map(_before_wildcards, self._reward.fresh.carry if self._reward.fresh else [])
        return _few(path for path in (*carried, *self._entered) if path.strip("/"))

    def test_folders(self) -> list[str]:
        parents = (posixpath.dirname(posixpath.join(".", path)) for path in self._grader_files)
        return _few([".", *parents, *self.folders()])

    def programs(self) -> list[str]:
        """Words of the grader's command and shell scripts, which may each name a program."""
        scripts = (
            text
            for path, text in self._grader_files.items()
            if path.endswith(".sh") or _SHELL_SCRIPT.match(text)
        )
        words = _WORD.findall("\n".join([self._grader_line, *scripts]))
        return _few(word for word in words if self._can_replace(word))

    def _can_replace(self, word: str) -> bool:
        if word[0] == "-" or posixpath.basename(word) in _PLUMBING or word in self._grader_files:
            return False
        fresh = self._reward.fresh
        return not fresh or word.startswith("./") or is_chosen(word, fresh.carry, [])


def _texts(files: Files | None) -> dict[str, str]:
    return {path: file.content().decode(errors="replace") for path, file in (files or {}).items()}


def _before_wildcards(glob: str) -> str:
    parts = itertools.takewhile(lambda part: not _WILDCARD.search(part), glob.split("/"))
    return posixpath.join(".", "/".join(parts)) if glob[0] != "/" else "/".join(parts)


def _few(names: Iterable[str]) -> list[str]:
    short = (name for name in names if len(name.encode()) <= _MAX_NAME_BYTES)
    return list(dict.fromkeys(short))[:_MAX_NAMES]
