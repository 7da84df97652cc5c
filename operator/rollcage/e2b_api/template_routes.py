"""The routes by which a client builds a template, and asks whether one exists."""

import uuid
from typing import Annotated

from aiohttp import web
from pydantic import Field

from rollcage.e2b_api import bodies, files, templates
from rollcage.e2b_api.bodies import Body
from rollcage.e2b_api.dockerfile import Dockerfile, Step
from rollcage.e2b_api.refusals import Refusal
from rollcage.e2b_api.template_builds import Builder, Plan, TemplateBuild
from rollcage.e2b_api.templates import Cores, Mebibytes, Template
from rollcage.e2b_api.tenants import SETTINGS, TENANTS, Tenant
from rollcage.rules import store_keys

routes = web.RouteTableDef()
BUILDER = web.AppKey("builder", Builder)
Word = Annotated[str, Field(pattern=r"^\S+$", max_length=512)]

_BUILD = "/templates/{name}/builds/{build:[0-9a-f][-0-9a-f]{35}}"
_HASH = "{hash:[0-9a-f]{1,128}}"


class NewBuild(Body):
    name: Word
    tags: Annotated[list[Word], Field(max_length=32)] = []
    cpu_count: Cores | None = None
    memory_mb: Mebibytes | None = Field(default=None, alias="memoryMB")


class Recipe(Body):
    from_image: Word | None = None
    from_template: Word | None = None
    steps: Annotated[list[Step], Field(max_length=1000)] = []
    force: bool = False
    start_cmd: str | None = None
    ready_cmd: str | None = None


def plan_for(recipe: Recipe, base: Template, build: TemplateBuild) -> Plan:
    text = Dockerfile(base.image, base.user, base.workdir)
    for number, step in enumerate(recipe.steps, 1):
        text.add(number, step)
    start = recipe.start_cmd or base.start_command
    template = base.replace(
        user=text.user,
        workdir=text.workdir,
        start_command=start,
        ready_command=recipe.ready_cmd or base.ready_command or (start and ":"),
        cpu_count=build.cpu_count,
        memory_mb=build.memory_mb,
    )
    return Plan(
        template=template,
        dockerfile=text.text if recipe.steps else None,
        files={
            str(n): step.files_hash for n, step in enumerate(recipe.steps, 1) if step.files_hash
        },
        force=recipe.force or any(step.force for step in recipe.steps),
    )


@routes.post("/v3/templates")
async def request_build(request: web.Request) -> web.Response:
    tenant = request.app[TENANTS].with_key(request).tenant
    asked, build_id = await bodies.read(NewBuild, request), str(uuid.uuid4())
    name, tag = templates.split(asked.name)
    tags = asked.tags if asked.tags and ":" not in asked.name else [tag, *asked.tags]
    build = TemplateBuild(
        name=name, tags=tags, cpu_count=asked.cpu_count, memory_mb=asked.memory_mb
    )
    await templates.save(tenant, store_keys.template_build(build_id), build)
    names = {"templateID": name, "names": [name], "aliases": [name], "tags": tags}
    return web.json_response(names | {"buildID": build_id, "public": False}, status=202)


@routes.get(f"/templates/{{name}}/files/{_HASH}")
async def offer_upload(request: web.Request) -> web.Response:
    caller, digest = request.app[TENANTS].with_key(request), request.match_info["hash"]
    store, key = await caller.tenant.connection.store(), store_keys.template_files(digest)
    url = f"{request.app[SETTINGS].e2b.url}/uploads/{digest}?token={await caller.token_for(key)}"
    return web.json_response({"present": await store.has(key), "url": url}, status=201)


@routes.put(f"/uploads/{_HASH}")
async def upload(request: web.Request) -> web.Response:
    key = store_keys.template_files(request.match_info["hash"])
    caller = await request.app[TENANTS].with_token(request.query.get("token", ""), key)
    files.check_upload(request)
    with await files.spooled(request.content.iter_any()) as archive:
        await (await caller.tenant.connection.store()).put(key, archive)
    return web.Response()


@routes.post(f"/v2{_BUILD}")
async def start_build(request: web.Request) -> web.Response:
    tenant, build_id, build = await _build_of(request)
    recipe = await bodies.read(Recipe, request)
    if recipe.from_image:
        base = Template(image=recipe.from_image)
    else:
        base = await _existing(request, tenant, recipe.from_template or "")
    if build.status == "waiting":
        started = build.replace(plan=plan_for(recipe, base, build), status="building")
        await templates.save(tenant, store_keys.template_build(build_id), started)
    request.app[BUILDER].carry_on(tenant, build_id)
    return web.Response(status=202)


@routes.get(f"{_BUILD}/status")
async def build_status(request: web.Request) -> web.Response:
    tenant, build_id, build = await _build_of(request)
    if build.status == "building":
        request.app[BUILDER].carry_on(tenant, build_id)
    state = {"templateID": build.name, "buildID": build_id, "status": build.status}
    reason = {"reason": {"message": build.failure}} if build.failure else {}
    return web.json_response({**state, **reason, "logs": [], "logEntries": []})


@routes.get("/templates/aliases/{name}")
async def exists(request: web.Request) -> web.Response:
    tenant, given = request.app[TENANTS].with_key(request).tenant, request.match_info["name"]
    name = templates.split(given)[0]
    if ":" in given or not await templates.tags_of(tenant, name):
        await _existing(request, tenant, given)
    return web.json_response({"templateID": name, "public": False})


@routes.get("/templates/{name}/tags")
async def list_tags(request: web.Request) -> web.Response:
    tenant, name = request.app[TENANTS].with_key(request).tenant, request.match_info["name"]
    if not (found := await templates.tags_of(tenant, templates.split(name)[0])):
        await _existing(request, tenant, name)
    tags = [(each.tag, each.build_id, each.created_at.isoformat()) for each in found]
    return web.json_response([{"tag": t, "buildID": b, "createdAt": at} for t, b, at in tags])


async def _existing(request: web.Request, tenant: Tenant, name: str) -> Template:
    if (found := await templates.find(tenant, name, request.app[SETTINGS])) is None:
        raise Refusal(404, f"There is no template {name!r}.")
    return found


async def _build_of(request: web.Request) -> tuple[Tenant, str, TemplateBuild]:
    tenant, build_id = request.app[TENANTS].with_key(request).tenant, request.match_info["build"]
    build = await templates.load(tenant, TemplateBuild, store_keys.template_build(build_id))
    if build is None:
        raise Refusal(404, f"There is no build {build_id}.")
    return tenant, build_id, build
