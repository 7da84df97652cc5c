"""Files that a spec puts in a sandbox."""

import base64
import binascii
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from rollcage.api.base import Model, ObjectName, rule, with_rules

DEFAULT_MODE = 0o644


def _check_path(path: str) -> str:
    if "\0" in path or path.endswith("/"):
        raise ValueError(f"{path!r} is not the path of a file")
    return path


def _check_mode(mode: object) -> object:
    if isinstance(mode, int) and mode > 0o777:
        raise ValueError(f"{mode} is too large; for octal, YAML needs a leading zero, as in 0755")
    return mode


FilePath = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_check_path)]
Mode = Annotated[int, Field(ge=0, le=0o777), BeforeValidator(_check_mode)]


class File(Model):
    """Written as plain text, or as {text or base64, mode}."""

    text: str | None = None
    base64: str | None = None
    mode: Mode | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_either_form(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"text": given}
        if isinstance(given, bytes):
            return {"base64": base64.b64encode(given).decode()}
        # The API server cannot check this field, so unknown keys are refused even when stored.
        if not isinstance(given, dict) or set(given) - {"mode"} not in ({"text"}, {"base64"}):
            raise ValueError("a file is a string, {base64, mode} or {text, mode}")
        return given

    @model_validator(mode="after")
    def _decodes(self) -> Self:
        try:
            self.content()
        except binascii.Error as error:
            raise ValueError(f"not base64: {error}") from None
        return self

    @model_serializer(mode="wrap")
    def _to_shortest_form(self, serialize: SerializerFunctionWrapHandler) -> Any:
        return self.text if self.text is not None and self.mode is None else serialize(self)

    def content(self) -> bytes:
        if self.base64 is None:
            return (self.text or "").encode()
        return base64.b64decode("".join(self.base64.split()), validate=True)


Files = Annotated[
    dict[FilePath, File],
    WithJsonSchema(
        {"type": "object", "additionalProperties": {"x-kubernetes-preserve-unknown-fields": True}}
    ),
]


class FileSource(Model):
    """One key of a ConfigMap or a Secret, as a file."""

    model_config = with_rules(
        rule("has(self.configMap) != has(self.secret)", "give one of configMap and secret")
    )

    path: FilePath
    """Where the file goes in the sandbox."""
    config_map: ObjectName | None = None
    """A ConfigMap in the same namespace."""
    secret: ObjectName | None = None
    """A Secret in the same namespace, labelled rollcage.dev/sandbox-secret=true."""
    key: Annotated[str, Field(min_length=1, max_length=253)]
    """The key that holds the content."""
    mode: Mode | None = None
    """Permission bits. 0644 if omitted."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.config_map is None) == (self.secret is None):
            raise ValueError("give one of configMap and secret")
        return self


FileSources = Annotated[list[FileSource], Field(max_length=32)]
