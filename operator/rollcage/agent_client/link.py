"""Requests to an agent or the gateway. Each can be repeated, so each is retried.

A lost connection proves nothing about the sandbox. Whoever watches the pod decides when it is gone.
"""

import asyncio
import contextlib
import io
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self, TypeVar, cast

import aiohttp
from yarl import URL

from rollcage.clock import monotonic
from rollcage.errors import AccessDenied, RollcageError, Unreachable
from rollcage.kube.credentials import Credentials
from rollcage.kube.login import Login, LoginFailed

T = TypeVar("T")
Reader = Callable[[aiohttp.ClientResponse], Awaitable[T]]

TOKEN_HEADER = "X-Rollcage-Token"
# Tells an answer from whatever a proxy on the way says when it gets none.
ANSWER_HEADER = "X-Rollcage-Agent"
CHUNK_BYTES = 256 << 10

_MAX_REPLY_BYTES = 1 << 20
# aiohttp sends this much without waiting for the other end.
_SHORT_BODY_BYTES = 32 << 10
_FIRST_RETRY_SECONDS = 0.02
_MAX_RETRY_SECONDS = 2
_SILENCE_SECONDS = 60


class Refused(RollcageError):
    """The other end answered, and the answer was no."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class _NoAnswer(Exception):
    def __init__(self, said: Refused) -> None:
        super().__init__(str(said))
        self.code = said.code


def _is_outage(error: Exception) -> bool:
    """Whether the gateway itself was out of reach. A sandbox cannot bring that about."""
    if isinstance(error, _NoAnswer):
        return error.code not in ("Unavailable", "Unauthorized")
    unconnected = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
    return isinstance(error, unconnected | LoginFailed)


def _timeout(silence: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=5, sock_read=silence)


def new_session(connector: aiohttp.BaseConnector | None = None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector or aiohttp.TCPConnector(limit=0),
        timeout=_timeout(_SILENCE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "Accept", "User-Agent"),
    )


async def copy_body(response: aiohttp.ClientResponse, into: IO[bytes], limit: int | None) -> None:
    into.seek(0)
    into.truncate()
    async for chunk in response.content.iter_any():
        if limit is not None and into.tell() + len(chunk) > limit:
            raise Refused("TooLarge", f"larger than {limit} bytes")
        into.write(chunk)
    into.seek(0)


async def chunks_of(file: IO[bytes]) -> AsyncIterator[bytes]:
    """A request's body. Given the file itself, aiohttp would close it before the next try."""
    offset = 0  # its own, since the sending of an earlier try may not have stopped yet
    while file.seek(offset) == offset and (chunk := file.read(CHUNK_BYTES)):
        offset += len(chunk)
        yield chunk


async def read_body(response: aiohttp.ClientResponse, limit: int = _MAX_REPLY_BYTES) -> bytes:
    await copy_body(response, body := io.BytesIO(), limit)
    return body.getvalue()


def refusal(body: bytes, otherwise: str) -> Refused:
    try:
        said = json.loads(body)
        return Refused(str(said["code"]), str(said["message"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        return Refused("BadReply", otherwise)


@dataclass(frozen=True)
class Link:
    session: aiohttp.ClientSession
    base: URL
    headers: Mapping[str, str] = field(default_factory=dict)
    # Given if the way leads through the API server's proxy.
    credentials: Credentials | None = None
    # What to do if the API server refuses them.
    if_denied: str = ""
    # Seconds of failures after which a call is Unreachable. None tries until it is cancelled.
    patience: float | None = None
    # Seconds without a byte after which a try has failed.
    silence: float = _SILENCE_SECONDS
    # Told since when a call has had no answer, each time that the gateway is out of reach.
    on_outage: Callable[[float], None] | None = None

    def below(self, path: str, token: str) -> Self:
        return replace(self, base=self.base / path, headers={**self.headers, TOKEN_HEADER: token})

    async def fetch(self, method: str, path: str, **options: Any) -> bytes:
        return await self.call(method, path, read_body, **options)

    async def call(
        self,
        method: str,
        path: str,
        read: Reader[T],
        *,
        body: bytes | IO[bytes] | None = None,
        params: Any = None,
        resumes: bool = False,
    ) -> T:
        """With `resumes`, `params` is called for each try, and any answer renews the patience."""
        delay, failing_since, failed_at = _FIRST_RETRY_SECONDS, None, 0.0
        while True:
            try:
                login, query = await self._login(), params() if resumes else params
                async with await self._send(method, path, query, body, login) as response:
                    await self._check(response, login)
                    if resumes:
                        delay, failing_since = _FIRST_RETRY_SECONDS, None
                    return await read(response)
            except (aiohttp.ClientError, TimeoutError, _NoAnswer, LoginFailed) as error:
                if self.on_outage and failing_since and _is_outage(error):
                    self.on_outage(failed_at)
                failed_at = monotonic()
                failing_since = failing_since or failed_at
                if self.patience is not None and monotonic() - failing_since >= self.patience:
                    cause = str(error) or type(error).__name__
                    message = f"No answer from {self.base} in {self.patience:.0f} s: {cause}"
                    raise Unreachable(message) from error
            await asyncio.sleep(delay)
            delay = min(delay * 2, _MAX_RETRY_SECONDS)

    async def websocket(self, path: str) -> aiohttp.ClientWebSocketResponse:
        """Tried again only with a new login."""
        url, login = self.base / path, await self._login()
        try:
            socket = await self.session.ws_connect(url, **self._options(login))
        except aiohttp.WSServerHandshakeError as error:
            if not (self.credentials and error.status == 401):
                raise
            await self.credentials.renew(login)
            socket = await self.session.ws_connect(url, **self._options(await self._login()))
        return cast(aiohttp.ClientWebSocketResponse, socket)

    async def _login(self) -> Login:
        return await self.credentials.login() if self.credentials else Login()

    def _options(self, login: Login) -> dict[str, Any]:
        if self.credentials is None:
            return {"headers": self.headers}
        return self.credentials.request_options(login, self.headers)

    async def _send(
        self, method: str, path: str, query: Any, body: bytes | IO[bytes] | None, login: Login
    ) -> aiohttp.ClientResponse:
        options = self._options(login)
        options |= {"params": query, "allow_redirects": False, "timeout": _timeout(self.silence)}
        if body is None or (isinstance(body, bytes) and len(body) <= _SHORT_BODY_BYTES):
            return await self.session.request(method, self.base / path, data=body, **options)
        if isinstance(body, bytes):
            options["headers"] = {**options["headers"], "Content-Length": str(len(body))}
            body = io.BytesIO(body)
        async with _watched_chunks(body, self.silence) as chunks:
            return await self.session.request(method, self.base / path, data=chunks, **options)

    async def _check(self, response: aiohttp.ClientResponse, login: Login) -> None:
        status, is_answer = response.status, ANSWER_HEADER in response.headers
        if status == 200 and is_answer:
            return
        said = refusal(await read_body(response), f"the answer was {status}")
        # An agent's 401 comes from another sandbox, which now has this one's address.
        if is_answer and status != 401:
            raise said
        # Only the API server's 401 is about the login.
        if self.credentials and status == 401 and not is_answer and said.code != "Unauthorized":
            await self.credentials.renew(login)
        if self.credentials and status == 403:
            raise AccessDenied(f"{said}. {self.if_denied}")
        raise _NoAnswer(said)


@contextlib.asynccontextmanager
async def _watched_chunks(file: IO[bytes], silence: float) -> AsyncIterator[AsyncIterator[bytes]]:
    """Ends its block with TimeoutError if no chunk is taken for that long.

    aiohttp's own limit on silence starts only when the whole body is sent.
    """

    async def chunks() -> AsyncIterator[bytes]:
        async for chunk in chunks_of(file):
            if is_watched and not stall.expired():
                stall.reschedule(monotonic() + silence)
            yield chunk

    is_watched = True
    async with asyncio.timeout(None) as stall:
        try:
            yield chunks()
        finally:
            is_watched = False
