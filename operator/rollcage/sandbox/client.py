"""Talks to one agent. Every call can be repeated, so each is retried until it is cancelled.

A lost connection proves nothing about the sandbox. Whoever watches the pod decides when it is gone.
"""

import asyncio
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import aiohttp
from pydantic import ValidationError
from yarl import URL

from rollcage.api.agent import CommandReport, CommandSpec
from rollcage.api.names import AGENT_PORT
from rollcage.errors import RollcageError

TOKEN_HEADER = "X-Rollcage-Token"

# Also how stale the last output can be when a node dies without notice.
_POLL_SECONDS = 10
_MAX_REPLY_BYTES = 1 << 20
_MAX_RETRY_SECONDS = 2
# The agent may spend 10 s killing what a command left. Past this, its own timer is not believed.
_OVERRUN_SLACK_SECONDS = 20


class AgentError(RollcageError):
    """The agent answered, and the answer was no."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=_POLL_SECONDS + 50, sock_connect=5),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )


class Agent:
    def __init__(
        self, session: aiohttp.ClientSession, address: str, token: str, port: int = AGENT_PORT
    ) -> None:
        self._session, self._token = session, token
        self._base = URL.build(scheme="http", host=address, port=port, path="/v1")

    async def start(self, command_id: str, spec: CommandSpec) -> CommandReport:
        """Only reports, if a command with this id was ever started."""
        return _parse(await self._call("PUT", f"commands/{command_id}", json=spec.to_json()))

    async def report(self, command_id: str, wait: int = 0) -> CommandReport | None:
        try:
            return _parse(await self._call("GET", f"commands/{command_id}", params={"wait": wait}))
        except AgentError as error:
            if error.code == "NotFound":
                return None
            raise

    async def wait(
        self, command_id: str, timeout: float, on_output: Callable[[bytes], None]
    ) -> CommandReport:
        overdue_at = time.monotonic() + timeout + _OVERRUN_SLACK_SECONDS
        while True:
            asked_at = time.monotonic()
            if (report := await self.report(command_id, _POLL_SECONDS)) is None:
                raise AgentError("BadReply", f"the agent has forgotten the command {command_id}")
            on_output(report.output)
            if report.ended:
                return report
            if asked_at > overdue_at:
                return report.but(ended=True, timed_out=True, exit_code=137)
            await asyncio.sleep(asked_at + 1 - time.monotonic())

    async def write_file(self, path: str, content: bytes, mode: int) -> None:
        await self._call("PUT", "files", params={"path": path, "mode": f"{mode:o}"}, data=content)

    async def read_file(self, path: str, limit: int) -> bytes:
        return await self._call("GET", "files", limit, params={"path": path})

    async def check(self, programs: list[str], writable: list[str], env: Mapping[str, str]) -> None:
        body = {"programs": programs, "writable": writable, "env": env}
        await self._call("POST", "checks", json=body)

    async def _call(
        self, method: str, route: str, limit: int = _MAX_REPLY_BYTES, **options: Any
    ) -> bytes:
        delay = 0.05
        while True:
            try:
                async with self._session.request(
                    method,
                    self._base / route,
                    headers={TOKEN_HEADER: self._token},
                    allow_redirects=False,
                    **options,
                ) as response:
                    # 401 comes from another sandbox, which now has this one's address.
                    if response.status != 401:
                        return await _read(response, limit)
            except (aiohttp.ClientError, TimeoutError):
                pass
            await asyncio.sleep(delay)
            delay = min(delay * 2, _MAX_RETRY_SECONDS)


def _parse(reply: bytes) -> CommandReport:
    try:
        return CommandReport.model_validate_json(reply, extra="ignore")
    except ValidationError as error:
        raise AgentError("BadReply", "the agent's reply makes no sense") from error


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise AgentError("TooLarge", f"larger than {limit} bytes")
    if response.status == 200:
        return bytes(body)
    try:
        refusal = json.loads(body)
        code, message = str(refusal["code"]), str(refusal["message"])
    except (ValueError, KeyError, TypeError, RecursionError):
        code, message = "BadReply", f"the agent answered {response.status}"
    raise AgentError(code, message)
