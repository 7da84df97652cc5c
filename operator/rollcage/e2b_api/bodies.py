"""Reads a request's JSON into a model, within a limit."""

from typing import Any, Self, TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from rollcage.api.base import explain
from rollcage.e2b_api.refusals import Refusal, not_served, too_large

MAX_BYTES = 4 << 20


class Body(BaseModel):
    """A field that it does not name is refused, unless that asks for nothing."""

    model_config = ConfigDict(alias_generator=to_camel, extra="allow")

    @model_validator(mode="after")
    def _asks_for_nothing_else(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if _asks(value):
                raise not_served(f"the option {name[:64]}")
        return self


B = TypeVar("B", bound=Body)


def _asks(value: Any) -> bool:
    return any(map(_asks, value.values())) if isinstance(value, dict) else bool(value)


def parse(model: type[B], text: bytes) -> B:
    try:
        return model.model_validate_json(text or b"{}")
    except ValidationError as error:
        raise Refusal(400, f"The request is malformed. {explain(error)}") from None


async def read(model: type[B], request: web.Request) -> B:
    if (request.content_length or 0) > MAX_BYTES:
        raise too_large("A request", MAX_BYTES)
    try:
        return parse(model, await request.read())
    except web.HTTPRequestEntityTooLarge:
        raise too_large("A request", MAX_BYTES) from None
