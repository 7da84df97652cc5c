"""Templates: a name for an image, with its user, folder and size. The results store keeps them."""

import io
from datetime import datetime
from typing import Annotated, TypeVar

from pydantic import Field

from rollcage.api.base import Model
from rollcage.api.settings import Settings
from rollcage.e2b_api.dockerfile import USUAL_USER
from rollcage.e2b_api.tenants import Tenant
from rollcage.rules import store_keys

Cores = Annotated[int, Field(ge=1, le=1024)]
Mebibytes = Annotated[int, Field(ge=1, le=2**24)]
M = TypeVar("M", bound=Model)

USUAL_TAG = "default"
# What a client asks for when it is given no template.
_BASE = "base"


class Template(Model):
    image: str
    user: str = USUAL_USER
    workdir: str | None = None
    start_command: str | None = None
    ready_command: str | None = None
    cpu_count: int | None = None
    memory_mb: int | None = None


class Tagged(Model):
    """A build also has its own id as a tag, by which a client pins it."""

    version: int = 1
    tag: str
    build_id: str
    created_at: datetime
    template: Template


def split(reference: str) -> tuple[str, str]:
    """A name and its tag. As on E2B, the name's letter case does not count."""
    name, _, tag = reference.partition(":")
    return name.lower(), tag or USUAL_TAG


async def find(tenant: Tenant, reference: str, settings: Settings) -> Template | None:
    name, tag = split(reference)
    if stored := await load(tenant, Tagged, store_keys.template(name, tag)):
        return stored.template
    image = settings.e2b.sandbox.get("image")
    return Template(image=image) if image and (name, tag) == (_BASE, USUAL_TAG) else None


async def tags_of(tenant: Tenant, name: str) -> list[Tagged]:
    documents = (await tenant.connection.store()).documents(store_keys.template_tags(name))
    found = [Tagged.model_validate(each, extra="ignore") async for each in documents]
    return [each for each in found if each.tag != each.build_id]


async def load(tenant: Tenant, model: type[M], key: str) -> M | None:
    if await (await tenant.connection.store()).save(key, record := io.BytesIO()):
        return model.model_validate_json(record.getvalue(), extra="ignore")
    return None


async def save(tenant: Tenant, key: str, record: Model) -> None:
    text = record.model_dump_json(by_alias=True, exclude_none=True)
    await (await tenant.connection.store()).put(key, text.encode())
