"""Builds a template's image, as `rollcage build` does. Any replica takes up an unfinished build."""

import asyncio
import tempfile
from pathlib import Path
from typing import Literal

from rollcage.agent_client import archives
from rollcage.api.base import Model
from rollcage.clock import utc_now
from rollcage.e2b_api import templates
from rollcage.e2b_api.templates import Tagged, Template
from rollcage.e2b_api.tenants import Tenant
from rollcage.errors import RollcageError, Unreachable
from rollcage.rules import store_keys
from rollcage.sdk.builds import Builds
from rollcage.tasks.docker import recipes

# Each has its files on the gateway's disk.
_AT_ONCE = 8


class Plan(Model):
    """`template` still has the image that is built on."""

    template: Template
    dockerfile: str | None = None
    # The hash of each upload, by its folder in the context.
    files: dict[str, str] = {}
    force: bool = False


class TemplateBuild(Model):
    version: int = 1
    name: str
    tags: list[str]
    cpu_count: int | None = None
    memory_mb: int | None = None
    plan: Plan | None = None
    status: Literal["waiting", "building", "ready", "error"] = "waiting"
    failure: str | None = None


class Builder:
    def __init__(self) -> None:
        self._running: set[tuple[str, str]] = set()
        self._turns = asyncio.Semaphore(_AT_ONCE)

    def carry_on(self, tenant: Tenant, build_id: str) -> None:
        """Two replicas that both do this share one episode, since its name is a hash."""
        if (key := (tenant.namespace, build_id)) not in self._running:
            self._running.add(key)
            task = tenant.connection.spawn(self._finish(tenant, build_id))
            task.add_done_callback(lambda _: self._running.discard(key))

    async def _finish(self, tenant: Tenant, build_id: str) -> None:
        key = store_keys.template_build(build_id)
        build = await templates.load(tenant, TemplateBuild, key)
        if not (build and build.plan and build.status == "building"):
            return
        template = build.plan.template
        try:
            if build.plan.dockerfile:
                async with self._turns:
                    template = template.replace(image=await _image(tenant, build.plan))
        except Unreachable:  # the next question about it tries again
            return
        except (RollcageError, OSError) as error:
            await templates.save(tenant, key, build.replace(status="error", failure=str(error)))
            return
        for tag in (build_id, *build.tags):
            tagged = Tagged(tag=tag, build_id=build_id, created_at=utc_now(), template=template)
            await templates.save(tenant, store_keys.template(build.name, tag), tagged)
        await templates.save(tenant, key, build.replace(status="ready"))


async def _image(tenant: Tenant, plan: Plan) -> str:
    # A connection of its own, whose Lease ends the build if this process dies.
    connection, store = tenant.connect(tenant.namespace, ""), await tenant.connection.store()
    try:
        builds = Builds(connection, force=plan.force)
        if not await builds.are_configured():
            raise RollcageError("A template with steps needs the chart's builds.repository.")
        with tempfile.TemporaryDirectory() as context:
            for folder, digest in plan.files.items():
                with archives.spool() as archive:
                    if not await store.save(store_keys.template_files(digest), archive):
                        raise RollcageError(f"The files of step {folder} were not uploaded.")
                    where = archive, Path(context, folder), recipes.MAX_BYTES
                    await asyncio.to_thread(archives.unpack, *where, "r:*")
            built = await builds.resolve({"build": {"context": context, "inline": plan.dockerfile}})
    finally:
        await connection.close()
    if "build" in built:
        raise RollcageError(built["build"]["failure"])
    return str(built["image"])
