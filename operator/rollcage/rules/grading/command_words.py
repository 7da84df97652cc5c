"""What the arguments of shells, Python and its test runners mean."""

import posixpath
import re
from collections.abc import Iterator
from itertools import pairwise

# None stands for a word that is known only when the command runs.
Words = tuple[str | None, ...]

# With the number of plain arguments that each takes before the real command.
_WRAPPERS = {"timeout": 1, "env": 0, "exec": 0, "time": 0, "nice": 0, "nohup": 0, "command": 0}
_TAKES_NO_VALUE = re.compile(
    r"-[qvxsl]+|-r\w+|--\w[\w-]*=.*|--(quiet|verbose|exitfirst|no-header|disable-warnings)"
)


def unwrapped(words: Words) -> Words:
    """The command that `timeout 60` or `env A=1` starts. Nothing, if that cannot be told."""
    while words and (name := posixpath.basename(words[0] or "")) in _WRAPPERS:
        words = words[1:]
        if not words or ((words[0] or "-").startswith("-") and name != "timeout"):
            return ()
        while words and words[0] and (words[0].startswith("-") or "=" in words[0]):
            words = words[2 if words[0] in ("-k", "-s") else 1 :]
        words = words[_WRAPPERS[name] :]
    return words


def value_of(flag: str, arguments: Words) -> str | None:
    """Among the options that come first. A later one is the script's own."""
    for word, following in pairwise(arguments):
        if word == flag:
            return following
        if not (word or "").startswith("-"):
            break
    return None


def line_for_shell(arguments: Words) -> str | None:
    flag = next((word for word in arguments if re.fullmatch("-[a-z]*c", word or "")), None)
    return value_of(flag, arguments) if flag else None


def script_among(arguments: Words) -> str | None:
    for word in arguments:
        if not re.fullmatch("-[uBIOSsEx]+|-e[ux]+", word or ""):
            return None if (word or "-").startswith("-") else word
    return None


def pytests_tests(arguments: Words) -> Iterator[str]:
    """Not the word after an option that may take a value."""
    for before, word in pairwise(("-q", *arguments)) if "--pyargs" not in arguments else ():
        is_value = not before or (before.startswith("-") and not _TAKES_NO_VALUE.fullmatch(before))
        if word and not word.startswith(("-", "@")) and not is_value:
            yield word


def unittests_tests(arguments: Words) -> Iterator[str]:
    """Those that it is given by path. A dotted name could be anywhere."""
    for before, word in pairwise(("", *arguments)):
        is_folder = before in ("-s", "discover") and word and not re.search(r"^-|\w\.\w", word)
        if word and (is_folder or (word.endswith(".py") and before not in ("-p", "--pattern"))):
            yield word
