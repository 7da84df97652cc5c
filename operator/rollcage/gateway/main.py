"""The gateway's process. It keeps no state, so clients lose nothing when it restarts."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator
from functools import partial

import aiohttp
from aiohttp import web

from rollcage.agent_client.access import Access
from rollcage.agent_client.link import new_session
from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.settings import Settings
from rollcage.gateway import answers, folders
from rollcage.gateway.forwarding import Forwarder
from rollcage.gateway.results import Results
from rollcage.kube import kinds
from rollcage.kube.cache import Cache
from rollcage.kube.client import Kube
from rollcage.kube.credentials import Credentials
from rollcage.kube.mirror import Mirror
from rollcage.results.store import Store
from rollcage.views.pods import Pod

_MAX_SCORING_REQUEST_BYTES = 8 << 20
# No segment starts with a dot, so none leads out of its namespace's folder.
_KEY = "[_a-z0-9][-a-z0-9.]*(?:/[a-z0-9][-a-z0-9.]*)*"


def application(
    session: aiohttp.ClientSession,
    store: Store,
    pods: Cache[Json],
    services: Cache[Json],
    secrets: Cache[Json],
    namespace_of: folders.NamespaceOf,
    e2b_url: str = "",
) -> web.Application:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def tell_e2b_url(request: web.Request) -> web.Response:
        secret = secrets.get((request.match_info["namespace"], names.ACCESS_SECRET))
        if secret and answers.has_token(request, Access.of(secret).write_token_hash):
            return web.Response(body=e2b_url.encode(), headers=answers.ANSWER)
        return answers.unauthorized()

    async def unknown(_: web.Request) -> web.Response:
        return answers.unauthorized()

    forwarder, results = Forwarder(session, pods, services), Results(store, secrets, namespace_of)
    agent_route = "/v1/sandboxes/{namespace}/{name}/v1/{route:[a-z][-/\\w]*}"
    results_route = f"/v1/results/{{namespace}}/{{key:{_KEY}}}"
    app = web.Application(client_max_size=_MAX_SCORING_REQUEST_BYTES)
    app.add_routes(
        [
            # For the kubelet and load balancers, which have no token. It tells of no namespace.
            web.get("/healthz", alive),
            web.route("*", agent_route, forwarder.to_sandbox),
            web.post("/v1/verifiers/{namespace}/{name}/classify", forwarder.to_verifier),
            web.get("/v1/e2b/{namespace}/url", tell_e2b_url),
            *(web.route(verb, results_route, results.serve) for verb in ("GET", "PUT", "DELETE")),
            web.route("*", "/{path:(?s:.*)}", unknown),
        ]
    )
    return app


def as_target(pod: Json) -> Json:
    """All that the gateway keeps of a pod."""
    view = Pod(pod)
    is_own_address = not pod["spec"].get("hostNetwork") and not view.terminal
    kept = ("namespace", "name", "uid", "resourceVersion", "annotations")
    return {
        "metadata": {key: value for key, value in pod["metadata"].items() if key in kept},
        "address": view.address if is_own_address else None,
    }


async def run(settings: Settings, store_url: str, host: str, port: int) -> None:
    store, pods, services, secrets = Store(store_url), Cache(as_target), Cache(dict), Cache(dict)
    sandboxes = {"labelSelector": f"{names.ROLE_LABEL}={names.SANDBOX_ROLE}"}
    access = {"fieldSelector": f"metadata.name={names.ACCESS_SECRET}"}
    async with Kube(await Credentials.load(), connections=0) as kube, new_session() as session:
        mirrors = [
            mirror
            for scope in settings.scopes
            for mirror in (
                Mirror(kube, pods, kinds.POD, scope, sandboxes),
                Mirror(kube, services, kinds.SERVICE, scope, {"labelSelector": names.POOL_LABEL}),
                Mirror(kube, secrets, kinds.SECRET, scope, access),
            )
        ]
        await asyncio.gather(*(mirror.fill_when_available() for mirror in mirrors))
        namespace_of = partial(folders.namespace_of, kube)
        app = application(session, store, pods, services, secrets, namespace_of, settings.e2b.url)
        async with listening(app, host, port):
            following = asyncio.gather(*(mirror.follow() for mirror in mirrors))
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, following.cancel)
            with contextlib.suppress(asyncio.CancelledError):
                await following


@contextlib.asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
        yield
    finally:
        await runner.cleanup()
