"""Forwards to sandbox pods and verifier pools. The address always comes from the API server."""

import asyncio
import contextlib
import io

import aiohttp
from aiohttp import WSMsgType, web
from yarl import URL

from rollcage.agent_client.agent import DURING_HEADER, MODE_HEADER, pod_url
from rollcage.agent_client.link import ANSWER_HEADER, TOKEN_HEADER
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.gateway import answers
from rollcage.kube.cache import Cache
from rollcage.rules.pools import verifier_pool
from rollcage.verifier.client import post, read_refusal
from rollcage.views.fields import annotation

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

_PASSED_ON = (TOKEN_HEADER, DURING_HEADER, "Content-Length")
_PING_SECONDS = 30


class Forwarder:
    def __init__(
        self, session: aiohttp.ClientSession, pods: Cache[Json], services: Cache[Json]
    ) -> None:
        self._session, self._pods, self._services = session, pods, services

    async def to_sandbox(self, request: web.Request) -> web.StreamResponse:
        where = request.match_info
        pod = self._pods.get((where["namespace"], where["name"]))
        if not pod or not answers.has_token(request, annotation(pod, names.TOKEN_HASH_ANNOTATION)):
            return answers.unauthorized()
        if not pod["address"]:
            return answers.not_now("the sandbox is not running")
        url = (pod_url(pod["address"]) / "v1" / where["route"]).with_query(request.query)
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        try:
            if request.headers.get("Upgrade", "").lower() == "websocket":
                return await self._tunnel(request, url, headers)
            return await self._relay(request, url, headers)
        except (aiohttp.ClientError, TimeoutError) as error:
            return answers.not_now(f"no answer from the sandbox: {error!r}")

    async def to_verifier(self, request: web.Request) -> web.Response:
        where = request.match_info
        service = self._services.get(
            (where["namespace"], verifier_pool.workload_name(where["name"]))
        )
        token_hash = annotation(service, names.TOKEN_HASH_ANNOTATION) if service else None
        if not service or not answers.has_token(request, token_hash):
            return answers.unauthorized()
        # Whoever can make a Service could otherwise lead the gateway to any address or name.
        address = service["spec"].get("clusterIP")
        if not (address and address != "None" and service["spec"].get("selector")):
            return answers.not_now("the pool's Service is not as the operator made it")
        url = URL.build(scheme="http", host=address, port=names.VERIFIER_PORT)
        try:
            status, body = await post(self._session, str(url), io.BytesIO(await request.read()))
        except (aiohttp.ClientError, TimeoutError) as error:
            return answers.not_now(f"no replica answers: {error!r}")
        if status == 200:
            return web.Response(body=body, headers=answers.ANSWER)
        if status in (400, 413, 422):
            return answers.refuse(status, "InputRefused", read_refusal(body))
        return answers.not_now(read_refusal(body))

    async def _relay(
        self, request: web.Request, url: URL, headers: dict[str, str]
    ) -> web.StreamResponse:
        body = request.content if request.body_exists else None
        async with self._session.request(
            request.method, url, headers=headers, data=body, allow_redirects=False
        ) as reply:
            if ANSWER_HEADER not in reply.headers:
                return answers.not_now("what listens in the sandbox is not its agent")
            passed = answers.ANSWER | {MODE_HEADER: reply.headers.get(MODE_HEADER, "")}
            if reply.content.is_eof():  # most are short, and go out in one write
                whole = await reply.read()
                return web.Response(status=reply.status, body=whole, headers=passed)
            response = web.StreamResponse(status=reply.status, headers=passed)
            return await answers.stream(request, response, reply)

    async def _tunnel(
        self, request: web.Request, url: URL, headers: dict[str, str]
    ) -> web.StreamResponse:
        try:
            inner = await self._session.ws_connect(url, headers=headers)
        except aiohttp.WSServerHandshakeError as error:
            return answers.refuse(error.status, "Failed", "the agent refused the tunnel")
        async with inner:
            return await join(request, inner)


async def join(request: web.Request, inner: aiohttp.ClientWebSocketResponse) -> web.StreamResponse:
    """Accepts a WebSocket, and relays its messages to another until either ends."""
    protocols = [inner.protocol] if inner.protocol else []
    outer = web.WebSocketResponse(heartbeat=_PING_SECONDS, compress=False, protocols=protocols)
    await outer.prepare(request)
    await asyncio.gather(_pump(outer, inner), _pump(inner, outer))
    return outer


async def _pump(source: Socket, sink: Socket) -> None:
    with contextlib.suppress(ConnectionError):
        async for message in source:
            if message.type is WSMsgType.BINARY:
                await sink.send_bytes(message.data)
            elif message.type is WSMsgType.TEXT:
                await sink.send_str(message.data)
    await sink.close()
