"""The Connect protocol in JSON, by which E2B's client calls into a sandbox."""

import asyncio
import contextlib
import json
import struct
from collections.abc import AsyncIterator

from aiohttp import web

from rollcage.api.base import Json
from rollcage.e2b_api import bodies
from rollcage.e2b_api.refusals import Refusal, not_served, too_large

STREAM_TYPE = "application/connect+json"
# Before each message of a stream: its flags and its length.
_ENVELOPE = struct.Struct(">BI")
_END_OF_STREAM = 2
_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "already_exists",
    412: "failed_precondition",
    413: "out_of_range",
    501: "unimplemented",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
}


def error(refusal: Refusal) -> Json:
    return {"code": _CODES.get(refusal.status, "internal"), "message": str(refusal)}


def timeout_seconds(request: web.Request) -> float:
    """0 if there is none."""
    text = request.headers.get("Connect-Timeout-Ms", "0")
    if not (text.isascii() and text.isdigit() and len(text) <= 10):
        raise Refusal(400, "Connect-Timeout-Ms is not a number of up to 10 digits.")
    return int(text) / 1000


async def messages(model: type[bodies.B], request: web.Request) -> AsyncIterator[bodies.B]:
    if request.content_type != STREAM_TYPE:
        raise not_served(f"this call as anything but {STREAM_TYPE}")
    try:
        while first := await request.content.read(1):
            flags, length = _ENVELOPE.unpack(first + await request.content.readexactly(4))
            if length > bodies.MAX_BYTES:
                raise too_large("A message", bodies.MAX_BYTES)
            if flags:
                raise not_served("compressed messages")
            yield bodies.parse(model, await request.content.readexactly(length))
    except asyncio.IncompleteReadError:
        raise Refusal(400, "The request ends in the middle of a message.") from None


async def first_message(model: type[bodies.B], request: web.Request) -> bodies.B:
    async for message in messages(model, request):
        return message
    raise Refusal(400, "The request has no message.")


class Reply:
    """A stream of messages, whose last says whether the call failed."""

    def __init__(self, request: web.Request) -> None:
        self._request = request
        # nginx would otherwise hold the messages back.
        headers = {"Content-Type": STREAM_TYPE, "X-Accel-Buffering": "no"}
        self._response = web.StreamResponse(headers=headers)

    async def send(self, message: Json) -> None:
        try:
            await self._response.prepare(self._request)
            await self._response.write(_envelope(message))
        except ConnectionError:  # which the link to the agent would take for its own, and retry
            raise asyncio.CancelledError from None

    async def end(self, *last: Json, failure: Refusal | None = None) -> web.StreamResponse:
        verdict = _envelope({"error": error(failure)} if failure else {}, _END_OF_STREAM)
        with contextlib.suppress(ConnectionError):
            await self._response.prepare(self._request)
            await self._response.write_eof(b"".join(map(_envelope, last)) + verdict)
        return self._response


def _envelope(message: Json, flags: int = 0) -> bytes:
    text = json.dumps(message).encode()
    return _ENVELOPE.pack(flags, len(text)) + text
