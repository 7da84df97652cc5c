"""The exceptions that the SDK raises.

RollcageError
├── InvalidSpec            an argument is wrong. Also a ValueError
├── AccessDenied           the cluster refuses these credentials
├── Unreachable            no answer in time, though nothing says that the sandbox is gone
├── SandboxLost            the sandbox is gone, for good
│   └── StartFailed        it never came up
└── SandboxError           the sandbox lives, and refused this call
    ├── FileNotFound, PermissionDenied, IsADirectory, NotADirectory    also the built-in ones
    ├── LimitExceeded
    └── UnsafeArchive
"""

from rollcage.agent_client.link import Refused
from rollcage.errors import RollcageError
from rollcage.sdk.outcomes import Result


class SandboxLost(RollcageError):
    """`result` is the episode's verdict, or None if it has none yet, as when it restarts."""

    def __init__(
        self, outcome: str | None, reason: str, message: str, result: Result | None = None
    ) -> None:
        super().__init__(outcome, reason, message, result)
        self.outcome, self.reason, self.message, self.result = outcome, reason, message, result

    def __str__(self) -> str:
        verdict = "/".join(dict.fromkeys(filter(None, (self.outcome, self.reason))))
        return f"{verdict}: {self.message}"


class StartFailed(SandboxLost):
    """The sandbox never came up."""


class SandboxError(RollcageError):
    """The sandbox lives, and refused this call."""


class FileNotFound(SandboxError, FileNotFoundError):
    """There is no such path in the sandbox."""


class PermissionDenied(SandboxError, PermissionError):
    """That user may not do that in the sandbox."""


class IsADirectory(SandboxError, IsADirectoryError):
    """A file was wanted."""


class NotADirectory(SandboxError, NotADirectoryError):
    """A directory was wanted."""


class LimitExceeded(SandboxError):
    """Too large, or too many."""


class UnsafeArchive(SandboxError):
    """What the sandbox sent would have been written outside its target."""


_BY_CODE: dict[str, type[SandboxError]] = {
    "NotFound": FileNotFound,
    "PermissionDenied": PermissionDenied,
    "IsADirectory": IsADirectory,
    "NotADirectory": NotADirectory,
    "TooLarge": LimitExceeded,
    "TooMany": LimitExceeded,
    "NoSpace": LimitExceeded,
    "UnsafeArchive": UnsafeArchive,
}


def translated(refused: Refused) -> SandboxError:
    return _BY_CODE.get(refused.code, SandboxError)(str(refused))
