"""What sandboxes need from their namespace: its token key, its policies, Secrets and ConfigMaps."""

import asyncio
import base64
import secrets
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any, TypeVar

from rollcage.api import names
from rollcage.api.base import Json
from rollcage.api.files import DEFAULT_MODE, File, FileSource
from rollcage.api.verdicts import Reason
from rollcage.kube import kinds
from rollcage.kube.client import Kube
from rollcage.kube.kinds import Kind
from rollcage.rules.containment import check_secret
from rollcage.rules.endings import CannotStart

T = TypeVar("T")
# A file's content and mode, by its path.
Contents = dict[str, tuple[bytes, int]]

# A batch's episodes share each read, yet a deleted policy is back before the next step's pods.
_SHARED_FOR_SECONDS = 2


class Namespaces:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._recent: dict[Hashable, tuple[float, asyncio.Future[Any]]] = {}

    async def read(self, kind: Kind, namespace: str, name: str) -> Json | None:
        return await self._shared(
            (kind, namespace, name), lambda: self._kube.get(kind, namespace, name)
        )

    async def ensure(self, wanted: Json) -> Json:
        """Creates the object if it is missing, and puts its spec back if that was changed."""
        metadata, kind = wanted["metadata"], kinds.BY_NAME[wanted["kind"]]

        async def ensure() -> Json:
            found = await self._kube.get(kind, metadata["namespace"], metadata["name"])
            if found is None:
                return await self._kube.create(wanted)
            if found.get("spec") != wanted.get("spec"):
                return await self._kube.replace(found | {"spec": wanted["spec"]})
            return found

        return await self._shared(("ensure", kind, metadata["namespace"], metadata["name"]), ensure)

    async def token_key(self, namespace: str) -> bytes:
        secret = await self.ensure(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": names.TOKEN_KEY_SECRET, "namespace": namespace},
                "immutable": True,
                "data": {"key": base64.b64encode(secrets.token_bytes(32)).decode()},
            }
        )
        return base64.b64decode(secret["data"]["key"])

    async def check_secrets(self, namespace: str, wanted: Iterable[str]) -> None:
        for name in sorted(wanted):
            check_secret(name, await self.read(kinds.SECRET, namespace, name))

    async def value(self, kind: Kind, namespace: str, name: str, key: str) -> bytes:
        found = await self.read(kind, namespace, name)
        if kind is kinds.SECRET:
            check_secret(name, found)
        encoded = (found or {}).get("data" if kind is kinds.SECRET else "binaryData", {})
        if key in encoded:
            return base64.b64decode(encoded[key])
        if found and key in found.get("data", {}):
            return str(found["data"][key]).encode()
        problem = f"has no key {key!r}" if found else "does not exist"
        raise CannotStart(Reason.INVALID_SPEC, f"the {kind.name} {name} {problem}")

    async def contents(
        self, namespace: str, files: dict[str, File] | None, sources: list[FileSource] | None
    ) -> Contents:
        contents = {path: (f.content(), _mode(f.mode)) for path, f in (files or {}).items()}
        for source in sources or []:
            kind = kinds.SECRET if source.secret else kinds.CONFIG_MAP
            name = source.secret or source.config_map or ""
            value = await self.value(kind, namespace, name, source.key)
            contents[source.path] = value, _mode(source.mode)
        return contents

    async def _shared(self, key: Hashable, fetch: Callable[[], Awaitable[T]]) -> T:
        oldest = time.monotonic() - _SHARED_FOR_SECONDS
        self._recent = {k: v for k, v in self._recent.items() if v[0] > oldest or not v[1].done()}
        if key not in self._recent:
            self._recent[key] = time.monotonic(), asyncio.ensure_future(fetch())
        answer: T = await asyncio.shield(self._recent[key][1])
        return answer


def _mode(mode: int | None) -> int:
    return DEFAULT_MODE if mode is None else mode
