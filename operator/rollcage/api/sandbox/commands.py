"""The commands in a spec: a list of arguments, or a line for the shell."""

from typing import Annotated

from pydantic import AfterValidator, Field

# In place of a program: bash if the image has it, and otherwise sh.
SHELL = "$SHELL"


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("a process cannot be given a NUL character")
    return text


def _check_variable(name: str) -> str:
    if not name or "=" in name or "\0" in name:
        raise ValueError(f"{name!r} cannot be the name of a variable")
    return name


Text = Annotated[str, AfterValidator(_without_nul)]
Variable = Annotated[str, AfterValidator(_check_variable)]
Env = dict[Variable, Text]
Argv = Annotated[list[Text], Field(min_length=1)]

# The fields of a task, and of its reward, that hold one.
COMMAND_FIELDS = ("setup", "command", "solution")


def for_shell(line: str) -> list[str]:
    """A resource's field has one type, so a line is stored as a list too."""
    return [SHELL, "-c", line]


def shell_line(argv: list[str]) -> str | None:
    return argv[2] if len(argv) == 3 and argv == for_shell(argv[2]) else None
