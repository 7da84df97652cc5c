"""What the gateway says in its own name."""

import aiohttp
from aiohttp import web

from rollcage.agent_client import tokens
from rollcage.agent_client.link import ANSWER_HEADER, TOKEN_HEADER

# Never a page: through the API server's proxy, a sandbox's HTML would have that server's origin.
NO_PAGE = {"Content-Type": "application/octet-stream", "X-Content-Type-Options": "nosniff"}
ANSWER = {ANSWER_HEADER: "1", **NO_PAGE}


def has_token(request: web.Request, token_hash: str | None) -> bool:
    return tokens.opens(request.headers.get(TOKEN_HEADER, ""), token_hash)


def refuse(status: int, code: str, message: str) -> web.Response:
    """Final: the caller does not try again."""
    body = {"code": code, "message": message}
    return web.json_response(body, status=status, headers={ANSWER_HEADER: "1"})


def not_now(message: str) -> web.Response:
    body = {"code": "Unavailable", "message": message}
    return web.json_response(body, status=503, headers={"Retry-After": "1"})


def unauthorized() -> web.Response:
    """The same whether or not the thing exists. Callers try again, since the caches can lag."""
    message = "the gateway knows nothing here that this token opens"
    return web.json_response({"code": "Unauthorized", "message": message}, status=401)


async def stream(
    request: web.Request, response: web.StreamResponse, reply: aiohttp.ClientResponse
) -> web.StreamResponse:
    """Passes another server's reply on as it comes."""
    try:
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            await response.write(chunk)
    except (aiohttp.ClientError, TimeoutError, ConnectionError):
        cut_off(request)
    return response


def cut_off(request: web.Request) -> None:
    """Part of an answer must not look like the whole."""
    if request.transport:
        request.transport.abort()
