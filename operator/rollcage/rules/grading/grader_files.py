"""A grader's own files, and whether a path that it names is the task's to provide."""

import difflib
import posixpath
import re
from collections.abc import Mapping

from rollcage.api.sandbox.reward import Fresh

FOR_GRADING = re.compile("test|grad|check|verif|judge|eval|score|reward", re.IGNORECASE)
# Two letters swapped in a name of five.
_NEAR_MISS = 0.8


class GraderFiles:
    """All paths are absolute."""

    def __init__(
        self, files: Mapping[str, bytes], workdir: str, fresh: Fresh | None, command: str
    ) -> None:
        self.paths, self.workdir, self.fresh = files.keys(), workdir, fresh
        self._files, self._command = files, command
        self._all_text = b"\n".join([command.encode(errors="replace"), *files.values()])

    def text_of(self, path: str) -> str:
        return self._files[path].decode(errors="replace")

    def mentions(self, text: str) -> int:
        """How often the grader's command and files have this text."""
        return self._all_text.count(text.encode(errors="replace"))

    def has_any_at(self, path: str | None) -> bool:
        """Whether this is one of the files, or a folder above one."""
        return bool(path) and any(f"{each}/".startswith(f"{path}/") for each in self.paths)

    def program(self, name: str) -> str | None:
        return next((path for path in self.paths if path.endswith(f"bin/{name}")), None)

    def is_out_of_reach(self, path: str) -> bool:
        """Whether the policy cannot write it: a fresh grader carries neither it nor a part."""
        if self.fresh is None:
            return False
        carry = (posixpath.normpath(posixpath.join(self.workdir, g)) for g in self.fresh.carry)
        starts = (re.split(r"[*?\[]", glob)[0] for glob in carry)
        return not any(f"{path}/".startswith(s) or s.startswith(f"{path}/") for s in starts)

    def is_meant_for_grading(self, path: str, is_test: bool) -> bool:
        """If it is missing, then the task lacks it, and it is not the policy's missing answer."""
        is_test = is_test or bool(FOR_GRADING.search(path))
        is_in_workplace = not self.is_out_of_reach(path) and (
            self.fresh is not None or f"{path}/".startswith(self.workdir.rstrip("/") + "/")
        )
        is_beside_tests = posixpath.dirname(path) in map(posixpath.dirname, self.paths)
        if not is_in_workplace and (is_test or is_beside_tests):
            return True
        # The grader has tests that it never names, so this was meant to be them.
        unnamed = self._unnamed_tests()
        names = {name for each in unnamed for name in each.split("/")[-2:]}
        is_near = difflib.get_close_matches(posixpath.basename(path), names, cutoff=_NEAR_MISS)
        return bool(unnamed and (is_test or is_near))

    def _unnamed_tests(self) -> list[str]:
        tests = [path for path in self.paths if FOR_GRADING.search(posixpath.basename(path))]
        words = map(posixpath.normpath, re.findall(r"[\w./-]+", self._command))
        ends = tuple(f"/{word.strip('/')}" for word in words if word.strip("/."))
        is_named = any(p.endswith(ends) or posixpath.dirname(p).endswith(ends) for p in tests)
        return [] if is_named else tests
