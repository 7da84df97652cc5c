"""What the gateway says in its own name."""

from aiohttp import web

from rollcage.agent_client import tokens
from rollcage.agent_client.link import ANSWER_HEADER, TOKEN_HEADER

# Never a page: through the API server's proxy, a sandbox's HTML would have that server's origin.
ANSWER = {
    ANSWER_HEADER: "1",
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
}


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


def cut_off(request: web.Request) -> None:
    """Part of an answer must not look like the whole."""
    if request.transport:
        request.transport.abort()
