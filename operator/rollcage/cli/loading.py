"""Turns a command's module into a command, without importing it until it is used.

The module's docstring is the command's help, and its `main` is the command. Importing them all
would make `rollcage --help` wait for aiohttp and pydantic.
"""

import ast
import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import typer


@dataclass(frozen=True)
class From:
    """In `Annotated`: the parameter is what `read` returns, and the command has its options."""

    read: Callable[..., Any]


def help_of(module: str) -> str | None:
    source = files(__package__).joinpath(module.replace(".", "/") + ".py")
    return ast.get_docstring(ast.parse(source.read_bytes()))


def load(module: str) -> Callable[..., None]:
    """`main` may be a coroutine, and may return an exit status."""
    import asyncio

    main = importlib.import_module(f"{__package__}.{module}").main
    readers = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(main).parameters.items():
        match getattr(parameter.annotation, "__metadata__", None):
            case [From(read)]:
                readers[name] = read
                parameters += inspect.signature(read).parameters.values()
            case _:
                parameters.append(parameter)

    def command(**given: Any) -> None:
        for name, read in readers.items():
            own = inspect.signature(read).parameters
            given[name] = read(**{option: given.pop(option) for option in own})
        status = asyncio.run(main(**given)) if inspect.iscoroutinefunction(main) else main(**given)
        raise typer.Exit(status or 0)

    # typer reads these two.
    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command
