"""API keys. A key spells its own namespace, whose Secret holds only its hash."""

import base64
import contextlib
import re
import secrets
from datetime import datetime
from typing import Self

from rollcage.agent_client import tokens
from rollcage.api.base import Json, Model
from rollcage.api.resources.run import RunName

NAME = re.compile(r"[-\w]{1,63}", re.ASCII)
# Clients refuse any other form than e2b_ and hexadecimal digits.
_KEY = re.compile(r"e2b_((?:[0-9a-f]{2}){1,63})[0-9a-f]{40}")


class StoredKey(Model):
    version: int = 1
    sha256: str
    # The run that its sandboxes belong to.
    run: RunName
    created_at: datetime

    @classmethod
    def of(cls, key: str, run: str, now: datetime) -> Self:
        return cls(sha256=tokens.digest(key), run=run, created_at=now)

    def encoded(self) -> str:
        return base64.b64encode(self.model_dump_json(by_alias=True).encode()).decode()


def new_key(namespace: str) -> str:
    return f"e2b_{namespace.encode().hex()}{secrets.token_hex(20)}"


def namespace_of(key: str) -> str:
    found = _KEY.fullmatch(key)
    return bytes.fromhex(found[1]).decode(errors="replace") if found else ""


def stored_in(secret: Json) -> dict[str, StoredKey]:
    """By name. An entry that cannot be read opens nothing."""
    found = {}
    for name, value in (secret.get("data") or {}).items():
        with contextlib.suppress(ValueError):
            found[name] = StoredKey.model_validate_json(base64.b64decode(value), extra="ignore")
    return found
