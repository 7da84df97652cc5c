"""Runs a trainer against Rollcage with no cluster. See docs/guides/testing-a-trainer.md."""

try:
    from rollcage.testing.cluster import FakeCluster
except ModuleNotFoundError as error:
    if error.name not in ("prometheus_client", "tree_sitter", "tree_sitter_bash"):
        raise
    message = f"rollcage.testing needs {error.name}. Install Rollcage with its `testing` extra."
    raise ModuleNotFoundError(message, name=error.name) from None
from rollcage.testing.records import FakeCommand, FakeSandbox
from rollcage.testing.script import Grade, Reply, ScriptError

__all__ = ["FakeCluster", "FakeCommand", "FakeSandbox", "Grade", "Reply", "ScriptError"]
