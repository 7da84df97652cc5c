"""Turns each of Rollcage's errors into the status by which E2B's client picks its exception."""

from aiohttp import web

from rollcage.errors import InvalidSpec, RollcageError, Unreachable
from rollcage.sdk import errors
from rollcage.sdk.errors import SandboxLost

_STATUSES: dict[type[RollcageError], int] = {
    errors.FileNotFound: 404,
    errors.PermissionDenied: 403,
    errors.LimitExceeded: 413,
    errors.SandboxError: 400,
    InvalidSpec: 400,
    Unreachable: 503,
}


class Refusal(RollcageError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def response(self) -> web.Response:
        return web.json_response({"code": self.status, "message": str(self)}, status=self.status)


def not_served(what: str) -> Refusal:
    return Refusal(501, f"Rollcage does not serve {what}.")


def too_large(what: str, limit: int) -> Refusal:
    return Refusal(413, f"{what} may have {limit >> 20} MiB.")


def no_such_sandbox(sandbox_id: str) -> SandboxLost:
    return SandboxLost(None, "NotFound", f"this key's namespace has no sandbox {sandbox_id[:64]!r}")


def lost(loss: SandboxLost) -> Refusal:
    """Clients know a lost sandbox by this status, together with these words of E2B's."""
    words = "The sandbox was not found. The sandbox was killed or reached its end of life"
    return Refusal(502, f"{words} ({loss})")


def is_policys_doing(loss: SandboxLost) -> bool:
    """Then it must not look like a lost sandbox, or a policy could escape its reward that way."""
    return loss.outcome == "PolicyFailed"


def of(error: RollcageError) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, SandboxLost):
        if is_policys_doing(error):
            return Refusal(412, f"What ran in the sandbox has ended it. {error}")
        return lost(error)
    statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return Refusal(next(statuses, 500), str(error))
