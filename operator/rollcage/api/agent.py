"""The agent's wire format. All that comes back from a sandbox is untrusted."""

from typing import Annotated

from pydantic import Base64Bytes, Field

from rollcage.api.base import Model


class CommandSpec(Model):
    argv: list[str]
    env: dict[str, str]
    timeout_seconds: float
    kill_all_after: bool = False
    result_variable: str | None = None


class CommandReport(Model):
    ended: bool
    start_error: str | None = None
    exit_code: Annotated[int, Field(ge=0, le=255)] = 0
    signal: int | None = None
    timed_out: bool = False
    out_of_memory: bool = False
    output: Base64Bytes = b""
    result: str | None = None
    result_error: str | None = None
