"""Serves E2B's API on a port of the gateway's process. It keeps nothing that a restart loses."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler

from rollcage.api import names
from rollcage.api.settings import Settings
from rollcage.concurrency import running
from rollcage.e2b_api import (
    bodies,
    connect,
    files,
    ports,
    processes,
    refusals,
    sandbox_routes,
    template_routes,
)
from rollcage.e2b_api.template_builds import Builder
from rollcage.e2b_api.tenants import SETTINGS, TENANTS, Tenants
from rollcage.errors import RollcageError
from rollcage.gateway.main import listening
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.kube.credentials import Credentials
from rollcage.kube.mirror import Mirror
from rollcage.sdk._internal.connection import Connection, Options
from rollcage.sdk.errors import SandboxLost

_CONNECT_SERVICES = ("/process.", "/filesystem.")


def application(tenants: Tenants, settings: Settings) -> web.Application:
    app = web.Application(client_max_size=bodies.MAX_BYTES, middlewares=[_dispatch])
    app[TENANTS], app[SETTINGS], app[template_routes.BUILDER] = tenants, settings, Builder()
    for module in (processes, files, sandbox_routes, template_routes):
        app.add_routes(module.routes)
    app.add_routes([web.get("/health", _health), web.route("*", "/{path:(?s:.*)}", _unknown)])
    return app


@web.middleware
async def _dispatch(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        if target := await ports.target_of(request):
            return await ports.relay(request, *target)
        return await handler(request)
    except web.RequestPayloadError:
        refusal = refusals.Refusal(400, "The request's body is malformed.")
    except RollcageError as error:
        refusal = refusals.of(error)
    if request.path.startswith(_CONNECT_SERVICES) and request.content_type != connect.STREAM_TYPE:
        return web.json_response(connect.error(refusal), status=refusal.status)
    return refusal.response()


async def _health(request: web.Request) -> web.Response:
    """With no sandbox named, it is for a load balancer."""
    try:
        if "E2b-Sandbox-Id" in request.headers:
            await request.app[TENANTS].sandbox_of(request)
    except SandboxLost as loss:
        raise refusals.lost(loss) from None
    return web.Response()


async def _unknown(request: web.Request) -> web.Response:
    raise refusals.not_served(f"{request.method} {request.path[:200]}")


@contextlib.asynccontextmanager
async def serving_if_configured(
    settings: Settings, host: str, gateway_url: str
) -> AsyncIterator[None]:
    if not settings.e2b.url:
        yield
        return
    credentials = await Credentials.load()

    def connect_to(namespace: str, shared_id: str) -> Connection:
        options = Options(namespace, route="direct", gateway_url=gateway_url)
        return Connection(options, credentials, shared_id)

    only_keys = {"fieldSelector": f"metadata.name={names.E2B_KEYS_SECRET}"}
    async with (
        Kube(credentials, connections=0) as kube,
        contextlib.aclosing(Tenants(connect_to)) as tenants,
    ):
        mirrors = [
            Mirror(kube, tenants.secrets, kinds.SECRET, each, only_keys) for each in settings.scopes
        ]
        await asyncio.gather(*(mirror.fill_when_available() for mirror in mirrors))
        with running(*(mirror.follow() for mirror in mirrors)):
            async with listening(application(tenants, settings), host, names.E2B_PORT):
                yield
