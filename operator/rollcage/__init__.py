"""Sandboxed RL rollouts for LLM agents, on Kubernetes."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from rollcage.sdk.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The SDK is loaded on first use, so that `rollcage --help` does not wait for it."""
    if name == "__all__" or name[0].isupper():
        public = importlib.import_module("rollcage.sdk.public")
        if name == "__all__":
            return [each for each in dir(public) if each[0].isupper()]
        return getattr(public, name)
    raise AttributeError(f"module 'rollcage' has no attribute {name!r}")
