"""What happened in a fake cluster: for a script's functions to read, and for tests to assert on."""

from dataclasses import dataclass, field
from typing import Any

from rollcage.agent_client.link import Refused
from rollcage.sdk.errors import from_refusal
from rollcage.testing.simulator.sandbox import Sandbox

AGENT_FOLDER = "/.rollcage/"


@dataclass(frozen=True, eq=False)
class FakeSandbox:
    """One attempt of an episode. It can still be read after the episode has ended."""

    episode: str
    task: str
    rollout: int
    attempt: int
    step: int | None
    seed: int = field(repr=False)
    env: dict[str, str] = field(repr=False)
    metadata: dict[str, Any] = field(repr=False)
    # The policy's commands so far, without `setup` and the grader.
    commands: "list[FakeCommand]" = field(repr=False)
    _sandbox: Sandbox = field(repr=False)

    @property
    def files(self) -> dict[str, bytes]:
        """A copy of its files, by absolute path."""
        files = self._sandbox.files.copy().items()
        return {path: data for path, (data, _) in files if not path.startswith(AGENT_FOLDER)}

    def read_file(self, path: str) -> bytes:
        """A relative path starts at /workspace. Raises FileNotFound, as a real sandbox does."""
        try:
            return self._sandbox.read(path)[0]
        except Refused as refused:
            raise from_refusal(refused) from None

    def write_file(self, path: str, content: str | bytes) -> None:
        """For a script's function, to do what its command would have done."""
        self._sandbox.write(path, content.encode() if isinstance(content, str) else content)


@dataclass(frozen=True, eq=False)
class FakeCommand:
    """A command that a sandbox was asked to run."""

    # A list of arguments is joined as by `shlex.join`.
    text: str
    sandbox: FakeSandbox = field(repr=False)
    env: dict[str, str] = field(repr=False)
    cwd: str | None = field(repr=False)
    stdin: bytes = field(repr=False)
    timeout: float | None = field(repr=False)
    # The pool that it was sent to, by `exec_on`.
    pool: str | None = field(repr=False)
