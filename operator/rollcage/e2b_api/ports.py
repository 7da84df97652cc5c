"""Passes HTTP and WebSockets on to a port in a sandbox, through its agent's tunnel."""

import re

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from rollcage.e2b_api.refusals import Refusal
from rollcage.e2b_api.sandbox import Sandbox
from rollcage.e2b_api.tenants import SETTINGS, TENANTS
from rollcage.gateway import answers, forwarding

# E2B's own agent has this one, so it stands for the routes of this package.
_AGENTS_PORT = "49983"
_TRAFFIC_TOKEN = "E2b-Traffic-Access-Token"
# Those of one connection, and those that would hand the sandbox more than it has.
_NOT_PASSED_ON = re.compile(
    r"(?i)connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|sec-websocket-.*"
    r"|proxy-.*|x-access-token|e2b-.*"
)


def traffic_subject(sandbox_id: str) -> str:
    return f"ports/{sandbox_id}"


async def target_of(request: web.Request) -> tuple[Sandbox, int] | None:
    """The sandbox and the port that a request is for, unless it is for the API."""
    tenants, domain = request.app[TENANTS], request.app[SETTINGS].e2b.domain.partition(":")[0]
    host = rf"([0-9]{{1,5}})-([-a-z0-9]+)\.{re.escape(domain)}(:[0-9]+)?"
    if domain and (found := re.fullmatch(host, request.host.lower())):
        sandbox = await tenants.public_sandbox(found[2])
        if not sandbox.note.has_public_ports:
            token = request.headers.get(_TRAFFIC_TOKEN, "")
            try:
                caller = await tenants.with_token(token, traffic_subject(sandbox.id))
            except Refusal:
                raise Refusal(403, f"This sandbox's ports need its {_TRAFFIC_TOKEN}.") from None
            sandbox = await caller.tenant.sandbox(sandbox.id)
        return sandbox, int(found[1])
    if (port := request.headers.get("E2b-Sandbox-Port", _AGENTS_PORT)) == _AGENTS_PORT:
        return None
    if not re.fullmatch("[0-9]{1,5}", port):
        raise Refusal(400, "E2b-Sandbox-Port is not a port.")
    return await tenants.sandbox_of(request), int(port)


async def relay(request: web.Request, sandbox: Sandbox, port: int) -> web.StreamResponse:
    session, headers = sandbox.attempt.connection.session, _passed_on(request.headers)
    async with sandbox.box.forward(port) as tunnel:
        url = URL(tunnel.url + request.rel_url.raw_path_qs, encoded=True)
        try:
            if request.headers.get("Upgrade", "").lower() != "websocket":
                return await _exchange(request, session, url, headers)
            offered = re.findall(r"[^,\s]+", request.headers.get("Sec-WebSocket-Protocol", ""))
            async with session.ws_connect(url, headers=headers, protocols=offered) as inner:
                return await forwarding.join(request, inner)
        except aiohttp.WSServerHandshakeError as error:
            raise Refusal(502, f"Port {port} refused the WebSocket with {error.status}.") from None
        except aiohttp.ClientError:
            await sandbox.attempt.check()
            raise Refusal(502, f"The sandbox is running, but port is not open: {port}") from None


async def _exchange(
    request: web.Request, session: aiohttp.ClientSession, url: URL, headers: CIMultiDict[str]
) -> web.StreamResponse:
    if headers.popall("Content-Encoding", None):  # aiohttp has undone it
        headers.popall("Content-Length", None)
    headers["Connection"] = "close"
    async with session.request(
        request.method,
        url,
        headers=headers,
        data=request.content if request.body_exists else None,
        allow_redirects=False,
        timeout=aiohttp.ClientTimeout(),
    ) as reply:
        response = web.StreamResponse(status=reply.status, headers=_passed_on(reply.headers))
        return await answers.stream(request, response, reply)


def _passed_on(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict((k, v) for k, v in headers.items() if not _NOT_PASSED_ON.fullmatch(k))
