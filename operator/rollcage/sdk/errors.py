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

from typing import Literal

from rollcage.agent_client.link import Refused
from rollcage.errors import RollcageError
from rollcage.sdk.outcomes import Outcome, Reason, Result

# A verdict's reason, or its outcome if it has none. The last four are for a loss with no verdict.
LossReason = Reason | Outcome | Literal["NotFound", "Ended", "Replaced", "ClientClosed"]


class SandboxLost(RollcageError):
    """The sandbox is gone. `result` is its episode's verdict, or None if there is none yet."""

    def __init__(
        self,
        outcome: Outcome | None,
        reason: LossReason,
        message: str,
        result: Result | None = None,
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


def loss_from(result: Result) -> SandboxLost:
    kind = StartFailed if result.outcome == "StartFailed" else SandboxLost
    message = result.message or "the episode has ended"
    return kind(result.outcome, result.reason or result.outcome, message, result)


def from_refusal(refused: Refused) -> SandboxError:
    return _BY_CODE.get(refused.code, SandboxError)(str(refused))
