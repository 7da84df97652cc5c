"""The routes that create, describe, change and end sandboxes."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Literal
from urllib.parse import parse_qsl, unquote

from aiohttp import web
from pydantic import AwareDatetime, Field

from rollcage.api.base import Json
from rollcage.api.quantities import amount
from rollcage.api.settings import Settings
from rollcage.clock import utc_now
from rollcage.e2b_api import bodies, creation
from rollcage.e2b_api.bodies import Body
from rollcage.e2b_api.creation import USUAL_TIMEOUT, NewSandbox, Timeout
from rollcage.e2b_api.network import Rules
from rollcage.e2b_api.ports import traffic_subject
from rollcage.e2b_api.refusals import Refusal, not_served
from rollcage.e2b_api.sandbox import Note, Sandbox, ends_at, has_started, started_at
from rollcage.e2b_api.tenants import SETTINGS, TENANTS, Caller
from rollcage.rules.pods.containers import ROOMY, usual_room
from rollcage.sdk._internal.specs import validating
from rollcage.sdk.errors import SandboxLost

routes = web.RouteTableDef()
Handler = Callable[[web.Request], Awaitable[web.Response]]

# By this the client decides what to ask for. At a lower one it would advise a new template.
_IDENTITY = {"clientID": "rollcage", "envdVersion": "0.6.4"}
# A name that is never resolved, so that `get_host` leads nobody to e2b.app.
_NO_DOMAIN = "e2b-domain-is-not-set.invalid"
_FINISH_SECONDS = 10


class NewTimeout(Body):
    timeout: Timeout


class Reconnection(Body):
    timeout: Timeout = USUAL_TIMEOUT
    # Only about how to resume.
    memory: bool | None = None


class Listing(Body):
    metadata: str = ""
    state: str = "running"
    template: str | None = None
    started_after: AwareDatetime = datetime.min.replace(tzinfo=UTC)
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(default=100, ge=1, le=creation.MAX_SANDBOXES)
    next_token: str | None = None

    def wants(self, episode: Json) -> bool:
        note = Note.of(episode)
        # The client quotes each name and value twice.
        metadata = ((unquote(name), unquote(value)) for name, value in parse_qsl(self.metadata))
        return (
            "running" in self.state.split(",")
            and self.template in (None, note.template)
            and started_at(episode) >= self.started_after
            and all(note.metadata.get(name) == value for name, value in metadata)
        )


def _on_sandbox(
    handle: Callable[[web.Request, Caller, Sandbox], Awaitable[Json | None]],
) -> Handler:
    async def handler(request: web.Request) -> web.Response:
        caller = request.app[TENANTS].with_key(request)
        try:
            sandbox = await caller.tenant.sandbox(request.match_info["id"])
            answer = await handle(request, caller, sandbox)
        except SandboxLost as loss:
            raise Refusal(404, str(loss)) from None
        return web.json_response(answer) if answer else web.Response(status=204)

    return handler


@routes.post("/sandboxes")
@routes.post("/v2/sandboxes")
async def create(request: web.Request) -> web.Response:
    caller, settings = request.app[TENANTS].with_key(request), request.app[SETTINGS]
    asked, once = await bodies.read(NewSandbox, request), request.headers.get("Idempotency-Key")
    sandbox = await creation.create(caller, asked, once, settings)
    return web.json_response(await _with_tokens(caller, sandbox, settings), status=201)


@routes.get("/v2/sandboxes")
async def list_running(request: web.Request) -> web.Response:
    def place(episode: Json) -> str:
        return f"{started_at(episode):%Y%m%d%H%M%S%f}-{episode['metadata']['name']}"

    caller = request.app[TENANTS].with_key(request)
    with validating():
        asked = Listing.model_validate(dict(request.query))
    started = filter(has_started, await caller.tenant.episodes())
    is_reversed, after = asked.order == "desc", asked.next_token
    found = sorted(filter(asked.wants, started), key=place, reverse=is_reversed)
    if after:
        found = [e for e in found if place(e) != after and (place(e) < after) == is_reversed]
    page = found[: asked.limit]
    headers = {"X-Next-Token": place(page[-1])} if len(found) > len(page) else {}
    return web.json_response([_described(e, request.app[SETTINGS]) for e in page], headers=headers)


@routes.get("/sandboxes/{id}")
@_on_sandbox
async def describe(request: web.Request, caller: Caller, sandbox: Sandbox) -> Json:
    return await _with_tokens(caller, sandbox, request.app[SETTINGS])


@routes.post("/sandboxes/{id}/connect")
@routes.post("/v2/sandboxes/{id}/connect")
@_on_sandbox
async def reconnect(request: web.Request, caller: Caller, sandbox: Sandbox) -> Json:
    seconds = (await bodies.read(Reconnection, request)).timeout
    if utc_now() + timedelta(seconds=seconds) > ends_at(sandbox.attempt.episode):
        await sandbox.set_timeout(seconds)
    return await _with_tokens(caller, sandbox, request.app[SETTINGS])


@routes.post("/sandboxes/{id}/timeout")
@_on_sandbox
async def set_timeout(request: web.Request, _: Caller, sandbox: Sandbox) -> None:
    await sandbox.set_timeout((await bodies.read(NewTimeout, request)).timeout)


@routes.put("/sandboxes/{id}/network")
@_on_sandbox
async def set_network(request: web.Request, _: Caller, sandbox: Sandbox) -> None:
    if not (settings := request.app[SETTINGS]).proxy_name:
        raise not_served("changes of a network while the chart's proxy.replicas is 0")
    await sandbox.attempt.set_egress((await bodies.read(Rules, request)).egress(settings))


@routes.delete("/sandboxes/{id}")
@_on_sandbox
async def kill(_: web.Request, __: Caller, sandbox: Sandbox) -> None:
    """This is how each E2B episode ends, so it is Completed unless its agent is out of reach."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_FINISH_SECONDS):
            await sandbox.box.finish()
            return
    await sandbox.attempt.connection.cancel(sandbox.attempt.episode, "its client killed it")


async def _with_tokens(caller: Caller, sandbox: Sandbox, settings: Settings) -> Json:
    answer = _described(sandbox.attempt.episode, settings)
    answer["envdAccessToken"] = await caller.token_for(sandbox.id)
    if not sandbox.note.has_public_ports:
        answer["trafficAccessToken"] = await caller.token_for(traffic_subject(sandbox.id))
    return answer


def _described(episode: Json, settings: Settings) -> Json:
    note, started = Note.of(episode), started_at(episode)
    asked = episode["spec"]["resources"]
    memory, disk = usual_room(settings.sandbox.default_resources, ROOMY if asked["roomy"] else None)
    cores = max(amount(asked.get("cpu", "0")), amount(settings.sandbox.cpu_limit))
    last_moment = started + timedelta(seconds=episode["spec"]["budgetSeconds"])
    return _IDENTITY | {
        "sandboxID": episode["metadata"]["name"],
        "templateID": note.template,
        "alias": note.template,
        "domain": settings.e2b.domain or _NO_DOMAIN,
        "metadata": note.metadata,
        "state": "running",
        "startedAt": started.isoformat(),
        "endAt": min(ends_at(episode), last_moment).isoformat(),
        "cpuCount": math.ceil(cores),
        "memoryMB": int(amount(asked.get("memory", memory))) >> 20,
        "diskSizeMB": int(amount(asked.get("disk", disk))) >> 20,
        "pausedRetentionSeconds": None,
        "expiresAt": None,
    }
